package mqtt_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"bridge/internal/transport"
	"bridge/internal/transport/poll"
)

// polled serves the rig as a single node does, and returns how to reach it.
func (r *rig) polled(secure bool) (dial func() net.Conn) {
	poller, err := poll.New()
	r.check(err)
	address, options := "127.0.0.1:0", transport.ListenOptions{}
	if secure {
		lender := httptest.NewTLSServer(nil) // of its certificate
		lender.Close()
		address, options.TLS = "tls://"+address, &tls.Config{Certificates: lender.TLS.Certificates}
	}
	l, err := transport.Listen(address, options)
	r.check(err)
	go l.ServePolled(transport.Polling{Poller: poller}, r.server.StartConn)
	r.Cleanup(func() {
		l.Shutdown()
		r.check(poller.Close())
	})
	return func() net.Conn {
		conn, err := new(net.Dialer).DialContext(r.Context(), "tcp", l.Addr().String())
		r.check(err)
		r.Cleanup(func() { _ = conn.Close() })
		if secure {
			return tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
		}
		return conn
	}
}

func TestIdleConnectionsHoldNoGoroutineAndStillGetTheirMessages(t *testing.T) {
	const connections = 100
	for _, secure := range []bool{false, true} {
		r := newRig(t)
		dial, before := r.polled(secure), runtime.NumGoroutine()
		var clients []*client
		for i := range connections {
			clients = append(clients, r.over(dial(), hello{level: 4, keepAlive: 600}, "devices/"+strconv.Itoa(i), 0))
		}
		if added := runtime.NumGoroutine() - before; added > connections/4 {
			t.Errorf("TLS %v: %d connections hold %d goroutines", secure, connections, added)
		}
		for i, c := range clients {
			// The sizes pass those of a TLS record and of a read buffer.
			sent := c.encode(message{topic: "devices/" + strconv.Itoa(i), payload: strings.Repeat("x", 1000*i)})
			clients[0].send(sent)
			if got := c.fill(make([]byte, len(sent))); string(got) != sent {
				t.Fatalf("TLS %v: device %d got %.40q", secure, i, got)
			}
		}
	}
}

func TestParkedConnectionEndsWhenItsKeepAliveIsUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.over(r.polled(false)(), hello{level: 5, keepAlive: 1}, "a", 0)
	if last, err := io.ReadAll(c.socket); err != nil || !strings.Contains(string(last), "nothing came") {
		t.Errorf("the connection ended with %q (%v)", last, err)
	}
}
