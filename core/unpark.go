package core

import (
	"context"

	"bridge/core/internal/loss"
	"bridge/core/internal/parking"
)

// unpark is the goroutine of a client's parking. It works through the items in runs, until there are none.
func (c *Client) unpark(p *parkedList) {
	for more := true; more; {
		ctx, interrupt := context.WithCancel(c.conn.Context)
		c.mu.Lock()
		run := p.BeginRun(interrupt, c.forwards())
		c.mu.Unlock()
		n := c.process(ctx, run)
		interrupt()
		more = c.endRun(p, len(run), n)
		c.conn.Block.Report(nil)
		p.Moved.Fire()
	}
}

// endRun drops the items of a run that are done, and reports whether any are left.
func (c *Client) endRun(p *parkedList, tried, done int) (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.EndRun(tried, done)
	if p.Len() > 0 {
		return true
	}
	c.parking = nil
	c.parked.Store(c.abandoning) // What the reader has left must not overtake what was abandoned.
	c.conn.SetBlocked(false)
	return false
}

// process returns how many items of a run it has dealt with, which is at least one.
func (c *Client) process(ctx context.Context, run []parkedItem) int {
	defer c.Flush()
	switch run[0].Kind {
	case parking.Settlement:
		_ = c.settleDeferred(run) // A failure has evicted the client.
		return len(run)
	case parking.Reply:
		// Once the client is evicted, what came before may have been abandoned, and the reply would vouch for it.
		if c.conn.Context.Err() == nil {
			c.answer(run[0].Value.reply)
		}
		return 1
	default:
		return c.processRequests(ctx, run)
	}
}

// processRequests is process for a run that starts with a request.
func (c *Client) processRequests(ctx context.Context, run []parkedItem) int {
	n, outcome := c.commitRun(ctx, run)
	sends := len(run[0].Value.request.tx.sends)
	switch {
	case outcome == nil:
		outcome = c.settleDeferred(run[:n]) // This comes before the answers, which vouch for these acks too.
	case c.conn.Context.Err() != nil && sends > 0:
		c.broker.losses.Dropped(c.conn.Info.Name, loss.PublisherLeft, int64(sends))
	}
	c.noteOutcome(&run[0].Value.request.Request, outcome)
	for _, item := range run[:n] {
		if item.Kind == parking.Request {
			c.finishParked(item.Value.request, outcome)
		}
	}
	if outcome != nil && c.conn.Context.Err() != nil {
		c.abandoning = true
	}
	return n
}

// commitRun returns how many items of a run are accepted or need no more waiting, or else 1 and why the first is refused.
func (c *Client) commitRun(ctx context.Context, run []parkedItem) (n int, err error) {
	// The end of a connection abandons what a limit holds back, and all that follows a failure.
	// What is only being forwarded goes on, as if it had not had to wait.
	first := run[0].Value.request
	heldBack := c.conn.Block.Active() && len(first.tx.sends) > 0
	if c.conn.Context.Err() != nil && (c.abandoning || heldBack) {
		return 1, context.Cause(c.conn.Context)
	}
	txs := make([]*Tx, 0, len(run))
	for _, item := range run {
		if item.Kind == parking.Request {
			txs = append(txs, item.Value.request.tx)
		}
	}
	accepted, err := c.retry(ctx, txs, first.deadline, true)
	if err != nil {
		return 1, err
	}
	for i, item := range run {
		if item.Kind != parking.Request {
			continue
		}
		if accepted == 0 {
			return i, nil
		}
		accepted--
	}
	return len(run), nil
}

// finishParked gives a request that has waited its outcome.
func (c *Client) finishParked(r *waitingRequest, outcome error) {
	for _, s := range r.tx.sends {
		c.broker.memory.Release(s.message)
	}
	if outcome != nil && len(r.tx.sends) == 0 {
		// These acks are marked as pending, so no close would give their deliveries back.
		for _, s := range r.tx.settlements {
			c.gather(settlement{delivery: s.delivery, outcome: returned})
		}
	}
	answer, end := r.Done(r.Request, outcome)
	if len(answer) > 0 {
		c.answer(answer)
	}
	if end != nil {
		c.abandon(end)
	}
}

// abandon ends the connection, and lets nothing that is parked from here on take effect.
func (c *Client) abandon(reason error) {
	c.abandoning = true
	c.Evict(reason)
	c.conn.Cancel(reason) // Evict does nothing while another goroutine is ending the client.
}
