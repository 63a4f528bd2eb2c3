package core

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// writeBytes is about the most that one write carries. What is in that write counts as on the wire.
	writeBytes = 128 << 10

	// shareBytes is the size from which a body is worth its own part of a vectored write.
	shareBytes = 16 << 10

	// farewell is how long a closing client's writes may take.
	farewell = time.Second
)

// An Encoder turns deliveries into one protocol's frames.
type Encoder interface {
	// Encode appends d's frame to out. It runs on the client's writer, after the
	// last gate, holding no lock. It may append nothing, and it may block.
	// An error means that this consumer can never take the message.
	Encode(out *Buffer, d *Delivery) error
}

// A Buffer gathers the frames of one write.
type Buffer struct {
	B []byte // append to it

	vectored bool
	shared   []sharedPart
}

type sharedPart struct {
	at   int // its place in B
	data []byte
}

// Share appends p, which must never change, without copying it if it is large.
func (b *Buffer) Share(p []byte) {
	if b.vectored && len(p) >= shareBytes {
		b.shared = append(b.shared, sharedPart{len(b.B), p})
	} else {
		b.B = append(b.B, p...)
	}
}

// A writer empties one client's outbox.
type writer struct {
	errands
	client *Client
	out    Buffer
	broken bool
	direct Delivery // stands for each message that came through no queue
	paged  []entry  // loaded for the items that come next
	seen   visibility

	// These are due once the buffer is written.
	gathered     int
	written      []settlement
	refused      []settlement
	buffer       *buffer // the last one that a message came from, and its bytes
	bufferBytes  int64
	memory       int64
	offeredBytes int64
	frameBytes   int64
	messages     int64
	bytes        int64
}

// visibility remembers the last topic that the user was found to be allowed to see.
type visibility struct {
	rules *rulebook
	topic string
}

var writers = sync.Pool{New: func() any { return new(writer) }}

func (c *Client) write() {
	w, _ := writers.Get().(*writer)
	w.client = c
	_, w.out.vectored = c.w.(*net.TCPConn)
	for m := w.next(); m != nil; m = w.next() {
		w.drain(m)
		clear(m.items)
		m.items, m.frames = m.items[:0], m.frames[:0]
		mails.Put(m)
	}
	w.client, w.direct, w.seen, w.ticket = nil, Delivery{}, visibility{}, 0
	writers.Put(w)
}

// next takes all that waits, or ends the writer.
func (w *writer) next() *mail {
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.outbox.mail
	c.outbox.mail, w.broken = nil, c.outbox.broken
	if m == nil {
		c.outbox.writing = false
		c.outbox.written.fire()
	}
	return m
}

func (w *writer) drain(m *mail) {
	frames := m.frames
	for i := range m.items {
		it := &m.items[i]
		switch {
		case it.isFrame():
			if w.await(it.ticket); it.entry.id != 0 {
				w.awaitElsewhere()
			}
			w.out.B, frames = append(w.out.B, frames[:it.entry.size]...), frames[it.entry.size:]
			w.frameBytes += int64(it.entry.size)
		case it.delivery != nil:
			w.fromQueue(it, w.message(m.items[i:]))
		default:
			w.fromTopic(it, w.message(m.items[i:]))
		}
		if w.gathered += int(it.entry.size); w.gathered >= writeBytes || len(w.out.B) >= writeBytes {
			w.flush()
		}
	}
	w.flush()
}

