// Package transport carries bytes for the adapters: listeners, TLS, WebSocket,
// and a reader that holds no buffer while its connection is idle.
package transport

import (
	"context"
	"log/slog"
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/transport/poll"
)

const (
	smallestBuffer = 12 // as a power of two
	usualBuffer    = 16

	// streamBytes is a read that is worth a goroutine of its own, and so another core.
	streamBytes = 16 << 10

	// LargeBytes is the size past which a frame needs an allowance, and has a buffer of its own that is never pooled.
	LargeBytes = 1 << usualBuffer
)

var buffers [usualBuffer + 1]sync.Pool

// A Reader lets a codec parse a connection's bytes in place. Its buffer grows
// only as bytes arrive, so a claimed length takes no memory.
// Only Interrupt may be called from another goroutine.
type Reader struct {
	// BeforeRead, if set, runs whenever the reader is about to wait for the peer.
	BeforeRead func()
	// Memory, if set, is asked before a frame of more than 64 KB is read on. Then call Release at the end.
	Memory Memory

	conn      net.Conn
	polled    *poll.Conn // nil unless the connection can be parked
	buffer    *[]byte    // nil while nothing is buffered
	unread    []byte
	class     uint8 // the size of the next buffer, as a power of two
	parks     bool  // AwaitFrame may return ErrIdle
	deepStack bool  // the goroutine has done more than read frames
	filled    bool  // the last read of a stream got all that it asked for
	first     [1]byte
	large     int          // the size of the last buffer that was larger than usual
	socket    *socket      // nil unless the connection is plain TCP
	idle      *idleTimeout // nil if there is none

	handler Handler
	log     *slog.Logger
	ended   func()

	allowance *core.Allowance // from a large frame's growth until the read that follows it

	interrupted atomic.Pointer[error]
	endWait     atomic.Pointer[context.CancelCauseFunc] // set while it waits for memory
}

// An idleTimeout is apart from its Reader, which its timer must not keep in memory.
type idleTimeout struct {
	Timeout
	limit   time.Duration
	endRead func()
}

func (t *idleTimeout) start() { t.Start(t.limit, t.endRead) }

// NewReader returns a reader of conn.
func NewReader(conn net.Conn) *Reader {
	r := &Reader{conn: conn, polled: socketOf[*poll.Conn](conn), class: smallestBuffer}
	r.socket = newSocket(r)
	return r
}

// SetDeadline makes reads fail with os.ErrDeadlineExceeded from t on. It replaces the idle timeout.
func (r *Reader) SetDeadline(t time.Time) {
	r.idle = nil
	_ = r.conn.SetReadDeadline(t) // on a closed connection the next read fails
}

// SetIdleTimeout makes a read fail with os.ErrDeadlineExceeded once it has waited
// for d. Zero waits for ever. Time spent outside a read does not count, so a blocked
// publisher is not taken for a dead one. Nor does time in which the process did not run.
func (r *Reader) SetIdleTimeout(d time.Duration) {
	r.SetDeadline(time.Time{})
	if conn := r.conn; d > 0 {
		r.idle = &idleTimeout{limit: d, endRead: func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) }}
	}
}

// Interrupt makes the read in progress, and every later one, fail with reason.
func (r *Reader) Interrupt(reason error) {
	if r.interrupted.CompareAndSwap(nil, &reason) {
		_ = r.conn.SetReadDeadline(time.Unix(1, 0))
	}
	if end := r.endWait.Load(); end != nil {
		(*end)(*r.interrupted.Load())
	}
}

// Buffered returns the bytes that have arrived and are not yet discarded.
// They are valid until the next Fill or Peek.
func (r *Reader) Buffered() []byte { return r.unread }

// Discard drops the first n buffered bytes.
func (r *Reader) Discard(n int) {
	r.unread = r.unread[n:]
	if r.holdsLarge() {
		r.leaveLarge()
	}
}

// Peek waits for n bytes and returns them.
func (r *Reader) Peek(n int) ([]byte, error) {
	for len(r.unread) < n {
		if err := r.FillFrame(n); err != nil {
			return nil, err
		}
	}
	return r.unread[:n], nil
}

// Fill waits until at least one more byte is buffered.
func (r *Reader) Fill() error { return r.FillFrame(0) }

