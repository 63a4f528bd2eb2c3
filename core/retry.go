package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/core/internal/fault"
)

// blockDeadline returns when a publish that starts to wait now is refused, or zero for never.
func (b *Broker) blockDeadline() time.Time {
	if timeout := b.Limits().BlockTimeout; timeout > 0 {
		return time.Now().Add(timeout)
	}
	return time.Time{}
}

// retry tries the first of txs whenever there may be room, until it is accepted or refused.
// It returns how many were accepted with it. patient is for forward.
func (c *Client) retry(ctx context.Context, txs []*Tx, deadline time.Time, patient bool) (int, error) {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	began := time.Now()
	for {
		n, err := c.attempt(txs, patient)
		wait, ok := errors.AsType[fault.BlockedError](err)
		if !ok {
			return n, err
		}
		// The second goes along only to show whether there is room for more than the first.
		txs = txs[:min(len(txs), 2)]
		if txs[0].mode == ordinary && c.spendCredit(txs[0]) {
			txs[0].mode = credited
			txs = txs[:1]
			continue
		}
		if time.Since(began) >= fault.Recheck { // a shorter wait is only flow control
			c.conn.LogBlock(wait.Refusal)
		}
		if err := c.awaitLimit(ctx, wait, timeout); err != nil {
			return 0, err
		}
	}
}

// attempt tries the first of txs once, and returns how many were accepted.
func (c *Client) attempt(txs []*Tx, patient bool) (int, error) {
	if c.forwards() {
		return c.forwardRun(txs, patient)
	}
	if err := c.commit(txs[0], true); err != nil {
		return 0, err
	}
	return 1, nil
}

// awaitLimit returns nil when it is worth trying again, or else the refusal.
func (c *Client) awaitLimit(ctx context.Context, wait fault.BlockedError, timeout <-chan time.Time) error {
	c.conn.Block.SetCause(wait.Refusal)
	c.noteBlocked()
	c.conn.Block.Report(wait.Refusal)
	if c.broker.stopping.Load() {
		return ErrStopping
	}
	select {
	case <-wait.Room:
		return nil
	case <-time.After(fault.Recheck):
		return nil
	case <-timeout:
		c.conn.CountRefusal(wait.Refusal)
		return fmt.Errorf("%w, and limits.block_timeout has passed", wait.Refusal)
	case <-ctx.Done():
		if c.conn.Context.Err() != nil {
			return context.Cause(c.conn.Context)
		}
		c.conn.CountRefusal(wait.Refusal)
		return wait.Refusal
	}
}

// noteBlocked counts the client as blocked, which ends any Wait.
func (c *Client) noteBlocked() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn.SetBlocked(true)
	if c.parking != nil {
		c.parking.Moved.Fire()
	}
}

// WatchBlocks has tell called with the cause when a limit starts to hold the client's requests back, and
// with nil when none does any more. Call it before the first Submit. tell must not call a method that waits.
func (c *Client) WatchBlocks(tell func(cause error)) { c.conn.Block.Watch(tell) }
