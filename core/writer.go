package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"

	"bridge/core/internal/gather"
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/sendqueue"
)

const (
	// writeBytes is about the most that one write carries. What is in that write counts as on the wire.
	writeBytes = 128 << 10

	// streamBytes is what is worth a goroutine of its own to write, and so another core.
	streamBytes = 32 << 10

	// pooledBufferBytes bounds a buffer that is kept for the next write.
	pooledBufferBytes = 2 * writeBytes
)

// A Buffer gathers the frames of one write. Append to its B, or Share a body with it.
type Buffer = gather.Buffer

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
	direct Delivery // stands for each message that came through no queue
	page   sendqueue.Page
	seen   visibility
	most   int // the bytes at which it writes what it has gathered

	// These are due once the buffer is written.
	gathered    int
	written     []settlement
	refused     []settlement
	buffer      *buffer // the last one that a message came from, and its bytes
	bufferBytes int64
	held        []*Message // whose bodies the buffer may share
	memory      int64
	done        sendqueue.Bytes
	messages    int64
	bytes       int64
}

// visibility remembers the last topic that the user was found to be allowed to see.
type visibility struct {
	rules *policy.Rules
	topic string
}

var writers = sync.Pool{New: func() any { return new(writer) }}

// run writes until nothing is left, or says which sync the rest has to wait for.
func (w *writer) run() (next sendqueue.Work, waits bool) {
	c := w.client
	for first := true; !waits; first = false {
		var batch *sendBatch
		batch, w.broken = c.sendQueue.Next()
		if batch == nil {
			break
		}
		if !first {
			c.conn.Yield() // There may be no end to a busy client's batches.
		}
		w.drain(batch)
		next, waits = c.sendQueue.Leave(batch)
	}
	return next, waits
}

// drain writes a batch's items, up to the first that it is better to wait for with no goroutine.
func (w *writer) drain(batch *sendBatch) {
	store := w.client.broker.store
	w.adapt()
	for rest := batch.Rest(); len(rest) > 0; rest = rest[1:] {
		it := &rest[0]
		if it.Seq != 0 && !w.broken && w.page.Empty() && store.WillSync(it.Seq) {
			break
		}
		if it.IsFrame() {
			frames, elsewhere := batch.TakeFrames()
			w.gatherFrames(frames, it.Seq, elsewhere)
		} else {
			w.gather(rest)
			w.gathered += int(it.Entry.Size)
		}
		batch.Advance()
		if w.gathered >= w.most || len(w.out.B) >= w.most {
			w.client.conn.Yield()
			w.flush()
			w.adapt()
		}
	}
	w.flush()
	w.page.Release(&w.client.broker.disk.Loader)
}

// gatherFrames adds control frames to the write, once what they wait for is synced.
func (w *writer) gatherFrames(frames []byte, seq journal.Seq, elsewhere bool) {
	w.await(seq)
	if elsewhere {
		w.awaitElsewhere()
	}
	w.out.B = append(w.out.B, frames...)
	w.done.Frames += int64(len(frames))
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
	large := it.Entry.Size >= loader.LargeBytes
	if c := w.client; large && !c.conn.Info.SharesBodies && c.socket.To != io.Discard {
		w.flush() // or it could wait for its own last copy
		c.conn.Yield()
		c.socket.ReserveCopy(c.conn.Context, int64(it.Entry.Size), &b.memory)
	}
	w.await(it.Seq)
	m := w.message(items)
	loaded := it.Entry.Message == nil
	if m != nil && loaded && large {
		b.memory.Hold(m)
	}
	if it.Delivery != nil {
		w.fromQueue(it, m)
	} else {
		w.done.Topics += sendqueue.HeldBytes(&it.Entry)
		w.fromTopic(it, m)
	}
	it.Entry.Message = nil
	switch {
	case m == nil || loaded && !large:
	case len(m.Body) < gather.ShareBytes:
		w.memory += message.Unhold(m)
	case loaded && !b.memory.Fits(0, b.rules.Load().LoadedMemory) && gather.LeaveOnDisk(&w.out, m, b.disk.Loader.JournalOf(it.Entry.Flags), w.client.socket.To):
		b.memory.Release(m)
	default:
		w.held = append(w.held, m)
	}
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
	w.client.conn.Yield()
	if err := store.Wait(context.Background(), seq); err != nil {
		w.fail(err)
	}
}

