package core

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"unicode/utf8"
)

const (
	// shareBytes is the size from which a body is written from where it is, and not copied.
	shareBytes = 16 << 10

	// pieceBytes is the most that is handed to a socket at once, so that a slow reader is seen to make progress.
	pieceBytes = 256 << 10
)

// A Buffer gathers the frames of one write.
type Buffer struct {
	B []byte // append to it

	shared []sharedPart
}

// A sharedPart is a body that belongs into a Buffer but is not copied there.
type sharedPart struct {
	at   int // its place in B
	data []byte

	// With no data, the part is read from disk as the client takes it.
	journal *volume
	id      uint64
	length  int
	text    bool // it is UTF-8; known only if the connection is a fragmenter
}

// Share appends p, which must never change, without copying it if it is large.
func (b *Buffer) Share(p []byte) {
	if len(p) >= shareBytes {
		b.shared = append(b.shared, sharedPart{at: len(b.B), data: p})
	} else {
		b.B = append(b.B, p...)
	}
}

// A fragmenter is a connection on which each Write is a message, as on a WebSocket.
type fragmenter interface {
	// NextWriter returns a writer whose writes are one message, which text says is UTF-8.
	NextWriter(text bool) (io.WriteCloser, error)
}

// leaveOnDisk lets go of m's body, if the encoder has just shared it, and reports whether it has.
func (w *writer) leaveOnDisk(m *Message, v *volume) bool {
	if len(w.out.shared) == 0 || len(m.Body) == 0 {
		return false
	}
	s := &w.out.shared[len(w.out.shared)-1]
	if len(s.data) != len(m.Body) || &s.data[0] != &m.Body[0] {
		return false
	}
	_, fragments := w.client.w.(fragmenter)
	*s = sharedPart{at: s.at, journal: v, id: m.ID, length: len(m.Body), text: fragments && utf8.Valid(m.Body)}
	return true
}

// send writes the buffer to the client.
func (w *writer) send() error {
	c := w.client
	if store := c.broker.store; !store.IsSynced(c.pinSeq) {
		c.yield()
		if err := store.Wait(context.Background(), c.pinSeq); err != nil {
			return err
		}
	}
	if err := c.broker.checkOwned(); err != nil {
		return err
	}
	if c.evicted.Load() {
		c.limitWrites()
	}
	c.sendQueue.writes.Add(1)
	defer c.sendQueue.writes.Add(1)
	if c.Traced() && c.info.Describe != nil {
		c.traceWrite(&w.out)
	}
	if len(w.out.shared) == 0 {
		_, err := c.w.Write(w.out.B)
		return err
	}
	c.yield() // Large bodies take long, and may be on disk.
	conn, ok := c.w.(fragmenter)
	if !ok {
		return w.sendParts(c.w)
	}
	message, err := conn.NextWriter(w.out.isText())
	if err != nil {
		return err
	}
	if err := w.sendParts(message); err != nil {
		return err
	}
	return message.Close()
}

func (b *Buffer) isText() bool {
	binary := func(s sharedPart) bool { return !utf8.Valid(s.data) || s.data == nil && !s.text }
	return utf8.Valid(b.B) && !slices.ContainsFunc(b.shared, binary)
}

func (w *writer) sendParts(to io.Writer) error {
	p := pieceWriter{client: w.client, to: to}
	from := 0
	for _, s := range w.out.shared {
		p.write(w.out.B[from:s.at])
		from = s.at
		if s.data != nil {
			p.write(s.data)
		} else {
			p.copyFromDisk(s)
		}
	}
	p.write(w.out.B[from:])
	p.flush()
	return p.err
}

// A pieceWriter gathers parts into vectored writes of up to pieceBytes. After an error it does nothing.
type pieceWriter struct {
	client *Client
	to     io.Writer
	parts  net.Buffers
	bytes  int
	err    error
}

func (p *pieceWriter) write(data []byte) {
	for len(data) > 0 && p.err == nil {
		n := min(len(data), pieceBytes-p.bytes)
		p.parts, p.bytes, data = append(p.parts, data[:n]), p.bytes+n, data[n:]
		if p.bytes == pieceBytes {
			p.flush()
		}
	}
}

func (p *pieceWriter) flush() {
	if p.err == nil && p.bytes > 0 {
		_, p.err = p.parts.WriteTo(p.to)
		p.bytes = 0
		p.client.sendQueue.writes.Add(2)
	}
}

var diskPieces = sync.Pool{New: func() any { return new([largeBytes]byte) }}

func (p *pieceWriter) copyFromDisk(s sharedPart) {
	buffer, _ := diskPieces.Get().(*[largeBytes]byte)
	defer diskPieces.Put(buffer)
	mem := &p.client.broker.memory
	mem.AddWriting(largeBytes)
	defer mem.AddWriting(-largeBytes)
	for left := s.length; left > 0 && p.err == nil; left -= len(buffer) {
		piece := buffer[:min(left, len(buffer))]
		if err := s.journal.ReadBody(s.id, left, piece); err != nil {
			p.err = fmt.Errorf("sending message %d from disk: %w", s.id, err)
			return
		}
		p.write(piece)
		p.flush()
	}
}
