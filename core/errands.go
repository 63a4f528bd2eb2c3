package core

import (
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
)

// errands are what a step decides under a lock and does after releasing it.
type errands struct {
	now     Instant
	seq     journal.Seq // covers all that the step wrote and must confirm
	demand  journal.Seq // a confirmation waits for it, so its commit must start now
	changes []Change    // for the store
	spooled []Change    // for temp
	deaths  []death
	fed     []*Client // have room again for their starved consumers
	writers []*Client // whose writers this step must start
	full    []*buffer // whose publishers must slow down
	stalled *Consumer // has missed messages that are yet to be counted
	missed  int64
}

// time returns the present, read once for many messages.
func (e *errands) time() Instant {
	if e.now == 0 {
		e.now = Now()
	}
	return e.now
}

func (e *errands) await(seq journal.Seq) { e.seq = max(e.seq, seq) }

// miss notes a message that a stalled consumer has lost. A run of them is counted at once.
func (e *errands) miss(k *Consumer) {
	if e.stalled != k {
		e.countMissed()
		e.stalled = k
	}
	e.missed++
}

func (e *errands) countMissed() {
	if e.stalled != nil {
		e.stalled.lose(e.missed)
		e.stalled, e.missed = nil, 0
	}
}

// change notes a change to the record of an entry with these marks, if it has one.
func (e *errands) change(flags entrylist.Flags, c Change) {
	switch {
	case flags.Has(entrylist.Stored):
		e.changes = append(e.changes, c)
	case flags.Has(entrylist.Spooled):
		e.spooled = append(e.spooled, c)
	}
}

// catchUp does all the errands but starting writers. The caller holds no lock.
func (b *Broker) catchUp(e *errands) {
	// Each of these can cause more of either.
	for len(e.deaths) > 0 || len(e.fed) > 0 {
		deaths, fed := e.deaths, e.fed
		e.deaths, e.fed = nil, nil
		b.bury(deaths, e)
		for _, c := range fed {
			c.resumeStarved(e)
		}
	}
	b.writeChanges(e)
}

func (b *Broker) writeChanges(e *errands) {
	if len(e.changes) > 0 {
		e.await(b.store.Write(e.changes))
		e.changes = e.changes[:0]
	}
	if len(e.spooled) > 0 {
		b.temp.Write(e.spooled)
		e.spooled = e.spooled[:0]
	}
}

// finish does all the errands. The caller holds no lock.
func (b *Broker) finish(e *errands) {
	b.catchUp(e)
	b.store.Demand(e.demand)
	e.wakeWriters()
	e.countMissed()
	clear(e.full)
	e.full, e.now, e.demand = e.full[:0], 0, 0
}

func (e *errands) wakeWriters() {
	for _, c := range e.writers {
		c.wake()
	}
	clear(e.writers)
	e.writers = e.writers[:0]
}
