package core

import (
	"errors"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/partset"
)

// A request that needs other partitions is parked for the round trip, like one that a limit holds
// back. That keeps its order, and all that arrives during one two-phase commit becomes the next.

// forwards reports whether what the client has parked may be only on its way to another partition.
func (c *Client) forwards() bool { return c.cluster != nil }

// mustForward reports whether tx has to wait for the client's earlier publishes in other partitions.
func (c *Client) mustForward(tx *Tx) bool {
	return c.forwards() && tx.lasts() && c.overtakesElsewhere()
}

// noteCommittedHere remembers that the client's last persistent publishes are in this partition alone.
func (c *Client) noteCommittedHere(tx *Tx) {
	if c.forwards() && len(tx.sends) > 0 && tx.lasts() {
		c.cluster.unsynced.Store(uint32(partset.Only(c.broker.partition)))
	}
}

// awaitForwarded is Wait before a reply. It reports whether the reply may
// still be sent, which it may not if it could vouch for what was refused or abandoned.
func (c *Client) awaitForwarded() bool {
	if !c.forwards() {
		return true
	}
	c.Wait()
	return c.conn.Context.Err() == nil
}

// commitRun is forward for a client that may have been blocked. It no longer is once a whole run has gone through.
func (*cluster) commitRun(c *Client, txs []*Tx, patient bool) (int, error) {
	n, err := c.forward(txs, patient)
	if n == len(txs) {
		c.conn.SetBlocked(false)
	}
	return n, err
}

func (*cluster) commitAhead(c *Client, tx *Tx, patient bool) error {
	err := c.commit(tx, true)
	if errors.Is(err, errElsewhere) {
		_, err = c.forward([]*Tx{tx}, patient)
	}
	return err
}

func (*cluster) force(c *Client, tx *Tx, later *deferredWork) error {
	err := new(plan).commit(c.broker, tx, forced, later)
	for errors.Is(err, ErrBlocked) && c.conn.Context.Err() == nil {
		c.conn.Yield()
		if !errors.Is(err, errElsewhere) {
			time.Sleep(fault.Recheck) // for a backup
		}
		if _, err = c.commitAcross([]*Tx{tx}, forced, false, later); err != nil && !errors.Is(err, ErrBlocked) {
			c.Evict(err)
		}
	}
	return err
}

// forward commits a run of transactions in all the partitions that they touch.
// It returns how many it has committed, or why not even the first.
func (c *Client) forward(txs []*Tx, patient bool) (int, error) {
	var later deferredWork
	n, err := c.checkRun(txs)
	if n > 0 {
		n, err = c.commitAcross(txs[:n], txs[0].mode, patient, &later)
	}
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // The others of the run may have taken effect too, and must not be tried again.
	}
	c.await(later.seq)

	c.workMu.Lock()
	w := c.workLocked()
	for _, tx := range txs[:n] {
		w.countAll(tx)
	}
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	c.pace(full, err)
	return n, err
}

// checkRun returns how many of txs the client may commit, and why not the next.
func (c *Client) checkRun(txs []*Tx) (int, error) {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.workLocked()
	defer c.applyWorkLocked(w) // Earlier acks make room first.
	for n, tx := range txs {
		if err := c.checkAllLocked(w, tx); err != nil {
			return n, err
		}
	}
	return len(txs), nil
}

// tuneRemoteConsumers tells other partitions of a change to the client's window.
func (c *Client) tuneRemoteConsumers() {
	if !c.forwards() {
		return
	}
	remote := slices.DeleteFunc(c.openConsumers(), func(k *Consumer) bool { return k.remote() == nil })
	c.broker.Overlap(len(remote), func(i int) { remote[i].remote().tune() })
}
