package core

import (
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
)

// deferredWork are what a step decides under a lock and does after releasing it.
type deferredWork struct {
	now       Instant
	seq       journal.Seq // covers all that the step wrote and must confirm
	demand    journal.Seq // a confirmation waits for it, so its commit must start now
	changes   []Change    // for the store
	spooled   []Change    // for temp
	dead      []deadEntry
	resumable []*Client // have room again for their starved consumers
	writers   []*Client // whose writers this step must start
	full      []*buffer // whose publishers must slow down
	stalled   *Consumer // has missed messages that are yet to be counted
	missed    int64
}

// time returns the present, read once for many messages.
func (later *deferredWork) time() Instant {
	if later.now == 0 {
		later.now = Now()
	}
	return later.now
}

func (later *deferredWork) await(seq journal.Seq) { later.seq = max(later.seq, seq) }

// miss notes a message that a stalled consumer has lost. A run of them is counted at once.
func (later *deferredWork) miss(k *Consumer) {
	if later.stalled != k {
		later.countMissed()
		later.stalled = k
	}
	later.missed++
}

func (later *deferredWork) countMissed() {
	if later.stalled != nil {
		later.stalled.countLost(later.missed)
		later.stalled, later.missed = nil, 0
	}
}

// change notes a change to the record of an entry with these flags, if it has one.
func (later *deferredWork) change(flags entrylist.Flags, c Change) {
	switch {
	case flags.Has(entrylist.Stored):
		later.changes = append(later.changes, c)
	case flags.Has(entrylist.Spooled):
		later.spooled = append(later.spooled, c)
	}
}

// runDeferred does all the deferred work but starting writers. The caller holds no lock.
func (b *Broker) runDeferred(later *deferredWork) {
	// Each of these can cause more of either.
	for len(later.dead) > 0 || len(later.resumable) > 0 {
		dead, fed := later.dead, later.resumable
		later.dead, later.resumable = nil, nil
		b.deadLetterAll(dead, later)
		for _, c := range fed {
			c.resumeStarved(later)
		}
	}
	b.writeChanges(later)
}

func (b *Broker) writeChanges(later *deferredWork) {
	if len(later.changes) > 0 {
		later.await(b.store.Write(later.changes))
		later.changes = later.changes[:0]
	}
	if len(later.spooled) > 0 {
		b.temp.Write(later.spooled)
		later.spooled = later.spooled[:0]
	}
}

// finish does all the deferred work. The caller holds no lock.
func (b *Broker) finish(later *deferredWork) {
	b.runDeferred(later)
	b.store.Demand(later.demand)
	later.wakeWriters()
	later.countMissed()
	clear(later.full)
	later.full, later.now, later.demand = later.full[:0], 0, 0
}

func (later *deferredWork) wakeWriters() {
	for _, c := range later.writers {
		c.wake()
	}
	clear(later.writers)
	later.writers = later.writers[:0]
}

// startIf notes a client whose writer must be started.
func (later *deferredWork) startIf(start bool, c *Client) {
	if start {
		later.writers = append(later.writers, c)
	}
}

// resumeIf notes a client that has room again for its starved consumers.
func (later *deferredWork) resumeIf(room bool, c *Client) {
	if n := len(later.resumable); room && (n == 0 || later.resumable[n-1] != c) {
		later.resumable = append(later.resumable, c)
	}
}
