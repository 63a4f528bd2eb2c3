package gather

import (
	"bytes"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"bridge/core/internal/journal"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
)

// A disk has one body.
type disk struct {
	journal.Partition
	body []byte
}

func (disk) Close() error { return nil }

func (d disk) ReadBody(_ uint64, fromEnd int, into []byte) error {
	copy(into, d.body[len(d.body)-fromEnd:])
	return nil
}

// A socket takes one message, as a WebSocket would.
type socket struct {
	bytes.Buffer
	text, closed bool
}

func (s *socket) NextWriter(text bool) (io.WriteCloser, error) {
	s.text = text
	return s, nil
}

func (s *socket) Close() error {
	s.closed = true
	return nil
}

func TestBodiesAreWrittenInPlaceFromMemoryAndFromDisk(t *testing.T) {
	for ending, text := range map[string]bool{"é": true, "\xff": false} {
		m := &message.Message{Body: append(bytes.Repeat([]byte("0123456"), pieceBytes/4), ending...)}
		j := journal.New(journal.Options{Partition: disk{body: m.Body}, Failure: journal.NewFailure(func(error) {})})
		t.Cleanup(func() { _ = j.Close() })
		var b Buffer
		var conn socket
		inMemory := bytes.Repeat([]byte("abc"), pieceBytes)
		b.Share([]byte("<"))
		b.Share(inMemory)
		if LeaveOnDisk(&b, m, j, &conn) {
			t.Error("it let go of another message's body")
		}
		b.B = append(b.B, '|')
		b.Share(m.Body)
		if !LeaveOnDisk(&b, m, j, &conn) {
			t.Error("it kept the body")
		}
		end := End(&b)
		b.B = append(b.B, "taken back"...)
		b.Share(inMemory)
		Truncate(&b, end)

		var mem memory.Account
		var writes atomic.Uint32
		if err := writeParts(&conn, &b, &mem, &writes); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(conn.Bytes(), slices.Concat([]byte("<"), inMemory, []byte("|"), m.Body)) || conn.text != text || !conn.closed {
			t.Errorf("it wrote %d bytes, as text %t, and closed %t", conn.Len(), conn.text, conn.closed)
		}
		if pieces := int(writes.Load() / 2); pieces <= conn.Len()/pieceBytes || mem.Used() != 0 {
			t.Errorf("it took %d pieces, and left %d bytes counted", pieces, mem.Used())
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	var out Buffer
	var writes atomic.Uint32
	body := make([]byte, 4*ShareBytes)
	for b.Loop() {
		out.B = append(out.B, "header"...)
		out.Share(body)
		_ = writeParts(io.Discard, &out, nil, &writes)
		Truncate(&out, Position{})
	}
}
