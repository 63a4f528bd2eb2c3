package core_test

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

func keeping(filter string, messages int64) core.Settings {
	return core.Settings{Limits: core.DefaultLimits(), Topics: []core.Rule{{Match: filter, History: &messages}}}
}

// record publishes the numbers from first on to seven topics under s/ in turn, and returns their texts.
func (r *rig) record(first, n int) []string {
	texts, messages := make([]string, n), make([]*core.Message, n)
	for i := range texts {
		texts[i] = strconv.Itoa(first + i)
		messages[i] = persistent(core.TopicAddress(fmt.Sprint("s/", (first+i)%7)), texts[i])
	}
	r.publishAll(messages...)
	return texts
}

func since(ago time.Duration) core.Subscription {
	return core.Subscription{Filter: "s/#", Guarantee: core.AtLeastOnce, Since: core.Now().Add(-ago)}
}

// replayers give each kind of subscriber a subscription.
var replayers = map[string]func(p *peer, s core.Subscription){
	"no acks": func(p *peer, s core.Subscription) { p.listen(core.ConsumerOptions{}, s) },
	"acks":    func(p *peer, s core.Subscription) { p.listen(core.ConsumerOptions{AckAll: true, Prefetch: 100}, s) },
	"a backlog": func(p *peer, s core.Subscription) {
		k, err := p.Join(in(1, "stomp:"), core.BacklogOptions{Durable: true}, core.ConsumerOptions{Encoder: p, AckAll: true, Prefetch: 100})
		p.rig.must(err)
		_, err = k.Subscribe(s, core.ReplayAlways)
		p.rig.must(err)
	},
}

