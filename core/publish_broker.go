package core

import (
	"cmp"
	"context"
	"errors"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
)

// This file publishes for callers that have no Client.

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
	c := &Client{broker: b}
	c.parking.Host = parkingHost{c}
	b.clients.BeginRequest(ctx, &c.conn, info)
	defer c.Flush()
	if err := b.clients.AwaitRate(ctx, info, len(tx.sends)); err != nil {
		return err
	}
	err := c.commit(tx, true)
	if errors.Is(err, errElsewhere) {
		_, err = c.forward([]*Tx{tx}, patient)
	}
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
