package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/policy"
)

var errStalledReader = fmt.Errorf("%w while others waited for limits.memory", ErrSlow)

// watchMemoryLocked sees to it that whoever waits for memory gets it. memory.allowances.mu is held.
func (b *Broker) watchMemoryLocked() {
	all := &b.memory.allowances
	if !all.watching && len(all.waiting)+all.writers > 0 {
		all.watching = true
		b.spawn(b.watchMemory)
	}
}

// watchMemory runs while anybody waits for memory. It hands out what has become
// free, and takes memory from the clients that hold it and make no progress.
func (b *Broker) watchMemory(ctx context.Context) {
	grants, checks := time.Tick(grantInterval), time.Tick(stallInterval)
	var writes map[*Client]stalledWrite
	for warned := false; b.grantWaiting(); {
		select {
		case <-grants:
		case <-checks:
			b.evictStalledSenders()
			s := b.shortage()
			writes = b.evictStalledReaders(writes, s)
			if s.messages && !warned {
				warned = true
				b.log.Warn("large messages wait to be read, because limits.memory is used up", "limit", b.Limits().Memory)
			}
		case <-ctx.Done():
			return
		}
	}
}

// grantWaiting reports whether anybody still waits.
func (b *Broker) grantWaiting() bool {
	all := &b.memory.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	b.grantLocked()
	all.watching = len(all.waiting)+all.writers > 0
	return all.watching
}

// A shortage says what must leave memory before those who wait can go on.
type shortage struct {
	messages bool // of any kind, for a reader
	copies   bool // that encoders have made, for a writer
}

func (b *Broker) shortage() shortage {
	all := &b.memory.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	return shortage{messages: len(all.waiting) > 0 && b.usedUpLocked(b.rules.Load()), copies: all.writers > 0}
}

func (b *Broker) evictStalledSenders() {
	all := &b.memory.allowances
	var stalled []*Allowance
	all.mu.Lock()
	for a := range all.holders {
		switch {
		case len(all.waiting) == 0 || a.forwarding.Load() || slices.Contains(all.waiting, a):
		case a.received.Load() >= a.size/progressFraction:
			a.received.Store(0)
			a.stalls = 0
		case !a.receiving.Load():
			a.stalls++
			if a.stalls > 1 { // its message is whole, and a limit or a subscriber holds it back
				a.leaveShareLocked()
			}
		default:
			a.stalls++
			if a.stalls >= stallChecks {
				stalled = append(stalled, a)
				all.newestFirst = all.newestFirst || a == all.overdrawn
			}
		}
	}
	all.mu.Unlock()
	for _, a := range stalled {
		a.evict(errSlowSender)
	}
}

// A stalledWrite is a write to a client that has been seen under way at some checks in a row.
type stalledWrite struct {
	number uint32
	checks int
}

// evictStalledReaders evicts the clients that have stopped reading and hold what others
// wait for. It takes the writes that the last check found, and returns those for the next.
//
// A queue's consumer is left alone, because its messages can stay on disk.
func (b *Broker) evictStalledReaders(before map[*Client]stalledWrite, s shortage) map[*Client]stalledWrite {
	if s == (shortage{}) {
		return nil
	}
	now := make(map[*Client]stalledWrite)
	for _, c := range b.connected() {
		w := stalledWrite{number: c.sendQueue.writes.Load()}
		if w.number%2 == 0 {
			continue
		}
		if last := before[c]; last.number == w.number {
			w.checks = last.checks + 1
		}
		now[c] = w
		if w.checks >= stallChecks && !c.evicted.Load() && c.causes(s) { // limiting its writes again would extend their deadline
			c.Evict(errStalledReader)
			c.limitWrites()
		}
	}
	return now
}

func (c *Client) causes(s shortage) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sendQueue.copyBytes.Load() > 0 || s.messages && c.sendQueue.topicBytes > 0
}

// reserveCopy waits until the large messages that encoders have copied, and their
// clients have yet to read, leave room for one more, and adds it to memory.copies.
func (b *Broker) reserveCopy(ctx context.Context, bytes int64) {
	mem := &b.memory
	reserve := func() bool {
		copies := mem.copies.Load()
		fits := copies == 0 || !policy.Exceeds(copies+bytes, b.Limits().Memory/8) || ctx.Err() != nil
		return fits && mem.copies.CompareAndSwap(copies, copies+bytes)
	}
	if reserve() {
		return
	}
	all := &mem.allowances
	all.mu.Lock()
	all.writers++
	b.watchMemoryLocked()
	all.mu.Unlock()
	for !reserve() {
		time.Sleep(grantInterval)
	}
	all.mu.Lock()
	all.writers--
	all.mu.Unlock()
}