func TestHistoryComesFromATimeOnInPublishingOrderAndBeforeLiveMessages(t *testing.T) {
	for name, subscribe := range replayers {
		for partition := range 2 {
			t.Run(fmt.Sprint(name, " in partition ", partition), func(t *testing.T) {
				clusterScenario(t, keeping("s/#", 1000), func(t *testing.T, c *cluster) {
					c.rigs[0].record(0, 50)
					c.rigs[0].publishAll(retainedOn("s/0", "retained"))
					pass(time.Hour)
					c.rigs[0].record(50, 50)
					pass(time.Millisecond)
					want := c.rigs[0].record(100, 700)
					p := c.connect(partition)
					p.stall()
					subscribe(p, since(0))
					c.publish(2, core.TopicAddress("s/1"), "live")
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

func TestSubscribersWhoJoinAmidPublishersGetEachMessageOnce(t *testing.T) {
	clusterScenario(t, keeping("s/#", 1_000_000), func(t *testing.T, c *cluster) {
		var publishers sync.WaitGroup
		var enough atomic.Bool
		counts := make([]int, partitions)
		for n := range partitions {
			p := c.connect(n)
			publishers.Go(func() {
				for ; !enough.Load(); counts[n]++ {
					m := core.NewMessage(core.TopicAddress(fmt.Sprint("s/", n, "/", counts[n]%3)), fmt.Append(nil, n, " ", counts[n]))
					if err := p.Submit(core.Request{Message: m}); err != nil {
						t.Error(err)
					}
					p.Flush()
					runtime.Gosched()
				}
			})
		}
		var joined []*peer
		for n := range 8 * partitions {
			p := c.connect(n % partitions)
			p.listen(core.ConsumerOptions{}, since(time.Hour))
			joined = append(joined, p)
		}
		enough.Store(true)
		publishers.Wait()
		pass(time.Second)
		for i, p := range joined {
			next := make([]int, partitions)
			for _, text := range p.drain() {
				from := int(text[0] - '0')
				equal(t, fmt.Sprint("the next message of subscriber ", i), text, fmt.Sprint(from, " ", next[from]))
				next[from]++
			}
			equal(t, fmt.Sprint("the counts of subscriber ", i), fmt.Sprint(next), fmt.Sprint(counts))
		}
	})
}

func TestFullHistoryKeepsWhatASlowReplayHasYetToRead(t *testing.T) {
	scenario(t, keeping("s/#", 200), func(t *testing.T, r *rig) {
		want := r.record(0, 1400)
		p := r.connect("")
		replayers["acks"](p, since(time.Hour))
		want = append(want, r.record(1400, 1400)...)
		sameTexts(t, p.drain(), want)
		sameTexts(t, bodies(r.history("s/#")), want[1400:])
	})
}

func TestHistoryShrinksToItsSizeOnceAReplayIsGivenUp(t *testing.T) {
	for name, giveUp := range map[string]func(*peer){
		"by leaving":  func(p *peer) { p.Close(nil) },
		"by stalling": func(*peer) { pass(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, keeping("s/#", 200), func(t *testing.T, r *rig) {
				r.record(0, 1400)
				p := r.connect("")
				replayers["acks"](p, since(time.Hour))
				r.record(1400, 70)
				equal(t, "the history's size meanwhile", len(r.history("s/#")), 1470)
				giveUp(p)
				pass(time.Second)
				equal(t, "the history's size", len(r.history("s/#")), 1400)
			})
		})
	}
}

// interruptions each let 2,000 new messages fill histories of 200 while a replay of them has barely begun.
var interruptions = map[string]func(c *cluster){
	"a stall": func(c *cluster) {
		pass(2 * time.Minute)
		c.rigs[0].record(1400, 2000)
	},
	"a restart": func(c *cluster) {
		pass(2 * time.Minute)
		c.rigs[0].record(1400, 2000)
		c.crash(0)
		c.rejoin(0)
	},
	"a flood": func(c *cluster) {
		flood := make([]*core.Message, 10_200)
		for i := range flood {
			flood[i] = core.NewMessage(core.TopicAddress("s/0"), nil)
		}
		c.rigs[0].publishAll(flood...)
	},
}

func TestReplayIsToldOnceTheHistoryHasMovedPastIt(t *testing.T) {
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, keeping("s/#", 200), func(t *testing.T, c *cluster) {
				want := c.rigs[0].record(0, 1400)
				p := c.connect(1)
				replayers["acks"](p, since(time.Hour))
				interrupt(c)
				got := p.drain()
				sameTexts(t, got, want[:min(len(got), len(want))])
				refused(t, p.eviction(), core.ErrSlow)
				c.rigs[1].logged("a history has moved past a replay")
			})
		})
	}
}

func TestStoredReplayIsToldOfAGapAfterARestartAndThenGetsTheRest(t *testing.T) {
	scenario(t, keeping("s/#", 200), func(t *testing.T, r *rig) {
		all := r.record(0, 1400)
		p := r.connect("")
		replayers["a backlog"](p, since(time.Hour))
		p.Close(nil)
		r.restart()
		all = append(all, r.record(1400, 700)...)
		r.crash()
		p = r.connect("")
		_, err := p.Join(in(1, "stomp:"), core.BacklogOptions{Durable: true}, core.ConsumerOptions{Encoder: p, AckAll: true})
		r.must(err)
		p.expect()
		refused(t, p.eviction(), core.ErrSlow)
		p.Close(nil)

		p = r.connect("")
		replayers["a backlog"](p, since(time.Hour))
		sameTexts(t, p.drain(), all[700:])
		r.must(p.eviction())
	})
}

func TestStalledReplayGoesOnIfOnlyWhatItHasReadWasDisplaced(t *testing.T) {
	scenario(t, keeping("s/#", 200), func(t *testing.T, r *rig) {
		want := r.record(0, 2100)[700:]
		p := r.connect("")
		replayers["acks"](p, since(time.Hour))
		pass(2 * time.Minute)
		want = append(want, r.record(2100, 140)...)
		sameTexts(t, p.drain(), want)
		r.must(p.eviction())
	})
}

func TestFiltersThatBeginTogetherAreReplayedInOneOrderAndEachMessageOnce(t *testing.T) {
	clusterScenario(t, keeping("s/#", 1000), func(t *testing.T, c *cluster) {
		want := c.rigs[0].record(0, 1400)
		var all []core.Subscription
		for filter := range strings.FieldsSeq("s/6 s/5 s/4 s/3 s/2 s/1 s/0 +/0 s/none") {
			all = append(all, core.Subscription{Filter: filter, Since: core.Now().Add(-time.Hour)})
		}
		peers := []*peer{c.connect(0), c.connect(1), c.connect(2)}
		for _, p := range peers[:2] {
			c.rigs[0].must(p.listen(core.ConsumerOptions{AckAll: true, Prefetch: 100}).SubscribeSince(all))
		}
		elsewhere, err := peers[2].Join(in(1, "stomp:"), core.BacklogOptions{Durable: true}, core.ConsumerOptions{Encoder: peers[2], AckAll: true})
		c.rigs[0].must(err)
		c.rigs[0].must(elsewhere.SubscribeSince(all))
		want = append(want, c.rigs[0].record(1400, 7)...)
		for _, p := range peers {
			sameTexts(t, p.drain(), want)
		}
	})
}

func TestStoredReplayOfHistoryGoesOnAfterACrashAndIsNotRepeatedByASecondSubscribe(t *testing.T) {
	scenario(t, keeping("s/#", 1000), func(t *testing.T, r *rig) {
		want := r.record(0, 1000)
		p := r.connect("")
		replayers["a backlog"](p, since(time.Hour))
		p.settle(p.Ack, p.expect(want[:100]...)[:40]...)
		want = append(want, r.record(1000, 5)...)
		pass(time.Second)
		r.crash()
		p = r.connect("")
		replayers["a backlog"](p, since(time.Hour))
		sameTexts(t, p.drain(), want[40:])
	})
}

func TestReplayOfHistoryOutlastsAFailoverOfPartitionZero(t *testing.T) {
	clusterScenario(t, keeping("s/#", 1000), func(t *testing.T, c *cluster) {
		want := c.rigs[0].record(0, 1000)
		p := c.connect(1)
		replayers["acks"](p, since(time.Hour))
		first := p.expect(want[:100]...)
		c.crash(0)
		c.rejoin(0)
		p.settle(p.Ack, first...)
		sameTexts(t, p.drain(), want[100:])
	})
}

func TestReplayOfHistoryObeysPermissionsSelectorsAndAPurge(t *testing.T) {
	s := keeping("s/#", 1000)
	s.Permissions = denying{"topic:s/0"}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.record(0, 9)
		p, picky := r.connect("ann"), since(time.Hour)
		picky.Selector = "$ <> 2"
		replayers["acks"](p, picky)
		sameTexts(t, p.drain(), strings.Fields("1 3 4 5 6 8"))

		r.record(9, 2000)
		p = r.connect("ann")
		replayers["acks"](p, since(time.Hour))
		_, err := r.ClearTopics(t.Context(), "#", func(string) bool { return true }, operator.Unbounded())
		r.must(err)
		if got := len(p.drain()); got > 256 {
			t.Fatalf("%d messages came after the purge, which is more than the page that had been read", got)
		}
	})
}

