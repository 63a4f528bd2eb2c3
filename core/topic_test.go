package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/core"
)

func TestOverlappingSubscriptionsGetOneCopyAtTheStrongestGuarantee(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		k := p.listen(core.ConsumerOptions{Guarantee: core.ExactlyOnce},
			core.Subscription{Filter: "news/#"}, core.Subscription{Filter: "+/a", Guarantee: core.AtLeastOnce}, core.Subscription{Filter: "x"})
		r.publishAll(with(persistent(news, "a"), func(m *core.Message) { m.Guarantee = core.ExactlyOnce }))
		got := p.expect("a")[0]
		equal(t, "the guarantee", got.Guarantee(), core.AtLeastOnce)
		equal(t, "the matching subscriptions", len(k.Matching(got.message)), 2)
		p.settle(p.Requeue, got)
		p.expect("a")
	})
}

func TestSubscriptionSkipsItsOwnOrigin(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#", SkipOrigin: "me"})
		r.publishAll(with(persistent(news, "mine"), func(m *core.Message) { m.Origin = "me" }), persistent(news, "theirs"))
		p.expect("theirs")
	})
}

func TestRetainedMessageIsReplayedAfterTheAnswer(t *testing.T) {
	for name, g := range map[string]core.Guarantee{"direct": core.AtMostOnce, "with acks": core.AtLeastOnce} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				gone := core.TopicAddress("news/gone")
				r.publishAll(retained(news, "old"), retained(news, "new"), retained(gone, "x"), retained(gone, ""))
				r.crash()
				p := r.connect("")
				p.HoldDeliveries(func() {
					p.listen(core.ConsumerOptions{Guarantee: g}, core.Subscription{Filter: "news/#", Guarantee: g})
					p.Reply([]byte("S"), core.InOrder)
				})
				p.Flush()
				equal(t, "retained", p.expect("new")[0].retained, true)
				p.wrote("S.")
				r.publishAll(retained(news, "live"))
				equal(t, "retained", p.expect("live")[0].retained, false)
			})
		})
	}
}

func TestDelayedMessageReachesThoseWhoAreSubscribedWhenItIsDue(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.connect("").backlog("mqtt:a", "#")
		r.publishAll(with(persistent(news, "later"), func(m *core.Message) { m.Due = core.Now().Add(time.Hour) }))
		r.crash()
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		pass(time.Hour - time.Millisecond)
		p.expect()
		r.holds("delay:topics", "later")
		pass(time.Millisecond)
		p.expect("later")
		r.crash()
		r.holds("delay:topics")
		r.holds("mqtt:a", "later")
	})
}

func TestHistoryKeepsTheLastOfEachTopicAndReplacesByKey(t *testing.T) {
	scenario(t, keepHistory, func(t *testing.T, r *rig) {
		keyed := func(text string) *core.Message {
			return with(persistent(news, text), func(m *core.Message) { m.Key = "k" })
		}
		r.publish(core.TopicAddress("other"), "o")
		r.publish(news, "1", "2", "3")
		r.publishAll(keyed("draft"), keyed("final"))
		r.crash()
		history := r.history("#")
		equal(t, "the history", strings.Join(bodies(history), " "), "o 2 3 final")
		found, err := r.Retract(t.Context(), "other", history[0].ID)
		r.must(err)
		equal(t, "found", found, true)
		equal(t, "the topics", strings.Join(r.Topics("#"), " "), "news/a")
	})
}

func TestAbsentSessionKeepsNothingTransient(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		_, _, err := p.OpenBacklog("mqtt:a", core.BacklogOptions{Durable: true, SkipAbsent: true})
		r.must(err)
		p.backlog("mqtt:a", "#")
		p.SetWindow(1)
		k := p.attach("mqtt:a")
		p.stall()
		r.publishAll(persistent(news, "kept"), core.NewMessage(news, []byte("while there")))
		k.Close()
		r.publishAll(core.NewMessage(news, []byte("while away")))
		r.holds("mqtt:a", "kept")
	})
}

