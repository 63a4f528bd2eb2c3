package core_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

func TestQueueDealsMessagesInTurn(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		a, b := r.connect(""), r.connect("")
		a.consume("jobs", acking)
		b.consume("jobs", acking)
		r.publish(jobs, "1", "2", "3", "4")
		a.expect("1", "3")
		b.expect("2", "4")
	})
}

func TestExclusiveConsumerHasAStandby(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		standby, first := r.connect(""), r.connect("")
		standby.consume("jobs", acking)
		first.consume("jobs", core.ConsumerOptions{AckAll: true, Exclusive: true, Prefetch: 1})
		r.publish(jobs, "1", "2")
		first.expect("1")
		standby.expect()
		first.Close(nil)
		standby.expect("1", "2")
	})
}

func TestGroupStaysWithOneConsumerAndBlocksNoOther(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		a, b := r.connect(""), r.connect("")
		a.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
		b.consume("jobs", acking)
		grouped := func(text string) *core.Message {
			return with(persistent(jobs, text), func(m *core.Message) { m.Group = "g" })
		}
		r.publishAll(grouped("g1"), grouped("g2"), persistent(jobs, "free"), grouped("g3"))
		b.expect("free")
		a.settle(a.Ack, a.expect("g1")...)
		a.expect("g2")
		a.Close(nil)
		b.expect("g2", "g3")
	})
}

func TestSelectorSkipsToWhatItWantsInADeepQueue(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, numbered(3000, 1)...)
		r.publishAll(with(persistent(jobs, "red"), func(m *core.Message) { m.Headers = []core.Header{{Name: "colour", Value: "red"}} }))
		r.restart()
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Selector: "colour = 'red'"})
		pass(time.Millisecond)
		p.settle(p.Requeue, p.expect("red")...)
		p.expect("red")
		equal(t, "ready", r.stats("jobs").Ready, 3000)
	})
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		at := func(priority int8, text string) *core.Message {
			return with(persistent(jobs, text), func(m *core.Message) { m.Priority = priority })
		}
		r.publishAll(at(-4, "low"), at(0, "a"), at(5, "high"), at(0, "b"))
		r.restart()
		p := r.connect("")
		p.consume("jobs", acking)
		p.expect("high", "a", "b", "low")
	})
}

func TestDelayedMessageWaitsAcrossARestart(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publishAll(with(persistent(jobs, "later"), func(m *core.Message) { m.Due = core.Now().Add(time.Hour) }), persistent(jobs, "now"))
		r.restart()
		equal(t, "delayed", r.stats("jobs").Delayed, 1)
		p := r.connect("")
		p.consume("jobs", acking)
		pass(time.Hour - time.Second)
		p.expect("now")
		pass(time.Second)
		p.expect("later")
	})
}

func TestRequeuedMessageReturnsToItsPlace(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "1", "2", "3")
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 2})
		p.settle(p.Requeue, p.expect("1", "2")[1])
		equal(t, "redelivered", p.expect("2")[0].redelivered, true)
	})
}

func TestRepeatedOrForeignAckChangesNothing(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "1")
		p, stranger := r.connect(""), r.connect("")
		p.consume("jobs", acking)
		first := p.expect("1")
		stranger.settle(stranger.Ack, first...)
		p.settle(p.Requeue, first...)
		p.expect("1")
		p.settle(p.Ack, first...)
		equal(t, "unacked", r.stats("jobs").Unacked, 1)
	})
}

func TestLostConnectionCountsOnlyAgainstItsOldestMessage(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "jobs", MaxDeliveries: new(int64(2))}}}
	scenario(t, rules, func(t *testing.T, r *rig) {
		r.publish(jobs, "poison", "b", "c")
		for _, end := range []func(*peer){
			func(p *peer) { p.Close(io.EOF) },
			func(*peer) { r.restart() },
			func(p *peer) { p.Close(nil) },
			func(p *peer) { p.Close(io.EOF) },
		} {
			p := r.connect("")
			p.consume("jobs", acking)
			p.expect("poison", "b", "c")
			end(p)
		}
		r.holds("jobs", "b", "c")
		letter := r.browse("dead")[0]
		equal(t, "the reason", header(letter, "dead-reason"), "max_deliveries")
		equal(t, "the deliveries", header(letter, "dead-deliveries"), "2")
	})
}

func TestRetryBacksOff(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "*", Retry: &core.Retry{Delay: time.Second, Factor: 2, Max: 3 * time.Second}}}}
	scenario(t, rules, func(_ *testing.T, r *rig) {
		r.publish(jobs, "a")
		p := r.connect("")
		p.consume("jobs", acking)
		for _, delay := range []time.Duration{time.Second, 2 * time.Second, 3 * time.Second} {
			p.settle(p.Requeue, p.expect("a")...)
			pass(delay - time.Millisecond)
			p.expect()
			pass(time.Millisecond)
		}
		p.expect("a")
	})
}

