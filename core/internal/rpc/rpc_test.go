package rpc

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

var errLost = errors.New("lost")

const double Procedure[int, int] = "double"

func options(stream net.Conn) Options {
	return Options{
		Stream: stream, Memory: new(message.Memory), MayWrite: func() error { return nil }, Lost: errLost,
		WriteError: func(w *binenc.Writer, err error) {
			w.Flags(err != nil)
			w.Text(fmt.Sprint(err))
		},
		ReadError: func(r *binenc.Reader) error {
			if failed, text := r.Byte() != 0, r.Text(); failed {
				return errors.New(text)
			}
			return nil
		},
	}
}

// pair returns a connection whose other end runs the server's procedures, and passes other frames to handle.
func pair(tb testing.TB, s *Server[string], handle func(*Conn, Frame)) *Conn {
	near, far := net.Pipe()
	conns := []*Conn{New(options(near)), New(options(far))}
	for _, c := range conns {
		c.Start()
		c.Go(func() {
			for {
				switch f, err := c.Read(func() {}); {
				case err != nil:
					c.End(err)
					return
				case f.IsProcedure():
					s.Serve(c, f, "far")
				default:
					handle(c, f)
				}
			}
		})
		tb.Cleanup(func() {
			c.End(nil)
			_ = c.Wait()
			if used := c.options.Memory.Used(); used != 0 {
				tb.Errorf("%d bytes still count as used", used)
			}
		})
	}
	return conns[0]
}

func TestFramesArriveInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got, want []uint64
		c := pair(t, nil, func(_ *Conn, f Frame) { got = append(got, f.Number+uint64(len(f.Payload))) })
		for n := range uint64(100) {
			c.Send(1, n, func(w *binenc.Writer) { w.B = append(w.B, make([]byte, 1000*n)...) })
			want = append(want, 1001*n)
		}
		synctest.Wait()
		if !slices.Equal(got, want) || !c.Idle() {
			t.Fatalf("got %v", got)
		}
	})
}

func TestProcedureGivesTheSameNearAndFar(t *testing.T) {
	var s Server[string]
	Handle(&s, double, func(caller string, n int) (int, error) {
		if n < 0 {
			return 0, errors.New("refused for " + caller)
		}
		return 2 * n, nil
	})
	c := pair(t, &s, nil)
	near, nearErr := Run(&s, double, "near", 21)
	far, farErr := double.Call(c, 21)
	if near != 42 || far != 42 || nearErr != nil || farErr != nil {
		t.Fatalf("got %d (%v) and %d (%v)", near, nearErr, far, farErr)
	}
	if _, err := double.Call(c, -1); fmt.Sprint(err) != "refused for far" {
		t.Fatalf("got %v", err)
	}
	if _, err := Procedure[int, int]("newer").Call(c, 0); !strings.Contains(fmt.Sprint(err), "lacks it") {
		t.Fatalf("got %v", err)
	}
}

func TestCallThatWaitsHoldsUpNoOtherAndFailsWithItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := pair(t, nil, func(c *Conn, f Frame) {
			c.Answer(f, func(*binenc.Reader, *binenc.Writer) error {
				if f.Kind == 1 {
					<-c.Context().Done()
				}
				return nil
			})
		})
		slow := c.Call(1, nil)
		if _, err := c.Call(2, nil).Await(); err != nil {
			t.Fatal(err)
		}
		c.End(nil)
		_, callErr := slow.Await()
		_, writeErr := c.Write(nil)
		if !errors.Is(callErr, errLost) || !errors.Is(writeErr, errLost) {
			t.Fatalf("got %v and %v", callErr, writeErr)
		}
	})
}

func TestNothingIsWrittenOnceThatIsForbidden(t *testing.T) {
	near, far := net.Pipe()
	o := options(near)
	o.MayWrite = func() error { return io.ErrClosedPipe }
	c := New(o)
	c.Start()
	c.Send(1, 0, nil)
	if got, _ := io.ReadAll(far); len(got) > 0 || !errors.Is(c.Wait(), io.ErrClosedPipe) {
		t.Fatalf("%d bytes were written", len(got))
	}
}

func BenchmarkCall(b *testing.B) {
	c := pair(b, nil, func(c *Conn, f Frame) { c.Reply(f.Number, nil, nil) })
	for b.Loop() {
		if _, err := c.Call(1, nil).Await(); err != nil {
			b.Fatal(err)
		}
	}
}
