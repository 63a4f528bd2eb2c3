package core_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bridge/core"
	"bridge/purge"
)

func holding(match string, n int64, whenFull core.Overflow) []core.Rule {
	return []core.Rule{{Match: match, MaxMessages: &n, WhenFull: &whenFull}}
}

func TestFullQueueHoldsThePublisherButNotItsAcks(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("jobs", 1, core.Block)}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.send(persistent(jobs, "a"))
		p.send(persistent(jobs, "b"))
		p.send(persistent(news, "c"))
		p.Reply([]byte("R"), core.InOrder)
		p.Send([]byte("P"))
		p.wrote("+P")
		equal(t, "blocked", r.Stats().Blocked, 1)
		p.consume("jobs", core.ConsumerOptions{AckAll: true})
		got := p.expect("a")
		p.wrote("+P.")
		p.settle(p.Ack, got...)
		p.expect("b")
		p.wrote("+P..++R")
		equal(t, "blocked", r.Stats().Blocked, 0)
	})
}

func TestBlockTimeoutRefuses(t *testing.T) {
	s := core.Settings{Queues: holding("jobs", 1, core.Block), Limits: limits(func(l *core.Limits) { l.BlockTimeout = time.Minute })}
	scenario(t, s, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.send(persistent(jobs, "a"))
		p.send(persistent(jobs, "b"))
		pass(time.Minute - time.Millisecond)
		p.wrote("+")
		pass(time.Millisecond)
		p.wrote("+!")
	})
}

func TestFullParkingRefusesOnlyAClientThatHasAcksToSend(t *testing.T) {
	s := core.Settings{Queues: holding("jobs", 1, core.Block), Limits: limits(func(l *core.Limits) { l.Memory = 256 << 10 })}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		read := make(chan int, 3)
		go func() {
			for i, text := range numbered(3, 20<<10) {
				p.send(persistent(jobs, text))
				read <- i
			}
		}()
		pass(time.Minute)
		equal(t, "the publishes that were read on from", len(read), 2)
		p.consume("jobs", acking)
		pass(time.Second)
		equal(t, "the publishes that were read on from", len(read), 3)
		p.wrote("+.!!")
	})
}

func TestRejectedTopicMessageReachesNobody(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("mqtt:full", 1, core.Reject)}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:roomy", "#")
		p.backlog("mqtt:full", "#")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		r.publish(news, "a")
		refused(t, p.try(retained(news, "b")), core.ErrFull)
		p.expect("a")
		r.holds("mqtt:roomy", "a")
		r.holds("dead")
		equal(t, "retained", r.Stats().Retained, 0)
	})
}

func TestDropOldestSparesWhatIsUnacked(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("jobs", 3, core.DropOldest)}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
		r.publish(jobs, "1", "2", "3", "4", "5")
		p.expect("1")
		r.holds("jobs", "4", "5")
		r.holds("dead", "2", "3")
		equal(t, "the reason", header(r.browse("dead")[0], "dead-reason"), "overflow")
	})
}

func TestMessageLargerThanTheQueueDisplacesNothingAndWaitsForNothing(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "*", MaxBytes: new(int64(100))}, {Match: "ring", WhenFull: new(core.DropOldest)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		large := strings.Repeat("x", 200)
		refused(t, r.connect("").try(persistent(jobs, large)), core.ErrTooLarge)
		r.publish(core.QueueAddress("ring"), "small", large)
		r.holds("ring", "small")
		r.holds("dead", large)
	})
}

func TestTopicCapacityCountsOnlyItsOwnMessages(t *testing.T) {
	scenario(t, core.Settings{Topics: holding("news/#", 2, core.DropOldest)}, func(_ *testing.T, r *rig) {
		r.connect("").backlog("mqtt:a", "#")
		r.publish(core.TopicAddress("other"), "o1", "o2", "o3")
		r.publish(news, "n1", "n2")
		r.restart()
		r.publish(core.TopicAddress("news/b"), "n3")
		r.holds("mqtt:a", "o1", "o2", "o3", "n2", "n3")
	})
}

