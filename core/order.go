package core

import (
	"errors"
	"slices"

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
		q.remote.notePendingLocked(d.entry.ID)
	}
}

// Refuse notes that a publish has failed, for the sake of the acks that follow it. Submit does
// this by itself. Call it for a publish that the adapter turns away, with nil if it made no message.
func (c *Client) Refuse(m *Message, why error) {
	denied := errors.Is(why, ErrDenied)
	switch {
	case c.conn.Info.Trusted: // What a link takes in has nothing to do with what it acks.
		return
	case !denied || m == nil:
	case c.conn.Info.CannotRefuse:
		c.DeadLetter(m, Denied, why)
		return
	case m.Guarantee == AtMostOnce:
		return
	case c.owesBacklogAck(): // That ack will stand, so the message must not be lost.
		c.DeadLetter(m, Denied, why)
	}
	c.refusals.Add(denied)
}

// noteOutcome calls Refuse for a request that has failed, unless it has no place in the order or has its acks with it.
func (c *Client) noteOutcome(r *Request, outcome error) {
	if outcome != nil && !r.NoWait && (r.Tx == nil || len(r.Tx.settlements) == 0) {
		c.Refuse(r.Message, outcome)
	}
}

// owesBacklogAck reports whether an ack for a backlog may be about to take effect.
func (c *Client) owesBacklogAck() bool {
	owes := c.sendQueue.Unacked() > 0 || c.parking.HasSettlements()
	return owes && slices.ContainsFunc(c.openConsumers(), func(k *Consumer) bool {
		q := k.currentQueue()
		return q != nil && q.kind == kind.Backlog
	})
}

// followsRefusal reports whether s acks a delivery that was held at a refusal. A pinned one must never be sent twice.
func (c *Client) followsRefusal(s settlement) bool {
	d := s.delivery
	return d.refusals != c.refusals.For(d.queue.kind) && s.outcome == acked && d.comesBack() && d.pin == 0
}

// isVoid reports whether an ack that has just come was sent before its client knew of a refusal.
func (c *Client) isVoid(s settlement) bool {
	if !c.followsRefusal(s) {
		return false
	}
	if c.refusals.Recent() {
		return true
	}
	s.delivery.refusals = c.refusals.For(s.delivery.queue.kind) // It stands, even if it has to wait.
	return false
}

// voidAcksIn is for a transaction that only settles. One that sends has the results of its jobs with it.
func (c *Client) voidAcksIn(tx *Tx) {
	for i := 0; len(tx.sends) == 0 && i < len(tx.settlements); i++ {
		if s := &tx.settlements[i]; c.isVoid(*s) {
			c.refusals.Void()
			s.outcome = requeued // the one way back that a transaction has
		}
	}
}

// void returns what takes the place of d's ack.
func (c *Client) void(d *Delivery) settlement {
	if c.refusals.Void() {
		return settlement{delivery: d, outcome: requeued}
	}
	return settlement{delivery: d, outcome: returned}
}
