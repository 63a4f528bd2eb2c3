package peer

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
)

// Openings for a raw connection. The XMPP login is raw@localhost's.
const (
	XMPPStream = "<stream:stream xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' to='localhost' version='1.0'>"
	XMPPLogin  = XMPPStream + "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>AHJhdwBhbnk=</auth>" +
		XMPPStream + "<iq type='set' id='b'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'/></iq>"
)

// A Raw is a connection for what a Client would not or cannot say.
type Raw struct{ *net.TCPConn }

// Say connects to a listener and writes text.
func Say(t testing.TB, b *harness.Broker, listener, text string) Raw {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", b.Addr(listener))
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, _ = io.WriteString(conn, text) // the broker may hang up before the end
	return Raw{conn.(*net.TCPConn)}
}

// Hear reads until the broker has said all of words, or fails the test. It returns what it read.
func (r Raw) Hear(t testing.TB, words ...string) (heard string) {
	t.Helper()
	_ = r.SetReadDeadline(time.Now().Add(Patience))
	chunk := make([]byte, 4096)
	for _, word := range words {
		for !strings.Contains(heard, word) {
			n, err := r.Read(chunk)
			heard += string(chunk[:n])
			if err != nil {
				t.Fatalf("%q is missing from …%q: %v", word, heard[max(0, len(heard)-800):], err)
			}
		}
	}
	return heard
}

// AwaitEnd reads until the broker hangs up, or fails the test.
func (r Raw) AwaitEnd(t testing.TB) {
	t.Helper()
	defer r.Close()
	_ = r.SetReadDeadline(time.Now().Add(Patience))
	if words, err := io.ReadAll(r); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the broker kept the connection to %s open after %.200q", r.RemoteAddr(), words)
	}
}
