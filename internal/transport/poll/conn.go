package poll

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
	"unique"
)

// ErrIdle is what Read returns inside NoWait if the connection has had its turn, or has nothing to read.
// It is temporary, so that TLS can go on from where it was.
var ErrIdle error = idleError{}

type idleError struct{}

func (idleError) Error() string   { return "nothing to read for now" }
func (idleError) Timeout() bool   { return false }
func (idleError) Temporary() bool { return true }

// A Conn is a TCP connection in a loop. One goroutine may read it while one writes it.
type Conn struct {
	loop *loop

	// These are the reader's.
	noWait  bool
	hadTurn bool // it has read since it was last parked

	mu      sync.Mutex // held through each system call, none of which waits
	closed  bool
	hungUp  bool // a short read no longer shows that nothing is left, since the end may be
	fd      descriptor
	key     key
	parked  Task
	in, out direction

	remote netip.AddrPort
	local  unique.Handle[netip.AddrPort]
}

// A direction is the state of reading, or of writing.
type direction struct {
	drained  bool          // the system has nothing to give, or no room, until the next event
	deadline time.Duration // since epoch; zero is none
	changed  chan struct{} // shared by the goroutines that wait
}

var epoch = time.Now()

func (d *direction) expired() bool { return d.deadline != 0 && d.deadline <= time.Since(epoch) }

func (d *direction) wake() {
	if d.changed != nil {
		close(d.changed)
		d.changed = nil
	}
}

func newConn(l *loop, fd descriptor, tcp *net.TCPConn) *Conn {
	local, _ := tcp.LocalAddr().(*net.TCPAddr)
	remote, _ := tcp.RemoteAddr().(*net.TCPAddr)
	return &Conn{loop: l, fd: fd, local: unique.Make(local.AddrPort()), remote: remote.AddrPort()}
}

// Schedule has the loop run task soon.
func (c *Conn) Schedule(task Task) { c.loop.schedule(job{c, task}) }

// Yield says that one of the connection's tasks is about to wait, or to take long. It costs little if no task is running.
func (c *Conn) Yield() { c.loop.yield(c) }

// Park runs task once Read has more to say than ErrIdle. Only a read deadline that has already passed when it is set ends the wait.
func (c *Conn) Park(task Task) {
	c.hadTurn = false
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked = task
	c.resumeLocked()
}

func (c *Conn) resumeLocked() {
	if c.parked != nil && (!c.in.drained || c.closed || c.in.expired()) {
		c.Schedule(c.parked)
		c.parked = nil
	}
}

// notify takes note of an event, and returns the task that was parked for it, if any.
func (c *Conn) notify(e event) (task Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hungUp = c.hungUp || e.hungUp
	if e.writable {
		c.out.drained = false
		c.out.wake()
	}
	if e.readable {
		c.in.drained = false
		c.in.wake()
		task, c.parked = c.parked, nil
	}
	return task
}

// NoWait reads from r, which is c or reads from c. Meanwhile, c returns ErrIdle rather than wait.
func (c *Conn) NoWait(r io.Reader, p []byte) (int, error) {
	c.noWait = true
	n, err := r.Read(p)
	c.noWait = false
	return n, err
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch err := c.checkLocked(&c.in); {
		case err != nil:
			return 0, c.describe("read", err)
		case c.noWait && (c.hadTurn || c.in.drained):
			return 0, ErrIdle
		case c.in.drained:
			c.awaitLocked(&c.in)
			continue
		}
		switch n, errno := c.fd.receive(p); {
		case errno == syscall.EAGAIN:
			c.in.drained = true
		case errno != 0:
			return 0, c.describe("read", os.NewSyscallError("read", errno))
		case n == 0:
			return 0, io.EOF
		default:
			c.hadTurn = true
			c.in.drained = n < len(p) && !c.hungUp // That saves the read which would find nothing.
			return n, nil
		}
	}
}

func (c *Conn) Write(p []byte) (written int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		if err := c.checkLocked(&c.out); err != nil {
			return written, c.describe("write", err)
		}
		if c.out.drained {
			c.awaitLocked(&c.out)
			continue
		}
		n, errno := c.fd.send(p[written:])
		if errno != 0 && errno != syscall.EAGAIN {
			return written, c.describe("write", os.NewSyscallError("write", errno))
		}
		written += n
		c.out.drained = errno != 0
	}
	return written, nil
}

func (c *Conn) checkLocked(d *direction) error {
	switch {
	case c.closed:
		return net.ErrClosed
	case d.expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// awaitLocked waits for an event, a new deadline or the old one. Like sync.Cond.Wait, it lets go of the lock meanwhile.
func (c *Conn) awaitLocked(d *direction) {
	if d.changed == nil {
		d.changed = make(chan struct{})
	}
	changed := d.changed
	var expiry <-chan time.Time
	if d.deadline != 0 {
		expiry = time.After(d.deadline - time.Since(epoch))
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	c.Yield()
	select {
	case <-changed:
	case <-expiry:
	}
}

func (c *Conn) describe(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Close also runs the task that is parked, whose next read fails.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.describe("close", net.ErrClosed)
	}
	c.closed = true
	c.in.wake()
	c.out.wake()
	c.resumeLocked()
	c.loop.remove(c)
	return c.fd.close()
}

// CloseWrite ends the connection's outgoing half.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.describe("close", net.ErrClosed)
	}
	return c.fd.closeWrite()
}

// HungUp reports whether the peer has closed its side, even if some of what it sent is unread.
func (c *Conn) HungUp() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hungUp || c.closed
}

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local.Value()) }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline is as in net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.in, t) }

// SetWriteDeadline is as in net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.out, t) }

func (c *Conn) setDeadline(d *direction, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.describe("set", net.ErrClosed)
	}
	d.deadline = 0
	if !t.IsZero() {
		d.deadline = max(t.Sub(epoch), 1)
	}
	d.wake()
	c.resumeLocked()
	return nil
}
