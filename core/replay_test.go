package core_test

import (
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

// retain gives so many topics under a prefix a retained message each, and returns their texts.
func (r *rig) retain(prefix string, n int) []string {
	texts, messages := make([]string, n), make([]*core.Message, n)
	for i := range texts {
		texts[i] = fmt.Sprint(prefix, "/", i)
		messages[i] = retainedOn(texts[i], texts[i])
	}
	r.publishAll(messages...)
	return texts
}

func retainedOn(topic, text string) *core.Message {
	return with(persistent(core.TopicAddress(topic), text), func(m *core.Message) { m.Retain = true })
}

// drain acks all that arrives, for as long as anything does, and returns its texts.
func (p *peer) drain() (texts []string) {
	for got := p.take(); len(got) > 0; got = p.take() {
		for _, r := range got {
			texts = append(texts, string(r.message.Body))
			if r.needsAck {
				p.Ack(r.Delivery)
			}
		}
		p.Flush()
		pass(100 * time.Millisecond)
	}
	return texts
}

func sameTexts(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("received %s, want %s", brief(got), brief(want))
	}
}

// subscribers give each kind of subscriber its filters.
var subscribers = map[string]func(p *peer, filters ...string){
	"no acks": func(p *peer, filters ...string) { p.listen(core.ConsumerOptions{}, subscriptions(filters)...) },
	"acks": func(p *peer, filters ...string) {
		p.listen(core.ConsumerOptions{AckAll: true, Prefetch: 100}, subscriptions(filters)...)
	},
	"a backlog": func(p *peer, filters ...string) {
		k, err := p.Join(in(1, "stomp:"), core.BacklogOptions{Durable: true}, core.ConsumerOptions{Encoder: p, AckAll: true, Prefetch: 100})
		p.rig.must(err)
		for _, s := range subscriptions(filters) {
			_, err := k.Subscribe(s, core.ReplayAlways)
			p.rig.must(err)
		}
	},
}

func subscriptions(filters []string) (subs []core.Subscription) {
	for _, filter := range filters {
		subs = append(subs, core.Subscription{Filter: filter, Guarantee: core.AtLeastOnce})
	}
	return subs
}

func TestReplayLargerThanEveryBoundArrivesWholeAndBeforeLiveMessages(t *testing.T) {
	s := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 }), Queues: holding("stomp:*", 10, core.DropOldest)}
	for name, subscribe := range subscribers {
		for partition := range 2 {
			t.Run(fmt.Sprint(name, " in partition ", partition), func(t *testing.T) {
				clusterScenario(t, s, func(t *testing.T, c *cluster) {
					want := append(c.rigs[0].retain("a", 3000), c.rigs[0].retain("b", 100)...)
					p := c.connect(partition)
					p.stall()
					subscribe(p, "a/#", "b/#")
					c.publish(2, core.TopicAddress("b/99"), "live")
					pass(time.Second)
					if used := c.rigs[partition].Usage().Memory; used.Used > used.Limit {
						t.Fatalf("%d bytes wait in memory", used.Used)
					}
					p.resume()
					sameTexts(t, p.drain(), append(want, "live"))
					_, err := c.rigs[0].ClearTopics(t.Context(), "#", func(string) bool { return true }, operator.Unbounded())
					c.rigs[0].must(err)
					c.checkNothingLeaks()
				})
			})
		}
	}
}

func TestRetainedMessageThatIsReplacedDuringAReplayComesOnceAndNew(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		want := r.retain("a", 2000)
		p := r.connect("")
		subscribers["acks"](p, "a/#")
		r.publishAll(retainedOn("a/1999", "new"))
		sameTexts(t, p.drain(), append(want[:1999], "new"))
	})
}

func TestWhatWaitedBeforeASubscriptionGoesBeforeItsReplay(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		q := p.backlog("mqtt:device", "a/#")
		r.publishAll(persistent(core.TopicAddress("a/0"), "old"), retainedOn("a/0", "new"))
		_, err := q.Subscribe(p.Client, core.Subscription{Filter: "a/#", Guarantee: core.AtLeastOnce}, core.ReplayAlways)
		r.must(err)
		r.publish(core.TopicAddress("a/0"), "newest")
		p.attach("mqtt:device")
		equal(t, "whether the third is the replay", p.expect("old", "new", "new", "newest")[2].retained, true)
	})
}

func TestStoredReplayGoesOnAfterACrashAndEndsWithAPurge(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		want, name := r.retain("a", 2000), in(1, "stomp:")
		attach := func() *peer {
			p := r.connect("")
			_, err := p.Attach(r.Queue(name), core.ConsumerOptions{Encoder: p, AckAll: true, Prefetch: 100})
			r.must(err)
			return p
		}
		p := r.connect("")
		subscribers["a backlog"](p, "a/#")
		p.settle(p.Ack, p.expect(want[:100]...)[:40]...)
		r.publish(core.TopicAddress("a/0"), "live")
		pass(time.Second)
		r.crash()
		p = attach()
		got := p.expect(want[40:140]...)
		equal(t, "the mark of a redelivery", got[0].redelivered, true)
		p.settle(p.Ack, got...)
		sameTexts(t, p.drain(), append(want[140:], "live"))
		r.restart()
		p = attach()
		p.expect()

		_, err := r.Queue(name).Subscribe(p.Client, core.Subscription{Filter: "a/#"}, core.ReplayAlways)
		r.must(err)
		p.expect(want[:100]...)
		_, _, err = r.Fence(t.Context(), name, "")
		r.must(err)
		p.Close(io.EOF)
		r.restart()
		attach().expect()
	})
}

func TestReplayedMessageThatIsNackedOrRejectedFaresLikeAnyOther(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		want := r.retain("a", 2)
		p := r.connect("")
		subscribers["a backlog"](p, "a/#")
		got := p.expect(want...)
		p.settle(p.Requeue, got[0])
		p.settle(p.Reject, got[1])
		p.expect(want[0])
		r.holds("dead", want[1])
	})
}

func TestConsumerWithASelectorLeavesTheRestOfAReplayInTheQueue(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.retain("a", 3)
		p := r.connect("")
		q, _, err := p.OpenBacklog("link:cloud", core.BacklogOptions{Durable: true})
		r.must(err)
		_, err = q.Subscribe(p.Client, core.Subscription{Filter: "a/#"}, core.ReplayAlways)
		r.must(err)
		_, err = p.Attach(q, core.ConsumerOptions{Encoder: p, AckAll: true, Match: func(m *core.Message) bool { return m.To.Name != "a/1" }})
		r.must(err)
		p.expect("a/0", "a/2")
		r.holds("link:cloud", "a/1")
	})
}
