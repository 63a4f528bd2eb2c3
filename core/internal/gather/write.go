package gather

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"bridge/core/internal/memory"
)

const (
	// pieceBytes is the most that is handed to a socket at once, so that a slow reader is seen to make progress.
	pieceBytes = 256 << 10

	// diskPieceBytes is how much of a body is read from disk at once.
	diskPieceBytes = 32 << 10
)

// A fragmenter is a connection on which each Write is a message, as on a WebSocket.
type fragmenter interface {
	// NextWriter returns a writer whose writes are one message, which text says is UTF-8.
	NextWriter(text bool) (io.WriteCloser, error)
}

// writeParts sends all of b. After each piece it adds 2 to writes, which so stays odd or even.
func writeParts(conn io.Writer, b *Buffer, mem *memory.Account, writes *atomic.Uint32) error {
	p := pieceWriter{to: conn, memory: mem, writes: writes}
	messages, ok := conn.(fragmenter)
	if !ok {
		return p.writeAll(b)
	}
	message, err := messages.NextWriter(b.isText())
	if err != nil {
		return err
	}
	p.to = message
	if err := p.writeAll(b); err != nil {
		return err
	}
	return message.Close()
}

// A pieceWriter gathers parts into vectored writes of up to pieceBytes. After an error it does nothing.
type pieceWriter struct {
	to     io.Writer
	memory *memory.Account
	writes *atomic.Uint32
	parts  net.Buffers
	bytes  int
	err    error
}

func (p *pieceWriter) writeAll(b *Buffer) error {
	from := 0
	for _, s := range b.shared {
		p.write(b.B[from:s.at])
		from = s.at
		if s.data != nil {
			p.write(s.data)
		} else {
			p.copyFromDisk(s)
		}
	}
	p.write(b.B[from:])
	p.flush()
	return p.err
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
		p.writes.Add(2)
	}
}

var diskPieces = sync.Pool{New: func() any { return new([diskPieceBytes]byte) }}

func (p *pieceWriter) copyFromDisk(s sharedPart) {
	buffer, _ := diskPieces.Get().(*[diskPieceBytes]byte)
	defer diskPieces.Put(buffer)
	p.memory.AddWriting(diskPieceBytes)
	defer p.memory.AddWriting(-diskPieceBytes)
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
