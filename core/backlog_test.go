package core_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"bridge/core"
)

func TestBacklogWithNoRuleKeepsAllThatItIsSent(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.connect("").backlog("mqtt:absent", "news/#")
		r.publish(news, numbered(110_000, 1)...)
		s := r.stats("mqtt:absent")
		equal(t, "ready and dropped", [2]int64{s.Ready, s.Dropped}, [2]int64{110_000, 0})
	})
}

func TestBacklogWithACapacityDropsItsOldestAndTheLogGivesTheirNumber(t *testing.T) {
	rule := core.Rule{MaxMessages: new(int64(10))}
	for name, s := range map[string]func() core.Settings{
		"of a queue rule": func() core.Settings { rule.Match = "mqtt:*"; return core.Settings{Queues: []core.Rule{rule}} },
		"of a topic rule": func() core.Settings { rule.Match = "#"; return core.Settings{Topics: []core.Rule{rule}} },
	} {
		settings := s()
		t.Run(name, func(t *testing.T) {
			scenario(t, settings, func(_ *testing.T, r *rig) {
				r.connect("").backlog("mqtt:absent", "news/#")
				texts := numbered(500, 1)
				r.publish(news, texts...)
				r.holds("mqtt:absent", texts[490:]...)
				pass(3 * time.Second)
				r.logged("queue=mqtt:absent reason=overflow dropped=490")
			})
		})
	}
}

const smallStore = 4 << 20

// fillBacklog publishes to a topic until a limit is in the way, and returns what was accepted and why no more was.
func (r *rig) fillBacklog(topic core.Address) (accepted []string, err error) {
	p := r.connect("")
	for _, text := range numbered(2*smallStore/5000, 5000) {
		if err = p.try(persistent(topic, text)); err != nil {
			break
		}
		accepted = append(accepted, text)
		p.Reply(nil, core.InOrder)
		p.Flush()
		pass(time.Millisecond)
	}
	return accepted, err
}

func TestFullShareHoldsBackOnlyThePublishersOfTheLargestBacklogs(t *testing.T) {
	for whenFull, want := range map[core.Overflow]error{core.Block: core.ErrBlocked, core.Reject: core.ErrFull} {
		t.Run(string(whenFull), func(t *testing.T) {
			s := core.Settings{Limits: limits(func(l *core.Limits) { l.Store, l.WhenFull = smallStore, whenFull })}
			scenario(t, s, func(t *testing.T, r *rig) {
				p, quiet := r.connect(""), core.TopicAddress("quiet")
				p.backlog("mqtt:large", "news/#")
				p.backlog("mqtt:small", "quiet")
				accepted, err := r.fillBacklog(news)
				refused(t, err, want)
				if used := r.Usage().Store.Used; !strings.Contains(err.Error(), "mqtt:large") || used < smallStore*2/3 || used > smallStore*5/6 {
					t.Fatalf("at %d bytes: %v", used, err)
				}
				large := r.Stats().LargeBacklogs[0]
				equal(t, "the largest", large.Name, "mqtt:large")
				equal(t, "its rule", large.Rule, `queues: [{match: "mqtt:large", max_bytes: 409 kb}]`)
				equal(t, "whether it blocks", large.Blocking, true)
				r.logged("over half of their share")
				r.logged("publishes to the largest wait")

				r.publish(quiet, "goes on")
				r.publish(jobs, numbered(50, 5000)...)
				r.holds("mqtt:large", accepted...)

				p.attach("mqtt:large")
				p.settle(p.Ack, p.expect(accepted...)...)
				pass(5 * time.Second)
				r.publish(news, "room again")
				equal(t, "the large backlogs", len(r.Stats().LargeBacklogs), 0)
			})
		})
	}
}

func TestBoundedBacklogGivesWayBeforeAnUnboundedOneBlocks(t *testing.T) {
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.Store = smallStore }),
		Queues: []core.Rule{{Match: "mqtt:bounded", MaxMessages: new(int64(200))}},
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:bounded", "quiet")
		p.backlog("mqtt:large", "news/#")
		r.publish(core.TopicAddress("quiet"), numbered(200, 5000)...)
		accepted, err := r.fillBacklog(news)
		refused(t, err, core.ErrBlocked)
		r.holds("mqtt:large", accepted...)
		if s := r.stats("mqtt:bounded"); s.Dropped < 150 {
			t.Fatalf("the bounded backlog has given up only %d", s.Dropped)
		}
	})
}

func TestManyFullBacklogsLeaveRoomForNamedQueues(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Store = smallStore })}, func(t *testing.T, r *rig) {
		for _, name := range numbered(8, 1) {
			r.connect("").backlog("mqtt:"+name, name)
			_, err := r.fillBacklog(core.TopicAddress(name))
			refused(t, err, core.ErrBlocked)
		}
		r.publish(jobs, numbered(20, 5000)...)
	})
}

func TestDeviceThatDrainsItsFullBacklogIsNotBlockedByIt(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Store = smallStore })}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:device", "news/#")
		accepted, _ := r.fillBacklog(news)
		p.send(persistent(news, "its own"))
		p.wrote("")
		p.attach("mqtt:device")
		p.settle(p.Ack, p.expect(accepted...)...)
		pass(time.Second)
		p.expect("its own")
	})
}

func TestStopLogsTheNonPersistentMessagesThatItDrops(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.publishAll(core.NewMessage(jobs, nil), core.NewMessage(jobs, nil), persistent(jobs, "kept"))
		r.restart()
		r.logged(`"the stop drops non-persistent messages" dropped=2 queues=1`)
	})
}

func TestSubscriberThatKeepsAckingSpoolsUntilItStopsOrTempIsFull(t *testing.T) {
	const size, count = 10_000, 3000
	s := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory, l.Temp = 4<<20, 48<<20 })}
	// start returns a subscriber that acks one message a second for as long as keeps says so.
	start := func(r *rig, keeps func() bool) (p *peer, wait func() (received int)) {
		p = r.connect("")
		p.listen(core.ConsumerOptions{AckAll: true, Prefetch: 1}, core.Subscription{Filter: "#"})
		done := make(chan int)
		go func() {
			var n int
			for ; keeps(); time.Sleep(time.Second) {
				p.mu.Lock()
				got := p.received
				p.received = nil
				p.mu.Unlock()
				p.settle(p.Ack, got...)
				n += len(got)
			}
			done <- n
		}()
		return p, func() int { return <-done }
	}
	t.Run("until it stops", func(t *testing.T) {
		scenario(t, s, func(t *testing.T, r *rig) {
			end := time.Now().Add(time.Minute)
			p, wait := start(r, func() bool { return time.Now().Before(end) })
			r.publish(news, numbered(count, size)...)
			if received := wait(); received < 50 || p.eviction() != nil {
				t.Fatalf("it got %d, and was evicted with %v", received, p.eviction())
			}
			pass(10 * time.Second)
			refused(t, p.eviction(), core.ErrSlow)
		})
	})
	t.Run("until temp is full", func(t *testing.T) {
		scenario(t, s, func(t *testing.T, r *rig) {
			var over atomic.Bool
			p, wait := start(r, func() bool { return !over.Load() })
			r.publish(news, numbered(2*count, size)...)
			over.Store(true)
			wait()
			refused(t, p.eviction(), core.ErrSlow)
		})
	})
}