// await writes what is ready, and then waits for a sync.
func (w *writer) await(t ticket) {
	store := w.client.broker.store
	if w.broken || store.safe(t) {
		return
	}
	w.flush()
	if err := store.wait(context.Background(), t); err != nil {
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
func (w *writer) message(items []item) *Message {
	m := items[0].entry.msg
	if m == nil {
		if len(w.paged) == 0 {
			w.load(items)
		}
		m, w.paged[0].msg, w.paged = w.paged[0].msg, nil, w.paged[1:]
	}
	if m != nil {
		w.await(m.ticket)
	}
	return m
}

func (w *writer) load(items []item) {
	var size uint32
	w.paged = make([]entry, 0, min(len(items), loadEntries))
	for i := 0; i < len(items) && len(w.paged) < loadEntries && size < loadBytes; i++ {
		if it := &items[i]; !it.isFrame() && it.entry.msg == nil {
			w.paged, size = append(w.paged, it.entry), size+it.entry.size
		}
	}
	if w.broken {
		return
	}
	if err := w.client.broker.load(w.paged); err != nil {
		w.client.broker.log.Error("cannot read a message", "client", w.client.info.Name, "error", err)
	}
}

// fromQueue is the last gate for a delivery. A purge, or its expiry, may have
// recalled it while it waited; from here on it is on the wire.
func (w *writer) fromQueue(it *item, m *Message) {
	d := it.delivery
	w.offeredBytes += it.entry.offeredBytes()
	if w.broken || !d.state.CompareAndSwap(offered, sent) {
		return
	}
	s := settlement{delivery: d}
	switch {
	case m == nil:
		s.outcome = unreadable
	case d.pin == 0 && it.entry.expired():
		s.outcome = late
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
	}
	w.refused = append(w.refused, s)
}

// fromTopic is the last gate for a message that came through no queue.
func (w *writer) fromTopic(it *item, m *Message) {
	k := it.consumer
	if w.buffer != &k.buffer {
		w.relieve()
		w.buffer = &k.buffer
	}
	w.bufferBytes += it.entry.bufferBytes()
	var reason Reason
	switch {
	case m == nil || w.broken || k.closed.Load():
	case it.entry.expired():
		reason = Expired
	default:
		w.direct.consumer, w.direct.entry = k, it.entry
		if w.encode(&w.direct, m) != nil {
			reason = Undeliverable
		}
	}
	if b := w.client.broker; reason != "" {
		b.lose(m, reason, b.rules.Load().topicRule(m.To.Name).over(Policy{}).DeadStore, &w.errands)
	}
	if it.entry.msg != nil {
		w.memory += m.letGo()
	}
}

func (en *entry) expired() bool { return en.deadline != 0 && en.deadline.passed(Now()) }

// maySee repeats the check that was made when the message entered the backlog,
// because permissions can have changed since.
func (w *writer) maySee(to Address) bool {
	c := w.client
	now := visibility{c.broker.rules.Load(), to.Name}
	if now.rules.Permissions == nil || now == w.seen {
		return true
	}
	if c.authorize(ActionSubscribe, to) != nil {
		return false
	}
	w.seen = now
	return true
}

// encode leaves the buffer as it was if the encoder fails. One that panics breaks only its own client.
func (w *writer) encode(d *Delivery, m *Message) (err error) {
	length, shared := len(w.out.B), len(w.out.shared)
	defer func() {
		if d.message = nil; err != nil {
			w.out.B, w.out.shared = w.out.B[:length], w.out.shared[:shared]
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
	c.outbox.broken = true
	c.mu.Unlock()
	c.Evict(err)
}

// flush writes the buffer and then settles what it held.
func (w *writer) flush() {
	c, b := w.client, w.client.broker
	if !w.broken && len(w.out.B)+len(w.out.shared) > 0 {
		if err := w.send(); err != nil {
			w.fail(err)
		}
	}
	clear(w.out.shared)
	if w.out.B, w.out.shared = w.out.B[:0], w.out.shared[:0]; cap(w.out.B) > 32*writeBytes {
		w.out.B = nil
	}
	for i := 0; w.broken && i < len(w.written); i++ {
		w.written[i].outcome = returned
	}
	w.written = append(w.written, w.refused...)
	settleAll(w.written, &w.errands)
	clear(w.written)
	clear(w.refused)
	w.relieve()
	b.memory.free(w.memory)

	if w.frameBytes+w.offeredBytes > 0 {
		c.mu.Lock()
		c.outbox.frameBytes -= w.frameBytes
		if c.outbox.offeredBytes -= w.offeredBytes; w.offeredBytes > 0 {
			c.feed(&w.errands)
		}
		c.mu.Unlock()
		c.outbox.written.fire()
	}
	if w.messages > 0 {
		c.sent.Add(w.messages)
		c.traffic.sent.Add(w.messages)
		c.traffic.sentBytes.Add(w.bytes)
	}
	b.finish(&w.errands)
	w.written, w.refused = w.written[:0], w.refused[:0]
	w.gathered, w.memory, w.offeredBytes, w.frameBytes, w.messages, w.bytes = 0, 0, 0, 0, 0, 0
}

func (w *writer) relieve() {
	if w.buffer != nil {
		w.buffer.empty(w.bufferBytes)
		w.buffer, w.bufferBytes = nil, 0
	}
}

func (w *writer) send() error {
	c := w.client
	if store := c.broker.store; !store.safe(c.pinTicket) {
		if err := store.wait(context.Background(), c.pinTicket); err != nil {
			return err
		}
	}
	if err := c.broker.checkOwned(); err != nil {
		return err
	}
	if c.evicted.Load() {
		c.limitWrites()
	}
	if len(w.out.shared) == 0 {
		_, err := c.w.Write(w.out.B)
		return err
	}
	parts, from := make(net.Buffers, 0, 2*len(w.out.shared)+1), 0
	for _, s := range w.out.shared {
		parts, from = append(parts, w.out.B[from:s.at], s.data), s.at
	}
	parts = append(parts, w.out.B[from:])
	_, err := parts.WriteTo(c.w)
	return err
}

// limitWrites keeps a peer that does not read from holding up a client's end.
func (c *Client) limitWrites() {
	if conn, ok := c.w.(interface{ SetWriteDeadline(time.Time) error }); ok {
		_ = conn.SetWriteDeadline(time.Now().Add(farewell)) // if this fails, so does the write
	}
}

// finishWriting waits for the writer to write what is left, and lets nothing follow.
func (c *Client) finishWriting() {
	c.limitWrites()
	c.awaitIdle(func(o *outbox) { o.broken = true })
}

// awaitIdle waits until all that is queued has been written, and runs then before anything can follow.
func (c *Client) awaitIdle(then func(*outbox)) {
	for {
		written := c.outbox.written.next()
		c.wake()
		c.mu.Lock()
		o := &c.outbox
		writing, done := o.writing, !o.writing && o.mail == nil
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
		written := c.outbox.written.next()
		c.wake()
		c.mu.Lock()
		waiting := c.outbox.frameBytes > 0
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
