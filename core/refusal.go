package core

import (
	"errors"
	"sync/atomic"
	"time"
)

// Some protocols refuse a publish and let the connection go on. A worker that did not wait has by then
// acked the job whose result was refused. Nothing says which job that was, so the ack of any
// delivery that the client held is void, and the message comes back.
//
// A denial is different, because no retry mends it: a device that may not report its status would get
// each command for ever. So it voids only the acks for named queues, where max_deliveries ends that.
// The other acks stand, and the denied message is dead-stored so that it is not lost.

// refusalGrace is how long a client may take to learn of a refusal. Later acks stand, or
// a slow consumer with a large window would never finish a message between two refusals.
const refusalGrace = time.Second

// refusals counts a client's refused publishes.
type refusals struct {
	all, retryable atomic.Uint32
	graceEnds      atomic.Int64 // an Instant
	awaitsAck      atomic.Bool  // no ack has been made void since the last refusal
}

// Refuse notes that a publish has failed, for the sake of the acks that follow it. Submit does
// this by itself. Call it for a publish that the adapter turns away, with nil if it made no message.
func (c *Client) Refuse(m *Message, why error) {
	r, denied := &c.refusals, errors.Is(why, ErrDenied)
	switch {
	case c.info.Trusted: // What a link takes in has nothing to do with what it acks.
		return
	case !denied:
		r.retryable.Add(1)
	case m == nil:
	case c.info.CannotRefuse:
		c.DeadLetter(m, Denied, why)
		return
	case m.Guarantee == AtMostOnce:
		return
	case c.owesBacklogAck():
		c.DeadLetter(m, Denied, why)
	}
	r.all.Add(1)
	r.graceEnds.Store(int64(Now().Add(refusalGrace)))
	r.awaitsAck.Store(true)
}

// noteOutcome calls Refuse for a request that has failed, unless it has no place in the order or has its acks with it.
func (c *Client) noteOutcome(r *Request, outcome error) {
	if outcome != nil && !r.NoWait && (r.Tx == nil || len(r.Tx.settlements) == 0) {
		c.Refuse(r.Message, outcome)
	}
}

// owesBacklogAck reports whether an ack for a backlog may be about to take effect.
func (c *Client) owesBacklogAck() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sendQueue.unacked == 0 && (c.parking == nil || c.parking.settlements == 0) {
		return false
	}
	for k := range c.consumers.All {
		if q := k.currentQueue(); q != nil && q.kind == backlogKind {
			return true
		}
	}
	return false
}

// count returns the number of refusals that void acks for q.
func (r *refusals) count(q *Queue) uint32 {
	if q.kind == namedKind {
		return r.all.Load()
	}
	return r.retryable.Load()
}

// follows reports whether s acks a delivery that was held at a refusal. A pinned one must never be sent twice.
func (r *refusals) follows(s settlement) bool {
	d := s.delivery
	return d.refusals != r.count(d.queue) && s.outcome == acked && d.comesBack() && d.pin == 0
}

// recent reports whether the client may not have read the last refusal when it sent its next ack.
func (r *refusals) recent() bool {
	return r.awaitsAck.Load() || !Instant(r.graceEnds.Load()).Passed(Now())
}

// void returns what takes the place of d's ack. As when a connection is lost, only one
// delivery counts towards max_deliveries, so that one bad job does not fail the whole window.
func (r *refusals) void(d *Delivery) settlement {
	if r.awaitsAck.Swap(false) {
		return settlement{delivery: d, outcome: requeued}
	}
	return settlement{delivery: d, outcome: returned}
}