func TestStalledSubscriberCostsThePublisherASecondOnce(t *testing.T) {
	for name, o := range map[string]core.ConsumerOptions{"loses messages": {}, "is evicted if it acks": acking} {
		t.Run(name, func(t *testing.T) {
			s := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory, l.Temp = 4<<20, 8<<20 })}
			scenario(t, s, func(t *testing.T, r *rig) {
				slow, quick := r.connect(""), r.connect("")
				slow.listen(o, core.Subscription{Filter: "#"})
				quick.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
				slow.stall()
				texts, start := numbered(1000, 10_000), time.Now()
				r.publish(news, texts...)
				equal(t, "the delay", time.Since(start), time.Second)
				quick.expect(texts...)
				if o.AckAll {
					pass(5 * time.Second)
					refused(t, slow.eviction(), core.ErrSlow)
					return
				}
				slow.Send([]byte("P"))
				slow.resume()
				got := len(slow.take())
				slow.wrote("~" + strings.Repeat(".", got) + "P")
				equal(t, "received and dropped", int64(got)+r.Clients()[0].Dropped, 1000)
				r.publish(news, "caught up")
				slow.expect("caught up")
			})
		})
	}
}

func TestBufferHoldsTwentyThousandSmallMessages(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		p.stall()
		texts := numbered(20_000, 256)
		r.publish(news, texts...)
		p.resume()
		p.expect(texts...)
	})
}

// denying allows everything but what it lists, to everybody but "gone".
type denying []string

func (denying) Admits(user core.Identity) bool { return user.Name != "gone" }

func (denying) Gone(owner core.Identity) bool { return owner.Name == "gone" }

func (denying) Limits(core.Identity) core.UserLimits { return core.UserLimits{} }

func (d denying) Allows(_ core.Identity, _ core.Action, on core.Address) bool {
	return !strings.Contains(strings.Join(d, " "), on.String())
}

func TestPermissionsHoldInsideAFilterAndAfterAReload(t *testing.T) {
	scenario(t, core.Settings{Permissions: denying{"topic:secret"}}, func(t *testing.T, r *rig) {
		secret := core.TopicAddress("secret")
		r.publishAll(retained(secret, "retained secret"))
		listener, absent, worker := r.connect("ann"), r.connect("bob"), r.connect("cat")
		listener.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		absent.backlog("mqtt:bob", "#")
		worker.consume("jobs", acking)
		refused(t, listener.try(persistent(secret, "")), core.ErrDenied)
		refused(t, listener.try(persistent(core.TopicAddress("$SYS/broker/uptime"), "")), core.ErrDenied)
		refused(t, listener.try(with(persistent(jobs, ""), func(m *core.Message) { m.ReplyTo = secret })), core.ErrDenied)
		replies, err := absent.Temporary(false)
		r.must(err)
		_, err = listener.listen(acking).Subscribe(core.Subscription{Filter: replies.Name}, core.NoReplay)
		refused(t, err, core.ErrDenied)
		refused(t, listener.try(retained(replies, "stays for ever")), core.ErrDenied)
		_, _, err = listener.OpenBacklog("mqtt:bob", core.BacklogOptions{})
		refused(t, err, core.ErrDenied)
		r.publish(secret, "live secret")
		r.publish(news, "allowed then")
		listener.expect("allowed then")

		r.settings.Permissions = denying{"topic:news/a", "queue:jobs"}
		r.must(r.Configure(r.settings))
		refused(t, worker.eviction(), core.ErrDenied)
		refused(t, listener.eviction(), nil)
		absent.attach("mqtt:bob")
		absent.expect()
		_, err = r.Connect(core.ClientInfo{Identity: core.Identity{Name: "gone"}}, listener, nil)
		refused(t, err, core.ErrDenied)
	})
}

func (r *rig) retains(want ...string) {
	r.t.Helper()
	var got []*core.Message
	for m, err := range r.History().Retained("#") {
		r.must(err)
		got = append(got, m)
	}
	if count := r.Stats().Retained; !slices.Equal(bodies(got), want) || count != int64(len(want)) {
		r.t.Fatalf("%d messages are retained, %q; want %q", count, bodies(got), want)
	}
}

