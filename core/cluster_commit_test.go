package core_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

// Changing one of these would hide stored queues from their clients.
func TestHomeNeverChanges(t *testing.T) {
	for name, want := range map[string][2]int{
		"dead": {2, 4}, "orders.eu": {0, 15}, "mqtt:device": {2, 7}, "share:g/a/#": {0, 4},
		"xmpp:ann@localhost": {0, 0}, "link:up": {0, 0}, "delay:topics": {0, 0},
	} {
		equal(t, name, [2]int{core.Home(name, 3), core.Home(name, 16)}, want)
		equal(t, name, core.Home(name, 1), 0)
	}
}

func TestPublishesToAllPartitionsKeepTheirOrderAndEveryField(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p, texts := c.connect(0), numbered(3000, 10)
		for _, text := range texts {
			for n := range partitions {
				p.send(persistent(queueIn(n, "q"), text))
			}
		}
		p.confirmed(partitions * len(texts))
		for n := range partitions {
			c.holds(in(n, "q"), texts...)
		}

		rich := func() *core.Message {
			return &core.Message{
				To: queueIn(1, "rich"), Body: []byte{0, 0xff}, ContentType: "a/b", Headers: []core.Header{{Name: "k", Value: "v"}, {Name: "k", Value: ""}},
				ReplyTo: news, CorrelationID: "\xff", Group: "g", Key: "key", Origin: "me", Time: 7, Deadline: 1 << 50, Due: 9,
				Death:     &core.Death{Origin: jobs, To: news, Trail: []core.Address{jobs}},
				Guarantee: core.ExactlyOnce, Priority: -3, Retain: true, UTF8: true,
			}
		}
		p.send(rich())
		show := func(m *core.Message) string {
			return fmt.Sprintf("%+v %+v", *m.Death, with(m.Copy(), func(m *core.Message) { m.Death = nil }))
		}
		equal(t, "the message", show(c.rigs[2].browse(in(1, "rich"))[0]), show(rich()))
		c.checkNothingLeaks()
	})
}

func TestConfirmationWaitsForTheSyncOfEveryPartition(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		for n := range partitions {
			c.connect(n).backlog(in(n, "mqtt:"), "news/#")
		}
		for n, r := range c.rigs {
			p := c.connect(1)
			r.disk.hold()
			p.send(persistent(news, "x"))
			pass(time.Second)
			p.wrote("")
			r.disk.release(nil)
			p.wrote("+")
			equal(t, "the copies", c.stats(in(n, "mqtt:")).Ready, int64(n+1))
		}
	})
}

func TestTopicGoesOnlyToPartitionsWithAnInterest(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		listener, large := c.connect(2), strings.Repeat("x", 100_000)
		k := listener.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/+"})
		c.publish(1, news, large)
		listener.expect(large)
		if c.sent(1, 0) > len(large) || c.sent(1, 2) < len(large) {
			t.Fatalf("partition 0 was sent %d bytes, and 2 was sent %d", c.sent(1, 0), c.sent(1, 2))
		}
		k.Unsubscribe("news/+")
		before := c.sent(1, 2)
		c.publish(1, news, large)
		equal(t, "what was sent after the unsubscribe", c.sent(1, 2)-before, 0)
	})
}

func TestRefusalInOnePartitionReachesNoSubscriberInAny(t *testing.T) {
	rules := core.Settings{Topics: []core.Rule{{Match: "news/#", MaxMessages: new(int64(2)), WhenFull: new(core.Reject)}}}
	clusterScenario(t, rules, func(_ *testing.T, c *cluster) {
		c.connect(2).backlog(in(2, "mqtt:"), "news/#")
		near, far := c.connect(0), c.connect(1)
		near.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		far.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		p := c.connect(0)
		for _, m := range []*core.Message{persistent(news, "a"), persistent(news, "b"), persistent(news, "c"), persistent(core.TopicAddress("other"), "d")} {
			p.send(m)
		}
		p.wrote("++!+")
		near.expect("a", "b", "d")
		far.expect("a", "b", "d")
	})
}

