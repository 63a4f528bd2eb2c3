package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"bridge/core/internal/journal"
)

// work is what a client has done since its last Flush. It is pooled, so that an idle client holds none.
type work struct {
	deferredWork
	plan        plan
	settlements []settlement
	single      Tx // for Publish
	messages    int64
	bytes       int64
}

var works = sync.Pool{New: func() any { return new(work) }}

// workLocked returns the work in progress.
func (c *Client) workLocked() *work {
	if c.work == nil {
		c.work, _ = works.Get().(*work)
		c.work.plan.recent = c.recent
	}
	return c.work
}

// Publish routes a message. It returns nil once the message is accepted, without
// waiting for the sync; ErrBlocked if it belongs in Park, as it does
// on its way to another partition too; or a refusal. It may take up to a second if a subscriber's buffer is full.
func (c *Client) Publish(m *Message) error {
	if q := c.quota.Load(); q != nil {
		c.throttle(q, 1)
	}
	c.workMu.Lock()
	w := c.workLocked()
	dest, err := c.checkLocked(w, m)
	switch {
	case err != nil:
	case c.parked.Load():
		err = ErrBlocked
	case dest.direct && !m.Retain && m.Due == 0 && (m.Guarantee == AtMostOnce || !c.overtakesElsewhere()):
		c.broker.fanOut(dest, m, &w.deferredWork)
	default:
		w.single.sends, w.single.visible = append(w.single.sends[:0], send{message: m}), true
		err = c.commitLocked(w, &w.single)
		w.single.sends[0] = send{}
	}
	if err == nil {
		w.count(m)
	}
	return c.published(w, err)
}

// Commit is Publish for a transaction: all of it takes effect or none.
// Nobody sees its messages before they are synced.
func (c *Client) Commit(tx *Tx) error {
	tx.whole = true
	return c.try(tx, c.parked.Load())
}

// Try is Commit for a caller that does not Park. It waits for other
// partitions itself, so ErrBlocked means that a limit or a failover is in the way.
func (c *Client) Try(tx *Tx) error {
	tx.whole = true
	err := c.try(tx, false)
	if errors.Is(err, errElsewhere) {
		_, err = c.forward([]*Tx{tx}, true)
	}
	return err
}

// try commits a transaction, or only checks it if it must wait behind others.
func (c *Client) try(tx *Tx, behind bool) error {
	if q := c.quota.Load(); q != nil {
		c.throttle(q, len(tx.sends))
	}
	c.workMu.Lock()
	w := c.workLocked()
	if err := c.checkAll(w, tx); err != nil {
		return c.published(w, err)
	}
	if behind {
		return c.published(w, ErrBlocked)
	}
	err := c.commitLocked(w, tx)
	if err == nil {
		w.countAll(tx)
	}
	return c.published(w, err)
}