func TestReplayReadsNoHistoryFromBeforeItsTime(t *testing.T) {
	scenario(t, keeping("s/#", 1000), func(t *testing.T, r *rig) {
		r.record(0, 100)
		pass(time.Hour)
		want := r.record(100, 3)
		var read []*core.Message
		for m, err := range r.History().After("s/#", r.History().Start("s/#", core.Now().Add(-time.Minute))) {
			r.must(err)
			read = append(read, m)
		}
		sameTexts(t, bodies(read), want)
	})
}

// A message whose id is lower than its time says is what an earlier release has stored.
func TestReplayFindsHistoryWhoseIdsDoNotFollowTheClock(t *testing.T) {
	scenario(t, keeping("s/#", 1000), func(_ *testing.T, r *rig) {
		r.publishAll(with(persistent(core.TopicAddress("s/0"), "found"), func(m *core.Message) { m.Time = core.Now().Add(time.Hour) }))
		pass(time.Hour)
		p := r.connect("")
		replayers["acks"](p, since(time.Minute))
		p.expect("found")
	})
}

func TestSpanOfHistoryIsCopiedIntoAQueueOfAnyPartition(t *testing.T) {
	s := keeping("s/#", 1000)
	s.Permissions = denying{"topic:s/0", "queue:secret"}
	small := queueIn(2, "small")
	s.Queues = holding(small.Name, 300, core.DropOldest)
	clusterScenario(t, s, func(t *testing.T, c *cluster) {
		r := c.rigs[0]
		r.record(0, 10)
		pass(time.Minute)
		span := operator.HistoryCopy{User: core.Identity{Name: "ann"}, Filter: "s/#", Since: core.Now(), Until: core.Now().Add(time.Minute)}
		want := slices.DeleteFunc(r.record(10, 700), func(text string) bool { n, _ := strconv.Atoi(text); return n%7 == 0 })
		pass(time.Minute)
		r.record(710, 10)
		for partition := range 2 {
			span.Queue = queueIn(partition, "copy").Name
			copied, err := r.CopyHistory(t.Context(), span)
			r.must(err)
			equal(t, "copied", copied, 600)
			c.holds(span.Queue, want...)
		}
		span.Queue = small.Name
		copied, err := r.CopyHistory(t.Context(), span)
		refused(t, err, core.ErrFull)
		equal(t, "copied", copied, 300)
		c.holds(small.Name, want[:300]...)
		span.Queue = "secret"
		_, err = r.CopyHistory(t.Context(), span)
		refused(t, err, core.ErrDenied)
	})
}

type countingEncoder struct{ *sync.WaitGroup }

func (e countingEncoder) Encode(*core.Buffer, *core.Delivery) error {
	e.Done()
	return nil
}

// BenchmarkReplayHistory replays 200,000 messages of 256 bytes from 10,000 topics.
func BenchmarkReplayHistory(b *testing.B) {
	const messages, topics = 200_000, 10_000
	r := newRig(b, b.TempDir(), keeping("s/#", messages))
	defer r.stop()
	all := make([]*core.Message, messages)
	for i := range all {
		all[i] = persistent(core.TopicAddress(fmt.Sprint("s/", i%topics)), strings.Repeat("x", 256))
	}
	r.publishAll(all...)
	for b.Loop() {
		c, err := r.Connect(core.ClientInfo{}, io.Discard, nil)
		r.must(err)
		var due sync.WaitGroup
		due.Add(messages)
		k, err := c.Listen(core.ConsumerOptions{Encoder: countingEncoder{&due}})
		r.must(err)
		_, err = k.Subscribe(since(time.Hour), core.NoReplay)
		r.must(err)
		c.Flush()
		due.Wait()
		c.Close(nil)
	}
	b.ReportMetric(float64(b.N)*messages/b.Elapsed().Seconds(), "msgs/s")
}
