package core

import (
	"context"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/subqueue"
)

const (
	// expiryStep is how far deadlines are rounded up, so that one pass takes many.
	// The pre-write check keeps a message off the wire in the meantime.
	expiryStep = 100 * time.Millisecond

	// workStep bounds the entries that are looked at under one hold of a lock.
	workStep = 1024
)

// expireAtLocked makes sure that the queue looks for expired messages soon after deadline.
func (q *Queue) expireAtLocked(deadline Instant) {
	if deadline != 0 {
		q.expiryAt = message.Earlier(q.expiryAt, deadline.Add(expiryStep))
		q.wakeAtLocked(q.expiryAt)
	}
}

// wakeAtLocked has the queue tick at a time, unless it will sooner.
func (q *Queue) wakeAtLocked(at Instant) {
	if q.alarm.Advance(at) {
		q.alarm.Arm(func() { q.broker.spawn(q.tick) })
	}
}

// tick expires messages wherever they stand, and readies those that are due.
// One runs at a time, so that expiry does not outrun the dead store.
func (q *Queue) tick(ctx context.Context) {
	q.broker.disk.Pace(ctx)
	var first bool
	q.withLock(func(later *deferredWork) {
		first = q.alarm.Begin()
		if first {
			q.expireLocked(later)
			q.readyDueLocked(later)
			q.retryHeldLocked(later)
			q.replays.Save()
			q.noteIdleLocked(later.time())
			q.dispatchLocked(later)
		}
	})
	if !first {
		return
	}
	q.mu.Lock()
	q.wakeAtLocked(q.alarm.End())
	q.mu.Unlock()
	q.deleteIfSpent()
}

// expireLocked ends the messages that are ready, or wait in a send queue, past their deadline.
func (q *Queue) expireLocked(later *deferredWork) {
	now := later.time()
	if !q.expiryAt.Passed(now) {
		q.wakeAtLocked(q.expiryAt)
		return
	}
	q.expiryAt = 0
	next := q.waiting.TakeExpired(now, workStep, func(c subqueue.Class, en entrylist.Entry) { q.deadLetterLocked(c, en, Expired, later) })
	if next.Passed(now) { // The budget ran out.
		q.expiryAt = now
		q.wakeAtLocked(now)
	}
	for _, k := range q.holdersLocked() {
		next = message.Earlier(next, q.expireUnsentLocked(k, later))
	}
	q.expireAtLocked(next)
}

// expireUnsentLocked is expireLocked for k's send queue, and returns the next deadline there.
func (q *Queue) expireUnsentLocked(k *Consumer, later *deferredWork) (next Instant) {
	// The writer sends in order, so the unsent deliveries are the newest. Only a pin can add a sent one behind them.
	var first *Delivery
	for d := k.held.last; d != nil && (d.state.Load() == offered || d.pin != 0); d = d.prev {
		first = d
	}
	for d := range (&deliveryList{first: first}).all {
		switch {
		case d.state.Load() != offered || d.pin != 0 || d.replayed != nil:
		case !d.entry.Deadline.Passed(later.time()):
			next = message.Earlier(next, d.entry.Deadline)
		case q.recallLocked(d, later):
			q.deadLetterLocked(d.class, d.takeEntry(), Expired, later)
		}
	}
	return next
}

// readyDueLocked ends the delays that are over, and the delayed messages that have expired first.
func (q *Queue) readyDueLocked(later *deferredWork) {
	now := later.time()
	q.wakeAtLocked(q.waiting.TakeDue(now, workStep, func(c subqueue.Class, en entrylist.Entry) {
		if en.Deadline.Passed(now) {
			q.deadLetterLocked(c, en, Expired, later)
		} else {
			q.placeLocked(c, en, 0, later)
		}
	}))
}
