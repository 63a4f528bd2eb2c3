package core

import (
	"errors"
	"slices"

	"bridge/core/internal/kind"
)

// This file makes void the acks that follow a refused publish. Package refusal has the rule.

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
