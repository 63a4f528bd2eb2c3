package core

import (
	"container/heap"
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

// A due says when a delayed entry becomes ready. The entry may be gone by then.
type due struct {
	at       Instant
	id       uint64
	subqueue *subqueue
}

type dueHeap []due

func (h dueHeap) Len() int      { return len(h) }
func (h dueHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h dueHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].id < h[j].id
}
func (h *dueHeap) Push(x any) { d, _ := x.(due); *h = append(*h, d) }
func (h *dueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// scheduleLocked makes a delayed entry ready at a time.
func (q *Queue) scheduleLocked(l *subqueue, id uint64, at Instant) {
	if int64(len(q.dues)) > 2*q.delayed+workStep {
		q.dues = slices.DeleteFunc(q.dues, func(d due) bool {
			en, _ := d.subqueue.delayed.After(d.id - 1)
			return en.ID != d.id
		})
		heap.Init(&q.dues)
	}
	heap.Push(&q.dues, due{at, id, l})
	q.wakeAtLocked(at)
}

// expireAtLocked makes sure that the queue looks for expired messages soon after deadline.
func (q *Queue) expireAtLocked(deadline Instant) {
	if deadline != 0 {
		q.wakeAtLocked(deadline.Add(expiryStep))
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

func (q *Queue) expireLocked(later *deferredWork) {
	now, budget := later.time(), workStep
	var next Instant
	for _, l := range q.subqueues {
		next = message.Earlier(next, l.ready.Expire(now, &budget, func(en entrylist.Entry) { q.ready--; q.deadLetterLocked(l.class, en, Expired, later) }))
		next = message.Earlier(next, l.delayed.Expire(now, &budget, func(en entrylist.Entry) { q.delayed--; q.deadLetterLocked(l.class, en, Expired, later) }))
	}
	for d := range q.deliveriesLocked {
		switch {
		case d.state.Load() != offered || d.pin != 0 || d.replayed != nil:
		case d.entry.Deadline.Passed(now) && q.recallLocked(d, later):
			q.deadLetterLocked(d.class, d.takeEntry(), Expired, later)
		case d.entry.Deadline > now:
			next = message.Earlier(next, d.entry.Deadline)
		}
	}
	if next.Passed(now) {
		q.wakeAtLocked(now)
	}
	q.expireAtLocked(next)
}

func (q *Queue) readyDueLocked(later *deferredWork) {
	for n := 0; len(q.dues) > 0; n++ {
		next := q.dues[0]
		if !next.at.Passed(later.time()) || n == workStep {
			q.wakeAtLocked(next.at)
			return
		}
		heap.Pop(&q.dues)
		if en, ok := next.subqueue.delayed.Remove(next.id); ok {
			q.delayed--
			q.placeLocked(next.subqueue.class, en, 0, later)
		}
	}
}
