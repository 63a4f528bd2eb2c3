package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/net/nettest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB) *nats.Conn {
	t.Helper()
	ns, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	must(t, err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	nc, err := nats.Connect("", nats.InProcessServer(ns))
	must(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// dial returns a session, and a function that opens both ends of a connection in it.
func dial(t testing.TB) (*Session, func() (standby, owner *Conn)) {
	t.Helper()
	nc := connect(t)
	accepted := make(chan *Conn, 1)
	l, err := Listen(nc, "relay", func(c *Conn, _ []byte) { c.Accept(); accepted <- c })
	must(t, err)
	t.Cleanup(l.Close)
	s, err := Dial(nc, "relay")
	must(t, err)
	t.Cleanup(s.Close)
	return s, func() (*Conn, *Conn) {
		c, err := s.Open(t.Context(), nil)
		must(t, err)
		return c, <-accepted
	}
}

func TestConnIsANetConn(t *testing.T) {
	_, open := dial(t)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := open()
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

func TestSessionEndsRatherThanSkipsAFrameOrTakesOneLate(t *testing.T) {
	for name, mishap := range map[string]func(standby, owner *Session){
		"lost": func(standby, _ *Session) { standby.sent++ },
		"late": func(_, owner *Session) { owner.lastSeen = time.Now().Add(-ownerTimeout - time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			_, open := dial(t)
			near, far := open()
			unlockNear, unlockFar := near.lock(), far.lock()
			mishap(near.session, far.session)
			unlockFar()
			unlockNear()
			_, _ = near.Write([]byte("out of turn")) // a heartbeat may have ended the session already
			for _, c := range []*Conn{far, near} {
				if got, err := io.ReadAll(c); len(got) > 0 || !errors.Is(err, errLost) {
					t.Errorf("read %q, %v", got, err)
				}
			}
		})
	}
}

func TestStalledConnectionsHoldBoundedBytesAndStopNoOther(t *testing.T) {
	_, open := dial(t)
	for range 2 * sessionWindow / connWindow {
		stalled, _ := open()
		_, err := stalled.Write(make([]byte, connWindow))
		must(t, err)
		must(t, stalled.SetWriteDeadline(time.Now().Add(5*time.Millisecond)))
		if n, err := stalled.Write([]byte("more")); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("wrote %d bytes beyond the window: %v", n, err)
		}
	}
	near, far := open()
	_, err := near.Write([]byte("through"))
	must(t, errors.Join(err, near.CloseWrite()))
	if got, err := io.ReadAll(far); string(got) != "through" || err != nil {
		t.Fatalf("read %q, %v", got, err)
	}
}
