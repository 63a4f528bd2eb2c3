package core_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/purge"
)

// In these tests the queue is in partition 1, and its dead store and its consumers are elsewhere.
var (
	work    = queueIn(1, "work")
	morgue  = queueIn(2, "morgue")
	toThere = core.Settings{Queues: []core.Rule{{Match: "work*", DeadStore: &morgue, MaxDeliveries: new(int64(2))}}}
)

func TestConsumersInOtherPartitionsTakeTurnsWithinTheirCredit(t *testing.T) {
	clusterScenario(t, toThere, func(_ *testing.T, c *cluster) {
		byPrefetch, byWindow := c.connect(0), c.connect(2)
		k := byPrefetch.consume(work.Name, core.ConsumerOptions{AckAll: true, Prefetch: 1})
		byWindow.SetWindow(1)
		byWindow.consume(work.Name, acking)
		c.publish(1, work, "a", "b", "c", "d", "e")
		first := byPrefetch.expect("a")
		byWindow.expect("b")
		byPrefetch.settle(byPrefetch.Ack, first...)
		byPrefetch.expect("c")
		k.SetPrefetch(2)
		byPrefetch.expect("d")
		byWindow.SetWindow(2)
		byWindow.expect("e")
		c.checkNothingLeaks()
	})
}

func TestStalledConsumerInAnotherPartitionLeavesTheBacklogWhereItIs(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p, texts := c.connect(0), numbered(1000, 10_000)
		p.stall()
		p.consume(work.Name, acking)
		c.publish(1, work, texts...)
		if used := c.rigs[0].Usage().Memory.Used; used == 0 || used > 2<<20 {
			t.Fatalf("%d bytes wait in the consumer's partition", used)
		}
		p.resume()
		p.expect(texts...)
	})
}

func TestConfirmationOfAnAckWaitsForTheQueuesPartition(t *testing.T) {
	clusterScenario(t, toThere, func(_ *testing.T, c *cluster) {
		p := c.connect(0)
		p.consume(work.Name, acking)
		c.publish(1, work, "a")
		c.rigs[1].disk.hold()
		p.Ack(p.expect("a")[0].Delivery)
		p.Reply([]byte("+"), core.InOrder)
		p.Flush()
		pass(time.Second)
		p.wrote(".")
		c.rigs[1].disk.release(nil)
		p.wrote(".+")
		c.crash(1)
		c.holds(work.Name)
	})
}

func TestOnlyWhatWasOnTheWireComesBackRedeliveredAndOnlyTheOldestCounts(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		c.publish(1, work, "poison", "sent")
		for range 2 {
			p := c.connect(0)
			p.consume(work.Name, acking)
			p.expect("poison", "sent")
			p.Close(errors.New("lost"))
		}
		stalled, next := c.connect(0), c.connect(2)
		stalled.stall()
		k := stalled.consume(work.Name, acking)
		c.publish(1, work, "waiting")
		k.Close()
		next.consume(work.Name, acking)
		got := next.expect("sent", "waiting")
		equal(t, "redelivered", [2]bool{got[0].redelivered, got[1].redelivered}, [2]bool{true, false})
		c.holds(morgue.Name, "poison")
	})
}

func TestLostPartitionEvictsItsConsumersAndCountsAgainstNoMessage(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		c.publish(1, work, "a")
		bystander := c.connect(0)
		bystander.consume(in(2, "other"), acking)
		for range 3 {
			p := c.connect(0)
			p.consume(work.Name, acking)
			p.expect("a")
			c.cut(1)
			refused(t, p.eviction(), core.ErrUnavailable)
			p.Close(core.ErrUnavailable)
			c.rejoin(1)
		}
		c.holds(work.Name, "a")
		c.cut(1)
		late := c.connect(0)
		_, err := late.Consume(work.Name, acking)
		refused(t, err, core.ErrUnavailable)
		refused(t, late.eviction(), core.ErrUnavailable)
		equal(t, "the bystander's eviction", bystander.eviction(), nil)
	})
}

