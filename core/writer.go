package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/gather"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/internal/stack"
)

const (
	// writeBytes is about the most that one write carries. What is in that write counts as on the wire.
	writeBytes = 128 << 10

	// streamBytes is what is worth a goroutine of its own to write, and so another core.
	streamBytes = 32 << 10

	// pooledBufferBytes bounds a buffer that is kept for the next write.
	pooledBufferBytes = 2 * writeBytes

	// closeTimeout is how long a closing client's writes may take.
	closeTimeout = time.Second
)

// An Encoder turns deliveries into one protocol's frames.
type Encoder interface {
	// Encode appends d's frame to out. It runs on the client's writer, after the
	// pre-write check, holding no lock. It may append nothing, and it may block if the client has no Scheduler.
	// An error means that this consumer can never take the message. It wraps
	// ErrTooLarge if that is only because the client has asked for smaller ones.
	Encode(out *Buffer, d *Delivery) error
}

// A writer empties one client's send queue.
type writer struct {
	deferredWork
	client *Client
	out    Buffer
	broken bool
	direct Delivery          // stands for each message that came through no queue
	paged  []entrylist.Entry // loaded for the items that come next
	seen   visibility
	most   int // the bytes at which it writes what it has gathered

	pagedBytes int64 // what the last load adds to memory.writing

	// These are due once the buffer is written.
	gathered     int
	written      []settlement
	refused      []settlement
	buffer       *buffer // the last one that a message came from, and its bytes
	bufferBytes  int64
	held         []*Message // whose bodies the buffer may share
	memory       int64
	topicBytes   int64
	offeredBytes int64
	frameBytes   int64
	messages     int64
	bytes        int64
}

// visibility remembers the last topic that the user was found to be allowed to see.
type visibility struct {
	rules *policy.Rules
	topic string
}

var writers = sync.Pool{New: func() any { return new(writer) }}

// A writerTask is a client as its Scheduler and the journal see it.
type writerTask Client

// resumeWriter has the client's writer run once the commit is synced that next waits for. Until then it needs no goroutine.
func (c *Client) resumeWriter(next *sendItem) {
	store := c.broker.store
	if !next.isFrame() {
		store.Demand(next.seq) // A confirmation's is demanded by Flush.
	}
	if !store.Notify(next.seq, (*writerTask)(c)) {
		(*writerTask)(c).Synced()
	}
}

func (t *writerTask) Synced() {
	if s := t.info.Scheduler; s != nil {
		s.Schedule(t)
	} else {
		go t.runAlone()
	}
}

func (t *writerTask) runAlone() {
	stack.Grow()
	t.Run()
}

func (t *writerTask) Run() {
	c := (*Client)(t)
	w, _ := writers.Get().(*writer)
	w.client = c
	waiting := w.run()
	w.client, w.direct, w.seen, w.seq = nil, Delivery{}, visibility{}, 0
	writers.Put(w)
	if waiting != nil {
		c.resumeWriter(waiting)
	}
}

// run writes until nothing is left, or returns the item that has to wait for a sync.
func (w *writer) run() (waiting *sendItem) {
	c := w.client
	for m, first := w.next(), true; m != nil; m, first = w.next(), false {
		if !first {
			c.yield() // There may be no end to a busy client's batches.
		}
		w.drain(m)
		if m.itemsDone < len(m.items) {
			c.sendQueue.begun = m
			return m.next()
		}
		m.recycle(&c.broker.memory)
	}
	return nil
}

// next takes all that waits, or ends the writer.
func (w *writer) next() *sendBatch {
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.sendQueue
	w.broken = q.broken
	m := q.begun
	if m != nil {
		q.begun = nil
		return m
	}
	m, q.batch = q.batch, nil
	if m == nil {
		q.writing = false
		q.written.Fire()
	}
	return m
}

