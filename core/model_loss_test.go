package core_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"bridge/core"
)

const keptBacklog = "mqtt:kept"

// A keeper is the model of a broker with no rules: all that it has accepted is
// owed until a consumer acks or rejects it, and each topic has its last retained value.
type keeper struct {
	*rig
	random *rand.Rand
	size   int // of each body

	issued   int
	refusals int
	owed     map[int]bool
	rejected int
	retained map[string]int

	consumer *peer      // nil while it is away
	unacked  []received // the consumer's
	reader   *peer      // of the retained topics; nil before it subscribes
	read     map[string]int
}

func numberOf(m *core.Message) int {
	text, _, _ := strings.Cut(string(m.Body), " ")
	n, _ := strconv.Atoi(text)
	return n
}

// offer publishes n messages, and tells accepted of each that a limit does not refuse.
func (k *keeper) offer(n int, shape func(*core.Message), accepted func(*core.Message)) {
	p := k.connect("")
	defer p.Close(nil)
	for range n {
		k.issued++
		m := with(persistent(news, fmt.Sprintf("%-*d", k.size, k.issued)), shape)
		err := p.try(m)
		if errors.Is(err, core.ErrBlocked) { // until the backlogs have been weighed again
			pass(time.Second)
			err = p.try(m)
		}
		if errors.Is(err, core.ErrFull) {
			k.refusals++
		} else {
			k.must(err)
			accepted(m)
		}
	}
	p.Reply([]byte("+"), core.InOrder)
}

func (k *keeper) fill(n int) {
	k.offer(n, func(*core.Message) {}, func(m *core.Message) { k.owed[numberOf(m)] = true })
}

func (k *keeper) publishSome() { k.fill(1 + k.random.IntN(40)) }

func (k *keeper) retainSome() {
	k.offer(5,
		func(m *core.Message) {
			m.To, m.Retain = core.TopicAddress(fmt.Sprint("state/", k.random.IntN(20))), true
		},
		func(m *core.Message) { k.retained[m.To.Name] = numberOf(m) })
}

func (k *keeper) come() {
	if k.consumer == nil {
		k.consumer = k.connect("")
		_, err := k.consumer.Attach(k.Queue(keptBacklog), core.ConsumerOptions{Encoder: k.consumer, AckAll: true, Prefetch: 20})
		k.must(err)
	}
}

func (k *keeper) leave() {
	if k.consumer != nil {
		k.consumer.Close([]error{nil, io.EOF}[k.random.IntN(2)])
		k.consumer, k.unacked = nil, nil
	}
}

// work settles some of what the consumer has, each in any of the three ways.
func (k *keeper) work() {
	if k.consumer == nil {
		return
	}
	k.unacked = append(k.unacked, k.consumer.take()...)
	n := k.random.IntN(len(k.unacked) + 1)
	for _, got := range k.unacked[:n] {
		switch k.random.IntN(6) {
		case 0:
			k.consumer.settle(k.consumer.Requeue, got)
		case 1:
			k.consumer.settle(k.consumer.Reject, got)
			k.rejected++
			k.settled(got)
		default:
			k.consumer.settle(k.consumer.Ack, got)
			k.settled(got)
		}
	}
	k.unacked = k.unacked[n:]
}

func (k *keeper) settled(got received) {
	n := numberOf(got.message)
	if !k.owed[n] {
		k.t.Fatalf("%d came, though it was not owed", n)
	}
	delete(k.owed, n)
}

// readSome takes one window of the retained and the live values, and reports whether there were any.
func (k *keeper) readSome() bool {
	if k.reader == nil {
		k.reader, k.read = k.connect(""), map[string]int{}
		k.reader.listen(core.ConsumerOptions{AckAll: true, Prefetch: 3}, core.Subscription{Filter: "state/#", Guarantee: core.AtLeastOnce})
	}
	window := k.reader.take()
	for _, got := range window {
		topic, n := got.message.To.Name, numberOf(got.message)
		if n < k.read[topic] {
			k.t.Fatalf("%s went from %d back to %d", topic, k.read[topic], n)
		}
		k.read[topic] = n
	}
	k.reader.settle(k.reader.Ack, window...)
	return len(window) > 0
}

func (k *keeper) readAll() {
	for more := true; more; {
		more = k.readSome()
	}
	if !maps.Equal(k.read, k.retained) {
		k.t.Fatalf("the reader has %v, want %v", k.read, k.retained)
	}
	k.reader.Close(nil)
	k.reader = nil
}

func (k *keeper) crashAndReturn(t *testing.T) {
	k.readAll()
	k.must(k.Sync(t.Context())) // acks are not promised sooner
	k.crash()
	k.consumer, k.unacked = nil, nil
}

func (k *keeper) check() {
	s := k.stats(keptBacklog)
	failed := s.Held
	if k.Queue("dead") != nil {
		failed += k.stats("dead").Ready
	}
	if waiting := s.Ready + s.Delayed + s.Unacked - s.Held; waiting != int64(len(k.owed)) || failed != int64(k.rejected) {
		k.t.Fatalf("%d wait and %d have failed, want %d and %d", waiting, failed, len(k.owed), k.rejected)
	}
	if dropped := k.Stats().Dropped; len(dropped) > 0 {
		k.t.Fatalf("messages were dropped: %v", dropped)
	}
}

// drain finds all that is owed in the backlog itself, and not only in its counters.
func (k *keeper) drain() {
	k.leave()
	pass(time.Minute) // the longest that a nacked message waits
	p := k.connect("")
	p.attach(keptBacklog)
	for window := p.take(); len(window) > 0; window = p.take() {
		for _, got := range window {
			k.settled(got)
		}
		p.settle(p.Ack, window...)
	}
	if len(k.owed) > 0 {
		k.t.Fatalf("%d never came, the first being %d", len(k.owed), slices.Min(slices.Collect(maps.Keys(k.owed))))
	}
}

func TestNothingLeavesABacklogWithNoRuleUnasked(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		store       int64
		size, depth int
		full        bool
	}{
		"shallow":      {store: 1 << 30, size: 100},
		"past 100,000": {store: 1 << 30, size: 1, depth: 101_000},
		"a full store": {store: 2 << 20, size: 4000, depth: 300, full: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := core.Settings{Limits: limits(func(l *core.Limits) { l.Store, l.WhenFull = c.store, core.Reject })}
			scenario(t, s, func(t *testing.T, r *rig) {
				k := &keeper{rig: r, random: rand.New(rand.NewPCG(1, uint64(c.size))), size: c.size, owed: map[int]bool{}, retained: map[string]int{}}
				r.connect("").backlog(keptBacklog, "news/#")
				k.fill(c.depth)
				steps := []func(){
					k.publishSome, k.publishSome, k.retainSome, k.come, k.come, k.leave, k.work, k.work, k.work,
					func() { k.readSome() }, func() { pass(time.Second) },
				}
				for range 4 {
					for range 60 {
						steps[k.random.IntN(len(steps))]()
						k.check()
					}
					k.crashAndReturn(t)
					k.check()
				}
				k.drain()
				equal(t, "whether a limit was reached", k.refusals > 0, c.full)
			})
		})
	}
}
