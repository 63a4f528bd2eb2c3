package core

import (
	"sync"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/wakeup"
)

const (
	// maxFrameBytes bounds the control frames that wait for a client who does not read,
	// besides one that carries a message. They are never dropped, so past it the client is evicted.
	maxFrameBytes = 8 << 20

	// What an item and a Delivery take in memory.
	itemBytes     = 64
	deliveryBytes = 112

	// A mail's own memory is counted in steps of this many bytes, so that most deliveries update no counter.
	countStep = 4 << 10

	// pooledMailBytes bounds a mail that is kept for reuse.
	pooledMailBytes = 1 << 20
)

// A sendQueue is all that waits for one client's writer, in order. Client.mu guards it.
type sendQueue struct {
	batch     *sendBatch // nil while nothing waits
	withheld  []sendItem // deliveries that arose during Ahead
	ahead     int
	writing   bool          // a writer goroutine is running
	scheduled bool          // somebody's deferred work will wake it
	broken    bool          // nothing more can be written
	written   wakeup.Signal // fires when frames have been written, and when the writer ends

	// These need no lock.
	writes    atomic.Uint32 // odd during a write, and different after each piece of one
	copyBytes atomic.Int64  // its part of memory.copies

	topicBytes   int64 // of the messages that came through no queue
	frameBytes   int64
	offeredBytes int64
	sharers      int64 // other send queues with which it divides the bound on that
	window       int
	unacked      int

	// The consumers that declined for want of either of those, longest waiting first.
	wantBytes, wantWindow []*Consumer
}

type sendBatch struct {
	items  []sendItem
	frames []byte // of the control items, back to back

	deliveries int64
	counted    int64 // what it adds to the memory in use
	writing    int64 // and to memory.writing
}

func (m *sendBatch) size() int64 {
	return int64(cap(m.items))*itemBytes + m.deliveries*deliveryBytes + int64(cap(m.frames))
}

// count brings the memory in use up to date after the mail has grown.
func (m *sendBatch) count(mem *memory) {
	grown := m.size() - m.counted
	if grown < countStep {
		return
	}
	m.counted += grown
	mem.Add(grown)
	if m.deliveries > 0 { // what comes straight from topics is bounded by buffers
		m.writing += grown
		mem.writing.Add(grown)
	}
}

// recycle ends a mail that has been written.
func (m *sendBatch) recycle(mem *memory) {
	mem.Free(m.counted - m.writing)
	mem.addWriting(-m.writing)
	clear(m.items)
	*m = sendBatch{items: m.items[:0], frames: m.frames[:0]}
	if m.size() <= pooledMailBytes {
		sendBatches.Put(m)
	}
}

var sendBatches = sync.Pool{New: func() any { return new(sendBatch) }}

// A sendItem is a delivery from a queue, a message straight from a topic, or a control frame.
type sendItem struct {
	delivery *Delivery       // from a queue
	consumer *Consumer       // straight from a topic
	entry    entrylist.Entry // of either; for a frame, size alone is set, and id if it waits for other partitions
	seq      journal.Seq     // what a frame or a delivery waits for
}

func (it *sendItem) isFrame() bool { return it.delivery == nil && it.consumer == nil }

func (o *sendQueue) open() *sendBatch {
	if o.batch == nil {
		o.batch, _ = sendBatches.Get().(*sendBatch)
	}
	return o.batch
}

// addLocked queues a message and sees to it that the writer will be woken.
func (c *Client) addLocked(it sendItem, later *deferredWork) {
	o := &c.sendQueue
	if it.delivery == nil {
		o.topicBytes += heldBytes(&it.entry)
	}
	if o.ahead > 0 {
		o.withheld = append(o.withheld, it)
		return
	}
	m := o.open()
	m.items = append(m.items, it)
	if it.delivery != nil {
		m.deliveries++
	}
	m.count(&c.broker.memory)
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
	if o := &c.sendQueue; !o.writing && !o.scheduled {
		o.scheduled = true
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

func (c *Client) queueFrame(frame []byte, seq journal.Seq, confirms bool, later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.sendQueue
	if o.frameBytes > maxFrameBytes+2*c.broker.Limits().MessageSize && !o.broken {
		o.broken = true
		go c.Evict(ErrSlow) // the caller may hold locks that evict needs
	}
	if o.broken {
		return
	}
	m := o.open()
	m.frames = append(m.frames, frame...)
	o.frameBytes += int64(len(frame))
	if last := len(m.items) - 1; last < 0 || !m.items[last].isFrame() || m.items[last].seq != seq {
		m.items = append(m.items, sendItem{seq: seq})
	}
	en := &m.items[len(m.items)-1].entry
	en.Size += uint32(len(frame))
	if confirms && c.syncsNoted > 0 {
		en.ID = 1
	}
	m.count(&c.broker.memory)
	later.demand = max(later.demand, seq)
	c.scheduleWriterLocked(later)
}

// Ahead runs f. The frames that it sends or confirms go out before any delivery that arises meanwhile.
func (c *Client) Ahead(f func()) {
	c.mu.Lock()
	c.sendQueue.ahead++
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		o := &c.sendQueue
		o.ahead--
		release := o.ahead == 0 && len(o.withheld) > 0
		if release {
			m := o.open()
			m.items, o.withheld = append(m.items, o.withheld...), nil
			m.count(&c.broker.memory)
		}
		c.mu.Unlock()
		if release {
			c.wake()
		}
	}()
	f()
}

// wake starts the writer if there is work and none is running.
func (c *Client) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.sendQueue
	o.scheduled = false
	if o.batch != nil && !o.writing {
		o.writing = true
		go c.write()
	}
}

