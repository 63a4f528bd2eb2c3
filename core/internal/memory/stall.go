package memory

import (
	"context"
	"slices"
	"time"

	"bridge/core/internal/policy"
)

// watchLocked sees to it that whoever waits for memory gets it. allowances.mu is held.
func (mem *Account) watchLocked() {
	all := &mem.allowances
	if !all.watching && len(all.waiting)+all.writers > 0 {
		all.watching = true
		mem.options.Spawn(mem.watch)
	}
}

// watch runs while anybody waits for memory. It hands out what has become
// free, and takes memory from the clients that hold it and make no progress.
func (mem *Account) watch(ctx context.Context) {
	grants, checks := time.Tick(grantInterval), time.Tick(stallInterval)
	var writes map[Client]stalledWrite
	for warned := false; mem.grantWaiting(); {
		select {
		case <-grants:
		case <-checks:
			mem.evictStalledSenders()
			s := mem.shortage()
			writes = mem.evictStalledReaders(writes, s)
			if s.Messages && !warned {
				warned = true
				mem.options.Log.Warn("large messages wait to be read, because limits.memory is used up", "limit", mem.limit())
			}
		case <-ctx.Done():
			return
		}
	}
}

// grantWaiting reports whether anybody still waits.
func (mem *Account) grantWaiting() bool {
	all := &mem.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	mem.grantLocked()
	all.watching = len(all.waiting)+all.writers > 0
	return all.watching
}

// A Shortage says what must leave memory before those who wait can go on.
type Shortage struct {
	Messages bool // of any kind, for a reader
	Copies   bool // that encoders have made, for a writer
}

func (mem *Account) shortage() Shortage {
	all := &mem.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	return Shortage{Messages: len(all.waiting) > 0 && mem.usedUpLocked(mem.options.Rules()), Copies: all.writers > 0}
}

func (mem *Account) evictStalledSenders() {
	all := &mem.allowances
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
func (mem *Account) evictStalledReaders(before map[Client]stalledWrite, s Shortage) map[Client]stalledWrite {
	if s == (Shortage{}) {
		return nil
	}
	now := make(map[Client]stalledWrite)
	for _, c := range mem.options.Clients() {
		w := stalledWrite{number: c.Writes()}
		if w.number%2 == 0 {
			continue
		}
		if last := before[c]; last.number == w.number {
			w.checks = last.checks + 1
		}
		now[c] = w
		if w.checks >= stallChecks && c.Causes(s) {
			c.Evict()
		}
	}
	return now
}

// ReserveCopy waits until the large messages that encoders have copied, and their
// clients have yet to read, leave room for one more, and counts it until ReleaseCopies.
func (mem *Account) ReserveCopy(ctx context.Context, bytes int64) {
	reserve := func() bool {
		copies := mem.copies.Load()
		fits := copies == 0 || !policy.Exceeds(copies+bytes, mem.limit()/8) || ctx.Err() != nil
		return fits && mem.copies.CompareAndSwap(copies, copies+bytes)
	}
	if reserve() {
		return
	}
	all := &mem.allowances
	all.mu.Lock()
	all.writers++
	mem.watchLocked()
	all.mu.Unlock()
	for !reserve() {
		time.Sleep(grantInterval)
	}
	all.mu.Lock()
	all.writers--
	all.mu.Unlock()
}

// ReleaseCopies reverses ReserveCopy, once the copies are written.
func (mem *Account) ReleaseCopies(bytes int64) { mem.copies.Add(-bytes) }
