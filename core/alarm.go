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
	// The last gate keeps a message off the wire in the meantime.
	expiryStep = 100 * time.Millisecond

	// workStep bounds the entries that are looked at under one hold of a lock.
	workStep = 1024
)

// A due says when a delayed entry becomes ready. The entry may be gone by then.
type due struct {
	at   Instant
	id   uint64
	lane *lane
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

// schedule makes a delayed entry ready at a time. q.mu is held.
func (q *Queue) schedule(l *lane, id uint64, at Instant) {
	if int64(len(q.dues)) > 2*q.delayed+workStep {
		q.dues = slices.DeleteFunc(q.dues, func(d due) bool {
			en, _ := d.lane.delayed.After(d.id - 1)
			return en.ID != d.id
		})
		heap.Init(&q.dues)
	}
	heap.Push(&q.dues, due{at, id, l})
	q.wakeAt(at)
}

// expireAt makes sure that the queue looks for expired messages soon after deadline. q.mu is held.
func (q *Queue) expireAt(deadline Instant) {
	if deadline != 0 {
		q.wakeAt(deadline.Add(expiryStep))
	}
}

// wakeAt sets the queue's one alarm, unless it is set for sooner. q.mu is held.
func (q *Queue) wakeAt(at Instant) {
	if at == 0 || q.alarmAt != 0 && q.alarmAt <= at {
		return
	}
	q.alarmAt = at
	switch {
	case q.ticking:
	case q.alarm == nil:
		q.alarm = time.AfterFunc(time.Until(at.Time()), func() { q.broker.spawn(q.tick) })
	default:
		q.alarm.Reset(time.Until(at.Time()))
	}
}

// stopAlarm lets go of a queue that has ended. q.mu is held.
func (q *Queue) stopAlarm() {
	if q.alarmAt = 0; q.alarm != nil {
		q.alarm.Stop()
	}
}

// tick expires messages wherever they stand, and readies those that are due.
// One runs at a time, so that expiry does not outrun the dead store.
func (q *Queue) tick(ctx context.Context) {
	q.broker.pace(ctx)
	var first bool
	q.locked(func(e *errands) {
		if first = !q.ticking; first {
			q.ticking, q.alarmAt = true, 0
			q.expire(e)
			q.readyDue(e)
			q.retryHeldLocked(e)
			q.saveReplaysLocked()
			q.endDoubtLocked(e.time())
			q.dispatch(e)
		}
	})
	if !first {
		return
	}
	q.mu.Lock()
	next := q.alarmAt
	q.ticking, q.alarmAt = false, 0
	q.wakeAt(next)
	q.mu.Unlock()
	q.deleteIfSpent()
}

func (q *Queue) expire(e *errands) {
	now, budget := e.time(), workStep
	var next Instant
	for _, l := range q.lanes {
		next = message.Earlier(next, l.ready.Expire(now, &budget, func(en entrylist.Entry) { q.ready--; q.die(l.class, en, Expired, e) }))
		next = message.Earlier(next, l.delayed.Expire(now, &budget, func(en entrylist.Entry) { q.delayed--; q.die(l.class, en, Expired, e) }))
	}
	for d := range q.deliveries {
		switch {
		case d.state.Load() != offered || d.pin != 0 || d.replayed != nil:
		case d.entry.Deadline.Passed(now) && q.recall(d, e):
			q.die(d.class, d.takeEntry(), Expired, e)
		case d.entry.Deadline > now:
			next = message.Earlier(next, d.entry.Deadline)
		}
	}
	if next.Passed(now) {
		q.wakeAt(now)
	}
	q.expireAt(next)
}

func (q *Queue) readyDue(e *errands) {
	for n := 0; len(q.dues) > 0; n++ {
		next := q.dues[0]
		if !next.at.Passed(e.time()) || n == workStep {
			q.wakeAt(next.at)
			return
		}
		heap.Pop(&q.dues)
		if en, ok := next.lane.delayed.Remove(next.id); ok {
			q.delayed--
			q.place(next.lane.class, en, 0, e)
		}
	}
}
