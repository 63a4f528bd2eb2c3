package poll_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"bridge/internal/transport/poll"
)

const patience = time.Minute

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A rig makes connections whose far ends are all in one loop.
type rig struct {
	testing.TB
	poller   *poll.Poller
	listener net.Listener
}

func newRig(tb testing.TB) rig {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	poller, err := poll.New()
	must(tb, err)
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	must(tb, err)
	tb.Cleanup(func() { must(tb, errors.Join(listener.Close(), poller.Close())) })
	return rig{tb, poller, listener}
}

func (r rig) plainPair() (near net.Conn, far *net.TCPConn) {
	near, err := new(net.Dialer).DialContext(r.Context(), "tcp", r.listener.Addr().String())
	must(r, err)
	accepted, err := r.listener.Accept()
	must(r, err)
	r.Cleanup(func() { _, _ = near.Close(), accepted.Close() })
	return near, accepted.(*net.TCPConn)
}

func (r rig) pair() (near net.Conn, far *poll.Conn) {
	near, tcp := r.plainPair()
	far, err := r.poller.Adopt(tcp)
	must(r, err)
	r.Cleanup(func() { _ = far.Close() })
	return near, far
}

type task func()

func (t task) Run() { t() }

// echo sends back what conn gets, and reports the error that ends it.
func echo(conn *poll.Conn) <-chan error {
	ended, buffer := make(chan error, 1), make([]byte, 512)
	var step task
	step = func() {
		for {
			n, err := conn.NoWait(conn, buffer)
			if err == nil {
				_, err = conn.Write(buffer[:n])
			}
			if errors.Is(err, poll.ErrIdle) {
				conn.Park(step)
				return
			} else if err != nil {
				ended <- err
				return
			}
		}
	}
	conn.Park(step)
	return ended
}

func expectEcho(tb testing.TB, conn net.Conn, sent []byte) {
	tb.Helper()
	must(tb, conn.SetDeadline(time.Now().Add(patience)))
	go func() { _, _ = conn.Write(sent) }() // the read fails too
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, sent) {
		tb.Fatalf("%d bytes came back changed (%v)", len(sent), err)
	}
}

func TestConnBehavesAsAnyOther(t *testing.T) {
	r := newRig(t)
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		near, far := r.pair()
		return far, near, func() { _, _ = near.Close(), far.Close() }, nil
	})
}

func TestParkedConnectionsHoldNoGoroutine(t *testing.T) {
	const connections = 100
	r, before := newRig(t), runtime.NumGoroutine()
	for range connections {
		near, far := r.pair()
		echo(far)
		expectEcho(t, near, []byte("hello"))
	}
	if added := runtime.NumGoroutine() - before; added > connections/10 {
		t.Errorf("%d connections hold %d goroutines", connections, added)
	}
}

func TestParkedTaskLearnsOfEachWayToEnd(t *testing.T) {
	r := newRig(t)
	for want, end := range map[error]func(near net.Conn, far *poll.Conn) error{
		net.ErrClosed:          func(_ net.Conn, far *poll.Conn) error { return far.Close() },
		os.ErrDeadlineExceeded: func(_ net.Conn, far *poll.Conn) error { return far.SetReadDeadline(time.Unix(1, 0)) },
		io.EOF: func(near net.Conn, _ *poll.Conn) error {
			_, err := near.Write([]byte("the end comes with these bytes"))
			return errors.Join(err, near.(*net.TCPConn).CloseWrite())
		},
	} {
		near, far := r.pair()
		ended := echo(far)
		expectEcho(t, near, []byte("hello"))
		must(t, end(near, far))
		select {
		case err := <-ended:
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		case <-time.After(patience):
			t.Errorf("%v never came", want)
		}
	}
}

func TestCloseEndsEveryRead(t *testing.T) {
	const readers = 3
	_, far := newRig(t).pair()
	ended := make(chan error, readers)
	for range readers {
		far.Schedule(task(func() {
			_, err := far.Read(make([]byte, 1))
			ended <- err
		}))
	}
	far.Schedule(task(func() { _ = far.Close() })) // Its turn comes once they all wait.
	for range readers {
		if err := <-ended; !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v, want %v", err, net.ErrClosed)
		}
	}
}

func TestTaskThatWaitsHoldsUpNoOther(t *testing.T) {
	r, release := newRig(t), make(chan struct{})
	defer close(release)
	near, far := r.pair()
	echo(far)
	for name, wait := range map[string]func(*poll.Conn){
		"says so":             func(c *poll.Conn) { c.Yield(); <-release },
		"does not say so":     func(*poll.Conn) { <-release },
		"cannot write":        func(c *poll.Conn) { _, _ = c.Write(make([]byte, 16<<20)) },
		"has nothing to read": func(c *poll.Conn) { _, _ = c.Read(make([]byte, 1)) },
	} {
		var started sync.WaitGroup
		for range 5 {
			_, other := r.pair()
			started.Add(1)
			other.Schedule(task(func() {
				started.Done()
				wait(other)
			}))
		}
		started.Wait()
		expectEcho(t, near, []byte(name))
	}
}

func TestEndlessStreamTakesTurnsWithTheOthers(t *testing.T) {
	r := newRig(t)
	stream, streamed := r.pair()
	near, far := r.pair()
	echo(streamed)
	echo(far)
	var flooding sync.WaitGroup
	flooding.Go(func() { _, _ = io.Copy(io.Discard, stream) })
	flooding.Go(func() {
		for err, chunk := error(nil), make([]byte, 1<<20); err == nil; {
			_, err = stream.Write(chunk)
		}
	})
	expectEcho(t, near, bytes.Repeat([]byte("0123456789"), 100_000))
	must(t, stream.Close())
	flooding.Wait()
}

// BenchmarkEcho sends one message at a time on each of 1,000 connections. The clients are in the same process.
func BenchmarkEcho(b *testing.B) {
	for name, connect := range map[string]func(rig) net.Conn{
		"poller": func(r rig) net.Conn {
			near, far := r.pair()
			echo(far)
			return near
		},
		"goroutines": func(r rig) net.Conn {
			near, far := r.plainPair()
			go func() { _, _ = io.CopyBuffer(struct{ io.Writer }{far}, struct{ io.Reader }{far}, make([]byte, 512)) }()
			return near
		},
	} {
		b.Run(name, func(b *testing.B) {
			r, conns, message := newRig(b), make([]net.Conn, 1000), make([]byte, 256)
			for i := range conns {
				conns[i] = connect(r)
			}
			for b.Loop() {
				for _, c := range conns {
					_, err := c.Write(message)
					must(b, err)
				}
				for _, c := range conns {
					_, err := io.ReadFull(c, message)
					must(b, err)
				}
			}
		})
	}
}
