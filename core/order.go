package core

import (
	"slices"

	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/parking"
)

// A connection's requests take effect in order, so that a worker's ack never outlives the result
// that it published first. An ack behind a publish that is parked, or that a failover could still
// lose, is therefore deferred: it takes its place in the parking. The publish may be waiting for
// the very room that the ack would make, so meanwhile the delivery is marked as pending: it counts against no
// capacity, prefetch or window. If the publish is lost after all, the delivery comes back.

// maxDeferred bounds a client's deferred acks. Past it, the publishes that hold them up are refused.
const maxDeferred = 1 << 16

// deferSettlement reports whether an ack or a reject must not take effect now. It has then been parked or made
// void, or else it follows an abandoned request, and its delivery comes back when the client closes.
func (c *Client) deferSettlement(s settlement) bool {
	d := s.delivery
	if c.isVoid(s) {
		c.gather(c.void(d))
		return true
	}
	if !c.parked.Load() && !c.couldOutlivePublishes(d) {
		return false
	}
	if !d.comesBack() {
		return false
	}
	kept, abandoned := c.parkSettlement(s)
	if kept {
		c.gather(settlement{delivery: d, outcome: ackDeferred})
	}
	return kept || abandoned
}

// parkSettlement looks again, under the lock, whether s has to wait, and parks it if so.
func (c *Client) parkSettlement(s settlement) (kept, abandoned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parking == nil && c.parked.Load() {
		return false, true
	}
	if c.parking == nil && !c.couldOutlivePublishes(s.delivery) {
		return false, false
	}
	p := c.parkLocked(parkedItem{Kind: parking.Settlement, Value: parked{settlement: s}, Frees: s.freed()})
	if p.Settlements() > maxDeferred {
		c.refuseParkedLocked()
	}
	return true, false
}

// markAcksPending frees the room of what a transaction only acks, since a publish before it may be waiting for that.
func (c *Client) markAcksPending(tx *Tx) {
	if len(tx.sends) > 0 {
		return
	}
	for _, s := range tx.settlements {
		if s.outcome != requeued {
			c.gather(settlement{delivery: s.delivery, outcome: ackDeferred})
		}
	}
}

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

// settleDeferred applies the deferred settlements among items, whose earlier
// publishes have been accepted, or else gives their deliveries back.
func (c *Client) settleDeferred(items []parkedItem) (err error) {
	if !slices.ContainsFunc(items, func(item parkedItem) bool { return item.Kind == parking.Settlement }) {
		return nil
	}
	if !c.abandoning {
		err = c.syncPublishes()
	}
	if err != nil {
		c.abandon(err)
	}
	for _, item := range items {
		if item.Kind != parking.Settlement {
			continue
		}
		s := item.Value.settlement
		if c.abandoning {
			s.outcome = returned
		} else if c.followsRefusal(s) {
			s = c.void(s.delivery)
		}
		c.gather(s)
	}
	return err
}

// spendCredit reports whether deferred acks will free as much on disk as a blocked transaction needs.
// It may then exceed a limit for a moment, since they cannot take effect before it does.
func (c *Client) spendCredit(tx *Tx) bool {
	var bytes int64
	for _, s := range tx.sends {
		bytes += journal.DiskCost(message.SealedSize(s.message), 1)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.parking != nil && c.parking.Spend(bytes)
}