// drain writes m's items, up to the first that it is better to wait for with no goroutine.
func (w *writer) drain(m *sendBatch) {
	store := w.client.broker.store
	w.adapt()
	for ; m.itemsDone < len(m.items); m.itemsDone++ {
		it := m.next()
		if it.seq != 0 && !w.broken && len(w.paged) == 0 && store.WillSync(it.seq) {
			break
		}
		if it.isFrame() {
			frames, elsewhere := m.takeRun()
			w.gatherFrames(frames, it.seq, elsewhere)
		} else {
			w.gather(m.items[m.itemsDone:])
			w.gathered += int(it.entry.Size)
		}
		if w.gathered >= w.most || len(w.out.B) >= w.most {
			w.client.yield()
			w.flush()
			w.adapt()
		}
	}
	w.flush()
	w.countPaged(0)
}

// gatherFrames adds control frames to the write, once what they wait for is synced.
func (w *writer) gatherFrames(frames []byte, seq journal.Seq, elsewhere bool) {
	w.await(seq)
	if elsewhere {
		w.awaitElsewhere()
	}
	w.out.B = append(w.out.B, frames...)
	w.frameBytes += int64(len(frames))
	w.gathered += len(frames)
}

// adapt sets the size of the next write.
func (w *writer) adapt() {
	b := w.client.broker
	w.most = int(b.memory.PerClient(writeBytes, b.rules.Load()))
	if len(w.out.B) == 0 && cap(w.out.B) > 2*w.most {
		w.out.B = nil
	}
}

// gather encodes the first item's message.
func (w *writer) gather(items []sendItem) {
	b, it := w.client.broker, &items[0]
	large := it.entry.Size >= largeBytes
	if c := w.client; large && !c.info.SharesBodies && c.w != io.Discard {
		w.reserveCopy(int64(it.entry.Size))
	}
	w.await(it.seq)
	m := w.message(items)
	loaded := it.entry.Message == nil
	if m != nil && loaded && large {
		b.memory.Hold(m)
	}
	if it.delivery != nil {
		w.fromQueue(it, m)
	} else {
		w.topicBytes += heldBytes(&it.entry)
		w.fromTopic(it, m)
	}
	it.entry.Message = nil
	switch {
	case m == nil || loaded && !large:
	case len(m.Body) < gather.ShareBytes:
		w.memory += message.Unhold(m)
	case loaded && !b.memory.Fits(0, b.rules.Load().LoadedMemory) && gather.LeaveOnDisk(&w.out, m, b.volumeOf(it.entry.Flags).Journal, w.client.w):
		b.memory.Release(m)
	default:
		w.held = append(w.held, m)
	}
}

// reserveCopy makes room for a large message that the encoder is going to copy.
func (w *writer) reserveCopy(bytes int64) {
	w.flush() // or it could wait for its own last copy
	c := w.client
	c.yield()
	c.broker.memory.ReserveCopy(c.ctx, bytes)
	c.sendQueue.copyBytes.Store(bytes)
}

// await returns once a commit is synced.
func (w *writer) await(seq journal.Seq) {
	if seq != 0 {
		w.awaitSync(seq)
	}
}

// awaitSync writes what is ready before it waits.
func (w *writer) awaitSync(seq journal.Seq) {
	store := w.client.broker.store
	if w.broken || store.IsSynced(seq) {
		return
	}
	w.flush()
	w.client.yield()
	if err := store.Wait(context.Background(), seq); err != nil {
		w.fail(err)
	}
}

// awaitElsewhere is await for what went to other partitions.
func (w *writer) awaitElsewhere() {
	if w.broken {
		return
	}
	w.flush()
	if err := w.client.syncElsewhere(); err != nil {
		w.fail(err)
	}
}

// message returns the first item's message, once it may be seen. If that is on
// disk, those of the next items are loaded with it.
func (w *writer) message(items []sendItem) *Message {
	m := items[0].entry.Message
	if m == nil {
		if len(w.paged) == 0 {
			w.load(items)
		}
		m, w.paged[0].Message, w.paged = w.paged[0].Message, nil, w.paged[1:]
	}
	if m != nil {
		w.await(journal.Seq(message.HiddenUntil(m)))
	}
	return m
}

