package core

import (
	"runtime"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/sendqueue"
	"bridge/internal/prefetch"
	"bridge/internal/stack"
)

// This file fills a client's send queue, and has its writer run.

type (
	sendItem  = sendqueue.Item[Delivery, Consumer]
	sendBatch = sendqueue.Batch[Delivery, Consumer]
)

// Send queues a copy of frame and wakes the writer. It waits for no sync of its
// own and for no parked publish, but it keeps its place behind what is queued.
func (c *Client) Send(frame []byte) {
	var later deferredWork
	c.queueFrame(frame, 0, false, &later)
	c.wake()
}

// queueFrame queues a copy of frame behind the commit seq.
func (c *Client) queueFrame(frame []byte, seq journal.Seq, confirms bool, later *deferredWork) {
	start, err := c.sendQueue.AddFrame(frame, seq, confirms && c.syncsElsewhere())
	if err != nil {
		go c.Evict(err) // The caller may hold locks that evict needs.
	}
	later.demand = max(later.demand, seq)
	later.startIf(start, c)
}

// deliver queues a delivery for which there is a reservation. The item has a hold
// of its own on the message, which it keeps in memory even if the delivery is recalled.
func (c *Client) deliver(d *Delivery, later *deferredWork) {
	it := sendItem{Delivery: d, Entry: d.entry, Seq: d.queue.redelivery.SeqFor(d.entry.ID)}
	if d.replayed != nil {
		it.Entry = d.replayed.Entry
	}
	if m := it.Entry.Message; m != nil {
		c.broker.memory.Hold(m)
	}
	later.startIf(c.sendQueue.Add(&it, nil), c)
}

// push puts a topic's message straight into the send queue.
func (k *Consumer) push(en entrylist.Entry, later *deferredWork) {
	if k.buffer.Losing() {
		later.miss(k)
		return
	}
	c := k.client
	c.broker.memory.Hold(en.Message)
	later.fill(&k.buffer, &en)
	later.startIf(c.sendQueue.Add(&sendItem{Consumer: k, Entry: en}, &k.gate), c)
}

// HoldDeliveries runs f. The frames that f sends or replies with go out before any delivery that arises meanwhile.
func (c *Client) HoldDeliveries(f func()) {
	c.Wait() // What earlier requests deliver to this very client must not be held.
	c.sendQueue.Hold()
	defer func() {
		if c.sendQueue.Release() {
			c.wake()
		}
	}()
	f()
}

// AwaitWritten waits until the frames that were sent so far are written, which
// paces a long answer. It fails once the client is evicted. It is not for an Encoder.
func (c *Client) AwaitWritten() error { return c.sendQueue.AwaitFrames(c.conn.Context, c.wake) }

// wake starts the writer if there is work and none is running.
func (c *Client) wake() {
	switch work, start := c.sendQueue.Start(); {
	case !start:
	case work.Bytes >= streamBytes:
		go (*writerTask)(c).runAlone()
	case work.Delivery && c.conn.Info.Scheduler == nil && c.broker.store.IsSynced(work.Seq):
		go (*writerTask)(c).runBehindOthers()
	default:
		c.resumeWriter(work)
	}
}

// A writerTask is a client as its Scheduler and the journal see it.
type writerTask Client

// resumeWriter has the client's writer run once the commit is synced that next waits for. Until then it needs no goroutine.
func (c *Client) resumeWriter(next sendqueue.Work) {
	store := c.broker.store
	if !next.Frame {
		store.Demand(next.Seq) // A confirmation's is demanded by Flush.
	}
	if !store.Notify(next.Seq, (*writerTask)(c)) {
		(*writerTask)(c).Synced()
	}
}

func (t *writerTask) Synced() {
	if s := t.conn.Info.Scheduler; s != nil {
		s.Schedule(t)
	} else {
		go t.runAlone()
	}
}

// runBehindOthers lets the readers that can run go first. A queue's next messages are likely among
// what they bring, and can then share the write. A new goroutine would otherwise run before all others.
func (t *writerTask) runBehindOthers() {
	runtime.Gosched()
	t.runAlone()
}

func (t *writerTask) runAlone() {
	stack.Grow()
	t.Run()
}

func (t *writerTask) Prefetch(level int) {
	if level == 0 {
		prefetch.Value(t)
	}
}

func (t *writerTask) Run() {
	c := (*Client)(t)
	w, _ := writers.Get().(*writer)
	w.client = c
	next, waits := w.run()
	w.client, w.direct, w.seen, w.seq = nil, Delivery{}, visibility{}, 0
	writers.Put(w)
	if waits {
		c.resumeWriter(next)
	}
}
