package transport

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func dial(t *testing.T, address net.Addr) net.Conn {
	t.Helper()
	conn := must((&net.Dialer{}).DialContext(t.Context(), "tcp", address.String()))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

func tcpPair(t *testing.T) (near, far net.Conn) {
	t.Helper()
	l := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer l.Close()
	far = dial(t, l.Addr())
	near = must(l.Accept())
	t.Cleanup(func() { _ = near.Close() })
	return near, far
}

// eachKind runs test on a socket that the reader polls, and on one that it reads as a stream.
func eachKind(t *testing.T, test func(t *testing.T, r *Reader, peer net.Conn)) {
	t.Run("socket", func(t *testing.T) {
		near, far := tcpPair(t)
		test(t, NewReader(near), far)
	})
	t.Run("stream", func(t *testing.T) {
		near, far := tcpPair(t)
		test(t, NewReader(struct{ net.Conn }{near}), far)
	})
}

func TestReaderYieldsEveryByteWhateverThePieces(t *testing.T) {
	eachKind(t, func(t *testing.T, r *Reader, peer net.Conn) {
		sent := make([]byte, 3<<20)
		rand.Read(sent)
		go func() {
			_, _ = peer.Write(sent)
			_ = peer.Close()
		}()
		for rest, size := sent, 1; len(rest) > 0; size = size*3%1_000_003 + 1 {
			n := min(size, len(rest))
			if got, err := r.Peek(n); err != nil || !bytes.Equal(got, rest[:n]) {
				t.Fatalf("%d bytes at %d differ (%v)", n, len(sent)-len(rest), err)
			}
			r.Discard(n)
			rest = rest[n:]
		}
		if err := r.Fill(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last byte: %v", err)
		}
	})
}

func TestReaderTakesNoMemoryForBytesThatHaveNotCome(t *testing.T) {
	eachKind(t, func(t *testing.T, r *Reader, peer net.Conn) {
		must(peer.Write([]byte("little")))
		_ = peer.Close()
		if _, err := r.Peek(200 << 20); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		if size := len(*r.buffer); size > 1<<smallestBuffer {
			t.Fatalf("the buffer has %d bytes", size)
		}
	})
}

func TestReaderWaitsWithoutABuffer(t *testing.T) {
	eachKind(t, func(t *testing.T, r *Reader, peer net.Conn) {
		must(peer.Write([]byte("ping")))
		r.Discard(len(must(r.Peek(4))))
		for r.SetIdleTimeout(50 * time.Millisecond); r.buffer != nil && r.idle.limit < patience; r.SetIdleTimeout(2 * r.idle.limit) {
			if err := r.Fill(); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
		if r.buffer != nil {
			t.Fatal("it still holds a buffer")
		}
	})
}

func TestInterruptEndsEveryReadAndSparesWriting(t *testing.T) {
	eachKind(t, func(t *testing.T, r *Reader, peer net.Conn) {
		first := errors.New("first")
		r.SetIdleTimeout(patience)
		r.BeforeRead = func() { go r.Interrupt(first) }
		if err := r.Fill(); !errors.Is(err, first) {
			t.Fatalf("the read in progress: %v", err)
		}
		r.Interrupt(errors.New("second"))
		r.SetIdleTimeout(patience)
		if err := r.Fill(); !errors.Is(err, first) {
			t.Fatalf("a later read: %v", err)
		}
		must(r.conn.Write([]byte("bye")))
		must(io.ReadFull(peer, make([]byte, 3)))
	})
}

func TestIdleTimeoutCountsOnlyTheWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		r := NewReader(near)
		r.SetIdleTimeout(16 * time.Second)
		go func() { _, _ = far.Write([]byte{1}) }()
		r.Discard(len(must(r.Peek(1))))

		time.Sleep(time.Hour) // busy elsewhere
		start := time.Now()
		err := r.Fill()
		if waited := time.Since(start); !errors.Is(err, os.ErrDeadlineExceeded) || waited < 16*time.Second || waited > 17*time.Second {
			t.Fatalf("%v after %v", err, waited)
		}
	})
}

func TestDeadlineIsNotPutOffByTricklingBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			for err := error(nil); err == nil; _, err = far.Write([]byte{1}) {
				time.Sleep(time.Second)
			}
		}()
		r, start := NewReader(near), time.Now()
		r.SetDeadline(start.Add(10500 * time.Millisecond))
		if _, err := r.Peek(100); !errors.Is(err, os.ErrDeadlineExceeded) || len(r.Buffered()) != 10 {
			t.Errorf("%v with %d bytes", err, len(r.Buffered()))
		}
		_ = near.Close()
		time.Sleep(time.Second)
	})
}

func TestStreamThatIsTakenAsItComesIsNotReadByteByByte(t *testing.T) {
	near, far := net.Pipe() // Like TLS, it is read as a stream.
	defer near.Close()
	go func() { _, _ = near.Write(make([]byte, 1000)) }() // the read fails too
	r := NewReader(far)
	taken := 0
	for range 2 {
		if err := r.Fill(); err != nil {
			t.Fatal(err)
		}
		taken += len(r.Buffered())
		r.Discard(len(r.Buffered()))
	}
	if taken != 1000 {
		t.Fatalf("two reads gave %d bytes", taken)
	}
}
