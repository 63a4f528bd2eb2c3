package core

import (
	"iter"
	"math"

	"bridge/core/internal/history"
	"bridge/core/internal/replay"
	"bridge/core/internal/subqueue"
)

// This file reads the retained messages and the histories.

// Retained returns the retained messages under a filter, oldest first. It loads them only as they
// are asked for, and goes on to those that are published meanwhile, since they may replace one
// that it has not reached.
func (b *Broker) Retained(filter string) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for c := (replay.Cursor{Filter: filter, UpTo: math.MaxUint64}); !c.Done; {
			for m, err := range b.disk.Loader.Messages(b.retained.Page(&c, func(string) bool { return true })) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// HistoryBefore returns the history under a filter with ids below before, newest first. It reads at
// the caller's pace and holds no lock in between. Its memory grows with the topics, and not with their messages.
func (b *Broker) HistoryBefore(filter string, before uint64) iter.Seq2[*Message, error] {
	return b.histories.Read(filter, before, true)
}

// HistoryAfter is HistoryBefore for the ids above after, oldest first. It ends with what was there when it began.
func (b *Broker) HistoryAfter(filter string, after uint64) iter.Seq2[*Message, error] {
	return b.histories.Read(filter, after, false)
}

// HistoryStart returns an id up to which the history under a filter has only messages from before since.
func (b *Broker) HistoryStart(filter string, since Instant) uint64 {
	return b.histories.Start(filter, since)
}

func (b *Broker) historiesUnder(filter string) (all []history.History) {
	for _, q := range b.queues.Histories(filter) {
		all = append(all, historyQueue{q})
	}
	return all
}

// A historyQueue is a Queue as a history.History.
type historyQueue struct{ *Queue }

func (q historyQueue) Lock()                                 { q.mu.Lock() }
func (q historyQueue) Unlock()                               { q.mu.Unlock() }
func (q historyQueue) Topic() string                         { return q.name }
func (q historyQueue) EntriesLocked() *subqueue.Set          { return &q.waiting }
func (q historyQueue) DisplacedLocked() history.Displacement { return q.displaced }

func (q historyQueue) ProtectLocked() {
	q.readers++
	q.policy = q.currentPolicyLocked()
}

func (q historyQueue) Unprotect() {
	q.withLock(func(later *deferredWork) {
		q.readers--
		q.policy = q.currentPolicyLocked()
		q.trimLocked(nil, later)
	})
}

// noteDisplacedLocked stores only the first displacement, since restoreDisplaced needs no more.
func (q *Queue) noteDisplacedLocked(id uint64) {
	first := q.displaced.ID == 0
	q.displaced = history.Displacement{ID: id, At: q.broker.ids.Last()}
	if first {
		q.saveLocked()
	}
}

// restoreDisplaced assumes the worst of a recovered history that has been full: that its
// newest message displaced the one just before its oldest. Nothing else runs meanwhile.
func (q *Queue) restoreDisplaced() {
	if q.displaced.ID == 0 {
		return
	}
	if oldest, ok := new(subqueue.Walk).Next(&q.waiting, nil); ok {
		q.displaced = history.Displacement{ID: oldest.ID - 1, At: q.lastID()}
	}
}