// message returns the first item's message, once it may be seen. If that is on
// disk, those of the next items are loaded with it.
func (w *writer) message(items []sendItem) *Message {
	m := items[0].Entry.Message
	if m == nil {
		if w.page.Empty() {
			w.load(items)
		}
		m = w.page.Take()
	}
	if m != nil {
		w.await(journal.Seq(message.HiddenUntil(m)))
	}
	return m
}

func (w *writer) load(items []sendItem) {
	c := w.client
	sendqueue.Select(&w.page, items, w.most)
	if w.broken {
		return
	}
	c.conn.Yield()
	if err := w.page.Load(&c.broker.disk.Loader); err != nil {
		c.broker.log.Error("cannot read a message", "client", c.conn.Info.Name, "error", err)
	}
}

// fromQueue is the pre-write check for a delivery. A purge, or its expiry, may have
// recalled it while it waited; from here on it is on the wire.
func (w *writer) fromQueue(it *sendItem, m *Message) {
	d := it.Delivery
	w.done.Offered += sendqueue.OfferedBytes(it.Entry.Size)
	if w.broken || !d.state.CompareAndSwap(offered, sent) {
		return
	}
	s := settlement{delivery: d}
	switch {
	case m == nil:
		s.outcome = unreadable
	case d.pin == 0 && it.Entry.Expired():
		s.outcome = expiredUnsent
	case d.pin == 0 && d.queue.kind == kind.Backlog && !w.maySee(m.To):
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
	k := it.Consumer
	if w.buffer != &k.buffer {
		w.creditBuffer()
		w.buffer = &k.buffer
	}
	w.bufferBytes += bufferBytes(&it.Entry)
	var reason Reason
	switch {
	case m == nil || w.broken || k.closed.Load():
	case it.Entry.Expired():
		reason = Expired
	default:
		w.direct.consumer, w.direct.entry = k, it.Entry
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
	if c.conn.Authorize(ActionSubscribe, to) != nil {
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
	if err = d.consumer.terms.encoder.Encode(&w.out, d); err == nil {
		w.messages++
		w.bytes += int64(len(m.Body))
	}
	return err
}

func (w *writer) fail(err error) {
	c := w.client
	w.broken = true
	c.sendQueue.Break()
	c.Evict(err)
}

// flush writes the buffer and then settles what it held.
func (w *writer) flush() {
	c, b := w.client, w.client.broker
	if !w.broken && (len(w.out.B) > 0 || gather.Shares(&w.out)) {
		if err := w.send(); err != nil {
			w.fail(err)
		}
	}
	c.socket.ReleaseCopy(&b.memory)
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

	if w.done != (sendqueue.Bytes{}) {
		w.resumeIf(c.sendQueue.Written(w.done), c)
	}
	c.conn.CountSent(w.messages, w.bytes)
	b.finish(&w.deferredWork)
	w.written, w.refused = w.written[:0], w.refused[:0]
	w.gathered, w.memory, w.done, w.messages, w.bytes = 0, 0, sendqueue.Bytes{}, 0, 0
}

func (w *writer) creditBuffer() {
	if w.buffer != nil {
		w.buffer.Empty(w.bufferBytes)
		w.buffer, w.bufferBytes = nil, 0
	}
}

// send writes the buffer to the client.
func (w *writer) send() error {
	c := w.client
	if store := c.broker.store; !store.IsSynced(c.pinSeq) {
		c.conn.Yield()
		if err := store.Wait(context.Background(), c.pinSeq); err != nil {
			return err
		}
	}
	if err := c.broker.checkOwned(); err != nil {
		return err
	}
	if c.conn.Evicted() {
		c.socket.LimitWrites()
	}
	if c.Traced() && c.conn.Info.Describe != nil {
		c.traceWrite(&w.out)
	}
	if gather.Shares(&w.out) {
		c.conn.Yield() // Large bodies take long, and may be on disk.
	}
	return c.socket.Write(&w.out, &c.broker.memory)
}

// traceWrite describes the frames of one write. They are cut where a body is shared, so that no body is copied or loaded.
func (c *Client) traceWrite(out *Buffer) {
	for frames := range gather.Unshared(out) {
		for _, text := range c.conn.Info.Describe(bytes.Clone(frames)) {
			c.Trace(ToClient, text)
		}
	}
}
