package operator

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// password is every user's in these tests.
const password = "hunter2"

func login(user string) peer.Options { return peer.Options{Name: user, User: user, Password: password} }

func basic(user string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func note(topic string) peer.Message { return peer.Message{To: peer.Topic(topic), Body: []byte(topic)} }

// attempt connects, does one thing and leaves. A refusal may end the connection, so none is used twice.
func attempt(b *harness.Broker, p peer.Protocol, o peer.Options, act func(*peer.Client) error) error {
	client, err := peer.Dial(p, b.Addr(p.Listener()), o)
	if err != nil {
		return err
	}
	defer client.Close()
	return act(client)
}

func publishing(messages ...peer.Message) func(*peer.Client) error {
	return func(c *peer.Client) error { return c.Publish(messages...) }
}

func subscribing(from peer.Address) func(*peer.Client) error {
	return func(c *peer.Client) error { return c.Subscribe(peer.Subscription{From: from}) }
}

// mustRefuse takes a hang-up for a refusal too, since MQTT 3.1.1 has no other.
func mustRefuse(t *testing.T, what string, err error) {
	t.Helper()
	if _, refused := errors.AsType[*peer.Refusal](err); !refused && !errors.Is(err, peer.ErrClosed) {
		t.Errorf("%s was not refused: %v", what, err)
	}
}

// mustDeny is mustRefuse for a publish that is not permitted, which MQTT 3 acknowledges all the same.
func mustDeny(t *testing.T, p peer.Protocol, what string, err error) {
	t.Helper()
	if p == peer.MQTT3 {
		peer.Check(t, err)
	} else {
		mustRefuse(t, what, err)
	}
}

func eachProtocol(t *testing.T, protocols []peer.Protocol, test func(*testing.T, peer.Protocol)) {
	t.Helper()
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// trusting returns a client's configuration that trusts only the certificate in file.
func trusting(t *testing.T, file string) *tls.Config {
	t.Helper()
	text, err := os.ReadFile(file)
	peer.Check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots, ServerName: "localhost"}
}

// pahoClient is for what a peer cannot do: wills and TLS.
func pahoClient(t *testing.T, options *paho.ClientOptions) (paho.Client, error) {
	t.Helper()
	client := paho.NewClient(options.SetProtocolVersion(4).SetAutoReconnect(false).SetConnectTimeout(harness.Patience))
	t.Cleanup(func() { client.Disconnect(0) })
	return client, outcome(client.Connect())
}

func outcome(token paho.Token) error {
	if !token.WaitTimeout(harness.Patience) {
		return peer.ErrTimeout
	}
	return token.Error()
}

// A talk is a connection in a text protocol, with all that was heard on it.
type talk struct {
	t     *testing.T
	conn  net.Conn
	heard string
	read  int // how much of heard an earlier await has matched
}

func (c *talk) say(format string, args ...any) *talk {
	c.t.Helper()
	_, err := fmt.Fprintf(c.conn, format, args...)
	peer.Check(c.t, err)
	return c
}

func (c *talk) await(word string) *talk {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(harness.Patience))
	for chunk := make([]byte, 4096); !strings.Contains(c.heard[c.read:], word); {
		n, err := io.ReadAtLeast(c.conn, chunk, 1)
		c.heard += string(chunk[:n])
		if err != nil {
			c.t.Fatalf("%q is missing from %q: %v", word, c.heard[c.read:], err)
		}
	}
	c.read += strings.Index(c.heard[c.read:], word) + len(word)
	return c
}

func (c *talk) neverHeard(word string) {
	c.t.Helper()
	if strings.Contains(c.heard, word) {
		c.t.Errorf("%q is in %q", word, c.heard)
	}
}

func stompTalk(t *testing.T, b *harness.Broker, user, headers string) *talk {
	t.Helper()
	c := &talk{t: t, conn: peer.Say(t, b, "stomp", "")}
	return c.say("CONNECT\naccept-version:1.2\nlogin:%s\npasscode:%s\n%s\n\x00", user, password, headers)
}

// secureXMPP returns a stream that has been through STARTTLS and is ready for a login.
func secureXMPP(t *testing.T, b *harness.Broker, config *tls.Config) *talk {
	t.Helper()
	c := &talk{t: t, conn: peer.Say(t, b, "xmpp", peer.XMPPStream)}
	c.await("</stream:features>").say("<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>").await("<proceed").await(">")
	c.conn = tls.Client(c.conn, config)
	return c.say(peer.XMPPStream).await("</stream:features>")
}

func (c *talk) sasl(element, attributes string, data []byte) *talk {
	c.t.Helper()
	return c.say("<%s xmlns='urn:ietf:params:xml:ns:xmpp-sasl' %s>%s</%[1]s>", element, attributes, base64.StdEncoding.EncodeToString(data))
}

func (c *talk) bind() *talk {
	c.t.Helper()
	return c.await("<success").say(peer.XMPPStream).await("</stream:features>").
		say("<iq type='set' id='b'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'/></iq><presence/>").await("</iq>")
}

func xmppTalk(t *testing.T, b *harness.Broker, user string) *talk {
	t.Helper()
	return secureXMPP(t, b, trusting(t, b.CertFile())).sasl("auth", "mechanism='PLAIN'", []byte("\x00"+user+"\x00"+password)).bind()
}

func (c *talk) join(room string) *talk {
	c.t.Helper()
	return c.say("<presence to='%s@rooms.localhost/nick%p'><x xmlns='http://jabber.org/protocol/muc'/></presence>", room, c)
}