func retaining(text string) *core.Message {
	return with(persistent(news, text), func(m *core.Message) { m.Retain = true })
}

func TestLastOfATransactionReplacesTheEarlierOnes(t *testing.T) {
	scenario(t, core.Settings{Topics: []core.Rule{{Match: "kept", History: new(int64(5))}}}, func(t *testing.T, r *rig) {
		r.must(r.Commit(t.Context(), core.NewTx(retaining("a"), retaining("b"))))
		r.retains("b")
		r.must(r.Commit(t.Context(), core.NewTx(retaining("c"), retaining(""))))
		r.retains()
		item := func(text string) *core.Message {
			return with(persistent(core.TopicAddress("kept"), text), func(m *core.Message) { m.Key = "k" })
		}
		r.must(r.Commit(t.Context(), core.NewTx(item("old"), item("new"))))
		r.restart()
		r.retains()
		history := r.history("kept")
		equal(t, "the history", strings.Join(bodies(history), " "), "new")
	})
}

func TestClearingIsConfirmedOnlyOnceTheSlotIsEmptyOnDisk(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.publishAll(retaining("a"))
		r.disk.hold()
		first, second := r.connect(""), r.connect("")
		first.send(retaining(""))
		second.send(retaining(""))
		second.wrote("")
		r.disk.release(nil)
		second.wrote("+")
	})
}

func TestStalledSubscriberOfADeadStoreHoldsNoMoreThanItsBuffer(t *testing.T) {
	const memory = 1 << 20
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.Memory = memory }),
		Queues: []core.Rule{{Match: "jobs", TTL: new(time.Minute), DeadStore: &news}},
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		slow, quick := r.connect(""), r.connect("")
		slow.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		quick.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		slow.stall()
		texts := numbered(300, 10_000)
		r.publish(jobs, texts...)
		pass(2 * time.Minute)
		quick.expect(texts...)
		if used := r.Usage().Memory.Used; used > memory {
			t.Fatalf("messages take %d bytes of memory", used)
		}
	})
}

func TestManyStalledSubscribersStayNearTheMemoryLimit(t *testing.T) {
	const memory = 64 << 20
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = memory })}, func(t *testing.T, r *rig) {
		body := make([]byte, 100<<10)
		for _, topic := range numbered(200, 1) {
			p := r.connect("")
			p.listen(core.ConsumerOptions{}, core.Subscription{Filter: topic})
			p.stall()
			for range 10 {
				r.publishAll(&core.Message{To: core.TopicAddress(topic), Body: body})
			}
		}
		if used := r.Usage().Memory.Used; used > memory*3/2 {
			t.Fatalf("messages take %d bytes of memory", used)
		}
	})
}

func TestKeyIsFoundWithoutReadingTheHistoryEachTime(t *testing.T) {
	const kept = 100
	scenario(t, core.Settings{Topics: []core.Rule{{Match: "#", History: new(int64(kept))}}}, func(t *testing.T, r *rig) {
		publish := func(keys ...string) {
			var items []*core.Message
			for _, key := range keys {
				items = append(items, with(persistent(news, key), func(m *core.Message) { m.Key = key }))
			}
			r.publishAll(items...)
		}
		keys := numbered(4*kept, 1)
		publish(keys[:kept]...)
		r.restart()
		publish(keys[1:]...)
		equal(t, "the number of messages loaded", r.disk.loaded.Load(), kept)
		publish("350", "0")
		history := r.history("#")
		want := slices.Concat(keys[301:350], keys[351:], []string{"350", "0"})
		equal(t, "the history", strings.Join(bodies(history), " "), strings.Join(want, " "))
	})
}

func TestAbsentDeviceKeepsItsStoredMessagesOnlyOnDisk(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.connect("").backlog("mqtt:a", "#")
		r.publish(news, "a", "b")
		r.holds("mqtt:a", "a", "b")
		equal(t, "the memory in use", r.Usage().Memory.Used, 0)
	})
}
