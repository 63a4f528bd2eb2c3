package relay

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A Conn is one connection in a session. Its session's lock guards it.
type Conn struct {
	session *Session
	id      uint64
	changed sync.Cond
	gone    context.Context // ends when the other side has closed, or is lost
	leave   context.CancelFunc
	writeMu sync.Mutex // keeps a write's frames together

	unread             [][]byte
	credit, unreported int
	accepted           bool
	finished           bool // nothing will follow what is unread
	lost               bool // which is not because the other side said so
	closed             bool

	reading, writing deadline
}

// addLocked makes a connection.
func (s *Session) addLocked(id uint64) *Conn {
	c := &Conn{session: s, id: id, credit: connWindow}
	c.changed.L = &s.mu
	c.gone, c.leave = context.WithCancel(context.Background())
	s.conns[id] = c
	return c
}

func (c *Conn) lock() (unlock func()) {
	c.session.mu.Lock()
	return c.session.mu.Unlock
}

func (c *Conn) wake() {
	defer c.lock()()
	c.changed.Broadcast()
}

// receiveLocked takes a frame.
func (c *Conn) receiveLocked(k kind, payload []byte) {
	switch k {
	case kindAccept:
		c.accepted = true
	case kindData:
		c.unread = append(c.unread, payload)
	case kindCredit:
		c.credit += countOf(payload)
	case kindFinish:
		c.finished = true
	case kindClose:
		c.finished = true
		c.leave()
	}
	c.changed.Broadcast()
}

// Accept lets the standby's Open return.
func (c *Conn) Accept() {
	defer c.lock()()
	c.session.sendLocked(kindAccept, c.id, nil)
}

// awaitDataLocked returns once something is unread.
func (c *Conn) awaitDataLocked() error {
	for {
		switch {
		case c.closed:
			return net.ErrClosed
		case c.reading.passed():
			return os.ErrDeadlineExceeded
		case len(c.unread) > 0:
			return nil
		case c.lost:
			return &net.OpError{Op: "read", Net: "relay", Err: errLost} // an EOF would pass for a client that has only half closed
		case c.finished:
			return io.EOF
		}
		c.changed.Wait()
	}
}

// consumedLocked gives credit for bytes that were read.
func (c *Conn) consumedLocked(n int) {
	c.unreported += n
	if c.unreported >= connWindow/4 {
		c.session.sendLocked(kindCredit, c.id, binary.AppendUvarint(nil, uint64(c.unreported)))
		c.unreported = 0
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	defer c.lock()()
	if err := c.awaitDataLocked(); err != nil {
		return 0, err
	}
	n, _ := (*net.Buffers)(&c.unread).Read(p) // its EOF means only that no more is buffered
	c.consumedLocked(n)
	return n, nil
}

func (c *Conn) Write(p []byte) (written int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	defer c.lock()()
	for s := c.session; written < len(p); {
		switch n := min(len(p)-written, frameBytes, c.credit, s.credit); {
		case c.closed:
			return written, net.ErrClosed
		case c.gone.Err() != nil:
			return written, io.ErrClosedPipe
		case c.writing.passed():
			return written, os.ErrDeadlineExceeded
		case n > 0:
			s.sendLocked(kindData, c.id, p[written:written+n])
			written, c.credit, s.credit = written+n, c.credit-n, s.credit-n
		default:
			if c.credit > 0 {
				s.awaitingCredit[c] = struct{}{}
			}
			c.changed.Wait()
		}
	}
	return written, nil
}

// CloseWrite tells the other side that no more data will come.
func (c *Conn) CloseWrite() error {
	defer c.lock()()
	c.session.sendLocked(kindFinish, c.id, nil)
	return nil
}

// Close ends the connection. The other side can still read what was written.
func (c *Conn) Close() error {
	defer c.lock()()
	c.closeLocked()
	return nil
}

func (c *Conn) closeLocked() {
	if c.closed {
		return
	}
	c.closed, c.unread = true, nil
	c.session.sendLocked(kindClose, c.id, nil)
	delete(c.session.conns, c.id)
	c.reading.set(time.Time{}, nil)
	c.writing.set(time.Time{}, nil)
	c.changed.Broadcast()
}

// LocalAddr returns an empty address: the greeting says who the ends are.
func (c *Conn) LocalAddr() net.Addr { return new(net.TCPAddr) }

// RemoteAddr returns an empty address too.
func (c *Conn) RemoteAddr() net.Addr { return new(net.TCPAddr) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadlines(t, &c.reading, &c.writing) }

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.reading) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writing) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	defer c.lock()()
	if c.closed {
		return net.ErrClosed
	}
	for _, d := range deadlines {
		d.set(t, c.wake)
	}
	return nil
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

func (d *deadline) set(at time.Time, wake func()) {
	if d.timer != nil {
		d.timer.Stop()
	}
	d.at, d.timer = at, nil
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), wake)
	}
}
