// Package backpressure bounds what waits for a consumer that has no backlog. When its
// buffer is full, publishers wait until it is half empty. If that takes too long, a
// consumer that sends no acks loses messages until it has caught up. One that acks
// lags: its buffer grows in temp, for as long as it goes on acking and there is room.
package backpressure

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

const (
	// PublisherWait is the longest that a publisher waits for a subscriber.
	PublisherWait = time.Second

	// stallLimit is how many times that a full buffer which spools may stand still before its client is evicted.
	stallLimit = 5

	// pauseDelay is how late the timer must be to show that the broker itself was not running.
	pauseDelay = PublisherWait / 4

	// spoolingBufferBytes is where a buffer that spools begins to slow its publishers.
	spoolingBufferBytes = 32 << 20

	// smallBytes is about what one write takes. A buffer with no more is never full, unless memory is very small.
	smallBytes = 128 << 10
)

// Limits are what all of a broker's buffers go by.
type Limits struct {
	Rules  *atomic.Pointer[policy.Rules]
	Memory *message.Memory
	Temp   *journal.Journal
}

// An Owner is the consumer of a Buffer. It is asked nothing while the buffer has room.
type Owner interface {
	Closed() bool
	// Evict ends a consumer that acks and has stopped. It is called holding no lock.
	Evict()
	// WarnOfLoss says that a consumer that sends no acks begins to lose messages.
	WarnOfLoss()
}

// A Buffer counts the bytes that wait for one consumer. Set Owner and Limits before its first use.
type Buffer[O Owner] struct {
	Owner  O
	Limits *Limits

	bytes   atomic.Int64
	spools  atomic.Bool
	lost    atomic.Bool  // nobody waits for it, and nothing enters it
	lagging atomic.Bool  // nobody waits for it, and it grows
	moved   atomic.Bool  // a message has left it since the clock last looked
	low     atomic.Int64 // while it is throttled, the size that ends that; else 0
	drained wakeup.Signal

	mu    sync.Mutex
	clock *clock // of the last throttle
}

// A clock ends the publishers' patience with one throttle.
type clock struct {
	timer  *time.Timer
	due    time.Time // when that should fire
	stalls int       // how often in a row it has found that nothing moved
}

// Progress notes that the consumer has not stopped, though nothing has left the buffer.
func (b *Buffer[O]) Progress() { b.moved.Store(true) }

// Close wakes the publishers who wait, once the owner is closed.
func (b *Buffer[O]) Close() { b.drained.Fire() }

// Losing reports whether nothing may enter.
func (b *Buffer[O]) Losing() bool { return b.lost.Load() }

// BeginSpooling is for a consumer that may ack from now on, and so must lose no more.
func (b *Buffer[O]) BeginSpooling() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spools.Store(true)
	if b.lost.Swap(false) {
		b.low.Store(0)
	}
}

// Fill counts bytes that enter, and reports whether their publisher must Await the buffer.
func (b *Buffer[O]) Fill(n int64) (full bool) {
	if b.bytes.Add(n) == n {
		return false
	}
	if !b.lagging.Load() {
		return b.overfull()
	}
	if b.tempIsFull() {
		b.abandon()
	}
	return false
}

// tempIsFull leaves a margin, so that the subscriber goes before any publisher is blocked or refused.
func (b *Buffer[O]) tempIsFull() bool {
	return policy.Exceeds(b.Limits.Temp.Used(), b.Limits.Rules.Load().Limits.Temp/16*15)
}

// abandon evicts a consumer that acks. The caller may hold any lock.
func (b *Buffer[O]) abandon() {
	if !b.lost.Swap(true) {
		go b.Owner.Evict()
	}
}

func (b *Buffer[O]) overfull() bool {
	rules, bytes := b.Limits.Rules.Load(), b.bytes.Load()
	switch {
	case bytes <= min(rules.BufferBytes/16, smallBytes):
		return false
	case b.spools.Load():
		return bytes > spoolingBufferBytes || policy.Exceeds(bytes*8, rules.Limits.Temp) && bytes > rules.BufferBytes || b.tempIsFull()
	}
	return bytes > rules.BufferBytes || !b.Limits.Memory.Fits(0, rules.BufferMemory)
}

// Empty counts bytes that have left.
func (b *Buffer[O]) Empty(n int64) {
	left := b.bytes.Add(-n)
	switch low := b.low.Load(); {
	case left < low:
		b.endThrottleIfDrained()
	case low != 0:
		b.moved.Store(true)
	}
}

// endThrottleIfDrained ends the throttle if the buffer has emptied enough.
func (b *Buffer[O]) endThrottleIfDrained() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() < b.low.Load() {
		b.clock.timer.Stop()
		b.low.Store(0)
		b.lagging.Store(false)
		if !b.spools.Load() { // one that acks has been evicted for its loss
			b.lost.Store(false)
		}
		b.drained.Fire()
	}
}

// throttle starts the clock, unless it runs already or the buffer has room again.
func (b *Buffer[O]) throttle() {
	b.mu.Lock()
	if b.low.Load() == 0 && b.overfull() {
		c := &clock{due: time.Now().Add(PublisherWait)}
		c.timer = time.AfterFunc(PublisherWait, func() { b.throttleTimedOut(c) })
		b.clock = c
		b.low.Store(b.bytes.Load()/2 + 1)
	}
	b.mu.Unlock()
	b.endThrottleIfDrained()
}

// Throttle starts the clocks of full buffers, all at once.
func Throttle[O Owner](full []*Buffer[O]) {
	for _, b := range full {
		b.throttle()
	}
}

// Await slows a publisher who has filled buffers.
func Await[O Owner](ctx context.Context, full []*Buffer[O]) {
	Throttle(full)
	for _, b := range full {
		relieved := b.drained.Next()
		if b.low.Load() == 0 || b.Losing() || b.lagging.Load() || b.Owner.Closed() {
			continue
		}
		select {
		case <-relieved:
		case <-ctx.Done():
		}
	}
}

// throttleTimedOut ends the publishers' patience, unless that throttle is over.
func (b *Buffer[O]) throttleTimedOut(c *clock) {
	b.mu.Lock()
	switch {
	case b.clock != c || b.low.Load() == 0 || b.Owner.Closed():
	case time.Since(b.clock.due) > pauseDelay:
		b.restartTimerLocked()
		b.mu.Unlock()
		return
	case b.spools.Load():
		b.lagLocked()
	default:
		b.lost.Store(true)
		b.low.Store(1)
		b.Owner.WarnOfLoss()
	}
	b.mu.Unlock()
	b.drained.Fire()
	b.endThrottleIfDrained()
}

// lagLocked lets a buffer that spools grow until the clock looks again, unless its consumer has stopped.
func (b *Buffer[O]) lagLocked() {
	b.clock.stalls++
	if b.moved.Swap(false) {
		b.clock.stalls = 0
	}
	if b.clock.stalls >= stallLimit || b.tempIsFull() {
		b.abandon()
		return
	}
	b.lagging.Store(true)
	b.restartTimerLocked()
}

func (b *Buffer[O]) restartTimerLocked() {
	b.clock.due = time.Now().Add(PublisherWait)
	b.clock.timer.Reset(PublisherWait)
}
