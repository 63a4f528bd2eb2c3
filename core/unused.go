package core

import (
	"context"
	"time"

	"bridge/core/internal/idle"
	"bridge/core/internal/kind"
)

// This file removes the named queues that are empty, and that nobody has declared or uses. It loses no message:
// a queue is removed under its lock, and a publish or a consumer that then finds it deleted makes it again.

const (
	// unusedQueueLife is how long such a queue stays, with its counters, unless limits.queues needs its place.
	unusedQueueLife = time.Minute

	// unusedRecheck is how long a new queue is left to whoever made it. Otherwise a
	// transaction for two new queues could go on removing the one to make room for the other.
	unusedRecheck = time.Second
)

// unusedEntry is a queue's place among the unused ones.
type unusedEntry = idle.Entry[*Queue]

// mayBeRemovedLocked reports whether the queue was made by its first use, as far as it knows.
func (q *Queue) mayBeRemovedLocked() bool { return q.kind == kind.Named && q.durable && !q.kept }

// noteUnusedLocked enters the queue among the unused ones, or takes it out.
func (q *Queue) noteUnusedLocked() {
	b := q.broker
	switch unused := q.idleLocked() && q.usage.Count == 0 && q.mayBeRemovedLocked() && !q.paused && !q.deleted; {
	case unused == (q.unused != nil):
	case unused:
		var unwatched bool
		q.unused, unwatched = b.unused.Add(q)
		if unwatched {
			b.spawn(func(ctx context.Context) { b.unused.Watch(ctx, unusedQueueLife, b.removeUnused) })
		}
	default:
		b.unused.Remove(q.unused)
		q.unused = nil
	}
}

// keepQueue saves a named queue from being removed as unused, for good, and reports whether there is one.
func (b *Broker) keepQueue(name string) bool {
	q := b.Queue(name)
	if q == nil {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.mayBeRemovedLocked() {
		q.kept = true
		q.saveLocked()
		q.noteUnusedLocked()
	}
	return !q.deleted
}

// removeOldestUnused makes room for another queue if it can. It reports false once there is nothing left to try.
func (b *Broker) removeOldestUnused() bool {
	e := b.unused.Pop()
	if e != nil {
		b.removeUnused(e)
	}
	return e != nil
}

// removeUnused takes an entry that is off the list. If the queue stays, its next dispatch enters it anew.
func (b *Broker) removeUnused(e *unusedEntry) {
	q := e.Value
	q.deleteIf(func() bool {
		if q.unused != e {
			return false
		}
		q.unused = nil
		if q.leaving+q.pendingAcks+q.reserved.Count > 0 { // each of those may yet bring a message
			q.wakeAtLocked(Now().Add(unusedRecheck))
			return false
		}
		return q.usage.Count == 0 && q.idleLocked() && !b.stopping.Load() &&
			!b.rules.Load().NamesQueue(q.name) && b.definitions.Queue(q.name) == nil && !b.topics.HasAny(&q.subscriber)
	})
}