func TestCapacityIsExactUnderPublishersInAllPartitions(t *testing.T) {
	const most = 50
	rules := core.Settings{Topics: []core.Rule{{Match: "news/#", MaxMessages: new(int64(most)), WhenFull: new(core.Reject)}}}
	clusterScenario(t, rules, func(t *testing.T, c *cluster) {
		var publishers []*peer
		for n := range partitions {
			c.connect(n).backlog(in(n, "mqtt:"), "news/#")
			publishers = append(publishers, c.connect(n), c.connect(n))
		}
		var sending sync.WaitGroup
		for n, p := range publishers {
			sending.Go(func() {
				for i := range most {
					p.send(persistent(news, fmt.Sprint(n, "-", i)))
				}
				p.rig.must(p.Drain())
			})
		}
		sending.Wait()
		pass(time.Second)
		confirmed := 0
		for _, p := range publishers {
			confirmed += strings.Count(string(p.wire), "+")
		}
		equal(t, "the confirmations", confirmed, most)
		first := slices.Sorted(slices.Values(bodies(c.rigs[0].browse(in(0, "mqtt:")))))
		for n := range partitions {
			if got := slices.Sorted(slices.Values(bodies(c.rigs[0].browse(in(n, "mqtt:"))))); len(got) != most || !slices.Equal(got, first) {
				t.Fatalf("partition %d has %s, and 0 has %s", n, brief(got), brief(first))
			}
		}
	})
}

func TestPublisherBlockedByAnotherPartitionGoesOnOnceThereIsRoom(t *testing.T) {
	q := queueIn(1, "q")
	clusterScenario(t, core.Settings{Queues: []core.Rule{{Match: "q*", MaxMessages: new(int64(1))}}}, func(t *testing.T, c *cluster) {
		p, worker := c.connect(0), c.connect(2)
		p.send(persistent(q, "a"))
		p.send(persistent(q, "b"))
		p.send(persistent(queueIn(2, "free"), "behind it"))
		pass(time.Second)
		p.wrote("+")
		equal(t, "the blocked publishers", c.rigs[2].Stats().Blocked, 1)
		c.holds(in(2, "free"))

		worker.consume(q.Name, acking)
		worker.settle(worker.Ack, worker.expect("a")...)
		pass(10 * time.Millisecond)
		p.wrote("+++")
		equal(t, "the blocked publishers", c.rigs[2].Stats().Blocked, 0)
	})
}

func TestPublishWaitsOutAFailoverOnlyIfItNeedsThatPartition(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		c.connect(2).backlog(in(2, "mqtt:"), "news/#")
		pass(time.Second)
		c.crash(2)
		waiting := c.connect(0)
		waiting.send(persistent(news, "meanwhile"))
		c.publish(0, queueIn(1, "q"), "unhindered")
		c.publish(0, core.TopicAddress("other"), "unhindered")
		pass(time.Minute)
		waiting.wrote("")
		c.rejoin(2)
		waiting.wrote("+")
		c.holds(in(2, "mqtt:"), "meanwhile")
	})
}

func TestPublisherIsEvictedRatherThanAnsweredWhenTheOutcomeIsUnknown(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		q, p := queueIn(1, "q"), c.connect(0)
		c.rigs[1].disk.hold()
		for _, text := range []string{"a", "b", "c"} {
			p.send(persistent(q, text))
			pass(time.Second)
		}
		c.holds(q.Name, "a", "b", "c") // none has waited for the sync of the one before
		c.cut(1)
		refused(t, p.eviction(), core.ErrUnavailable)
		c.rigs[1].disk.release(nil)
		c.rejoin(1)
		p.wrote("")
	})
}

