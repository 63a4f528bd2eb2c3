package core

import (
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/loss"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

// An outcome is how a delivery that was sent ends. Outbox records store it: never renumber one.
type outcome uint8

const (
	acked         outcome = iota
	requeued              // comes back, and counts towards max_deliveries
	returned              // comes back, and does not count
	rejected              // goes to the dead store
	undeliverable         // likewise: the consumer cannot take it at all
	expiredUnsent         // the pre-write check found it expired
	forbidden             // the pre-write check found that the user may no longer see it
	unreadable            // the store could not give it back
	unsent                // a remote queue gave it back before its pre-write check
	handedOver            // in a remote queue: a transaction has settled it where it came from
	oversized             // undeliverable, because the consumer has asked for smaller messages
	interrupted           // its connection was lost: it comes back, and counts towards max_deliveries
	ackDeferred           // no end yet: its ack is deferred
)

type settlement struct {
	delivery *Delivery
	outcome  outcome
	detail   string // for the dead letter
}

// Ack settles a delivery as done. Like Requeue and Reject, it takes effect at the
// next Flush, and changes nothing if the delivery is settled or is another client's.
func (c *Client) Ack(d *Delivery) { c.note(settlement{delivery: d, outcome: acked}) }

// Requeue gives a delivery back to its old place in line. It counts towards max_deliveries.
func (c *Client) Requeue(d *Delivery) { c.note(settlement{delivery: d, outcome: requeued}) }

// ReturnLost gives deliveries back as if the connection had been lost, while the
// client goes on. As in Close, only the first counts towards max_deliveries.
func (c *Client) ReturnLost(deliveries []*Delivery) {
	how := interrupted
	for _, d := range deliveries {
		if c.holds(d) {
			c.gather(settlement{delivery: d, outcome: how})
			how = returned
		}
	}
}

// Return is Requeue for a delivery that has not failed. It counts towards nothing, and waits for no retry.
func (c *Client) Return(d *Delivery) { c.note(settlement{delivery: d, outcome: returned}) }

// Reject sends a delivery's message to the dead store.
func (c *Client) Reject(d *Delivery) { c.RejectBecause(d, "") }

// RejectBecause is Reject with the receiver's reason, which the dead letter keeps.
func (c *Client) RejectBecause(d *Delivery, why string) {
	c.note(settlement{delivery: d, outcome: rejected, detail: why})
}

func (c *Client) holds(d *Delivery) bool { return d != nil && d.needsAck && d.consumer.client == c }

func (c *Client) note(s settlement) {
	if !c.holds(s.delivery) {
		return
	}
	if s.outcome == requeued || s.outcome == returned || !c.deferSettlement(s) {
		c.gather(s)
	}
}

// gather leaves a settlement to the next Flush.
func (c *Client) gather(s settlement) {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.workLocked()
	w.settlements = append(w.settlements, s)
}

// settleAll settles deliveries, with one hold of the lock for each run from one queue. During a long
// run others get the lock between steps, but no message until all that come back are in their places.
func settleAll(all []settlement, later *deferredWork) {
	for suspended := false; len(all) > 0; {
		q := all[0].delivery.queue
		q.mu.Lock()
		if suspended {
			q.suspended--
		}
		for n := 0; len(all) > 0 && all[0].delivery.queue == q && n < workStep; n++ {
			q.settleLocked(all[0], later)
			all = all[1:]
		}
		suspended = len(all) > 0 && all[0].delivery.queue == q
		if suspended {
			q.suspended++
		} else {
			q.dispatchLocked(later)
		}
		q.mu.Unlock()
	}
}

func (q *Queue) settleLocked(s settlement, later *deferredWork) {
	d, o := s.delivery, s.outcome
	if o == ackDeferred {
		q.markAckPendingLocked(d, later)
		q.router.Wake(&d.consumer.member)
		return
	}
	if !d.state.CompareAndSwap(sent, settled) {
		return
	}
	q.unlinkLocked(d, later)
	if d.replayed != nil && !q.settleReplayedLocked(d, &o, later) {
		return
	}
	switch en := d.takeEntry(); {
	case q.remote != nil:
		q.remote.endLocked(d.class, en, o, s.detail, later)
	case o == unsent:
		q.takeBackLocked(d, en, o, later)
	case o == requeued || o == returned || o == interrupted:
		en.Flags |= entrylist.Delivered
		q.takeBackLocked(d, en, o, later)
	default:
		q.endLocked(d.class, en, o, s.detail, later)
	}
}

// endLocked takes an entry that is in no list out of the queue for good. If that makes a letter, detail is what its receiver said.
func (q *Queue) endLocked(c subqueue.Class, en entrylist.Entry, o outcome, detail string, later *deferredWork) {
	switch o {
	case acked:
		q.acked++
		q.discardLocked(c, &en, later)
	case rejected:
		en.Fail()
		q.failLocked(c, en, Rejected, later)
	case undeliverable:
		q.failLocked(c, en, Undeliverable, later)
	case oversized:
		q.deadLetterLocked(c, en, Undeliverable, later)
	case expiredUnsent:
		q.deadLetterLocked(c, en, Expired, later)
	case forbidden:
		q.dropLocked(c, en, loss.NotPermitted, later)
	default:
		q.leaveLocked(c, &en) // it is unreadable, and its record stays for whoever repairs the store
		q.countDropLocked(loss.Damaged)
	}
	if last := len(later.dead) - 1; detail != "" && last >= 0 && later.dead[last].entry.ID == en.ID {
		later.dead[last].detail = detail
	}
}

// recallLocked settles a delivery that has not passed the pre-write check, and reports whether it was in time.
func (q *Queue) recallLocked(d *Delivery, later *deferredWork) bool {
	if !d.state.CompareAndSwap(offered, settled) {
		return false
	}
	q.unlinkLocked(d, later)
	return true
}

// recallAllLocked takes back all that waits in k's send queue. It starts with the newest:
// the writer goes on meanwhile, and must not skip one only to send the next.
func (q *Queue) recallAllLocked(k *Consumer, later *deferredWork) {
	for d := k.held.last; d != nil; {
		older := d.prev
		switch {
		case !q.recallLocked(d, later):
		case d.replayed != nil:
			d.replayed.Return()
		default:
			q.takeBackLocked(d, d.takeEntry(), unsent, later)
		}
		d = older
	}
}

func (q *Queue) unlinkLocked(d *Delivery, later *deferredWork) {
	k := d.consumer
	k.held.remove(d)
	q.terms.CountDelivered(d.entry.Size, -1)
	q.router.Wake(&k.member)
	k.client.proxy().forgetLocked(d)
	if d.ackPending {
		d.ackPending = false
		k.pendingAcks--
		q.pendingAcks--
		q.usage.AddSize(d.class.Rule, d.entry.Size, +1) // whatever ends the entry takes it out again
	} else if d.needsAck {
		k.returnCredit(later)
	}
	q.dismissIfDoneLocked(k)
}

// dismissIfDoneLocked forgets a stopped consumer that holds nothing.
func (q *Queue) dismissIfDoneLocked(k *Consumer) {
	if k.held.length == 0 && k.stopped {
		q.stopped = slices.DeleteFunc(q.stopped, func(other *Consumer) bool { return other == k })
		k.client.forget(k)
		q.noteConsumerLeftLocked()
	}
}

// takeBackLocked returns the entry of a settled delivery to the queue, unless a rule ends it.
func (q *Queue) takeBackLocked(d *Delivery, en entrylist.Entry, o outcome, later *deferredWork) {
	if d.pin != 0 && !q.deleted {
		q.keepPinnedLocked(d.class, en, d.pin)
		return
	}
	effective := d.class.Rule.Over(q.policy.Policy)
	counts := o == requeued || o == interrupted
	if counts {
		en.Fail()
	}
	switch {
	case en.ID <= q.fence:
		q.purged++
		q.discardLocked(d.class, &en, later)
	case en.Deadline != 0 && en.Deadline.Passed(later.time()):
		q.deadLetterLocked(d.class, en, Expired, later)
	case !counts:
		if en.Flags.Has(entrylist.Delivered) {
			later.change(en.Flags, Change{ID: en.ID, Hold: holdOf(&en, q.id)})
		}
		q.placeLocked(d.class, en, 0, later)
	case policy.Exceeds(int64(en.Failures)+1, effective.MaxDeliveries):
		q.failLocked(d.class, en, MaxDeliveries, later)
	default:
		hold := holdOf(&en, q.id)
		// Unless a rule asks for it, a device on a bad line must not get its messages out of order.
		if o == requeued || effective.Retry != policy.DefaultRetry {
			hold.Due = effective.Retry.Due(en.Failures, later.time())
		}
		later.change(en.Flags, Change{ID: en.ID, Hold: hold})
		q.placeLocked(d.class, en, hold.Due, later)
	}
}
