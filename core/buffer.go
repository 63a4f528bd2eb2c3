package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

const (
	// publisherWait is the longest that a publisher waits for a subscriber.
	publisherWait = time.Second

	// stallLimit is how many times that a full buffer which spools may stand still before its client is evicted.
	stallLimit = 5

	// pauseDelay is how late the timer must be to show that the broker itself was not running.
	pauseDelay = publisherWait / 4

	// spoolingBufferBytes is where a buffer that spools begins to slow its publishers.
	spoolingBufferBytes = 32 << 20
)

// A buffer bounds what waits for a consumer that has no backlog. When it is
// full, publishers wait until it is half empty. If that takes too long, a
// consumer that sends no acks loses messages until it has caught up. One that acks
// lags: its buffer grows in temp, for as long as it goes on acking and there is room.
type buffer struct {
	consumer *Consumer
	bytes    atomic.Int64
	spools   atomic.Bool
	lost     atomic.Bool  // nobody waits for it, and nothing enters it
	lagging  atomic.Bool  // nobody waits for it, and it grows
	moved    atomic.Bool  // a message has left it since the clock last looked
	low      atomic.Int64 // while it is throttled, the size that ends that; else 0
	drained  wakeup.Signal

	mu        sync.Mutex
	throttles int         // how many there have been
	stalls    int         // how often in a row the clock has found that nothing moved
	timer     *time.Timer // ends the patience with the last one
	due       time.Time   // when it should
}

// BufferBytes is what an entry counts for in a buffer.
func bufferBytes(en *entrylist.Entry) int64 { return int64(en.Size) + message.Overhead }

func (b *buffer) losing() bool { return b.lost.Load() }

// beginSpooling is for a consumer that may ack from now on, and so must lose no more.
func (b *buffer) beginSpooling() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spools.Store(true)
	if b.lost.Swap(false) {
		b.low.Store(0)
	}
}

func (b *buffer) fill(n int64, later *deferredWork) {
	switch {
	case b.bytes.Add(n) == n:
	case b.lagging.Load():
		if b.tempIsFull() {
			b.abandon()
		}
	case b.overfull():
		later.full = append(later.full, b)
	}
}

// tempIsFull leaves a margin, so that the subscriber goes before any publisher is blocked or refused.
func (b *buffer) tempIsFull() bool {
	temp := b.consumer.client.broker.temp
	return policy.Exceeds(temp.Used(), temp.limit()/16*15)
}

// abandon evicts a consumer that acks. The caller may hold any lock.
func (b *buffer) abandon() {
	if !b.lost.Swap(true) {
		go b.consumer.client.Evict(ErrSlow)
	}
}

func (b *buffer) overfull() bool {
	broker := b.consumer.client.broker
	rules, bytes := broker.rules.Load(), b.bytes.Load()
	switch {
	case bytes <= min(rules.BufferBytes/16, writeBytes):
		return false
	case b.spools.Load():
		return bytes > spoolingBufferBytes || policy.Exceeds(bytes*8, rules.Limits.Temp) && bytes > rules.BufferBytes || b.tempIsFull()
	}
	return bytes > rules.BufferBytes || !broker.memory.Fits(0, rules.BufferMemory)
}

func (b *buffer) empty(n int64) {
	left := b.bytes.Add(-n)
	switch low := b.low.Load(); {
	case left < low:
		b.endThrottleIfDrained()
	case low != 0:
		b.moved.Store(true)
	}
}

// endThrottleIfDrained ends the throttle if the buffer has emptied enough.
func (b *buffer) endThrottleIfDrained() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() < b.low.Load() {
		b.timer.Stop()
		b.low.Store(0)
		b.lagging.Store(false)
		if !b.spools.Load() { // one that acks has been evicted for its loss
			b.lost.Store(false)
		}
		b.drained.Fire()
	}
}

// throttle starts the clock, unless it runs already or the buffer has room again.
func (b *buffer) throttle() {
	b.mu.Lock()
	if b.low.Load() == 0 && b.overfull() {
		b.throttles++
		b.stalls = 0
		strain := b.throttles
		b.due = time.Now().Add(publisherWait)
		b.timer = time.AfterFunc(publisherWait, func() { b.throttleTimedOut(strain) })
		b.low.Store(b.bytes.Load()/2 + 1)
	}
	b.mu.Unlock()
	b.endThrottleIfDrained()
}

// throttleBuffers starts all their clocks at once.
func throttleBuffers(full []*buffer) {
	for _, b := range full {
		b.throttle()
	}
}

// awaitBuffers slows a publisher who has filled buffers.
func awaitBuffers(ctx context.Context, full []*buffer) {
	throttleBuffers(full)
	for _, b := range full {
		relieved := b.drained.Next()
		if b.low.Load() == 0 || b.losing() || b.lagging.Load() || b.consumer.closed.Load() {
			continue
		}
		select {
		case <-relieved:
		case <-ctx.Done():
		}
	}
}

// throttleTimedOut ends the publishers' patience, unless that throttle is over.
func (b *buffer) throttleTimedOut(strain int) {
	b.mu.Lock()
	switch {
	case b.throttles != strain || b.low.Load() == 0 || b.consumer.closed.Load():
	case time.Since(b.due) > pauseDelay:
		b.restartTimerLocked()
		b.mu.Unlock()
		return
	case b.spools.Load():
		b.lagLocked()
	default:
		b.lost.Store(true)
		b.low.Store(1)
		c := b.consumer.client
		c.broker.log.Warn("slow consumer loses messages until it has caught up", "protocol", c.info.Protocol, "client", c.info.Name)
	}
	b.mu.Unlock()
	b.drained.Fire()
	b.endThrottleIfDrained()
}

// lagLocked lets a buffer that spools grow until the clock looks again, unless its consumer has stopped.
func (b *buffer) lagLocked() {
	b.stalls++
	if b.moved.Swap(false) {
		b.stalls = 0
	}
	if b.stalls >= stallLimit || b.tempIsFull() {
		b.abandon()
		return
	}
	b.lagging.Store(true)
	b.restartTimerLocked()
}

func (b *buffer) restartTimerLocked() {
	b.due = time.Now().Add(publisherWait)
	b.timer.Reset(publisherWait)
}