func (w *writer) load(items []sendItem) {
	var size int64
	w.paged = make([]entrylist.Entry, 0, min(len(items), loadEntries, w.most/message.Overhead))
	for i := 0; i < len(items) && len(w.paged) < cap(w.paged) && size < int64(w.most); i++ {
		it := &items[i]
		if it.isFrame() || it.entry.Message != nil {
			continue
		}
		if it.entry.Size >= largeBytes { // it is loaded and counted by itself
			if len(w.paged) == 0 {
				w.paged = append(w.paged, it.entry)
			}
			break
		}
		w.paged = append(w.paged, it.entry)
		size += int64(it.entry.Size) + message.Overhead
	}
	if w.broken {
		return
	}
	w.countPaged(size)
	w.client.yield()
	if err := w.client.broker.load(w.paged); err != nil {
		w.client.broker.log.Error("cannot read a message", "client", w.client.info.Name, "error", err)
	}
}

func (w *writer) countPaged(bytes int64) {
	w.client.broker.memory.AddWriting(bytes - w.pagedBytes)
	w.pagedBytes = bytes
}

// fromQueue is the pre-write check for a delivery. A purge, or its expiry, may have
// recalled it while it waited; from here on it is on the wire.
func (w *writer) fromQueue(it *sendItem, m *Message) {
	d := it.delivery
	w.offeredBytes += offeredBytes(&it.entry)
	if w.broken || !d.state.CompareAndSwap(offered, sent) {
		return
	}
	s := settlement{delivery: d}
	switch {
	case m == nil:
		s.outcome = unreadable
	case d.pin == 0 && it.entry.Expired():
		s.outcome = expiredUnsent
	case d.pin == 0 && d.queue.kind == backlogKind && !w.maySee(m.To):
		s.outcome = forbidden
	default:
		err := w.encode(d, m)
		if err == nil {
			if !d.needsAck {
				w.written = append(w.written, s)
			}
			return
		}
		if errors.Is(err, errClientClosed) && d.needsAck {
			return // the message is not at fault, and comes back with the others
		}
		s.outcome, s.detail = undeliverable, err.Error()
		if errors.Is(err, ErrTooLarge) {
			s.outcome = oversized
		}
	}
	w.refused = append(w.refused, s)
}

// fromTopic is the pre-write check for a message that came through no queue.
func (w *writer) fromTopic(it *sendItem, m *Message) {
	k := it.consumer
	if w.buffer != &k.buffer {
		w.creditBuffer()
		w.buffer = &k.buffer
	}
	w.bufferBytes += bufferBytes(&it.entry)
	var reason Reason
	switch {
	case m == nil || w.broken || k.closed.Load():
	case it.entry.Expired():
		reason = Expired
	default:
		w.direct.consumer, w.direct.entry = k, it.entry
		if w.encode(&w.direct, m) != nil {
			reason = Undeliverable
		}
		w.direct.entry.Message = nil
	}
	if b := w.client.broker; reason != "" {
		b.deadLetterUnqueued(m, reason, b.rules.Load().TopicRule(m.To.Name).Over(Policy{}).DeadStore, &w.deferredWork)
	}
}

// maySee repeats the check that was made when the message entered the backlog,
// because permissions can have changed since.
func (w *writer) maySee(to Address) bool {
	c := w.client
	now := visibility{c.broker.rules.Load(), to.Name}
	if now.rules.Permissions == nil || now == w.seen {
		return true
	}
	if c.authorize(ActionSubscribe, to) != nil {
		return to.Queue && message.BacklogPrefix(to.Name) != "" // it was deposited in an inbox
	}
	w.seen = now
	return true
}

// encode leaves the buffer as it was if the encoder fails. One that panics breaks only its own client.
func (w *writer) encode(d *Delivery, m *Message) (err error) {
	before := gather.End(&w.out)
	defer func() {
		d.message = nil
		if err != nil {
			gather.Truncate(&w.out, before)
		}
		if cause := recover(); cause != nil {
			w.client.broker.log.Error("an encoder panicked", "cause", cause, "stack", string(debug.Stack()))
			w.fail(fmt.Errorf("encoding message %d: %v", m.ID, cause))
		}
	}()
	d.message = m
	if err = d.consumer.options.Encoder.Encode(&w.out, d); err == nil {
		w.messages++
		w.bytes += int64(len(m.Body))
	}
	return err
}