// The worker is in partition 0, takes from a queue in 1, and sends to queues in 1 and 2.
func TestTransactionAcrossPartitionsIsAllOrNothingWhicheverCrashes(t *testing.T) {
	for victim, happens := range []bool{false, true, true} {
		t.Run(fmt.Sprint("partition ", victim), func(t *testing.T) {
			clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
				source, near, far := queueIn(1, "source"), queueIn(1, "near"), queueIn(2, "far")
				c.publish(0, source, "job")
				worker := c.connect(0)
				worker.consume(source.Name, acking)
				tx := core.NewTx(persistent(near, "result"), persistent(far, "result"))
				tx.Ack(worker.expect("job")[0].Delivery)
				c.rigs[victim].disk.hold()
				worker.submit(tx)
				worker.wrote(".")

				c.crash(victim)
				rival := c.connect(2)
				if victim != 2 {
					go func() { _, _ = rival.Consume(source.Name, core.ConsumerOptions{Encoder: rival, AckAll: true}) }()
				}
				pass(time.Second)
				rival.expect() // not while it is unknown whether the job was done
				c.rejoin(victim)
				pass(time.Second)
				if happens {
					rival.expect()
					c.holds(source.Name)
					c.holds(near.Name, "result")
					c.holds(far.Name, "result")
				} else {
					rival.expect("job")
					c.holds(near.Name)
					c.holds(far.Name)
				}
				c.checkNothingLeaks()
			})
		})
	}
}

func TestOutboxRecordWhoseReceiptIsLostIsNotAppliedTwice(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		p := c.connect(0)
		p.submit(core.NewTx(persistent(queueIn(1, "q"), "once"), persistent(queueIn(2, "q"), "once")))
		p.wrote("+")
		for _, victim := range []int{0, 1, 0} { // the first comes before the receipts are synced
			c.crash(victim)
			c.rejoin(victim)
		}
		c.holds(in(1, "q"), "once")
		c.holds(in(2, "q"), "once")
		c.checkNothingLeaks()
	})
}

func TestRefusedTransactionLeavesItsDeliveriesAndItsRoomAsTheyWere(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "small*", MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}}}
	clusterScenario(t, rules, func(t *testing.T, c *cluster) {
		source, full, empty := queueIn(1, "source"), queueIn(2, "small"), queueIn(1, "small")
		c.publish(0, source, "job")
		c.publish(0, full, "first")
		worker := c.connect(0)
		worker.consume(source.Name, acking)
		job := worker.expect("job")[0]
		tx := core.NewTx(persistent(empty, "x"), persistent(full, "x"))
		tx.Ack(job.Delivery)
		worker.submit(tx)
		pass(time.Second)
		worker.wrote(".!")
		c.publish(0, empty, "fits")
		worker.settle(worker.Ack, job)
		equal(t, "the acks", c.stats(source.Name).Acked, 1)
	})
}

func TestRoutesAndDelaysCrossPartitions(t *testing.T) {
	from, kept := queueIn(1, "from"), queueIn(2, "kept")
	routes := core.Settings{Routes: []core.Route{{From: from, To: []core.Address{kept, news}, Move: true}}}
	clusterScenario(t, routes, func(_ *testing.T, c *cluster) {
		listener := c.connect(1)
		listener.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/#"})
		c.publish(2, from, "routed")
		listener.expect("routed")
		c.holds(kept.Name, "routed")
		c.holds(from.Name)

		c.connect(2).send(with(persistent(news, "late"), func(m *core.Message) { m.Due = core.Now().Add(time.Minute) }))
		pass(59 * time.Second)
		listener.expect()
		pass(2 * time.Second)
		listener.expect("late")
	})
}

func TestWhatWasPublishedBeforeAConnectionEndsIsStillForwarded(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		p, texts := c.connect(0), numbered(500, 1)
		for i, text := range texts {
			p.send(core.NewMessage(queueIn(1, "q"), []byte(text)))
			if i == 100 {
				p.Evict(errors.New("a write has failed"))
			}
		}
		p.Close(errors.New("the socket was closed"))
		c.holds(in(1, "q"), texts...)
	})
}