func TestTransactionsAcksCountBeforeItsSends(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("jobs", 1, core.Block)}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", acking)
		r.publish(jobs, "a")
		held := p.expect("a")[0].Delivery
		tooMany := core.NewTx(persistent(jobs, "b"), persistent(jobs, "c"))
		tooMany.Ack(held)
		refused(t, p.commit(tooMany), core.ErrFull)
		tx := core.NewTx(persistent(jobs, "b"))
		tx.Ack(held)
		r.must(p.commit(tx))
		p.Flush()
		p.expect("b")
	})
}

func (r *rig) fileBytes(folder string) (n int64) {
	files, err := os.ReadDir(filepath.Join(r.dir, folder))
	r.must(err)
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			n += info.Size()
		}
	}
	return n
}

func TestFilesStayWithinTheirLimitAndShrink(t *testing.T) {
	const limit = 2 << 20
	for folder, guarantee := range map[string]core.Guarantee{"store": core.AtLeastOnce, "temp": core.AtMostOnce} {
		t.Run(folder, func(t *testing.T) {
			s := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory, l.Store, l.Temp = 256<<10, limit, limit })}
			scenario(t, s, func(t *testing.T, r *rig) {
				p := r.connect("")
				fill := func(queues ...string) (n int) {
					for ; ; n++ {
						m := core.NewMessage(core.QueueAddress(queues[n%len(queues)]), make([]byte, 300))
						m.Guarantee = guarantee
						if err := p.try(m); errors.Is(err, core.ErrBlocked) {
							break
						} else if err != nil {
							t.Fatal(err)
						}
					}
					pass(2 * time.Second)
					if size := r.fileBytes(folder); size > limit+limit/10 || size < limit*3/4 {
						t.Fatalf("blocked with %d bytes of files, for a limit of %d", size, limit)
					}
					return n
				}
				r.publish(core.QueueAddress("keep"), "one old message")
				first := fill("a", "b", "b")
				r.purgeQueue(t, "a", purge.Options{})
				pass(2 * time.Second)
				if again := fill("b"); again < first/5 {
					t.Fatalf("purging a third of %d messages made room for %d", first, again)
				}
				p.consume("b", core.ConsumerOptions{})
				pass(3 * time.Second)
				if size := r.fileBytes(folder); size > limit/10 {
					t.Fatalf("the files still have %d bytes", size)
				}
				r.restart()
				r.holds("keep", "one old message")
			})
		})
	}
}

func TestAbsentDevicesThatMayDropBlockNobodyAndARunawayQueueEvictsNothingOfTheirs(t *testing.T) {
	const limit = 2 << 20
	s := core.Settings{Limits: limits(func(l *core.Limits) { l.Store = limit }), Queues: []core.Rule{{Match: "mqtt:*", WhenFull: new(core.DropOldest)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:small", "quiet")
		for _, name := range numbered(5, 1) {
			p.backlog("mqtt:"+name, "news/#")
		}
		r.publish(core.TopicAddress("quiet"), "kept")
		texts := numbered(1000, 5000)
		for _, text := range texts {
			r.must(r.Publish(t.Context(), core.ClientInfo{}, persistent(news, text)))
		}
		pass(time.Second)
		before := r.stats("mqtt:0")
		if used := r.Usage().Store.Used; before.Dropped == 0 || used > limit*4/5 || used < limit/2 {
			t.Fatalf("the store holds %d bytes after %d drops", used, before.Dropped)
		}
		r.holds("mqtt:0", texts[before.Dropped:]...)
		for p.try(persistent(jobs, texts[0])) == nil {
			pass(time.Millisecond)
		}
		pass(time.Second)
		equal(t, "dropped after the runaway", r.stats("mqtt:0").Dropped, before.Dropped)
		r.holds("mqtt:small", "kept")
	})
}

func TestStatedLimitsRefuse(t *testing.T) {
	s := core.Settings{Limits: limits(func(l *core.Limits) {
		l.MessageSize, l.Headers, l.HeaderSize, l.TopicDepth, l.SelectorSize = 10, 1, 10, 2, 10
		l.Subscriptions, l.Queues, l.Connections = 1, 1, 1
	})}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		k := p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "a"})
		r.must(p.try(persistent(jobs, "")))
		headers := func(h ...core.Header) error {
			return p.try(with(persistent(jobs, ""), func(m *core.Message) { m.Headers = h }))
		}
		_, subscriptions := k.Subscribe(core.Subscription{Filter: "b"}, core.NoReplay)
		_, selector := r.Selector("a = 'long enough'")
		_, connections := r.Connect(core.ClientInfo{}, p, nil)
		for key, err := range map[string]error{
			"message_size":  p.try(persistent(jobs, "eleven long")),
			"headers":       headers(core.Header{}, core.Header{}),
			"header_size":   headers(core.Header{Name: "eleven long"}),
			"topic_depth":   p.try(persistent(core.TopicAddress("a/b/c"), "")),
			"queues":        p.try(persistent(core.QueueAddress("second"), "")),
			"subscriptions": subscriptions, "selector_size": selector, "connections": connections,
		} {
			if err == nil || !strings.Contains(err.Error(), "limits."+key) {
				t.Errorf("limits.%s gave %v", key, err)
			}
		}
	})
}

