// Package gather collects the frames of one write to a client. It copies no large body,
// and can leave one on disk until the client takes it.
package gather

import (
	"io"
	"iter"
	"slices"
	"unicode/utf8"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
)

// ShareBytes is the size from which a body is written from where it is, and not copied.
const ShareBytes = 16 << 10

// A Buffer holds one write. Encoders get its field and its method, and only the writer this package's functions.
type Buffer struct {
	B []byte // append to it

	shared []sharedPart
}

// A sharedPart is a body that belongs into a Buffer but is not copied there.
type sharedPart struct {
	at   int // its place in B
	data []byte

	// With no data, the part is read from disk as the client takes it.
	journal *journal.Journal
	id      uint64
	length  int
	text    bool // it is UTF-8; known only if the connection is a fragmenter
}

// Share appends p, which must never change, without copying it if it is large.
func (b *Buffer) Share(p []byte) {
	if len(p) >= ShareBytes {
		b.shared = append(b.shared, sharedPart{at: len(b.B), data: p})
	} else {
		b.B = append(b.B, p...)
	}
}

// Shares reports whether b has more than its B.
func Shares(b *Buffer) bool { return len(b.shared) > 0 }

// A Position is a place in a Buffer. The zero Position is its start.
type Position struct{ bytes, shared int }

// End returns the place behind all that b holds.
func End(b *Buffer) Position { return Position{len(b.B), len(b.shared)} }

// Truncate drops all from a place on.
func Truncate(b *Buffer, at Position) {
	clear(b.shared[at.shared:])
	b.B, b.shared = b.B[:at.bytes], b.shared[:at.shared]
}

// Unshared yields the runs of B before, between and behind the shared bodies.
func Unshared(b *Buffer) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		from := 0
		for _, s := range b.shared {
			if !yield(b.B[from:s.at]) {
				return
			}
			from = s.at
		}
		yield(b.B[from:])
	}
}

// LeaveOnDisk lets go of m's body, if the encoder has just shared it, and reports
// whether it has. It will be read from the journal when b is written to conn.
func LeaveOnDisk(b *Buffer, m *message.Message, j *journal.Journal, conn io.Writer) bool {
	if len(b.shared) == 0 || len(m.Body) == 0 {
		return false
	}
	s := &b.shared[len(b.shared)-1]
	if len(s.data) != len(m.Body) || &s.data[0] != &m.Body[0] {
		return false
	}
	_, fragments := conn.(fragmenter)
	*s = sharedPart{at: s.at, journal: j, id: m.ID, length: len(m.Body), text: fragments && utf8.Valid(m.Body)}
	return true
}

func (b *Buffer) isText() bool {
	binary := func(s sharedPart) bool { return !utf8.Valid(s.data) || s.data == nil && !s.text }
	return utf8.Valid(b.B) && !slices.ContainsFunc(b.shared, binary)
}
