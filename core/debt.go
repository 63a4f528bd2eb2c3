package core

import (
	"errors"
	"math"
	"slices"
	"time"

	"bridge/core/internal/journal"
	"bridge/internal/binenc"
)

// A debt is a sync in another partition that a client's next confirmation must wait for.
// As with a ticket, it is the writer that waits, so the client's next publishes need not.
type debt struct {
	trunk  *trunk
	seq    journal.Seq
	round  uint64 // of the trunk's settling
	serial uint64 // rises each time that the debt grows
}

// everything stands for the ticket that covers all that was sent over a trunk before.
const everything = journal.Seq(math.MaxUint64)

// settleTime is how long a trunk lets debts gather before it asks for their sync by itself.
const settleTime = 4 * journal.LazyCommit

func (t *trunk) newDebt(owed journal.Seq) debt {
	d := debt{trunk: t, seq: owed, round: t.round.Load()}
	select {
	case t.owed <- struct{}{}:
	default:
	}
	return d
}

func (d debt) settled() bool { return d.round < d.trunk.settled.Load() }

// settleDebts keeps those that no confirmation has asked about from failing one long after, when the trunk has ended.
func (t *trunk) settleDebts() {
	for {
		select {
		case <-t.owed:
		case <-t.ctx.Done():
			return
		}
		select {
		case <-time.After(settleTime):
		case <-t.ctx.Done():
			return
		}
		next := t.round.Add(1)
		if _, err := t.sync(everything).await(); err == nil {
			t.settled.Store(next)
		}
	}
}

func (t *trunk) sync(owed journal.Seq) call {
	return t.call(frameSync, func(w *binenc.Writer) { w.Uint(uint64(owed)) })
}

func (c *Client) owe(d debt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.incurred++
	d.serial = c.incurred
	if i := slices.IndexFunc(c.debts, func(other debt) bool { return other.trunk == d.trunk }); i >= 0 {
		c.debts[i] = debt{d.trunk, max(c.debts[i].seq, d.seq), max(c.debts[i].round, d.round), d.serial}
	} else {
		c.debts = append(slices.DeleteFunc(c.debts, debt.settled), d)
	}
}

// syncElsewhere returns once the client has none of the debts that it had.
func (c *Client) syncElsewhere() (err error) {
	c.mu.Lock()
	c.debts = slices.DeleteFunc(c.debts, debt.settled)
	debts := slices.Clone(c.debts)
	c.mu.Unlock()
	calls := make([]call, len(debts))
	for i, d := range debts {
		calls[i] = d.trunk.sync(d.seq)
	}
	for i, call := range calls {
		if _, failure := call.await(); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		c.mu.Lock()
		c.debts = slices.DeleteFunc(c.debts, func(d debt) bool { return d == debts[i] }) // unless it has grown since
		c.mu.Unlock()
	}
	return err
}

func (t *trunk) onSync(r *binenc.Reader, _ *binenc.Writer) error {
	store := t.broker.store
	if store.Wait(t.ctx, min(journal.Seq(r.Uint()), store.Latest())) != nil {
		return unreachableError(t.broker.partition)
	}
	return r.Err()
}
