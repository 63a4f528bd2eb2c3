package core

import (
	"context"
	"slices"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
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

// wakeAtLocked sets the queue's one timer, unless it is set for sooner.
func (q *Queue) wakeAtLocked(at Instant) {
	if at == 0 || q.timerAt != 0 && q.timerAt <= at {
		return
	}
	q.timerAt = at
	switch {
	case q.ticking:
	case q.timer == nil:
		q.timer = time.AfterFunc(time.Until(at.Time()), func() { q.broker.spawn(q.tick) })
	default:
		q.timer.Reset(time.Until(at.Time()))
	}
}

// stopTimerLocked lets go of a queue that has ended.
func (q *Queue) stopTimerLocked() {
	q.timerAt = 0
	if q.timer != nil {
		q.timer.Stop()
	}
}

// tick expires messages wherever they stand, and readies those that are due.
// One runs at a time, so that expiry does not outrun the dead store.
func (q *Queue) tick(ctx context.Context) {
	q.broker.pace(ctx)
	var first bool
	q.withLock(func(later *deferredWork) {
		first = !q.ticking
		if first {
			q.ticking, q.timerAt = true, 0
			q.expireLocked(later)
			q.readyDueLocked(later)
			q.retryHeldLocked(later)
			q.saveReplaysLocked()
			q.noteIdleLocked(later.time())
			q.dispatchLocked(later)
		}
	})
	if !first {
		return
	}
	q.mu.Lock()
	next := q.timerAt
	q.ticking, q.timerAt = false, 0
	q.wakeAtLocked(next)
	q.mu.Unlock()
	q.deleteIfSpent()
}

// expireLocked ends the messages that are ready, or wait in a send queue, past their deadline.
func (q *Queue) expireLocked(later *deferredWork) {
	now, budget := later.time(), workStep
	if !q.expiryAt.Passed(now) {
		q.wakeAtLocked(q.expiryAt)
		return
	}
	q.expiryAt = 0
	var next Instant
	for _, l := range q.subqueues {
		next = message.Earlier(next, l.ready.TakeDue(now, &budget, func(en entrylist.Entry) {
			q.ready--
			q.deadLetterLocked(l.class, en, Expired, later)
		}))
	}
	if next.Passed(now) { // The budget ran out.
		q.expiryAt = now
		q.wakeAtLocked(now)
	}
	for _, k := range slices.Concat(q.router.consumers, q.router.stopped) {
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
	now, budget := later.time(), workStep
	for _, l := range q.subqueues {
		q.wakeAtLocked(l.delayed.TakeDue(now, &budget, func(en entrylist.Entry) {
			q.delayed--
			if en.Deadline.Passed(now) {
				q.deadLetterLocked(l.class, en, Expired, later)
			} else {
				q.placeLocked(l.class, en, 0, later)
			}
		}))
	}
}