func (w *writer) fail(err error) {
	c := w.client
	w.broken = true
	c.mu.Lock()
	c.sendQueue.broken = true
	c.mu.Unlock()
	c.Evict(err)
}

// flush writes the buffer and then settles what it held.
func (w *writer) flush() {
	c, b := w.client, w.client.broker
	if !w.broken && (len(w.out.B) > 0 || gather.Shares(&w.out)) {
		bytes := int64(cap(w.out.B))
		b.memory.AddWriting(bytes)
		err := w.send()
		b.memory.AddWriting(-bytes)
		if err != nil {
			w.fail(err)
		}
	}
	if bytes := c.sendQueue.copyBytes.Load(); bytes > 0 {
		c.sendQueue.copyBytes.Store(0)
		b.memory.ReleaseCopies(bytes)
	}
	for _, m := range w.held {
		w.memory += message.Unhold(m)
	}
	clear(w.held)
	w.held = w.held[:0]
	gather.Truncate(&w.out, gather.Position{})
	if cap(w.out.B) > pooledBufferBytes {
		w.out.B = nil
	}
	for i := 0; w.broken && i < len(w.written); i++ {
		w.written[i].outcome = returned
	}
	w.written = append(w.written, w.refused...)
	settleAll(w.written, &w.deferredWork)
	clear(w.written)
	clear(w.refused)
	w.creditBuffer()
	b.memory.Free(w.memory)

	if w.frameBytes+w.offeredBytes+w.topicBytes > 0 {
		c.mu.Lock()
		c.sendQueue.topicBytes -= w.topicBytes
		c.sendQueue.frameBytes -= w.frameBytes
		c.sendQueue.offeredBytes -= w.offeredBytes
		if w.offeredBytes > 0 {
			c.noteRoomLocked(&w.deferredWork)
		}
		c.mu.Unlock()
		c.sendQueue.written.Fire()
	}
	if w.messages > 0 {
		c.sent.Add(w.messages)
		c.traffic.sent.Add(w.messages)
		c.traffic.sentBytes.Add(w.bytes)
	}
	b.finish(&w.deferredWork)
	w.written, w.refused = w.written[:0], w.refused[:0]
	w.gathered, w.memory, w.offeredBytes, w.frameBytes, w.messages, w.bytes, w.topicBytes = 0, 0, 0, 0, 0, 0, 0
}

func (w *writer) creditBuffer() {
	if w.buffer != nil {
		w.buffer.Empty(w.bufferBytes)
		w.buffer, w.bufferBytes = nil, 0
	}
}

// limitWrites keeps a peer that does not read from holding up a client's end.
func (c *Client) limitWrites() {
	if conn, ok := c.w.(interface{ SetWriteDeadline(time.Time) error }); ok {
		_ = conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // if this fails, so does the write
	}
}

// finishWriting waits for the writer to write what is left, and lets nothing follow.
func (c *Client) finishWriting() {
	c.limitWrites()
	c.awaitIdle(func(o *sendQueue) { o.broken = true })
}

// awaitIdle waits until all that is queued has been written, and runs then before anything can follow.
func (c *Client) awaitIdle(then func(*sendQueue)) {
	for {
		written := c.sendQueue.written.Next()
		c.wake()
		c.mu.Lock()
		o := &c.sendQueue
		writing, done := o.writing, !o.writing && o.batch == nil
		if done {
			then(o)
		}
		c.mu.Unlock()
		if done {
			return
		}
		if writing {
			<-written
		}
	}
}

// AwaitWritten waits until the frames that were sent so far are written, which
// paces a long answer. It fails once the client is evicted. It is not for an Encoder.
func (c *Client) AwaitWritten() error {
	for {
		written := c.sendQueue.written.Next()
		c.wake()
		c.mu.Lock()
		waiting := c.sendQueue.frameBytes > 0
		c.mu.Unlock()
		if err := context.Cause(c.ctx); err != nil || !waiting {
			return err
		}
		select {
		case <-written:
		case <-c.ctx.Done():
		}
	}
}
