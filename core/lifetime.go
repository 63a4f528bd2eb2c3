package core

import (
	"slices"
)

// This file ends a declared queue when its terms say so: at a restart, with
// its last consumer, with its client, or after an idle time.

func (q *Queue) endsWithItsClient() bool {
	l := q.lifetime.Load()
	return l != nil && l.Exclusive
}

// noteUseLocked starts the queue's idle time anew.
func (q *Queue) noteUseLocked() {
	if l := q.lifetime.Load(); l != nil && !q.deleted {
		q.wakeAtLocked(l.Use(q.router.Len() > 0, Now()))
	}
}

// outlivedLocked reports whether the queue's lifetime is over. If it has yet to be, the queue's timer asks again then.
func (q *Queue) outlivedLocked() bool {
	if q.router.Len() > 0 || q.broker.stopping.Load() {
		return false
	}
	over, again := q.lifetime.Load().Over(Now())
	q.wakeAtLocked(again)
	return over
}

// resumeLifetimesLocked follows recovery, which has not brought back the queues that were not durable.
// A failure reaches everybody through Err. The lock of b.settings is held.
func (b *Broker) resumeLifetimesLocked() {
	for def := range b.definitions.Queues {
		if !b.IsHome(def.Name) {
			continue
		}
		if q := b.definedQueue(def); q != nil {
			q.withLock(func(*deferredWork) { q.noteUseLocked() })
			continue
		}
		_ = b.settings.ForgetLocked(def.Name)
		_ = b.definitions.EndOutdatedLocked(def.Name)
	}
}

// EndTemporary deletes a queue that Temporary has given the client, before the client ends. It does nothing for any other address.
func (c *Client) EndTemporary(queue Address) {
	if queue.IsZero() {
		return
	}
	c.mu.Lock()
	var q *Queue
	if i := slices.IndexFunc(c.temporary, func(q *Queue) bool { return QueueAddress(q.name) == queue }); i >= 0 {
		q = c.temporary[i]
		c.temporary = slices.Delete(c.temporary, i, i+1)
	}
	c.mu.Unlock()
	if q != nil {
		q.Delete()
	}
}

// deleteExclusiveQueues is for a client that closes. If the broker stops, they end at its next start.
func (c *Client) deleteExclusiveQueues() {
	b := c.broker
	if b.stopping.Load() {
		return
	}
	for _, def := range b.definitions.OwnedBy(c.conn.ID) {
		b.topology.deleteExclusive(def)
	}
}
