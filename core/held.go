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
// They wait in the lanes' held lines, where no consumer, TTL or capacity reaches them.
type heldMessages struct {
	count    int64
	retrying int64 // taken out of those lines, for another attempt
	details  map[uint64]string

	retryAt Instant
	batch   int    // how many the next attempt takes besides one; it grows while they succeed
	after   uint64 // where that begins, so that a letter that can never fit holds up no other
}

// fail ends an entry that is in no line with a letter that must not be lost. q.mu is held.
func (q *Queue) fail(c class, en entrylist.Entry, why Reason, e *errands) {
	en.Flags |= entrylist.FailureFlag(why)
	q.die(c, en, why, e)
}

// conclude counts a kept death whose letter was taken, and otherwise returns its message to the queue.
func (d death) conclude(taken bool, e *errands) {
	defer d.done()
	q := d.queue
	if taken {
		d.count(q.broker, true)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	d.arriveLocked()
	q.ledger.add(d.class.rule, &d.entry, +1)
	if d.entry.ID <= q.fence {
		q.purged++
		q.discard(d.class, &d.entry, e)
		return
	}
	if d.retried {
		q.placeHeldLocked(d.class, d.entry)
	} else {
		q.holdLocked(d.class, d.entry, e)
	}
	if d.detail != "" && len(q.held.details) < maxHeldDetails {
		if q.held.details == nil {
			q.held.details = make(map[uint64]string)
		}
		q.held.details[d.entry.ID] = d.detail
	}
}

// holdLocked keeps an entry that has a failure mark and is in no line.
func (q *Queue) holdLocked(c class, en entrylist.Entry, e *errands) {
	e.change(en.Flags, Change{ID: en.ID, Hold: holdOf(&en, q.id)})
	q.placeHeldLocked(c, en)
	q.broker.tallies.add(tallyKey{queue: q.name, reason: en.Flags.Failure(), held: true}, 1)
}

func (q *Queue) placeHeldLocked(c class, en entrylist.Entry) {
	en.Deadline = 0
	q.lane(c).held.Insert(en)
	q.held.count++
	q.held.batch, q.held.retryAt = 0, Now().Add(heldRetry)
	q.wakeAt(q.held.retryAt)
}

// retryHeldLocked sends some held messages on their way to the dead store again.
func (q *Queue) retryHeldLocked(e *errands) {
	h := &q.held
	switch {
	case h.count == 0:
		h.details = nil
		return
	case h.retrying > 0:
		q.wakeAt(e.time().Add(expiryStep))
		return
	case !h.retryAt.Passed(e.time()):
		q.wakeAt(h.retryAt)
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
		if deadStore.IsZero() {
			q.drop(l.class, en, en.Flags.Failure(), e)
			continue
		}
		h.retrying++
		q.depart(death{entry: en, reason: en.Flags.Failure(), detail: detail, deadStore: deadStore, class: l.class, retried: true}, e)
	}
	h.batch = min(2*h.batch+1, workStep)
	q.wakeAt(e.time())
}

// nextHeldLocked returns the held entries in turn. There is at least one.
func (q *Queue) nextHeldLocked() (from *lane, next entrylist.Entry) {
	for from == nil {
		for _, l := range q.lanes {
			if en, ok := l.held.After(q.held.after); ok && (from == nil || en.ID < next.ID) {
				from, next = l, en
			}
		}
		q.held.after = next.ID
	}
	return from, next
}
