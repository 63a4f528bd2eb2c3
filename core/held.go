package core

import (
	"time"

	"bridge/core/internal/entrylist"
)

const (
	// heldRetry is how long a queue waits before it offers a held message's letter again.
	heldRetry = time.Second

	// maxHeldDetails bounds the receivers' words that a queue remembers for its held messages.
	maxHeldDetails = 1024
)

// heldMessages describes the messages of a queue that have failed, and whose letters found no room.
// They wait in the subqueues' held lists, where no consumer, TTL or capacity reaches them.
type heldMessages struct {
	count    int64
	retrying int64 // taken out of those lists, for another attempt
	details  map[uint64]string

	retryAt Instant
	batch   int    // how many the next attempt takes besides one; it grows while they succeed
	after   uint64 // where that begins, so that a letter that can never fit holds up no other
}

// failLocked ends an entry that is in no list with a letter that must not be lost.
func (q *Queue) failLocked(c class, en entrylist.Entry, why Reason, later *deferredWork) {
	en.Flags |= entrylist.FailureFlag(why)
	q.deadLetterLocked(c, en, why, later)
}

// conclude counts a kept dead entry whose letter was taken, and otherwise returns its message to the queue.
func (d deadEntry) conclude(taken bool, later *deferredWork) {
	defer d.done()
	q := d.queue
	if taken {
		d.count(q.broker, true)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	d.arriveLocked()
	q.usage.add(d.class.rule, &d.entry, +1)
	if d.entry.ID <= q.fence {
		q.purged++
		q.discardLocked(d.class, &d.entry, later)
		return
	}
	if d.retried {
		q.placeHeldLocked(d.class, d.entry)
	} else {
		q.holdLocked(d.class, d.entry, later)
	}
	if d.detail != "" && len(q.held.details) < maxHeldDetails {
		if q.held.details == nil {
			q.held.details = make(map[uint64]string)
		}
		q.held.details[d.entry.ID] = d.detail
	}
}

// holdLocked keeps an entry that has a failure mark and is in no list.
func (q *Queue) holdLocked(c class, en entrylist.Entry, later *deferredWork) {
	later.change(en.Flags, Change{ID: en.ID, Hold: holdOf(&en, q.id)})
	q.placeHeldLocked(c, en)
	q.broker.dropLog.Held(q.name, en.Flags.Failure())
}

func (q *Queue) placeHeldLocked(c class, en entrylist.Entry) {
	en.Deadline = 0
	q.subqueueLocked(c).held.Insert(en)
	q.held.count++
	q.held.batch, q.held.retryAt = 0, Now().Add(heldRetry)
	q.wakeAtLocked(q.held.retryAt)
}

// retryHeldLocked sends some held messages on their way to the dead store again.
func (q *Queue) retryHeldLocked(later *deferredWork) {
	h := &q.held
	switch {
	case h.count == 0:
		h.details = nil
		return
	case h.retrying > 0:
		q.wakeAtLocked(later.time().Add(expiryStep))
		return
	case !h.retryAt.Passed(later.time()):
		q.wakeAtLocked(h.retryAt)
		return
	}
	for range min(int64(h.batch)+1, h.count) {
		l, en := q.nextHeldLocked()
		deadStore := l.rule.Over(q.policy.Policy).FailureStore
		if deadStore == QueueAddress(q.name) {
			return // only a new rule can change that, and it starts the next attempt
		}
		l.held.Remove(en.ID)
		h.count--
		detail := h.details[en.ID]
		delete(h.details, en.ID)
		if deadStore.IsZero() && q.deadLetterExchange() == nil {
			q.dropLocked(l.class, en, en.Flags.Failure(), later)
			continue
		}
		h.retrying++
		q.startDeadLetterLocked(deadEntry{entry: en, reason: en.Flags.Failure(), detail: detail, deadStore: deadStore, class: l.class, retried: true}, later)
	}
	h.batch = min(2*h.batch+1, workStep)
	q.wakeAtLocked(later.time())
}

// nextHeldLocked returns the held entries in turn. There is at least one.
func (q *Queue) nextHeldLocked() (from *subqueue, next entrylist.Entry) {
	for from == nil {
		for _, l := range q.subqueues {
			if en, ok := l.held.After(q.held.after); ok && (from == nil || en.ID < next.ID) {
				from, next = l, en
			}
		}
		q.held.after = next.ID
	}
	return from, next
}
