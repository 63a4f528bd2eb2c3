package core

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/internal/clock"
)

// publish routes a message, and returns nil once it is accepted, without waiting for the sync.
// It is only checked while earlier requests are parked.
func (c *Client) publish(m *Message) error {
	if c.conn.HasQuota() {
		c.throttle(1)
	}
	c.workMu.Lock()
	w := c.workLocked()
	err := c.publishLocked(w, m)
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	c.pace(full, err)
	return err
}

func (c *Client) publishLocked(w *work, m *Message) error {
	dest, err := c.checkLocked(w, m)
	if err != nil {
		return err
	}
	if err := c.checkTurnLocked(); err != nil {
		return err
	}
	direct := dest.Direct && !m.Retain && m.Due == 0
	if direct && (m.Guarantee == AtMostOnce || !c.overtakesElsewhere()) {
		c.broker.fanOut(dest, m, &w.deferredWork)
		w.count(m)
		return nil
	}
	w.single.sends = append(w.single.sends[:0], send{message: m})
	w.single.visible = true
	err = c.commitLocked(w, &w.single)
	w.single.sends[0] = send{}
	return err
}

// commit is publish for a transaction, which may go ahead of the parked ones.
func (c *Client) commit(tx *Tx, ahead bool) error {
	if c.conn.HasQuota() {
		c.throttle(tx.rateCost())
	}
	c.workMu.Lock()
	w := c.workLocked()
	err := c.checkAllLocked(w, tx)
	if err == nil && !ahead {
		err = c.checkTurnLocked()
	}
	if err == nil {
		err = c.commitLocked(w, tx)
	}
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	c.pace(full, err)
	return err
}

// checkTurnLocked reports why a request cannot take effect now, whatever it holds.
func (c *Client) checkTurnLocked() error {
	if c.ended != nil {
		return c.ended
	}
	if c.parking.Active() {
		return ErrBlocked
	}
	return nil
}

// checkAllLocked is checkLocked for a transaction.
func (c *Client) checkAllLocked(w *work, tx *Tx) error {
	tx.keepSettlementsOf(c)
	c.voidAcksIn(tx)
	for i := range tx.sends {
		s := &tx.sends[i]
		if s.targeted() {
			continue
		}
		if _, err := c.checkLocked(w, s.message); err != nil {
			return err
		}
	}
	return nil
}

// checkLocked reports why the client may not publish m at all.
func (c *Client) checkLocked(w *work, m *Message) (*destination, error) {
	b := c.broker
	if message.IsRouted(m) { // Publisher.Route has checked the permission.
		dest, err := w.plan.lookUp(b, m.To)
		if err != nil {
			return nil, err
		}
		return dest, c.conn.CheckContent(m, &dest.Rules.Limits)
	}
	dest := c.permitted
	if dest == nil || dest.Address != m.To || !b.topics.Current(&dest.Version) {
		// The permission comes before the lookup, which would list the topic as lately used.
		generation := b.topics.Generation()
		err := c.conn.Authorize(ActionPublish, m.To)
		if err != nil {
			return nil, cmp.Or(m.To.Check(), err)
		}
		dest, err = w.plan.lookUp(b, m.To)
		if err != nil {
			return nil, err
		}
		// If the rules have changed meanwhile, the permission is older than the destination, and is not kept.
		if dest.Version.Generation() == generation {
			c.permitted = dest
		}
	}
	err := c.conn.CheckContent(m, &dest.Rules.Limits)
	if dest.Watched && err == nil {
		b.hear(dest, m, &w.deferredWork) // even if a limit then turns it away: its sender is alive
	}
	return dest, err
}

// CheckPublish reports why the client could not publish m as things are now, however much room there is. It changes nothing.
func (c *Client) CheckPublish(m *Message) error { return c.conn.CheckPublish(m) }

// commitLocked commits a transaction that has been checked.
func (c *Client) commitLocked(w *work, tx *Tx) error {
	c.applyWorkLocked(w) // Earlier acks make room first.
	if c.mustForward(tx) {
		return errElsewhere
	}
	err := w.plan.commit(c.broker, tx, tx.mode, &w.deferredWork)
	c.applyWorkLocked(w)
	if err != nil {
		return err
	}
	c.noteCommittedHere(tx)
	w.countAll(tx)
	return nil
}

// pace follows each attempt to publish. It counts a refusal, and slows a publisher
// that is too far ahead of the disk, or of the subscribers whose buffers are full.
func (c *Client) pace(full []*buffer, outcome error) {
	b := c.broker
	if len(full) == 0 && outcome == nil && !b.disk.Congested() {
		return
	}
	if wait, ok := errors.AsType[fault.BlockedError](outcome); ok {
		c.conn.Block.SetCause(wait.Refusal)
	} else if outcome != nil && !errors.Is(outcome, ErrBlocked) {
		c.conn.CountRefusal(outcome)
	}
	c.Flush()
	c.conn.Yield()
	backpressure.Await(c.conn.Context, full)
	b.disk.Pace(c.conn.Context)
}

// throttle holds the caller back until its user's rate allows some publishes, or the client ends.
func (c *Client) throttle(publishes int) {
	if wait := c.conn.Charge(publishes); wait > 0 {
		c.Flush() // what came before need not wait
		c.conn.Yield()
		clock.Sleep(c.conn.Context, wait)
	}
}

// Publish is for callers with no connection. It waits at a limit as any
// publisher would, and returns once the message is synced. It counts as traffic of the sender's protocol.
func (b *Broker) Publish(ctx context.Context, from ClientInfo, m *Message) error {
	tx := NewTx(m)
	tx.visible = true
	return b.commitAs(ctx, from, tx, true)
}

// Commit is for the broker's own work. It checks no permissions, refuses where
// a publisher would wait, and does not wait for the sync: follow it with SyncAll.
func (b *Broker) Commit(ctx context.Context, tx *Tx) error {
	if len(tx.removals) > 0 && !b.IsHome(tx.removals[0].from) {
		return b.delegate(ctx, tx)
	}
	tx.whole = true
	return b.commitAs(ctx, ClientInfo{Trusted: true}, tx, false)
}

// commitAs commits through a client that lasts for this call. If it is patient, it waits at a limit and for the sync.
func (b *Broker) commitAs(ctx context.Context, info ClientInfo, tx *Tx, patient bool) error {
	c := b.blankClient()
	b.clients.BeginRequest(ctx, &c.conn, info)
	defer c.Flush()
	if err := b.clients.AwaitRate(ctx, info, len(tx.sends)); err != nil {
		return err
	}
	err := b.topology.commitAhead(c, tx, patient)
	if !patient {
		return fault.RefusalOf(err)
	}
	if errors.Is(err, ErrBlocked) {
		_, err = c.retry(ctx, []*Tx{tx}, c.parking.Deadline(), true)
		c.conn.SetBlocked(false)
	}
	if err != nil {
		return err
	}
	c.Flush()
	return cmp.Or(c.syncElsewhere(), b.store.Wait(ctx, journal.Seq(c.seq.Load())))
}
