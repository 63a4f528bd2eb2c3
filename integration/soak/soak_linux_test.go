package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var length = flag.Duration("length", 9*time.Second, "how long the soak runs")

// The limits are small, so that all that is bounded reaches its bound early.
const soakConfig = `
limits: {memory: 4 mb, store: 32 mb, temp: 32 mb, login_timeout: 2s}
mqtt: {session_expiry: 1s}
queues:
  - {match: "*", ttl: 1s}
  - {match: dead, max_messages: 200}
topics:
  - {match: "soak/#", ttl: 1s, max_messages: 200}
`

// A gauge is something that must level off.
type gauge struct {
	name    string
	slack   float64 // growth that is only noise
	steady  bool    // it may not grow for a while and fall back either
	read    func() float64
	samples []float64
}

func gauges(t *testing.T, b *harness.Broker) []*gauge {
	t.Helper()
	metric := func(name string) func() float64 {
		return func() float64 {
			value, err := peer.AdminOf(b).Metric(name)
			peer.Check(t, err)
			return value
		}
	}
	const mb = 1 << 20
	return []*gauge{
		{name: "goroutines", slack: 40, read: metric("go_goroutines")},
		{name: "descriptors", slack: 30, read: func() float64 { return float64(descriptors(t, b)) }},
		{name: "live heap MB", slack: 6, steady: true, read: func() float64 { return metric("go_gc_heap_live_bytes")() / mb }},
		{name: "memory MB", slack: 64, read: func() float64 { return float64(peer.AnonymousMemory(b.PID())) / mb }},
		{name: "disk MB", slack: 16, read: func() float64 { return float64(peer.FolderSize(b, "store")+peer.FolderSize(b, "temp")) / mb }},
	}
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func TestMemoryGoroutinesDescriptorsAndDiskLevelOff(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, soakConfig)
	other := newBystander(t, b)
	gauges := gauges(t, b)
	idleGoroutines, idleDescriptors := gauges[0].read(), gauges[1].read()

	stop := crowd(t, b)
	defer stop()
	const third = 15
	for range 3 * third {
		time.Sleep(*length / (3 * third))
		for _, g := range gauges {
			g.samples = append(g.samples, g.read())
		}
		peer.Check(t, other.Ping())
	}
	stop()

	for _, g := range gauges {
		first, middle, last := median(g.samples[:third]), median(g.samples[third:2*third]), median(g.samples[2*third:])
		t.Logf("%-12s by thirds: %6.1f %6.1f %6.1f, at most %6.1f", g.name, first, middle, last, slices.Max(g.samples))
		if last > middle*1.1+g.slack {
			t.Errorf("%s went on growing: %.0f", g.name, g.samples)
		}
		// The second highest is taken, so that one burst of messages does not count.
		if later := slices.Sorted(slices.Values(g.samples[third:])); g.steady && later[len(later)-2] > slices.Max(g.samples[:third])+g.slack {
			t.Errorf("%s rose after the first third: %.0f", g.name, g.samples)
		}
	}
	harness.Eventually(t, "goroutines and descriptors are back where they began", func() bool {
		return gauges[0].read() <= idleGoroutines+5 && gauges[1].read() <= idleDescriptors+1
	})
	other.check(t)
}

// crowd sets clients of every protocol to work, each sort over and over, until stop.
func crowd(t *testing.T, b *harness.Broker) (stop func()) {
	t.Helper()
	feed := peer.Connect(t, b, peer.STOMP, peer.Options{Name: "feed"})
	fillPollBuffer(t, b, feed)
	ctx, cancel := context.WithCancel(t.Context())
	var working sync.WaitGroup
	repeat := func(what string, pause time.Duration, visit func(round int) error) {
		working.Go(func() {
			for round := 0; sleep(ctx, pause); round++ {
				if err := visit(round); err != nil {
					t.Errorf("%s: %v", what, err)
					return
				}
			}
		})
	}
	for _, p := range peer.Protocols {
		v := visitor{protocol: p, addr: b.Addr(p.Listener())}
		repeat(string(p)+" churning", 20*time.Millisecond, v.churn)
		repeat(string(p)+" stalled", 0, func(round int) error { return v.stall(ctx, round) })
	}
	repeat("half-open", 0, func(int) error {
		for _, conn := range halfOpen(t, b) {
			conn.AwaitEnd(t)
		}
		return nil
	})
	repeat("the feed", 10*time.Millisecond, func(round int) error {
		m := peer.Message{To: feedTopic, Body: make([]byte, rand.N(16<<10)), Transient: round%2 == 0}
		unread := m
		unread.To = peer.Queue("unread")
		return feed.Publish(m, unread)
	})
	return func() {
		cancel()
		working.Wait()
		feed.Close()
	}
}

var feedTopic = peer.Topic("soak/feed")

// fillPollBuffer brings what the broker keeps for HTTP polls to its bound, which the feed alone would take long to do.
func fillPollBuffer(t *testing.T, b *harness.Broker, feed *peer.Client) {
	t.Helper()
	poller := peer.Connect(t, b, peer.HTTP, peer.Options{Name: "poller"})
	peer.Check(t, poller.Subscribe(peer.Subscription{From: feedTopic}))
	poller.Close()
	peer.Check(t, feed.Publish(slices.Repeat([]peer.Message{{To: feedTopic, Body: make([]byte, 64<<10), Transient: true}}, 256)...))
}

func sleep(ctx context.Context, d time.Duration) (awake bool) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

type visitor struct {
	protocol peer.Protocol
	addr     string
}

// churn comes under a new name, uses a new topic, and leaves with or without a word or an ack.
func (v visitor) churn(round int) error {
	name := fmt.Sprint(v.protocol, "-", round)
	stored := v.protocol.Listener() == "mqtt" && round%3 == 0 // only MQTT's backlogs end by themselves
	c, err := peer.Dial(v.protocol, v.addr, peer.Options{Name: name, Durable: stored})
	if err != nil {
		return err
	}
	defer c.Drop()
	own := peer.Topic("soak/" + name)
	if v.protocol == peer.HTTP {
		own.Name = "soak/http" // the broker follows a filter for minutes after its last poll
	}
	if err := c.Subscribe(peer.Subscription{From: own}); err != nil {
		return err
	}
	if err := c.Publish(peer.Message{To: own, Body: []byte(name), Retain: true, TTL: time.Minute}); err != nil {
		return err
	}
	d, err := c.Next()
	if err == nil && round%2 == 0 {
		err = c.Ack(d)
		c.Close()
	}
	return err
}

// stall subscribes to the feed and reads nothing for a while.
func (v visitor) stall(ctx context.Context, round int) error {
	c, err := peer.Dial(v.protocol, v.addr, peer.Options{Name: fmt.Sprint("stalled-", v.protocol), Durable: round%2 == 1})
	if err != nil {
		return err
	}
	defer c.Drop()
	err = c.Subscribe(peer.Subscription{From: feedTopic, NoAck: round%4 == 0})
	c.Stall()
	sleep(ctx, rand.N(*length/10))
	return err
}
