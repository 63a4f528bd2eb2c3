package core

import (
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/subqueue"
)

const (
	// heldRetry is how long a queue waits before it offers a held message's letter again.
	heldRetry = time.Second

	// maxHeldDetails bounds the receivers' words that a queue remembers for its held messages.
	maxHeldDetails = 1024
)

// heldMessages describes the messages of a queue that have failed, and whose letters found no room.
// They wait as held entries, which no consumer, TTL or capacity reaches.
type heldMessages struct {
	details map[uint64]string

	retryAt Instant
	batch   int    // how many the next attempt takes besides one; it grows while they succeed
	after   uint64 // where that begins, so that a letter that can never fit holds up no other
}

// failLocked ends an entry that is in no list with a letter that must not be lost.
func (q *Queue) failLocked(c subqueue.Class, en entrylist.Entry, why Reason, later *deferredWork) {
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
	q.usage.AddEntry(d.class.Rule, &d.entry, +1)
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
func (q *Queue) holdLocked(c subqueue.Class, en entrylist.Entry, later *deferredWork) {
	later.change(en.Flags, Change{ID: en.ID, Hold: holdOf(&en, q.id)})
	q.placeHeldLocked(c, en)
	q.broker.losses.Held(q.name, en.Flags.Failure())
}

func (q *Queue) placeHeldLocked(c subqueue.Class, en entrylist.Entry) {
	q.waiting.PutHeld(c, en)
	q.held.batch, q.held.retryAt = 0, Now().Add(heldRetry)
	q.wakeAtLocked(q.held.retryAt)
}

// retryHeldLocked sends some held messages on their way to the dead store again.
func (q *Queue) retryHeldLocked(later *deferredWork) {
	h := &q.held
	switch {
	case q.waiting.Held() == 0:
		h.details = nil
		return
	case q.retrying > 0:
		q.wakeAtLocked(later.time().Add(expiryStep))
		return
	case !h.retryAt.Passed(later.time()):
		q.wakeAtLocked(h.retryAt)
		return
	}
	for range min(int64(h.batch)+1, q.waiting.Held()) {
		c, en := q.waiting.NextHeld(h.after)
		h.after = en.ID
		deadStore := c.Rule.Over(q.policy.Policy).FailureStore
		if deadStore == QueueAddress(q.name) {
			return // only a new rule can change that, and it starts the next attempt
		}
		q.waiting.Take(en.ID)
		detail := h.details[en.ID]
		delete(h.details, en.ID)
		if deadStore.IsZero() && q.withDeadLetterExchange() == nil {
			q.dropLocked(c, en, en.Flags.Failure(), later)
			continue
		}
		q.retrying++
		q.startDeadLetterLocked(deadEntry{entry: en, reason: en.Flags.Failure(), detail: detail, deadStore: deadStore, class: c, retried: true}, later)
	}
	h.batch = min(2*h.batch+1, workStep)
	q.wakeAtLocked(later.time())
}