func TestNothingFollowsARefusalThatEndsTheConnection(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "small*", MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}}}
	clusterScenario(t, rules, func(_ *testing.T, c *cluster) {
		p := c.connect(0)
		for _, to := range []core.Address{queueIn(1, "small"), queueIn(1, "small"), queueIn(2, "q")} {
			p.rig.must(p.Submit(core.Request{Message: persistent(to, "x"), Answers: true, Done: endIfRefused}))
		}
		synctest.Wait()
		p.send(persistent(queueIn(0, "q"), "read before the eviction was noticed"))
		p.Close(nil)
		c.holds(in(0, "q"))
		c.holds(in(1, "small"), "x")
		c.holds(in(2, "q"))
	})
}

func TestRetainedMessagesAreReplayedInEveryPartition(t *testing.T) {
	clusterScenario(t, core.Settings{Topics: []core.Rule{{Match: "news/#", History: new(int64(1))}}}, func(t *testing.T, c *cluster) {
		p, texts := c.connect(1), numbered(300, 5000) // several pages
		for i, text := range texts {
			p.send(with(persistent(core.TopicAddress(fmt.Sprint("state/", i)), text), func(m *core.Message) { m.Retain = true }))
		}
		p.send(persistent(news, "history"))
		p.confirmed(len(texts) + 1)
		for n := range partitions {
			for filter, want := range map[string][]string{"state/#": texts, "state/7": texts[7:8]} {
				late := c.connect(n)
				late.listen(core.ConsumerOptions{}, core.Subscription{Filter: filter})
				equal(t, "its retain flag", late.expect(want...)[0].retained, true)
			}
		}
		history := c.rigs[0].history("news/#")
		equal(t, "the history", brief(bodies(history)), brief([]string{"history"}))
		equal(t, "the retained messages", c.rigs[2].Stats().Retained, int64(len(texts)))
	})
}

func TestSubscriberEndsWithTheLatestRetainedMessageWheneverItSubscribes(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		for round := range 200 {
			topic, p, late := core.TopicAddress(fmt.Sprint("state/", round)), c.connect(round%partitions), c.connect(1+round%2)
			var racing sync.WaitGroup
			racing.Go(func() {
				for _, text := range []string{"old", "new"} {
					p.send(with(persistent(topic, text), func(m *core.Message) { m.Retain = true }))
					p.rig.must(p.Drain())
				}
			})
			racing.Go(func() { late.listen(core.ConsumerOptions{}, core.Subscription{Filter: topic.Name}) })
			racing.Wait()
			if got := late.take(); len(got) == 0 || string(got[len(got)-1].message.Body) != "new" {
				t.Fatalf("in round %d it got %d messages, and not the new one last", round, len(got))
			}
		}
	})
}

func TestDeclaredRuleHoldsInEveryPartitionAndEndsWithItsQueue(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		q := queueIn(1, "q")
		for _, on := range []core.Address{q, core.TopicAddress("news/#")} {
			c.rigs[2].must(c.rigs[2].Declare(t.Context(), on, core.Rule{TTL: new(time.Hour), DeadStore: new(core.Address{})}))
		}
		for n := range partitions {
			c.crash(n)
			c.rejoin(n)
		}
		for _, r := range c.rigs {
			equal(t, "the topic's TTL", r.Explain(news).Policy.TTL, time.Hour)
			equal(t, "the queue's dead store", r.Explain(q).Policy.DeadStore, core.Address{})
		}
		c.rigs[0].must(c.rigs[0].Delete(t.Context(), q.Name))
		for _, r := range c.rigs {
			equal(t, "the queue's TTL", r.Explain(q).Policy.TTL, 0)
		}
		refused(t, c.rigs[0].Delete(t.Context(), q.Name), core.ErrNotFound)
	})
}

