package core

import (
	"errors"
	"math"
	"slices"

	"bridge/internal/wire"
)

// A debt is a sync in another partition that a client's next confirmation must wait for.
// As with a ticket, it is the writer that waits, so the client's next publishes need not.
type debt struct {
	trunk  *trunk
	ticket ticket
}

// everything stands for the ticket that covers all that was sent over a trunk before.
const everything = ticket(math.MaxUint64)

func (c *Client) owe(d debt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.indebted = true
	if i := slices.IndexFunc(c.debts, func(other debt) bool { return other.trunk == d.trunk }); i >= 0 {
		c.debts[i].ticket = max(c.debts[i].ticket, d.ticket)
	} else {
		c.debts = append(c.debts, d)
	}
}

// syncElsewhere returns once the client has none of the debts that it had.
func (c *Client) syncElsewhere() (err error) {
	c.syncMu.Lock() // or a second caller would find nothing left to wait for
	defer c.syncMu.Unlock()
	c.mu.Lock()
	debts := c.debts
	c.debts = nil
	c.mu.Unlock()
	calls := make([]call, len(debts))
	for i, d := range debts {
		calls[i] = d.trunk.call(frameSync, func(w *wire.Writer) { w.Uint(uint64(d.ticket)) })
	}
	for i, call := range calls {
		if _, failure := call.await(); failure != nil {
			c.owe(debts[i])
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (t *trunk) onSync(r *wire.Reader, _ *wire.Writer) error {
	store := t.broker.store
	if store.wait(t.ctx, min(ticket(r.Uint()), store.latest())) != nil {
		return unreachableError(t.broker.partition)
	}
	return r.Err()
}
