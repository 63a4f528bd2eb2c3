package core

import (
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
)

// A connection's requests take effect in order, so that a worker's ack never outlives the result
// that it published first. An ack behind a publish that is parked, or that a failover could still
// lose, is therefore deferred: it takes its place in the parking. The publish may be waiting for
// the very room that the ack would make, so meanwhile the delivery is marked as pending: it counts against no
// capacity, prefetch or window. If the publish is lost after all, the delivery comes back.

// deferSettlement reports whether an ack or a reject must not take effect now. It has then been parked or made
// void, or else it follows an abandoned request, and its delivery comes back when the client closes.
func (c *Client) deferSettlement(s settlement) bool {
	d := s.delivery
	if c.isVoid(s) {
		c.gather(c.void(d))
		return true
	}
	if !c.parking.Active() && !c.couldOutlivePublishes(d) {
		return false
	}
	if !d.comesBack() {
		return false
	}
	kept, abandoned := c.parking.ParkSettlement(s, s.freed(), func() bool { return c.couldOutlivePublishes(d) })
	if kept {
		c.gather(settlement{delivery: d, outcome: ackDeferred})
	}
	return kept || abandoned
}

// freed returns the bytes on disk that the settlement of a delivery will free.
func (s settlement) freed() int64 { return journal.DiskCost(s.delivery.entry.Size, 1) }

// comesBack reports whether leaving d unsettled would make its queue offer it again.
func (d *Delivery) comesBack() bool { return d.queue.kind != kind.Buffer && d.replayed == nil }

// markAckPendingLocked frees the room of a delivery whose settlement is deferred.
func (q *Queue) markAckPendingLocked(d *Delivery, later *deferredWork) {
	if d.state.Load() != sent || d.ackPending || d.replayed != nil {
		return
	}
	d.ackPending = true
	d.consumer.pendingAcks++
	q.pendingAcks++
	q.usage.AddSize(d.class.Rule, d.entry.Size, -1)
	q.left.Fire()
	d.consumer.returnCredit(later)
	if q.remote != nil {
		q.remote.noteLocked(d.entry.ID, ackDeferred)
	}
}