func TestPeerConnRefusesAPartitionOfAnotherCluster(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		stranger := &rig{t: t, dir: t.TempDir(), settings: c.rigs[0].settings, partition: 1, partitions: 2}
		stranger.start()
		defer stranger.stop()
		near, far := net.Pipe()
		c.running.Go(func() { _ = stranger.Member().ServePeer(0, far) })
		if err := c.rigs[0].Member().ServePeer(1, near); err == nil || stranger.Err() != nil {
			t.Fatalf("got %v", err)
		}
		select {
		case <-stranger.Member().Joined():
			t.Fatal("the stranger has joined")
		default:
		}
	})
}

// fail makes a partition's store fail, while its connections go on.
func (c *cluster) fail(n int) {
	c.rigs[n].disk.release(errDisk)
	c.rigs[n].Table("doomed").Put("key", []byte("value"))
	pass(time.Second)
}

func TestPartitionWhoseStoreHasFailedForwardsNothing(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		c.fail(0)
		for _, text := range []string{"a", "b", "c"} {
			refused(t, p.Submit(core.Request{Message: persistent(queueIn(1, "q"), text)}), errDisk)
		}
		c.holds(in(1, "q"))
	})
}

func TestDelayedMessageOutlastsAFailoverWhateverTheBlockTimeout(t *testing.T) {
	clusterScenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.BlockTimeout = time.Second })}, func(_ *testing.T, c *cluster) {
		c.connect(2).backlog(in(2, "mqtt:"), "news/#")
		c.connect(1).send(with(persistent(news, "late"), func(m *core.Message) { m.Due = core.Now().Add(time.Minute) }))
		pass(time.Second)
		c.fail(2)
		pass(2 * time.Minute)
		c.crash(2)
		pass(time.Minute)
		c.rejoin(2)
		pass(time.Second)
		c.holds(in(2, "mqtt:"), "late")
	})
}

func TestTransactionWhoseConsumerHasClosedSendsNothingToAnotherPartition(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		source, far, p := queueIn(0, "source"), queueIn(2, "far"), c.connect(0)
		c.publish(0, source, "job")
		k := p.consume(source.Name, acking)
		tx := core.NewTx(persistent(far, "result"))
		tx.Ack(p.expect("job")[0].Delivery)
		k.Close()
		p.submit(tx)
		p.wrote(".!")
		c.holds(far.Name)
	})
}

func TestDelayedMessageWaitsQuietlyForRoomInAnotherPartition(t *testing.T) {
	tight := core.Settings{Queues: []core.Rule{{Match: "mqtt:*", MaxMessages: new(int64(1)), WhenFull: new(core.Block)}}}
	clusterScenario(t, tight, func(t *testing.T, c *cluster) {
		c.connect(2).backlog(in(2, "mqtt:"), "news/#")
		c.publish(2, news, "fills it")
		c.connect(0).send(with(persistent(news, strings.Repeat("x", 10_000)), func(m *core.Message) { m.Due = core.Now().Add(time.Second) }))
		pass(3 * time.Second)
		if sent := c.sent(0, 2); sent > 1<<20 {
			t.Errorf("%d bytes were sent", sent)
		}
	})
}

func TestSubscriberWhomOutboxRecordsOverfillHoldsUpNoOtherCall(t *testing.T) {
	settings := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 })}
	clusterScenario(t, settings, func(t *testing.T, c *cluster) {
		slow, p := c.connect(1), c.connect(0)
		slow.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/#"})
		slow.stall()
		for _, text := range numbered(3, 100_000) {
			p.submit(core.NewTx(persistent(queueIn(0, "q"), "x"), persistent(news, text)))
		}
		before := time.Now()
		c.publish(0, work, "unhindered")
		equal(t, "the wait", time.Since(before), 0)
	})
}