func TestPurgeReachesWhatWaitsInOtherPartitions(t *testing.T) {
	for name, selector := range map[string]string{"whole": "", "by a selector": "kind = 'old'"} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
				p, publisher := c.connect(0), c.connect(2)
				p.consume(work.Name, acking)
				c.publish(2, work, "on the wire")
				held := p.expect("on the wire")
				p.stall()
				for _, text := range numbered(300, 10_000) { // more than the consumer has credit for
					publisher.send(with(persistent(work, text), func(m *core.Message) { m.Headers = []core.Header{{Name: "kind", Value: "old"}} }))
				}
				publisher.confirmed(300)
				report, err := purge.Queue(t.Context(), c.rigs[2].Broker, work.Name, purge.Options{Selector: selector})
				c.rigs[2].must(err)
				equal(t, "the report", report, purge.Report{Purged: 300, Unacked: 1})
				p.resume()
				c.publish(2, work, "after")
				p.expect("after")
				p.settle(p.Ack, held...)
				equal(t, "the acks", c.stats(work.Name).Acked, 1)
				c.checkNothingLeaks()
			})
		})
	}
}

func TestPurgeClearsDeadLettersEverywhereOrNamesThePartitionThatItCouldNotReach(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		p.consume(work.Name, acking)
		c.publish(1, work, "early", "on its way")
		got := p.expect("early", "on its way")
		p.settle(p.Reject, got[0])
		c.holds(morgue.Name, "early")
		c.cut(2)
		p.settle(p.Reject, got[1])
		pass(time.Second)

		_, err := purge.Queue(t.Context(), c.rigs[0].Broker, work.Name, purge.Options{})
		_, second := c.rigs[0].RemoveLetters(t.Context(), work, operator.Unbounded())
		for _, err := range []error{err, second} {
			if text := fmt.Sprint(err); !strings.Contains(text, "partition 2 is unavailable") || !strings.Contains(text, "dead letters") {
				t.Fatalf("got %v", err)
			}
		}
		c.rejoin(2)
		report, err := purge.Queue(t.Context(), c.rigs[0].Broker, work.Name, purge.Options{})
		c.rigs[0].must(err)
		equal(t, "the report", report, purge.Report{DeadPurged: 1}) // the other was held in its queue, and purged there
		c.holds(work.Name)
		c.holds(morgue.Name)
	})
}

func TestMessageThatExpiresInAnotherPartitionsBufferIsNotSentAndDiesAtHome(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		p.stall()
		p.consume(work.Name, acking)
		c.connect(2).send(with(persistent(work, "brief"), func(m *core.Message) { m.Deadline = core.Now().Add(time.Second) }))
		pass(2 * time.Second)
		letter := c.rigs[0].browse(morgue.Name)[0]
		equal(t, "its fate", header(letter, "dead-reason")+" "+header(letter, "dead-origin"), "expired "+work.String())
		p.resume()
		p.expect()
	})
}

func TestDeadLetterArrivesOnceWhicheverPartitionCrashes(t *testing.T) {
	for name, victim := range map[string]int{"its queue's": 1, "its dead store's": 2} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
				p := c.connect(0)
				p.consume(work.Name, acking)
				c.publish(1, work, "a")
				c.rigs[2].disk.hold()
				p.RejectBecause(p.expect("a")[0].Delivery, "no good")
				p.Flush()
				pass(time.Second)
				c.crash(victim)
				if victim != 2 {
					c.rigs[2].disk.release(nil)
				}
				c.rejoin(victim)
				c.holds(work.Name)
				c.holds(morgue.Name, "a")
				equal(t, "the detail", header(c.rigs[2].browse(morgue.Name)[0], "dead-detail"), "no good")
				c.checkNothingLeaks()
			})
		})
	}
}

