package core

import (
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// An outcome is how a delivery that was sent ends. Parcels store it: never renumber one.
type outcome uint8

const (
	acked         outcome = iota
	cancelled             // comes back, and counts towards max_deliveries
	returned              // comes back, and does not count
	rejected              // goes to the dead store
	undeliverable         // likewise: the consumer cannot take it at all
	late                  // the last gate found it expired
	forbidden             // the last gate found that the user may no longer see it
	unreadable            // the store could not give it back
	unsent                // a mirror gave it back before its last gate
	handedOver            // in a mirror: a transaction has settled it where it came from
	oversized             // undeliverable, because the consumer has asked for smaller messages
	interrupted           // its connection was lost: it comes back, and counts towards max_deliveries
	excused               // no end yet: its ack is deferred
)

type settlement struct {
	delivery *Delivery
	outcome  outcome
	detail   string // for the dead letter
}

// Ack settles a delivery as done. Like Cancel and Reject, it takes effect at the
// next Flush, and changes nothing if the delivery is settled or is another client's.
func (c *Client) Ack(d *Delivery) { c.note(settlement{delivery: d, outcome: acked}) }

// Cancel gives a delivery back to its old place in line. It counts towards max_deliveries.
func (c *Client) Cancel(d *Delivery) { c.note(settlement{delivery: d, outcome: cancelled}) }

// Reject sends a delivery's message to the dead store.
func (c *Client) Reject(d *Delivery) { c.Refuse(d, "") }

// Refuse is Reject with the receiver's reason, which the dead letter keeps.
func (c *Client) Refuse(d *Delivery, why string) {
	c.note(settlement{delivery: d, outcome: rejected, detail: why})
}

func (c *Client) holds(d *Delivery) bool { return d != nil && d.needsAck && d.consumer.client == c }

func (c *Client) note(s settlement) {
	if !c.holds(s.delivery) {
		return
	}
	if s.outcome == cancelled || !c.deferSettlement(s) {
		c.gather(s)
	}
}

// gather leaves a settlement to the next Flush.
func (c *Client) gather(s settlement) {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.begin()
	w.settlements = append(w.settlements, s)
}

// settleAll settles deliveries, with one hold of the lock for each run from one queue.
func settleAll(all []settlement, e *errands) {
	for len(all) > 0 {
		q := all[0].delivery.queue
		q.mu.Lock()
		for ; len(all) > 0 && all[0].delivery.queue == q; all = all[1:] {
			q.settle(all[0].delivery, all[0].outcome, e)
			q.explain(all[0].delivery.entry.ID, all[0].detail, e)
		}
		q.dispatch(e)
		q.mu.Unlock()
	}
}

// The methods below need q.mu.

func (q *Queue) settle(d *Delivery, o outcome, e *errands) {
	if o == excused {
		q.excuseLocked(d, e)
		return
	}
	if !d.state.CompareAndSwap(sent, settled) {
		return
	}
	q.unlink(d, e)
	if d.replayed != nil && !q.settleReplayedLocked(d, &o, e) {
		return
	}
	switch en := d.takeEntry(); {
	case q.mirror != nil:
		q.mirror.end(d.class, en, o, e)
	case o == unsent:
		q.takeBack(d, en, o, e)
	case o == cancelled || o == returned || o == interrupted:
		en.Flags |= entrylist.Delivered
		q.takeBack(d, en, o, e)
	default:
		q.end(d.class, en, o, e)
	}
}

// end takes an entry that is in no line out of the queue for good.
func (q *Queue) end(c class, en entrylist.Entry, o outcome, e *errands) {
	switch o {
	case acked:
		q.acked++
		q.discard(c, &en, e)
	case rejected:
		en.Fail()
		q.fail(c, en, Rejected, e)
	case undeliverable:
		q.fail(c, en, Undeliverable, e)
	case oversized:
		q.die(c, en, Undeliverable, e)
	case late:
		q.die(c, en, Expired, e)
	case forbidden:
		q.drop(c, en, notPermitted, e)
	default:
		q.leave(c, &en) // it is unreadable, and its record stays for whoever repairs the store
		q.countDrop(damaged)
	}
}

// recall settles a delivery that has not passed the last gate, and reports whether it was in time.
func (q *Queue) recall(d *Delivery, e *errands) bool {
	if !d.state.CompareAndSwap(offered, settled) {
		return false
	}
	q.unlink(d, e)
	return true
}

// recallAll takes back all that waits in k's outbox. It starts with the newest:
// the writer goes on meanwhile, and must not skip one only to send the next.
func (q *Queue) recallAll(k *Consumer, e *errands) {
	for d := k.held.last; d != nil; {
		older := d.prev
		switch {
		case !q.recall(d, e):
		case d.replayed != nil:
			d.replayed.returnLocked(e)
		default:
			q.takeBack(d, d.takeEntry(), unsent, e)
		}
		d = older
	}
}

func (q *Queue) unlink(d *Delivery, e *errands) {
	k := d.consumer
	if k.held.remove(d); k.client.proxy != nil {
		delete(k.client.proxy.held, d.entry.ID)
	}
	if d.excused {
		d.excused = false
		k.excused--
		q.excused--
		q.ledger.addSize(d.class.rule, d.entry.Size, +1) // whatever ends the entry takes it out again
	} else if d.needsAck {
		k.client.returnCredit(e)
	}
	q.dismissIfDone(k)
}

// dismissIfDone forgets a stopped consumer that holds nothing.
func (q *Queue) dismissIfDone(k *Consumer) {
	if k.held.length == 0 && k.stopped {
		q.router.stopped = slices.DeleteFunc(q.router.stopped, func(other *Consumer) bool { return other == k })
		k.client.forget(k)
		q.noteConsumerLeftLocked()
	}
}

// takeBack returns the entry of a settled delivery to the queue, unless a rule ends it.
func (q *Queue) takeBack(d *Delivery, en entrylist.Entry, o outcome, e *errands) {
	if d.pin != 0 && !q.deleted {
		q.keepPinned(d.class, en, d.pin)
		return
	}
	effective := d.class.rule.Over(q.policy.Policy)
	counts := o == cancelled || o == interrupted
	if counts {
		en.Fail()
	}
	switch {
	case en.ID <= q.fence:
		q.purged++
		q.discard(d.class, &en, e)
	case en.Deadline != 0 && en.Deadline.Passed(e.time()):
		q.die(d.class, en, Expired, e)
	case !counts:
		if en.Flags.Has(entrylist.Delivered) {
			e.change(en.Flags, Change{ID: en.ID, Hold: holdOf(&en, q.id)})
		}
		q.place(d.class, en, 0, e)
	case policy.Exceeds(int64(en.Failures)+1, effective.MaxDeliveries):
		q.fail(d.class, en, MaxDeliveries, e)
	default:
		hold := holdOf(&en, q.id)
		// Unless a rule asks for it, a device on a bad line must not get its messages out of order.
		if o == cancelled || effective.Retry != policy.DefaultRetry {
			hold.Due = effective.Retry.Due(en.Failures, e.time())
		}
		e.change(en.Flags, Change{ID: en.ID, Hold: hold})
		q.place(d.class, en, hold.Due, e)
	}
}
