package link_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A fake is an MQTT broker with a profile's limits, for one client. It fails the test if
// that client breaks a rule that it was told of, or wants more than an ordinary client has.
type fake struct {
	profile
	t        *testing.T
	listener net.Listener
	tlsFiles string   // the keys ca, cert and key of the link's configuration
	filters  []string // that the client may subscribe to
	running  sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	closed   bool
	readOnly bool
	clientID string
	current  *fakeConn
	connects rate
	session  *fakeSession
	retained map[string]packets.Packet
	taken    []packets.Packet // from the client
	refusals int
}

type fakeSession struct {
	subscriptions map[string]packets.Subscription
	queue         []packets.Packet // not yet acknowledged
	sent          int              // how many of those are on the wire
	lastID        uint16
}

func startFake(t *testing.T, p profile, filters ...string) *fake {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	peer.Check(t, err)
	f := &fake{profile: p, t: t, listener: listener, filters: filters, retained: map[string]packets.Packet{}}
	f.changed = sync.NewCond(&f.mu)
	if p.clientCertificate {
		f.listener = tls.NewListener(listener, f.makeCertificates())
	}
	f.running.Go(func() {
		for conn, err := f.listener.Accept(); err == nil; conn, err = f.listener.Accept() {
			f.running.Go(func() { f.serve(conn) })
		}
	})
	t.Cleanup(func() {
		f.listener.Close()
		f.change(func() { f.closed = true })
		f.restart()
		f.running.Wait()
	})
	return f
}

func (f *fake) makeCertificates() *tls.Config {
	dir := f.t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		peer.Check(f.t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	serverCert, serverKey := selfSigned(f.t, f.name, net.IPv4(127, 0, 0, 1))
	clientCert, clientKey := selfSigned(f.t, "site1")
	f.tlsFiles = fmt.Sprintf("ca: %q, cert: %q, key: %q", write("ca", serverCert), write("cert", clientCert), write("key", clientKey))
	pair, err := tls.X509KeyPair([]byte(serverCert), []byte(serverKey))
	peer.Check(f.t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AppendCertsFromPEM([]byte(clientCert))
	if f.alpn != "" {
		config.NextProtos = []string{f.alpn}
	}
	return config
}

func (f *fake) addr() string { return f.listener.Addr().String() }

// dialect returns d with what it takes to get in.
func (f *fake) dialect(d dialect) dialect {
	if f.clientCertificate {
		d.scheme, d.keys = "mqtts", d.keys+f.tlsFiles+", "
	}
	if f.alpn != "" {
		d.keys += "alpn: " + f.alpn + ", "
	}
	return d
}

// link returns a site whose line leads to the fake.
func (f *fake) link(d dialect, keys string, more ...string) *site {
	s := newSite(f.t, f.dialect(d), keys, more...)
	s.line.connect(f.addr())
	return s
}

func (f *fake) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

// restart ends the connection and keeps the session, as the clouds do in their maintenance.
func (f *fake) restart() {
	f.change(func() {
		if f.current != nil {
			f.current.Close()
		}
	})
}

func (f *fake) permitWriting(permitted bool) { f.change(func() { f.readOnly = !permitted }) }

// send publishes messages for the client. It waits while the session's queue is at its limit, past which they would be lost.
func (f *fake) send(messages []peer.Message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range messages {
		for !f.closed && f.maxQueued > 0 && f.session != nil && len(f.session.queue) >= f.maxQueued {
			f.changed.Wait()
		}
		f.routeLocked(packets.Packet{FixedHeader: packets.FixedHeader{Qos: 1, Retain: m.Retain}, TopicName: m.To.Name, Payload: m.Body}, false)
	}
}

func (f *fake) routeLocked(p packets.Packet, fromClient bool) {
	if p.FixedHeader.Retain && len(p.Payload) > 0 {
		f.retained[p.TopicName] = p
	} else if p.FixedHeader.Retain {
		delete(f.retained, p.TopicName)
	}
	if f.session == nil {
		return
	}
	for filter, s := range f.session.subscriptions {
		if rest, shared := strings.CutPrefix(filter, "$share/"); shared {
			_, filter, _ = strings.Cut(rest, "/")
		}
		if core.MatchFilter(filter, p.TopicName) && (!fromClient || !s.NoLocal) {
			p.FixedHeader.Retain = p.FixedHeader.Retain && s.RetainAsPublished
			f.enqueueLocked(p, s)
			return
		}
	}
}

func (f *fake) enqueueLocked(p packets.Packet, s packets.Subscription) {
	p.FixedHeader.Type, p.FixedHeader.Qos = packets.Publish, min(p.FixedHeader.Qos, s.Qos)
	if p.FixedHeader.Qos == 0 && f.current == nil {
		return
	}
	f.session.lastID = f.session.lastID%65535 + 1
	p.PacketID = f.session.lastID
	f.session.queue = append(f.session.queue, p)
	f.changed.Broadcast()
}

// await returns what the fake has taken on a topic, once there are so many different bodies.
func (f *fake) await(topic string, bodies int) (taken []packets.Packet) {
	f.t.Helper()
	seen, read := map[string]bool{}, 0
	for before := -1; len(seen) < bodies; before = len(seen) {
		// The patience is for each step of progress, since the whole may take long at a cloud's rate.
		harness.Eventually(f.t, fmt.Sprintf("%s has more than %d of %d on %s", f.name, len(seen), bodies, topic), func() bool {
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, p := range f.taken[read:] {
				if p.TopicName == topic {
					seen[string(p.Payload)], taken = true, append(taken, p)
				}
			}
			read = len(f.taken)
			return len(seen) > before
		})
	}
	return taken
}

// received returns the bodies that the fake has taken on a topic, once there are so many different ones.
func (f *fake) received(topic string, n int) (bodies []string) {
	f.t.Helper()
	for _, p := range f.await(topic, n) {
		bodies = append(bodies, string(p.Payload))
	}
	return bodies
}

func (f *fake) awaitRetained(topic, body string) {
	f.t.Helper()
	harness.Eventually(f.t, fmt.Sprintf("%s retains %q on %s", f.name, body, topic), func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return string(f.retained[topic].Payload) == body
	})
}

func (f *fake) maySubscribe(filter string) bool { return slices.Contains(f.filters, filter) }