// checkAll is check for a transaction.
func (c *Client) checkAll(w *work, tx *Tx) error {
	tx.keepSettlementsOf(c)
	for i := range tx.sends {
		if s := &tx.sends[i]; !s.targeted() {
			if _, err := c.checkLocked(w, s.message); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *work) countAll(tx *Tx) {
	for i := range tx.sends {
		w.count(tx.sends[i].message)
	}
}

func (w *work) count(m *Message) {
	w.messages++
	w.bytes += int64(len(m.Body))
}

// checkLocked reports why the client may not publish m at all.
func (c *Client) checkLocked(w *work, m *Message) (*destination, error) {
	b := c.broker
	dest := c.permitted
	if dest == nil || dest.address != m.To || !b.topics.current(dest) {
		// The permission comes before the lookup, which would list the topic as lately used.
		generation := b.topics.generation.Load()
		err := c.authorize(ActionPublish, m.To)
		if err != nil {
			return nil, cmp.Or(m.To.Check(), err)
		}
		if dest, err = w.plan.lookUp(b, m.To); err != nil {
			return nil, err
		}
		if dest.generation == generation { // or the permission may be older than the channel
			c.permitted = dest
		}
	}
	return dest, c.checkContent(m, &dest.rules.Limits)
}

// CheckPublish reports why the client could not publish m as things are now, however much room there is. It changes nothing.
func (c *Client) CheckPublish(m *Message) error {
	limits := c.broker.Limits()
	if err := cmp.Or(m.To.Check(), c.authorize(ActionPublish, m.To)); err != nil {
		return err
	}
	if !m.To.Queue {
		if err := limits.CheckDepth(m.To.Name); err != nil {
			return err
		}
	}
	return c.checkContent(m, limits)
}

func (c *Client) checkContent(m *Message, limits *Limits) error {
	if m.Retain && !m.To.Queue && m.To.IsReplyAddress() {
		return fmt.Errorf("%w: a temporary topic retains nothing", ErrDenied)
	}
	// Else a responder could be made to write where the asker has no business.
	if to := m.ReplyTo; !to.IsZero() && c.authorize(ActionSubscribe, to) != nil && c.authorize(ActionPublish, to) != nil {
		return fmt.Errorf("%w: the sender may neither read nor write its reply address %.200q", ErrDenied, to)
	}
	return limits.CheckMessage(m)
}

func (c *Client) commitLocked(w *work, tx *Tx) error {
	b := c.broker
	c.applyWorkLocked(w) // earlier acks make room first
	ordered := b.cluster != nil && tx.lasts()
	if ordered && c.overtakesElsewhere() {
		return errElsewhere
	}
	err := w.plan.commit(b, tx, tx.mode, &w.deferredWork)
	c.applyWorkLocked(w)
	if ordered && err == nil && len(tx.sends) > 0 {
		c.unsynced.Store(uint32(only(b.partition)))
	}
	return err
}

// published unlocks c.workMu, and slows the publisher if it is too far ahead.
func (c *Client) published(w *work, err error) error {
	b := c.broker
	if len(w.full) == 0 && err == nil && !b.store.congested() && !b.temp.congested() {
		c.workMu.Unlock()
		return nil
	}
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	if err != nil && !errors.Is(err, ErrBlocked) {
		c.countRefusal()
	}
	c.Flush()
	awaitBuffers(c.ctx, full)
	b.pace(c.ctx)
	return err
}

func (c *Client) countRefusal() {
	c.refused.Add(1)
	c.broker.refused.Add(1)
}

// applyWorkLocked applies the client's acks and does its deferred work, all but waking writers.
func (c *Client) applyWorkLocked(w *work) {
	if len(w.settlements) > 0 {
		settleAll(w.settlements, &w.deferredWork)
		clear(w.settlements)
		w.settlements = w.settlements[:0]
	}
	c.broker.runDeferred(&w.deferredWork)
	c.await(w.seq)
}

// Flush applies acks and wakes the writers that have work, each once. Publish,
// Commit, Ack, Requeue, Reject and Confirm all need it: call it when the read
// buffer is spent, and after such a call from any other goroutine.
func (c *Client) Flush() {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.work
	if w == nil {
		return
	}
	c.applyWorkLocked(w)
	c.broker.finish(&w.deferredWork)
	if w.messages > 0 {
		c.received.Add(w.messages)
		c.traffic.received.Add(w.messages)
		c.traffic.receivedBytes.Add(w.bytes)
	}
	c.work, c.recent = nil, w.plan.recent
	w.plan.recent, w.seq, w.messages, w.bytes = nil, 0, 0, 0
	works.Put(w)
}

// finishDeferred finishes deferred work that were run for the client outside its work.
func (c *Client) finishDeferred(later *deferredWork) {
	c.broker.finish(later)
	c.await(later.seq)
}

// await makes the client's next confirmation wait for t.
func (c *Client) await(seq journal.Seq) {
	for old := c.seq.Load(); uint64(seq) > old && !c.seq.CompareAndSwap(old, uint64(seq)); {
		old = c.seq.Load()
	}
}

// Barrier makes the next confirmation wait for all that anybody has written so far.
func (c *Client) Barrier() { c.await(c.broker.store.Latest()) }

// Sync returns once all that the client has done and flushed so far is synced, in every partition.
func (c *Client) Sync(ctx context.Context) error {
	return cmp.Or(c.syncElsewhere(), c.broker.Sync(ctx))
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

func (b *Broker) commitAs(ctx context.Context, info ClientInfo, tx *Tx, patient bool) error {
	c := &Client{broker: b, info: info, ctx: ctx, cancel: func(error) {}, traffic: b.trafficOf(info.Protocol)}
	defer c.Flush()
	if err := c.awaitRate(len(tx.sends)); err != nil {
		return err
	}
	err := c.try(tx, false)
	if errors.Is(err, errElsewhere) {
		_, err = c.forward([]*Tx{tx}, patient)
	}
	if !patient {
		return refusalOf(err)
	}
	if errors.Is(err, ErrBlocked) {
		_, err = c.retry(ctx, []*Tx{tx}, b.blockDeadline(), true)
		c.setBlocked(false)
	}
	if err != nil {
		return err
	}
	c.Flush()
	return cmp.Or(c.syncElsewhere(), b.store.Wait(ctx, journal.Seq(c.seq.Load())))
}

// trafficOf returns a protocol's counters. Those of "" count for nothing.
func (b *Broker) trafficOf(protocol string) *traffic {
	if protocol == "" {
		return new(traffic)
	}
	b.clientsMu.Lock()
	defer b.clientsMu.Unlock()
	if b.traffic[protocol] == nil {
		b.traffic[protocol] = new(traffic)
	}
	return b.traffic[protocol]
}

// refusalOf turns a blocked error into the refusal behind it.
func refusalOf(err error) error {
	if wait, ok := errors.AsType[blocked](err); ok {
		return wait.refusal
	}
	return err
}
