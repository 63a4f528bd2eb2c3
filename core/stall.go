package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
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
			excess, copies := b.shortage()
			writes = b.evictStalledReaders(writes, excess, copies)
			if excess > 0 && !warned {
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

// shortage returns the bytes that waiting readers need others to free, and whether writers wait too.
func (b *Broker) shortage() (excess int64, copies bool) {
	all := &b.memory.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.waiting) > 0 {
		excess = b.excessLocked(b.rules.Load())
	}
	return excess, all.writers > 0
}

func (b *Broker) evictStalledSenders() {
	all := &b.memory.allowances
	var stalled []*Allowance
	all.mu.Lock()
	for a := range all.holders {
		switch {
		case len(all.waiting) == 0 || slices.Contains(all.waiting, a):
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
	client *Client
	number uint32
	checks int
	bytes  int64 // the memory that the client's end would free, unless others hold it too
}

// evictStalledReaders evicts the clients that have stopped reading and hold the most, until
// that should free excess bytes. If copies is set, it evicts all that hold an encoded copy.
// It takes the writes that the last check found, and returns those for the next.
func (b *Broker) evictStalledReaders(before map[*Client]stalledWrite, excess int64, copies bool) map[*Client]stalledWrite {
	if excess <= 0 && !copies {
		return nil
	}
	now := make(map[*Client]stalledWrite)
	var stalled []stalledWrite
	for _, c := range b.connected() {
		w := stalledWrite{client: c, number: c.outbox.writes.Load()}
		if w.number%2 == 0 {
			continue
		}
		if last := before[c]; last.number == w.number {
			w.checks = last.checks + 1
		}
		now[c] = w
		c.mu.Lock()
		copied := c.outbox.copyBytes.Load()
		w.bytes = c.outbox.topicBytes + copied
		c.mu.Unlock()
		if w.checks >= stallChecks && (copied > 0 || w.bytes > writeBytes) {
			stalled = append(stalled, w)
		}
	}
	slices.SortFunc(stalled, func(a, b stalledWrite) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, w := range stalled {
		if excess > 0 || copies && w.client.outbox.copyBytes.Load() > 0 {
			excess -= w.bytes
			w.client.Evict(errStalledReader)
			w.client.limitWrites()
		}
	}
	return now
}

// reserveCopy waits until the large messages that encoders have copied, and their
// clients have yet to read, leave room for one more, and adds it to memory.copies.
func (b *Broker) reserveCopy(ctx context.Context, bytes int64) {
	mem := &b.memory
	reserve := func() bool {
		copies := mem.copies.Load()
		fits := copies == 0 || !exceeds(copies+bytes, b.Limits().Memory/8) || ctx.Err() != nil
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
