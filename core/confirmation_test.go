package core_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"bridge/core"
	"bridge/purge"
)

func TestConfirmationWaitsForTheSync(t *testing.T) {
	history := core.Settings{Topics: []core.Rule{{Match: "kept/#", History: new(int64(5))}}}
	for name, act := range map[string]func(p *peer){
		"queue":   func(p *peer) { p.send(persistent(jobs, "a")) },
		"backlog": func(p *peer) { p.send(persistent(news, "a")) },
		"history": func(p *peer) { p.send(core.NewMessage(core.TopicAddress("kept/a"), []byte("a"))) },
		"retained": func(p *peer) {
			p.send(with(core.NewMessage(core.TopicAddress("new"), []byte("a")), func(m *core.Message) { m.Retain = true }))
		},
		"cleared retained": func(p *peer) {
			p.send(with(core.NewMessage(core.TopicAddress("old"), nil), func(m *core.Message) { m.Retain = true }))
		},
		"subscription": func(p *peer) { p.backlog("mqtt:a", "more"); p.Reply([]byte("+"), core.InOrder); p.Flush() },
		"state": func(p *peer) {
			var tx core.Tx
			tx.Put(p.rig.Table("t"), "k", nil)
			p.rig.must(p.commit(&tx))
			p.Reply([]byte("+"), core.InOrder)
			p.Flush()
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, history, func(_ *testing.T, r *rig) {
				r.connect("").backlog("mqtt:a", "news/#")
				r.publishAll(with(persistent(core.TopicAddress("old"), "x"), func(m *core.Message) { m.Retain = true }))
				p := r.connect("")
				r.disk.hold()
				act(p)
				pass(time.Minute)
				p.wrote("")
				r.disk.release(nil)
				p.wrote("+")
			})
		})
	}
}

func TestWhatTouchesNoDiskIsConfirmedAtOnce(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		_, err := r.OpenLog("room", core.Subscription{Filter: "news/#"}, 10)
		r.must(err)
		p := r.connect("")
		r.disk.hold()
		p.send(core.NewMessage(news, []byte("a room's log keeps it in the background")))
		p.send(core.NewMessage(jobs, []byte("not persistent")))
		p.wrote("++")
	})
}

func TestPersistentMessageIsConfirmedOnceALogHasItOnDisk(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		_, err := r.OpenLog("room", core.Subscription{Filter: "news/#"}, 10)
		r.must(err)
		p := r.connect("")
		r.disk.hold()
		p.send(persistent(news, "only a room's log keeps it"))
		p.wrote("")
		r.disk.release(nil)
		p.wrote("+")
	})
}

func TestConfirmationsKeepTheirOrder(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		r.disk.hold()
		p.send(persistent(jobs, "a"))
		p.send(persistent(core.TopicAddress("bad/#"), "b"))
		p.send(persistent(news, "c"))
		p.wrote("")
		r.disk.release(nil)
		p.wrote("+!+")
	})
}

func TestFailedSyncIsNeverConfirmed(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		r.disk.hold()
		p.send(persistent(jobs, "a"))
		r.disk.release(errDisk)
		p.wrote("")
		refused(t, p.eviction(), errDisk)
		<-r.Failed()
		refused(t, r.Publish(t.Context(), core.ClientInfo{}, persistent(jobs, "b")), errDisk)
	})
}

func TestPurgeAnswersOnlyOnceItsFenceIsSynced(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a")
		r.disk.hold()
		answered := make(chan error, 1)
		go func() {
			_, err := purge.Queue(t.Context(), r.Broker, "jobs", purge.Options{})
			answered <- err
		}()
		pass(time.Minute)
		equal(t, "the number of answers", len(answered), 0)
		r.disk.release(nil)
		r.must(<-answered)
	})
}

func TestAcksReachTheDiskWithin100ms(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a", "b")
		p := r.connect("")
		p.consume("jobs", acking)
		got := p.expect("a", "b")
		syncs := r.Stats().Syncs
		p.settle(p.Ack, got[0])
		pass(time.Millisecond)
		equal(t, "the number of syncs", r.Stats().Syncs, syncs)
		pass(99 * time.Millisecond)
		r.crash()
		r.holds("jobs", "b")
	})
}

func TestBodyIsWrittenOnceForManyBacklogs(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		for _, n := range numbered(1000, 1) {
			p.backlog("mqtt:"+n, "news/#")
		}
		r.must(r.Sync(t.Context()))
		before := r.Usage()
		body := numbered(1, 1<<20)
		r.publish(news, body...)
		pass(0)
		if grown := r.Usage().Store.Used - before.Store.Used; grown > 5<<18 {
			t.Fatalf("1 MB for 1,000 backlogs took %d bytes", grown)
		}
		if used := r.Usage().Memory.Used; used > 5<<18 {
			t.Fatalf("1 MB for 1,000 backlogs takes %d bytes of memory", used)
		}
		r.crash()
		r.holds("mqtt:0", body...)
		r.holds("mqtt:999", body...)
	})
}

