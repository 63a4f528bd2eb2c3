package core

import (
	"math"

	"bridge/core/internal/kind"
)

// This file stores whether a durable queue is being consumed. Package redelivery says why.

func (q *Queue) noteConsumerLocked() {
	if q.durable && q.kind != kind.Outbox {
		q.redelivery.Joined(q.broker.ids.Last(), q.saveLocked)
	}
}

func (q *Queue) noteConsumerLeftLocked() {
	if q.idleLocked() && !q.deleted {
		q.redelivery.Left(Now())
		q.wakeAtLocked(q.redelivery.Due())
	}
}

// saveLeavingLocked stores at once what a consumer's end has changed. later must be part of no transaction.
func (q *Queue) saveLeavingLocked(later *deferredWork) {
	q.replays.Save()
	if q.redelivery.Due() != 0 {
		q.broker.writeChanges(later) // the flags of what came back
		q.noteIdleLocked(math.MaxInt64)
	}
}

func (q *Queue) idleLocked() bool { return q.router.Len()+len(q.stopped) == 0 }

// noteIdleLocked stores that the queue is no longer consumed, if that has been so for long enough.
func (q *Queue) noteIdleLocked(now Instant) {
	if q.redelivery.Rest(now) {
		q.saveLocked()
	}
	q.wakeAtLocked(q.redelivery.Due())
}

// noteAllIdle is for an orderly stop, once all that was unacked has come back.
func (b *Broker) noteAllIdle() {
	for q := range b.queues.All() {
		q.mu.Lock()
		q.noteIdleLocked(math.MaxInt64)
		q.mu.Unlock()
	}
}
