package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// patience is the longest that a publisher waits for a subscriber.
	patience = time.Second

	// spoolingBufferBytes bounds a buffer that is a queue. It spools, so memory does not bound it.
	spoolingBufferBytes = 32 << 20
)

// A buffer bounds what waits for a consumer that has no backlog. When it is
// full, publishers wait until it is half empty. If that takes too long, the
// consumer loses messages until it has caught up, or is evicted if it acks.
type buffer struct {
	consumer *Consumer
	bytes    atomic.Int64
	spools   atomic.Bool
	lost     atomic.Bool  // nobody waits for it, and nothing enters it
	low      atomic.Int64 // while it is strained, the size that ends that; else 0
	relieved signal

	mu      sync.Mutex
	strains int         // how many there have been
	clock   *time.Timer // ends the patience with the last one
}

// bufferBytes is what an entry counts for in a buffer that is no queue.
func (en *entry) bufferBytes() int64 {
	if en.marks.has(markReplayed) {
		return itemBytes
	}
	return int64(en.size) + messageOverhead
}

func (b *buffer) losing() bool { return b.lost.Load() }

func (b *buffer) fill(n int64, e *errands) {
	if b.bytes.Add(n) > n && b.overfull() {
		e.full = append(e.full, b)
	}
}

func (b *buffer) overfull() bool {
	broker := b.consumer.client.broker
	rules, bytes := broker.rules.Load(), b.bytes.Load()
	switch {
	case bytes <= min(rules.bufferBytes/16, writeBytes):
		return false
	case b.spools.Load():
		return bytes > spoolingBufferBytes || exceeds(bytes*8, rules.Limits.Temp) && bytes > rules.bufferBytes
	}
	return bytes > rules.bufferBytes || !broker.memory.fits(0, rules.bufferMemory)
}

func (b *buffer) empty(n int64) {
	if b.bytes.Add(-n) < b.low.Load() {
		b.ease()
	}
}

// ease ends the strain if the buffer has emptied enough.
func (b *buffer) ease() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() < b.low.Load() {
		b.clock.Stop()
		b.low.Store(0)
		b.lost.Store(false)
		b.relieved.fire()
	}
}

// strain starts the clock, unless it runs already or the buffer has room again.
func (b *buffer) strain() {
	b.mu.Lock()
	if b.low.Load() == 0 && b.overfull() {
		b.strains++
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
		relieved := b.relieved.next()
		if b.low.Load() == 0 || b.losing() || b.consumer.closed.Load() {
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
	lasts := b.strains == strain && b.low.Load() != 0 && !b.consumer.closed.Load()
	if lasts {
		b.lost.Store(true)
		b.low.Store(1)
	}
	b.mu.Unlock()
	if !lasts {
		return
	}
	if c := b.consumer.client; b.spools.Load() {
		c.Evict(ErrSlow)
	} else {
		c.broker.log.Warn("slow consumer loses messages until it has caught up", "protocol", c.info.Protocol, "client", c.info.Name)
	}
	b.relieved.fire()
	b.ease()
}
