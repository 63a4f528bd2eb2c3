package core

import (
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/wakeup"
)

// maxFrameBytes bounds the control frames that wait for a client who does not read,
// besides one that carries a message. They are never dropped, so past it the client is evicted.
const maxFrameBytes = 8 << 20

// A sendQueue is all that waits for one client's writer, in order. Client.mu guards it.
type sendQueue struct {
	batch *sendBatch // It is nil while nothing waits.
	begun *sendBatch // The writer has left this one to wait for a sync. It is the writer's alone.

	hold *deliveryHold // It is set while any call of HoldDeliveries runs.

	writing   bool // A writer is running, or waits for a sync.
	scheduled bool // Somebody's deferred work will start one.
	broken    bool // Nothing more can be written.

	// These three need no lock.
	writes    atomic.Uint32 // It is odd during a write, and different after each piece of one.
	copyBytes atomic.Int64  // It is this client's part of memory.copies.
	written   wakeup.Signal // It fires when frames have been written, and when the writer ends.

	// These count the waiting bytes of messages straight from topics, of control frames, and of deliveries from queues.
	topicBytes   int64
	frameBytes   int64
	offeredBytes int64

	window  int32 // It bounds unacked, unless it is zero.
	unacked int32

	starving *starving // It is nil until a consumer has declined a message for want of room.
}

type deliveryHold struct {
	calls int
	items []sendItem
}

// starving lists consumers by what they lack, longest waiting first.
type starving struct{ wantBytes, wantWindow []*Consumer }

func (q *sendQueue) open() *sendBatch {
	if q.batch == nil {
		q.batch, _ = sendBatches.Get().(*sendBatch)
	}
	return q.batch
}

// addLocked queues a message and sees to it that the writer will be woken.
func (c *Client) addLocked(it sendItem, later *deferredWork) {
	q := &c.sendQueue
	if it.delivery == nil {
		q.topicBytes += heldBytes(&it.entry)
	}
	if q.hold != nil {
		q.hold.items = append(q.hold.items, it)
		return
	}
	batch := q.open()
	grows := len(batch.items) == 0 || len(batch.items) == cap(batch.items)
	batch.items = append(batch.items, it)
	if it.delivery != nil {
		batch.deliveries++
	}
	if grows || it.delivery != nil {
		batch.count(&c.broker.memory)
	}
	c.scheduleWriterLocked(later)
}

// heldBytes returns the memory that an entry keeps in use.
func heldBytes(en *entrylist.Entry) int64 {
	if en.Message == nil {
		return 0
	}
	return int64(en.Size) + message.Overhead
}

func (c *Client) scheduleWriterLocked(later *deferredWork) {
	q := &c.sendQueue
	if !q.writing && !q.scheduled {
		q.scheduled = true
		later.writers = append(later.writers, c)
	}
}

// Send queues a copy of frame and wakes the writer. It waits for no sync of its
// own and for no parked publish, but it keeps its place behind what is queued.
func (c *Client) Send(frame []byte) {
	var later deferredWork
	c.queueFrame(frame, 0, false, &later)
	c.wake()
}

// queueFrame queues a copy of frame behind the commit seq. One that confirms waits for other partitions' syncs too.
func (c *Client) queueFrame(frame []byte, seq journal.Seq, confirms bool, later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.sendQueue
	if q.frameBytes > maxFrameBytes+2*c.broker.Limits().MessageSize && !q.broken {
		q.broken = true
		go c.Evict(ErrSlow) // The caller may hold locks that evict needs.
	}
	if q.broken {
		return
	}
	batch := q.open()
	batch.addFrame(frame, seq, confirms && c.cluster.syncsNoted > 0)
	q.frameBytes += int64(len(frame))
	batch.count(&c.broker.memory)
	later.demand = max(later.demand, seq)
	c.scheduleWriterLocked(later)
}

// HoldDeliveries runs f. The frames that f sends or replies with go out before any delivery that arises meanwhile.
func (c *Client) HoldDeliveries(f func()) {
	c.Wait() // What earlier requests deliver to this very client must not be held.
	c.mu.Lock()
	if c.sendQueue.hold == nil {
		c.sendQueue.hold = new(deliveryHold)
	}
	c.sendQueue.hold.calls++
	c.mu.Unlock()
	defer c.releaseDeliveries()
	f()
}

func (c *Client) releaseDeliveries() {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.sendQueue
	hold := q.hold
	hold.calls--
	if hold.calls > 0 {
		return
	}
	q.hold = nil
	if len(hold.items) == 0 {
		return
	}
	batch := q.open()
	batch.items = append(batch.items, hold.items...)
	batch.count(&c.broker.memory)
	c.wakeLocked()
}

// wake starts the writer if there is work and none is running.
func (c *Client) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wakeLocked()
}

func (c *Client) wakeLocked() {
	q := &c.sendQueue
	q.scheduled = false
	if q.batch == nil || q.writing {
		return
	}
	q.writing = true
	if q.topicBytes+q.offeredBytes >= streamBytes {
		go (*writerTask)(c).runAlone()
	} else {
		c.resumeWriter(q.batch.next())
	}
}

// deliver queues a delivery for which there is a reservation. The item has a hold
// of its own on the message, which it keeps in memory even if the delivery is recalled.
func (c *Client) deliver(d *Delivery, later *deferredWork) {
	it := sendItem{delivery: d, entry: d.entry, seq: d.queue.redelivery.seqFor(&d.entry)}
	if d.replayed != nil {
		it.entry = d.replayed.entry
	}
	if m := it.entry.Message; m != nil {
		c.broker.memory.Hold(m)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addLocked(it, later)
}
