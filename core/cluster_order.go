package core

import (
	"cmp"
	"context"
	"slices"

	"bridge/core/internal/journal"
)

// Partitions fail one by one, and each may lose what it has not synced. So that a client's later
// request cannot outlive an earlier one, the client remembers where its last persistent publishes
// went. A request for the same partitions follows them into the same journals, and needs no wait.

// couldOutlivePublishes reports whether d's ack could be synced while an earlier publish is lost.
func (c *Client) couldOutlivePublishes(d *Delivery) bool {
	unsynced := partitionSet(c.unsynced.Load())
	return unsynced != 0 && (unsynced != only(c.broker.partition) || d.queue.mirror != nil)
}

// overtakesElsewhere reports whether a commit in this partition must wait for syncs in others.
func (c *Client) overtakesElsewhere() bool {
	if partitionSet(c.unsynced.Load())&^only(c.broker.partition) == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.debts, func(d debt) bool { return !d.settled() })
}

// syncPublishes returns once the client's persistent publishes are synced in every partition.
func (c *Client) syncPublishes() error {
	unsynced := c.unsynced.Load()
	if unsynced == 0 {
		return nil
	}
	local := journal.Seq(c.seq.Load())
	c.broker.store.Demand(local)
	if err := cmp.Or(c.syncElsewhere(), c.broker.store.Wait(context.Background(), local)); err != nil {
		return err
	}
	c.unsynced.CompareAndSwap(unsynced, 0)
	return nil
}

// lostDebt returns why a publish may have been lost with a partition's owner, or nil.
func (c *Client) lostDebt() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.debts {
		if d.trunk.ctx.Err() != nil && !d.settled() {
			return d.trunk.lost()
		}
	}
	return nil
}

// keepOrder waits for the client's earlier publishes, unless the exchange follows them into the same journals.
func (x *exchange) keepOrder() error {
	c := x.client
	if x.urgency == forced || len(x.splits) == 0 {
		return nil
	}
	if x.byParcels {
		x.journals = only(x.mesh.broker.partition)
	}
	if x.journals != 0 && x.journals != partitionSet(c.unsynced.Load()) {
		if err := c.syncPublishes(); err != nil {
			return err
		}
	}
	return c.lostDebt()
}

// lasts reports whether the transaction is meant to survive a crash.
func (tx *Tx) lasts() bool {
	return len(tx.settlements) > 0 || slices.ContainsFunc(tx.sends, func(s send) bool { return s.message.Guarantee > AtMostOnce })
}
