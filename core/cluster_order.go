package core

import (
	"cmp"
	"context"
	"slices"

	"bridge/core/internal/journal"
	"bridge/core/internal/partset"
)

// Partitions fail one by one, and each may lose what it has not synced. So that a client's later
// request cannot outlive an earlier one, the client remembers where its last persistent publishes
// went. A request for the same partitions follows them into the same journals, and needs no wait.

// couldOutlivePublishes reports whether d's ack could be synced while an earlier publish is lost.
func (c *Client) couldOutlivePublishes(d *Delivery) bool {
	unsynced := c.unsynced()
	return unsynced != 0 && (unsynced != partset.Only(c.broker.partition) || d.queue.remote != nil)
}

// overtakesElsewhere reports whether a commit in this partition must wait for syncs in others.
func (c *Client) overtakesElsewhere() bool {
	if c.unsynced()&^partset.Only(c.broker.partition) == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.cluster.pendingSyncs, func(d pendingSync) bool { return !d.settled() })
}

// syncPublishes returns once the client's persistent publishes are synced in every partition.
func (c *Client) syncPublishes() error {
	unsynced := c.unsynced()
	if unsynced == 0 {
		return nil
	}
	local := journal.Seq(c.seq.Load())
	c.broker.store.Demand(local)
	if err := cmp.Or(c.syncElsewhere(), c.broker.store.Wait(context.Background(), local)); err != nil {
		return err
	}
	c.cluster.unsynced.CompareAndSwap(uint32(unsynced), 0)
	return nil
}

// lostSync returns why a publish may have been lost with a partition's owner, or nil.
func (c *Client) lostSync() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.cluster.pendingSyncs {
		if d.conn.Ended() && !d.settled() {
			return d.conn.lost()
		}
	}
	return nil
}

// keepOrder waits for the client's earlier publishes, unless the two-phase commit follows them into the same journals.
func (x *twoPhaseCommit) keepOrder() error {
	c := x.client
	if x.mode == forced || len(x.splits) == 0 {
		return nil
	}
	journals := x.coordinator.Journals()
	if journals != 0 && journals != c.unsynced() {
		if err := c.syncPublishes(); err != nil {
			return err
		}
	}
	return c.lostSync()
}

// lasts reports whether the transaction is meant to survive a crash.
func (tx *Tx) lasts() bool {
	return len(tx.settlements) > 0 || slices.ContainsFunc(tx.sends, func(s send) bool { return s.message.Guarantee > AtMostOnce })
}