func TestStoreThatIsFullOfDelayedMessagesDrains(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Store = 1 << 20 })}, func(t *testing.T, r *rig) {
		p := r.connect("")
		for _, name := range []string{"mqtt:a", "mqtt:b"} {
			p.backlog(name, "#")
			_, err := p.Attach(r.Queue(name), core.ConsumerOptions{Encoder: p})
			r.must(err)
		}
		later := func(m *core.Message) { m.Due = core.Now().Add(time.Minute) }
		var accepted int64
		for p.try(with(persistent(news, strings.Repeat("x", 1000)), later)) == nil {
			accepted++
		}
		pass(time.Second)
		r.settings.Limits.Store = r.Usage().Store.Used // full to the byte
		r.must(r.Configure(r.settings))
		pass(2 * time.Minute)
		equal(t, "the number published", r.stats("delay:topics").Acked, accepted)
	})
}

func TestRepeatedAckInATransactionMakesRoomOnce(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "jobs", MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", acking)
		r.publish(jobs, "a")
		held, tx := p.expect("a")[0].Delivery, core.NewTx(persistent(jobs, "b"), persistent(jobs, "c"))
		tx.Ack(held)
		tx.Ack(held)
		refused(t, p.commit(tx), core.ErrFull)
	})
}

func TestDropOldestSparesMessagesWhoseTopicRuleForbidsIt(t *testing.T) {
	rules := core.Settings{
		Queues: []core.Rule{{Match: "mqtt:*", MaxMessages: new(int64(2))}},
		Topics: []core.Rule{{Match: "orders", WhenFull: new(core.Block)}},
	}
	scenario(t, rules, func(_ *testing.T, r *rig) {
		r.connect("").backlog("mqtt:absent", "#")
		r.publish(core.TopicAddress("orders"), "order")
		r.publish(news, "a", "b", "c")
		r.holds("mqtt:absent", "order", "c")
	})
}

func TestFullTempCostsABacklogNoPersistentMessage(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Memory, l.Temp = 1<<20, 4<<20 })}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("stomp:absent/all", "#")
		r.publish(news, "confirmed")
		for _, text := range numbered(600, 10_000) {
			p.send(core.NewMessage(news, []byte(text)))
			pass(10 * time.Millisecond)
		}
		if r.stats("stomp:absent/all").Dropped == 0 {
			t.Fatal("nothing had to give way")
		}
		equal(t, "the oldest", string(r.browse("stomp:absent/all")[0].Body), "confirmed")
	})
}

func TestBacklogNeverDropsWhatCameFromANamedQueue(t *testing.T) {
	scenario(t, core.Settings{Queues: []core.Rule{{Match: "link:*", MaxMessages: new(int64(2))}}}, func(t *testing.T, r *rig) {
		r.connect("").backlog("link:up", "news/#")
		move := func(text string) error {
			var tx core.Tx
			tx.Enqueue("link:up", persistent(jobs, text))
			return r.Commit(t.Context(), &tx)
		}
		r.must(move("order"))
		r.publish(news, "a", "b")
		r.restart()
		r.publish(news, "c")
		refused(t, move("it waits in its queue"), core.ErrFull)
		r.holds("link:up", "order", "c")
	})
}
