package gather

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"bridge/core/internal/memory"
)

// CloseTimeout is how long a closing client's writes may take.
const CloseTimeout = time.Second

// A Socket is where one client's writes go. Its writer calls Write and the methods for copies, and anybody the others.
type Socket struct {
	To        io.Writer
	writes    atomic.Uint32
	copyBytes atomic.Int64 // its part of the memory for copies of large messages
}

// Write sends all of b, whose own bytes count as in use meanwhile.
func (s *Socket) Write(b *Buffer, mem *memory.Account) (err error) {
	bytes := int64(cap(b.B))
	mem.AddWriting(bytes)
	s.writes.Add(1)
	if Shares(b) {
		err = writeParts(s.To, b, mem, &s.writes)
	} else {
		_, err = s.To.Write(b.B)
	}
	s.writes.Add(1)
	mem.AddWriting(-bytes)
	return err
}

// Writes returns a number that is odd during a write, and different after each piece of one.
func (s *Socket) Writes() uint32 { return s.writes.Load() }

// LimitWrites keeps a peer that does not read from holding up a client's end.
func (s *Socket) LimitWrites() {
	if conn, ok := s.To.(interface{ SetWriteDeadline(time.Time) error }); ok {
		_ = conn.SetWriteDeadline(time.Now().Add(CloseTimeout)) // if this fails, so does the write
	}
}

// ReserveCopy waits for the room for a large message that an encoder is going to copy. The last such copy must be released.
func (s *Socket) ReserveCopy(ctx context.Context, bytes int64, mem *memory.Account) {
	mem.ReserveCopy(ctx, bytes)
	s.copyBytes.Store(bytes)
}

// HoldsCopy reports whether ReleaseCopy has anything to do.
func (s *Socket) HoldsCopy() bool { return s.copyBytes.Load() > 0 }

// ReleaseCopy follows the write of the copy.
func (s *Socket) ReleaseCopy(mem *memory.Account) {
	if s.HoldsCopy() {
		mem.ReleaseCopies(s.copyBytes.Swap(0))
	}
}