func TestWindowSpansAClientsConsumers(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.SetWindow(1)
		p.consume("jobs", acking)
		p.consume("other", acking)
		r.publish(jobs, "a")
		r.publish(core.QueueAddress("other"), "b")
		p.settle(p.Ack, p.expect("a")...)
		p.expect("b")
	})
}

func TestEncoderThatFailsOrPanicsHarmsNobodyElse(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.encode = func(d *core.Delivery) (*core.Delivery, error) {
			if string(d.Message().Body) == "too large" {
				return nil, errors.New("over the client's limit")
			}
			panic("broken")
		}
		p.consume("jobs", core.ConsumerOptions{})
		r.publish(jobs, "too large", "fine")
		p.Close(p.eviction())
		r.holds("jobs", "fine")
		letter := r.browse("dead")[0]
		equal(t, "the reason", header(letter, "dead-reason"), "undeliverable")
		equal(t, "the detail", header(letter, "dead-detail"), "over the client's limit")
	})
}

func TestOrderHoldsThroughPagingAndSpooling(t *testing.T) {
	small := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 256 << 10 })}
	scenario(t, small, func(t *testing.T, r *rig) {
		texts := numbered(3000, 500)
		p := r.connect("")
		for i, text := range texts {
			r.must(p.try(with(persistent(jobs, text), func(m *core.Message) { m.Guarantee = core.Guarantee(i % 2) })))
			if u := r.Usage().Memory; u.Used > u.Limit {
				t.Fatalf("memory holds %d bytes of %d", u.Used, u.Limit)
			}
		}
		p.Flush()
		if r.Usage().Temp.Used < 500<<10 {
			t.Fatalf("temp holds only %d bytes", r.Usage().Temp.Used)
		}
		p.consume("jobs", core.ConsumerOptions{})
		pass(time.Second)
		p.expect(texts...)
		equal(t, "memory in use", r.Usage().Memory.Used, 0)
	})
}

func TestNonPersistentMessageDoesNotSurviveARestart(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.publishAll(core.NewMessage(jobs, []byte("a")), persistent(jobs, "b"))
		r.restart()
		r.holds("jobs", "b")
	})
}

func TestTemporaryQueueIsPrivateAndEndsWithItsClient(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		asker, other := r.connect(""), r.connect("")
		replies, err := asker.Temporary(true)
		r.must(err)
		_, err = other.Consume(replies.Name, acking)
		refused(t, err, core.ErrDenied)
		asker.consume(replies.Name, acking)
		r.publish(replies, "answer")
		asker.expect("answer")
		asker.Close(nil)
		r.publish(replies, "too late")
		equal(t, "the number of queues", len(r.Queues()), 0)
		equal(t, "dropped", r.Stats().Dropped[core.NoConsumers], 1)
	})
}

func TestDeletedQueueEvictsItsConsumersAndStartsEmpty(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.must(r.Declare(t.Context(), jobs, core.Rule{MaxMessages: new(int64(5))}))
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
		p.send(persistent(jobs, "a"))
		p.send(persistent(jobs, "b"))
		r.Queue("jobs").Delete()
		refused(t, p.eviction(), core.ErrDeleted)
		p.Close(io.EOF)
		r.publish(jobs, "c")
		r.restart()
		r.holds("jobs", "c")
		equal(t, "max_messages", r.Queue("jobs").Policy().MaxMessages, 0)
	})
}

func TestRoutesCopyAtomicallyAndBySelector(t *testing.T) {
	sms, mail := core.QueueAddress("sms"), core.QueueAddress("mail")
	s := core.Settings{
		Queues: []core.Rule{{Match: "mail", MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}},
		Routes: []core.Route{{From: jobs, To: []core.Address{sms, mail, news}, Selector: "urgent = 'yes'", Move: true}},
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		urgent := func(text string) *core.Message {
			return with(persistent(jobs, text), func(m *core.Message) { m.Headers = []core.Header{{Name: "urgent", Value: "yes"}} })
		}
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/#"})
		r.publishAll(urgent("1"), persistent(jobs, "calm"))
		refused(t, p.try(urgent("2")), core.ErrFull)
		equal(t, "the copy's address", p.expect("1")[0].message.To, news)
		r.crash()
		r.holds("jobs", "calm")
		r.holds("sms", "1")
		r.holds("mail", "1")
	})
}

