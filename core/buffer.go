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
	// patience is the longest that a publisher waits for a subscriber.
	patience = time.Second

	// stallLimit is how many times that a full buffer which spools may stand still before its client is evicted.
	stallLimit = 5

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
	low      atomic.Int64 // while it is strained, the size that ends that; else 0
	relieved wakeup.Signal

	mu      sync.Mutex
	strains int         // how many there have been
	stalls  int         // how often in a row the clock has found that nothing moved
	clock   *time.Timer // ends the patience with the last one
}

// BufferBytes is what an entry counts for in a buffer.
func bufferBytes(en *entrylist.Entry) int64 { return int64(en.Size) + message.Overhead }

func (b *buffer) losing() bool { return b.lost.Load() }

func (b *buffer) fill(n int64, e *errands) {
	switch {
	case b.bytes.Add(n) == n:
	case b.lagging.Load():
		if b.tempIsFull() {
			b.abandon()
		}
	case b.overfull():
		e.full = append(e.full, b)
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
		b.ease()
	case low != 0:
		b.moved.Store(true)
	}
}

// ease ends the strain if the buffer has emptied enough.
func (b *buffer) ease() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() < b.low.Load() {
		b.clock.Stop()
		b.low.Store(0)
		b.lagging.Store(false)
		if !b.spools.Load() { // one that acks has been evicted for its loss
			b.lost.Store(false)
		}
		b.relieved.Fire()
	}
}

// strain starts the clock, unless it runs already or the buffer has room again.
func (b *buffer) strain() {
	b.mu.Lock()
	if b.low.Load() == 0 && b.overfull() {
		b.strains++
		b.stalls = 0
		strain := b.strains
		b.clock = time.AfterFunc(patience, func() { b.giveUp(strain) })
		b.low.Store(b.bytes.Load()/2 + 1)
	}
	b.mu.Unlock()
	b.ease()
}

// strainBuffers starts all their clocks at once.
func strainBuffers(full []*buffer) {
	for _, b := range full {
		b.strain()
	}
}

// awaitBuffers slows a publisher who has filled buffers.
func awaitBuffers(ctx context.Context, full []*buffer) {
	strainBuffers(full)
	for _, b := range full {
		relieved := b.relieved.Next()
		if b.low.Load() == 0 || b.losing() || b.lagging.Load() || b.consumer.closed.Load() {
			continue
		}
		select {
		case <-relieved:
		case <-ctx.Done():
		}
	}
}

// giveUp ends the publishers' patience, unless that strain is over.
func (b *buffer) giveUp(strain int) {
	b.mu.Lock()
	switch {
	case b.strains != strain || b.low.Load() == 0 || b.consumer.closed.Load():
	case b.spools.Load():
		b.lagLocked()
	default:
		b.lost.Store(true)
		b.low.Store(1)
		c := b.consumer.client
		c.broker.log.Warn("slow consumer loses messages until it has caught up", "protocol", c.info.Protocol, "client", c.info.Name)
	}
	b.mu.Unlock()
	b.relieved.Fire()
	b.ease()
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
	b.clock.Reset(patience)
}