func TestRejectedMessageIsHeldUntilAnotherPartitionHasRoomForItsLetter(t *testing.T) {
	rules := core.Settings{Queues: append([]core.Rule{{Match: "morgue*", MaxMessages: new(int64(1))}}, toThere.Queues...)}
	clusterScenario(t, rules, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		p.consume(work.Name, acking)
		c.publish(1, work, "a", "b")
		p.settle(p.Reject, p.expect("a", "b")...)
		pass(time.Second)
		s := c.stats(work.Name)
		equal(t, "dead, held and dropped", [3]int64{s.Dead, s.Held, s.Dropped}, [3]int64{1, 1, 0})
		c.crash(1)
		c.rejoin(1)
		pass(time.Minute)
		c.holds(work.Name, "b")
		c.holds(morgue.Name, "a")

		undertaker := c.connect(2)
		undertaker.consume(morgue.Name, acking)
		undertaker.settle(undertaker.Ack, undertaker.expect("a")...)
		pass(2 * time.Second)
		equal(t, "the reason", header(undertaker.expect("b")[0].message, "dead-reason"), "rejected")
		c.holds(work.Name)
	})
}

func TestRedriveReturnsLettersToAnotherPartitionUntilItIsFull(t *testing.T) {
	rules := core.Settings{Queues: append([]core.Rule{{Match: "work*", MaxMessages: new(int64(3))}}, toThere.Queues...)}
	clusterScenario(t, rules, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		k := p.consume(work.Name, acking)
		c.publish(1, work, "a", "b", "c")
		p.settle(p.Reject, p.expect("a", "b", "c")...)
		k.Close()
		c.publish(1, work, "new")
		moved, err := deadstore.Redrive(t.Context(), c.rigs[0].Broker, morgue.Name, deadstore.Options{})
		refused(t, err, core.ErrFull)
		equal(t, "the number", moved, 2)
		c.holds(work.Name, "new", "a", "b")
		c.holds(morgue.Name, "c")
	})
}

func TestNoConsumersCountsTheSubscribersOfAllPartitions(t *testing.T) {
	rules := core.Settings{Topics: []core.Rule{{Match: "news/#", DeadIfNoConsumers: new(true), DeadStore: &morgue}}}
	clusterScenario(t, rules, func(_ *testing.T, c *cluster) {
		c.connect(0).listen(core.ConsumerOptions{Passive: true}, core.Subscription{Filter: "#"})
		c.publish(1, news, "unheard")
		c.connect(2).listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		c.publish(1, news, "heard")
		c.holds(morgue.Name, "unheard")
	})
}

func TestPinMovesADeliveryIntoTheSessionsPartitionExactlyOnce(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p, name := c.connect(2), in(2, "mqtt:")
		p.backlog(name, "none")
		session := p.attach(name)
		p.encode = func(d *core.Delivery) (*core.Delivery, error) { return d.Pin(session, 7) }
		p.consume(work.Name, acking)
		pass(time.Second)
		p.stall()
		c.publish(1, work, "once")
		c.rigs[1].disk.hold()
		p.resume()
		p.expect("once")
		for _, victim := range []int{1, 2} {
			c.crash(victim)
		}
		c.rejoin(1)
		c.rejoin(2)
		c.holds(work.Name)
		equal(t, "the pins", len(c.rigs[2].Queue(name).Pins()), 1)
	})
}

func TestSharedBacklogLastsWhileAnyPartitionClaimsIt(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		name := in(1, "share:")
		for n, g := range map[int]core.Guarantee{0: core.AtLeastOnce, 2: core.AtMostOnce} {
			p := c.connect(n)
			k, err := p.Join(name, core.BacklogOptions{Durable: true, Claim: true}, core.ConsumerOptions{Encoder: p})
			p.rig.must(err)
			_, err = k.Subscribe(core.Subscription{Filter: "news/#", Guarantee: g, OnlyRaise: true}, core.NoReplay)
			p.rig.must(err)
			k.Close()
		}
		c.rigs[0].must(c.rigs[0].Release(name))
		c.publish(0, news, "kept")
		c.crash(1)
		c.rejoin(1)
		c.holds(name, "kept")
		c.rigs[2].must(c.rigs[2].Release(name))
		_, err := c.rigs[0].Describe(t.Context(), name)
		refused(t, err, core.ErrNotFound)
	})
}