func TestBrowseResumesAfterAnID(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		texts := numbered(1000, 1)
		r.publish(jobs, texts...)
		r.restart()
		var rest []string
		for m, err := range r.Browse(t.Context(), "jobs", r.browse("jobs")[299].ID) {
			r.must(err)
			rest = append(rest, string(m.Body))
		}
		equal(t, "resuming with the 301st", slices.Equal(rest, texts[300:]), true)
	})
}

func TestRouteMakesItsDeletedQueueAgain(t *testing.T) {
	s := core.Settings{Routes: []core.Route{{From: news, To: []core.Address{jobs}, Move: true}}}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publish(news, "a")
		r.Queue("jobs").Delete()
		r.publish(news, "b")
		r.holds("jobs", "b")
	})
}

func TestRouteKeepsADelayedMessageFromATopicUntilItIsDue(t *testing.T) {
	copies := core.QueueAddress("copies")
	s := core.Settings{Routes: []core.Route{{From: jobs, To: []core.Address{news}}, {From: news, To: []core.Address{copies}}}}
	scenario(t, s, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		r.publishAll(with(persistent(jobs, "later"), func(m *core.Message) { m.Due = core.Now().Add(time.Hour) }))
		p.expect()
		pass(time.Hour)
		p.expect("later")
		r.holds("jobs", "later")
		r.holds("copies", "later")
	})
}

// The writer goes on while a purge with a selector takes back what waits in its outbox.
func TestRecallLetsNoMessageOvertakeAnother(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		texts := numbered(5000, 1)
		for range 10 {
			p := r.connect("")
			p.consume("jobs", core.ConsumerOptions{})
			r.publish(jobs, "first")
			pass(time.Second) // its slow start
			p.expect("first")
			p.stall()
			for _, text := range texts {
				r.must(p.try(core.NewMessage(jobs, []byte(text))))
			}
			p.Flush()
			go p.resume()
			_, _, err := r.Remove(t.Context(), "jobs", "", "absent = 'x'", operator.Unbounded())
			r.must(err)
			p.expect(texts...)
			p.Close(nil)
		}
	})
}

func TestDeepQueueStarvesNoOtherOfTheSameClient(t *testing.T) {
	other := core.QueueAddress("other")
	t.Run("of its window", func(t *testing.T) {
		scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
			r.publish(jobs, "a1", "a2", "a3", "a4")
			r.publish(other, "b1", "b2")
			p := r.connect("")
			p.SetWindow(1)
			p.consume("jobs", acking)
			p.consume("other", acking)
			for _, next := range []string{"a1", "a2", "b1", "a3", "b2", "a4"} {
				p.settle(p.Ack, p.expect(next)...)
			}
		})
	})
	t.Run("of its socket", func(t *testing.T) {
		scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 })}, func(t *testing.T, r *rig) {
			r.publish(jobs, numbered(100, 10_000)...)
			r.publish(other, "b")
			p := r.connect("")
			p.stall()
			p.consume("jobs", core.ConsumerOptions{})
			p.consume("other", core.ConsumerOptions{})
			p.resume()
			if at := slices.IndexFunc(p.take(), func(got received) bool { return got.message.To == other }); at < 0 || at > 20 {
				t.Fatalf("the other queue's message came after %d of the deep one's", at)
			}
		})
	})
}

func TestExclusiveConsumerTakesOverTheGroupsOfOthers(t *testing.T) {
	grouped := func(text string) *core.Message {
		return with(persistent(jobs, text), func(m *core.Message) { m.Group = "g" })
	}
	for _, byRule := range []bool{false, true} {
		t.Run(fmt.Sprint("by a rule: ", byRule), func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				first, owner := r.connect(""), r.connect("")
				first.consume("jobs", acking)
				owner.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
				r.publishAll(persistent(jobs, "plain"), grouped("1"), grouped("2"))
				first.expect("plain")
				owner.expect("1")
				if byRule {
					r.must(r.Declare(t.Context(), jobs, core.Rule{Router: new(core.Exclusive)}))
				} else {
					first = r.connect("")
					first.consume("jobs", core.ConsumerOptions{AckAll: true, Exclusive: true})
				}
				first.expect("2")
			})
		})
	}
}

func TestSelectorLooksAtAMessageItPassedOverOnlyOnce(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, numbered(100, 1)...)
		r.restart()
		r.connect("").consume("jobs", core.ConsumerOptions{Selector: "colour = 'red'"})
		pass(0)
		before := r.disk.loaded.Load()
		for priority := range int8(3) {
			r.publishAll(with(persistent(jobs, ""), func(m *core.Message) { m.Priority = 1 + priority }))
			p := r.connect("")
			k := p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
			p.settle(func(d *core.Delivery) { k.Stop(); p.Ack(d) }, p.expect("")...)
		}
		equal(t, "the number of messages loaded again", r.disk.loaded.Load()-before, 0)
	})
}