// SetWindow bounds the unacked deliveries of all the client's consumers together. Zero is no bound.
func (c *Client) SetWindow(n int) {
	var later deferredWork
	c.mu.Lock()
	c.sendQueue.window = n
	c.noteRoomLocked(&later)
	c.mu.Unlock()
	c.broker.finish(&later)
	if c.broker.cluster != nil {
		for _, k := range c.openConsumers() {
			if m := k.remote(); m != nil {
				m.tune()
			}
		}
	}
}

// reserve reports whether the client has room for one more delivery from k's
// queue, and takes it. If not, k is resumed when there is.
func (c *Client) reserve(k *Consumer, size uint32, needsAck bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.sendQueue
	if o.broken || c.closing {
		return false
	}
	switch {
	case needsAck && !o.windowOpen():
		o.wantWindow = append(o.wantWindow, k)
	case !c.takesBytesLocked():
		o.wantBytes = append(o.wantBytes, k)
	default:
		o.offeredBytes += int64(size) + itemBytes
		if needsAck {
			o.unacked++
		}
		return true
	}
	k.starved.Store(true)
	return false
}

func (o *sendQueue) windowOpen() bool { return o.window == 0 || o.unacked < o.window }

// takesBytesLocked reports whether queues may offer the client more.
func (c *Client) takesBytesLocked() bool {
	rules := c.broker.rules.Load()
	return c.sendQueue.offeredBytes*(1+c.sendQueue.sharers) < c.broker.memory.perClient(rules.SendBytes, rules)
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

// offeredBytes is what an entry from a queue counts for in a send queue.
func offeredBytes(en *entrylist.Entry) int64 { return int64(en.Size) + itemBytes }

// withhold keeps bytes counted after they are written to a connection, which takes any amount, until repay.
func (c *Client) withhold(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.offeredBytes += bytes
}

func (c *Client) repay(bytes int64, later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.offeredBytes -= bytes
	c.noteRoomLocked(later)
}

// takeCredit counts an unacked delivery that needed no reservation.
func (c *Client) takeCredit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.unacked++
}

func (c *Client) returnCredit(later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.unacked--
	if len(c.sendQueue.wantWindow) > 0 {
		c.noteRoomLocked(later)
	}
}

// noteRoomLocked sees to it that the starved consumers get the room that was just made.
func (c *Client) noteRoomLocked(later *deferredWork) {
	o := &c.sendQueue
	if n := len(later.resumable); len(o.wantBytes)+len(o.wantWindow) > 0 && (n == 0 || later.resumable[n-1] != c) {
		later.resumable = append(later.resumable, c)
	}
}

// resumeStarved gives each starved consumer a turn while there is room. One that
// starves again goes to the back, so that a deep queue holds up no other. The caller holds no lock.
func (c *Client) resumeStarved(later *deferredWork) {
	o := &c.sendQueue
	c.mu.Lock()
	defer c.mu.Unlock()
	for range len(o.wantBytes) + len(o.wantWindow) {
		var line *[]*Consumer
		switch {
		case len(o.wantWindow) > 0 && o.windowOpen():
			line = &o.wantWindow
		case len(o.wantBytes) > 0 && c.takesBytesLocked():
			line = &o.wantBytes
		default:
			return
		}
		k := (*line)[0]
		(*line)[0] = nil
		if len(*line) == 1 {
			*line = (*line)[:0] // so that a lone consumer starves without allocating
		} else {
			*line = (*line)[1:]
		}
		c.mu.Unlock()
		k.resume(later)
		c.mu.Lock()
	}
}