func TestBacklogThatEndsWithItsConsumersEndsWithTheirPartitionToo(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		name := in(1, "stomp:")
		join := func(p *peer) *core.Consumer {
			k, err := p.Join(name, core.BacklogOptions{AutoDelete: true}, core.ConsumerOptions{Encoder: p})
			p.rig.must(err)
			return k
		}
		first, _ := join(c.connect(0)), join(c.connect(2))
		first.Close()
		equal(t, "its consumers", c.stats(name).Consumers, 1)
		c.cut(2)
		equal(t, "the backlog", c.rigs[1].Queue(name), nil)
	})
}

func TestOperatorsSeeAndEndTheClientsAndQueuesOfAllPartitions(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		hub, worker, idle := c.rigs[0], c.connect(2), c.connect(1)
		worker.consume(work.Name, acking)
		clients := hub.Clients()
		equal(t, "the clients", len(clients), 2)
		for _, s := range clients {
			if s.Subscriptions == 0 {
				_, err := hub.Kick(t.Context(), s.ID)
				hub.must(err)
			}
		}
		refused(t, idle.eviction(), core.ErrKicked)
		hub.must(hub.Delete(t.Context(), work.Name))
		refused(t, worker.eviction(), core.ErrDeleted)

		c.publish(0, morgue, "x")
		c.cut(1)
		queues, err := hub.List("")
		refused(t, err, core.ErrUnavailable)
		var names []string
		for q := range queues {
			names = append(names, q.Name)
		}
		equal(t, "the queues that are left", brief(names), brief([]string{morgue.Name}))
	})
}

func TestConsumerThatClosesWhileItAttachesLeavesNoProxy(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		c.publish(1, work, "a")
		for i := range 500 {
			p := c.connect(0)
			var racing sync.WaitGroup
			racing.Go(func() { _, _ = p.Consume(work.Name, core.ConsumerOptions{Encoder: p, AckAll: true}) })
			for range i % 20 {
				runtime.Gosched()
			}
			p.Close(nil)
			racing.Wait()
		}
		s := c.stats(work.Name)
		equal(t, "consumers and ready", [2]int64{s.Consumers, s.Ready}, [2]int64{0, 1})
	})
}

func TestSubscriptionThatWaitsForAPartitionKeepsNoPeerConnFromBeingReplaced(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		k, err := p.Join(in(1, "share:"), core.BacklogOptions{}, core.ConsumerOptions{Encoder: p})
		p.rig.must(err)
		c.cut(2)
		c.running.Go(func() { _, _ = k.Subscribe(core.Subscription{Filter: "#"}, core.NoReplay) })
		pass(time.Second)
		c.cut(0)
		c.rejoin(0)
		began := time.Now()
		c.publish(0, work, "a")
		equal(t, "the wait", time.Since(began), 0)
	})
}

func TestLettersGoToAnotherPartitionNoFasterThanItSyncsThem(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p, texts := c.connect(1), numbered(30, 100_000)
		p.consume(work.Name, acking)
		c.publish(1, work, texts...)
		c.rigs[2].disk.hold()
		p.settle(p.Reject, p.expect(texts...)...)
		if sent := c.sent(1, 2); sent > 1<<20 {
			t.Fatalf("%d bytes are under way", sent)
		}
		c.rigs[2].disk.release(nil)
		c.holds(morgue.Name, texts...)
	})
}

func TestStalledClientsManyConsumersHoldLittleMoreThanOne(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		const queues = 40
		p := c.connect(0)
		p.stall()
		for n := range queues {
			q := queueIn(1, fmt.Sprint("q", n, "-"))
			c.publish(1, q, numbered(60, 10_000)...)
			p.consume(q.Name, acking)
		}
		if sent := c.sent(1, 0); sent > 4<<20 {
			t.Errorf("%d bytes wait for it", sent)
		}
	})
}