// FillFrame is Fill for a caller who knows that the frame at the start of the buffer has at most size bytes.
// The wait for memory is not part of the idle time.
func (r *Reader) FillFrame(size int) error {
	return r.fill(size, false)
}

func (r *Reader) fill(size int, mayIdle bool) error {
	if r.BeforeRead != nil {
		r.BeforeRead()
	}
	if r.allowance != nil && !r.holdsLarge() {
		r.Release()
	}
	if n := len(r.unread); n >= LargeBytes && n == cap(r.unread) {
		if err := r.enlarge(size); err != nil {
			return err
		}
	}
	// A change of the deadline since the last read could have undone an Interrupt's.
	if reason := r.interrupted.Load(); reason != nil {
		return *reason
	}
	var err error
	switch {
	case r.allowance != nil:
		err = r.receive()
	case mayIdle:
		err = r.readOrIdle()
	default:
		err = r.readInTime()
	}
	if reason := r.interrupted.Load(); reason != nil {
		return *reason
	}
	return err
}

// readInTime sets the connection's deadline only once the idle timeout has
// expired, because a WebSocket cannot be read again after a deadline has passed.
func (r *Reader) readInTime() error {
	if r.idle == nil {
		return r.read()
	}
	r.idle.start()
	err := r.read()
	expired := r.idle.Stop()
	if expired {
		_ = r.conn.SetReadDeadline(time.Time{}) // bytes may have come at the last moment
	}
	return err
}

func (r *Reader) read() error {
	if r.socket == nil {
		return r.readStream()
	}
	return r.socket.read()
}

// readStream reads from a connection that cannot be polled, such as TLS or WebSocket. With nothing buffered it waits
// for a single byte, so that it can wait without a buffer. It does not if more seems to be on its way,
// or a caller who takes all that has come would get a whole stream byte by byte.
func (r *Reader) readStream() error {
	into := r.first[:]
	r.release()
	if r.buffer != nil || r.filled {
		into = r.room()
	}
	n, err := r.conn.Read(into)
	for n == 0 && err == nil {
		n, err = r.conn.Read(into)
	}
	r.filled = n == len(into)
	if n == 0 {
		return err
	}
	if r.buffer == nil {
		r.class = smallestBuffer // If this byte is a heartbeat, the next read waits with a buffer.
		r.room()[0] = r.first[0]
	}
	r.arrived(n)
	return nil
}

// room returns the free space after the unread bytes, and makes some if there is little.
func (r *Reader) room() []byte {
	n := len(r.unread)
	switch {
	case r.buffer == nil:
		r.moveTo(r.class)
	case r.holdsLarge():
		return r.unread[n:min(cap(r.unread), n+LargeBytes)] // so that what follows the frame fits a usual buffer
	case n > len(*r.buffer)/2 && cap(r.unread) == n && len(*r.buffer) < LargeBytes:
		r.moveTo(usualBuffer)
	case cap(r.unread) == n, n <= len(*r.buffer)/2 && cap(r.unread) < len(*r.buffer):
		r.unread = (*r.buffer)[:copy(*r.buffer, r.unread)]
	}
	return r.unread[n:cap(r.unread)]
}

func (r *Reader) arrived(n int) {
	if n >= streamBytes && r.polled != nil {
		r.polled.Yield()
	}
	r.unread = r.unread[:len(r.unread)+n]
	if len(r.unread) == cap(r.unread) {
		r.class = usualBuffer
	}
}

func (r *Reader) moveTo(class uint8) {
	next, _ := buffers[class].Get().(*[]byte)
	if next == nil {
		next = new(make([]byte, 1<<class))
	}
	r.moveInto(next)
}

func (r *Reader) moveInto(next *[]byte) {
	r.unread = (*next)[:copy(*next, r.unread)]
	r.recycle()
	r.buffer = next
}

// release gives the buffer up if it is spent.
func (r *Reader) release() {
	if len(r.unread) > 0 {
		return
	}
	r.recycle()
	r.buffer, r.unread = nil, nil
}

func (r *Reader) recycle() {
	if r.buffer != nil && !r.holdsLarge() {
		buffers[bits.Len(uint(len(*r.buffer)))-1].Put(r.buffer)
	}
}