func TestTransactionIsAllOrNothingAcrossACrash(t *testing.T) {
	for name, synced := range map[string]bool{"synced": true, "not synced": false} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
				r.publish(jobs, "job")
				worker, watcher := r.connect(""), r.connect("")
				worker.consume("jobs", acking)
				watcher.consume("done", acking)
				tx := core.NewTx(persistent(core.QueueAddress("done"), "result"), persistent(core.QueueAddress("audit"), "note"))
				tx.Ack(worker.expect("job")[0].Delivery)
				r.disk.hold()
				r.must(worker.commit(tx))
				worker.Flush()
				watcher.expect()
				if !synced {
					r.crash()
					r.holds("jobs", "job")
					r.holds("done")
					r.holds("audit")
					return
				}
				r.disk.release(nil)
				watcher.expect("result")
				r.crash()
				r.holds("jobs")
				r.holds("done", "result")
				r.holds("audit", "note")
			})
		})
	}
}

func TestPinnedDeliveryOutlastsPurgeExpiryAndCrash(t *testing.T) {
	for _, source := range []core.Address{news, jobs} {
		t.Run(source.String(), func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				p := r.connect("")
				p.backlog("mqtt:a", "news/#")
				session := p.attach("mqtt:a")
				p.encode = func(d *core.Delivery) (*core.Delivery, error) { return d.Pin(session, 7) }
				p.consume("jobs", core.ConsumerOptions{Guarantee: core.ExactlyOnce})
				r.must(r.Sync(t.Context()))
				r.disk.hold()
				r.connect("").send(with(persistent(source, "a"), func(m *core.Message) { m.Deadline = core.Now().Add(time.Second) }))
				p.wrote("")
				r.disk.release(nil)
				p.wrote(".")
				p.Close(errDisk)
				_, err := purge.Queue(t.Context(), r.Broker, "mqtt:a", purge.Options{})
				r.must(err)
				pass(time.Minute)
				r.crash()

				r.holds("jobs")
				p = r.connect("")
				p.attach("mqtt:a")
				got := p.expect("a")
				tag, _ := got[0].Pinned()
				equal(t, "the tag", tag, 7)
				equal(t, "the address", got[0].message.To, source)
				p.settle(p.Ack, got...)
				r.restart()
				equal(t, "the number of pins", len(r.Queue("mqtt:a").Pins()), 0)
			})
		})
	}
}

func TestTablesSurviveARestartAndEndWithTheirQueue(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.Table("a/b").Put("c/d", []byte("1"))
		r.Table("a").Put("b/c/d", []byte("2"))
		r.connect("").backlog("mqtt:a", "news/#").Table().Put("k", nil)
		r.restart()
		value, _ := r.Table("a/b").Get("c/d")
		equal(t, "the value", string(value), "1")
		_, ok := r.Queue("mqtt:a").Table().Get("k")
		equal(t, "having the empty value", ok, true)

		r.Queue("mqtt:a").Delete()
		r.restart()
		equal(t, "the number of subscriptions", r.Stats().Subscriptions, 0)
		_, ok = r.connect("").backlog("mqtt:a", "news/#").Table().Get("k")
		equal(t, "having the old queue's value", ok, false)
	})
}

func TestPinThatComesTooLateLeavesTheMessageInItsQueueAlone(t *testing.T) {
	for name, end := range map[string]func(*rig, *core.Consumer){
		"its consumer has closed": func(_ *rig, k *core.Consumer) { k.Close() },
		"its session is deleted":  func(r *rig, _ *core.Consumer) { r.Queue("mqtt:a").Delete() },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				p := r.connect("")
				backlog := p.backlog("mqtt:a", "news/#")
				session, k := p.attach("mqtt:a"), p.consume("jobs", core.ConsumerOptions{Guarantee: core.ExactlyOnce})
				p.encode = func(d *core.Delivery) (*core.Delivery, error) { end(r, k); return d.Pin(session, 7) }
				r.publish(jobs, "a")
				p.expect()
				p.Close(nil)
				r.holds("jobs", "a")
				equal(t, "the number of pins", len(backlog.Pins()), 0)
			})
		})
	}
}

func TestPinnedDeliveriesComeBackInOrder(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:a", "news/#")
		session, tag := p.attach("mqtt:a"), uint16(0)
		p.encode = func(d *core.Delivery) (*core.Delivery, error) { tag++; return d.Pin(session, tag) }
		r.publish(news, "1", "2", "3")
		p.expect("1", "2", "3")
		p.Close(io.EOF)

		p = r.connect("")
		p.SetWindow(1)
		p.attach("mqtt:a")
		p.expect("1")
		p.Close(io.EOF)

		p = r.connect("")
		p.attach("mqtt:a")
		p.expect("1", "2", "3")
	})
}

func TestFailureOfTempCostsNoStoredMessage(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 10 })}, func(_ *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "a", time.Minute))
		r.temp.release(errDisk)
		r.publishAll(core.NewMessage(jobs, make([]byte, 1000)))
		pass(2 * time.Minute)
		r.restart()
		pass(time.Second)
		r.holds("dead", "a")
	})
}

func TestFormerOwnerConfirmsNothingEvenWhatTouchesNoDisk(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.send(persistent(news, "nobody keeps it"))
		p.wrote("+")
		r.deposed.Store(true)
		p.send(persistent(news, "the new owner might have"))
		p.wrote("+")
		if err := r.Sync(t.Context()); !errors.Is(err, core.ErrFenced) {
			t.Errorf("Sync: got %v", err)
		}
	})
}
