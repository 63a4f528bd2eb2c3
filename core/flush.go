package core

import (
	"sync"

	"bridge/core/internal/journal"
)

// work is what a client has done since its last Flush. It is pooled, so that an idle client holds none.
type work struct {
	deferredWork
	plan        plan
	settlements []settlement
	single      Tx // It carries a plain publish, which thus needs no allocation.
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

func (w *work) countAll(tx *Tx) {
	for i := range tx.sends {
		if s := &tx.sends[i]; s.audience == nil {
			w.count(s.message)
		}
	}
}

func (w *work) count(m *Message) {
	w.messages++
	w.bytes += int64(len(m.Body))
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

// Flush applies acks and wakes the writers that have work, each once. Submit, Reply, Ack,
// Requeue and Reject all need it: call it when the read buffer is spent, and after
// such a call from any other goroutine.
func (c *Client) Flush() {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.work
	if w == nil {
		return
	}
	c.applyWorkLocked(w)
	c.demandLocked(w.demand)
	w.demand = 0
	c.broker.finish(&w.deferredWork)
	c.conn.CountReceived(w.messages, w.bytes)
	c.work = nil
	c.recent = w.plan.recent
	w.plan.recent = nil
	w.seq, w.messages, w.bytes = 0, 0, 0
	works.Put(w)
}

// demandLocked asks for the sync of seq. A client can spare a small part of the time between its
// requests, so one that sends seldom shares a sync with many, and one that is in a hurry never waits.
func (c *Client) demandLocked(seq journal.Seq) {
	store := c.broker.store
	if store.IsSynced(seq) {
		return
	}
	now := c.conn.Age()
	store.DemandSpaced(seq, (now-c.demanded)/8)
	c.demanded = now
}

// finishDeferred finishes deferred work that was gathered for the client outside its work.
func (c *Client) finishDeferred(later *deferredWork) {
	c.broker.finish(later)
	c.await(later.seq)
}

// await makes the client's next confirmation wait for the commit seq.
func (c *Client) await(seq journal.Seq) {
	for {
		old := c.seq.Load()
		if uint64(seq) <= old || c.seq.CompareAndSwap(old, uint64(seq)) {
			return
		}
	}
}

// awaitAllWrites makes the client's next confirmation wait for all that anybody has written so far.
func (c *Client) awaitAllWrites() { c.await(c.broker.store.Latest()) }
