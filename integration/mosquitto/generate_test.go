//go:build external

package mosquitto_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// Names are also levels of topics, so that patterns match. Some hold what YAML, a pattern or a filter could mistake.
var (
	userNames = []string{"ann", "bob", "a/b", "no", "x+y", "${HOME}", "zoë b"}
	clientIDs = []string{"c1", "c2", "ann", "a/c1", "c#", "c3", "c4", "c5", "c6", "c7", "c8", "c9"}
	levels    = []string{"a", "a", "b", "b", "", "ann", "bob", "c1", "c2", "{user}", "%u", "zoë b", "${HOME}"}
)

// A listener is one generated listener.
type listener struct {
	port                   string
	webSocket, certificate bool
	users                  []string // of its password file; nil if it has none
	anonymous              bool
}

// A visitor is one generated client.
type visitor struct {
	listener           *listener
	id, user, password string
	certificate        tls.Certificate
	filters            []string
}

// A world is a generated installation, its clients, and the topics that they try.
type world struct {
	*site
	rng       *rand.Rand
	authority tls.Certificate
	hashes    map[string]string // each user's line in a password file
	conf      string            // with HOST for the listeners' address
	listeners []*listener
	visitors  []visitor
	topics    []string
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

func generate(s *site, seed uint64) *world {
	w := &world{site: s, rng: rand.New(rand.NewPCG(seed, 0)), hashes: map[string]string{}}
	w.authority = w.issue("authority", nil)
	for _, name := range userNames {
		s.passwd("-H", pick(w.rng, []string{"sha512", "sha512-pbkdf2"}), "-c", "-b", s.path("one"), name, "secret of "+name)
		w.hashes[name] = s.read("one")
	}
	w.generateListeners(seed%2 == 1)
	for range 30 {
		w.topics = append(w.topics, w.topic(levels))
	}
	wrong := 0
	for _, id := range clientIDs {
		v := visitor{listener: pick(w.rng, w.listeners), id: id, filters: []string{pick(w.rng, []string{"#", "#", w.filter(levels)}), "$own/#"}}
		if w.rng.IntN(4) > 0 {
			v.user = pick(w.rng, userNames)
		}
		v.password = "secret of " + v.user
		if v.listener.users != nil && wrong < 2 && w.rng.IntN(8) == 0 {
			v.password, wrong = "wrong", wrong+1
		}
		if v.listener.certificate && v.user != "" {
			// The certificate counts, and neither its other names nor another user's right password.
			v.certificate, v.user, v.password = w.issue(v.user, &w.authority), "bob", "secret of bob"
		}
		w.visitors = append(w.visitors, v)
		w.topics = append(w.topics, id+"/a", v.user+"/b")
	}
	// Mosquitto before 2.0.16 stores an anonymous session under the user of the one before it, and then queues by that user's permissions.
	slices.SortStableFunc(w.visitors, func(a, b visitor) int { return min(len(a.user), 1) - min(len(b.user), 1) })
	// Against MQTT, Mosquitto 2.0 gives $own/# the retained message of $own only if a topic under $own has one too.
	w.topics = slices.DeleteFunc(w.topics, func(topic string) bool { return strings.ContainsAny(topic, "+#") || topic == "$own" })
	return w
}

func (w *world) generateListeners(perListener bool) {
	w.conf = fmt.Sprintf("per_listener_settings %t\nmax_queued_messages 60000\nmax_inflight_messages 60000\n", perListener)
	var shared listener
	if !perListener {
		w.conf += w.security(&shared, "all")
	}
	for i := range 3 {
		d := shared
		d.port = portOf(harness.FreeAddr(w.t))
		w.conf += fmt.Sprintf("listener %s HOST\n", d.port)
		if perListener {
			w.conf += w.security(&d, d.port)
		}
		switch kind := w.rng.IntN(3); {
		case i == 0 || kind == 0:
		case kind == 1:
			d.webSocket = true
			w.conf += "protocol websockets\nsocket_domain ipv4\n"
		default:
			d.certificate = true
			w.conf += fmt.Sprintf("cafile %s\ncertfile %[1]s\nkeyfile %[1]s\nrequire_certificate true\nuse_identity_as_username true\n", w.pem(w.authority))
		}
		w.listeners = append(w.listeners, &d)
	}
}

func (w *world) security(d *listener, name string) string {
	d.anonymous = true
	lines := ""
	if w.rng.IntN(5) > 0 {
		d.users = slices.DeleteFunc(slices.Clone(userNames), func(string) bool { return w.rng.IntN(8) == 0 })
		d.anonymous = w.rng.IntN(3) > 0
		file := "# users\n"
		for _, user := range d.users {
			file += w.hashes[user]
		}
		lines += "password_file " + w.write("passwd-"+name, file) + "\n"
	}
	if w.rng.IntN(8) > 0 {
		lines += "acl_file " + w.write("acl-"+name, w.acl()) + "\n"
	}
	return lines + fmt.Sprintf("allow_anonymous %t\n", d.anonymous)
}

func (w *world) acl() string {
	accesses := []string{"read", "write", "readwrite", "readwrite", "deny"}
	inPatterns := []string{"a", "b", "%u", "%u", "%c", "%c", "c%c"}
	text := ""
	for i := range 70 {
		switch n := w.rng.IntN(12); {
		case n < 2 && i > 4:
			text += "\nuser " + pick(w.rng, userNames) + "\n"
		case n == 2:
			text += "pattern " + pick(w.rng, accesses) + " " + w.filter(inPatterns) + "\n"
		case n == 3:
			text += "topic " + w.filter([]string{"a", "b"}) + "\n"
		default:
			text += "topic " + pick(w.rng, accesses) + "  " + w.filter(levels) + " \n"
		}
	}
	return text
}

func (w *world) topic(from []string) string {
	parts := []string{pick(w.rng, append([]string{"$own"}, from...))}
	for range w.rng.IntN(3) {
		parts = append(parts, pick(w.rng, from))
	}
	if len(parts) == 1 && parts[0] == "" {
		return "/"
	}
	return strings.Join(parts, "/")
}

func (w *world) filter(from []string) string {
	filter := w.topic(slices.Concat(from, []string{"+", "+", "+", "+", "+", "+"}))
	if w.rng.IntN(2) == 0 {
		return filter + "/#"
	}
	return filter
}

// issue returns a certificate with a common name, signed by itself if there is no authority.
func (w *world) issue(name string, authority *tls.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	peer.Check(w.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost", "bob"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0), IsCA: authority == nil, BasicConstraintsValid: true,
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(cryptorand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	peer.Check(w.t, err)
	leaf, err := x509.ParseCertificate(der)
	peer.Check(w.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (w *world) pem(c tls.Certificate) (path string) {
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	peer.Check(w.t, err)
	return w.write("server.pem", string(slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))))
}

func (w *world) dial(host string, v visitor) net.Conn {
	addr := net.JoinHostPort(host, v.listener.port)
	if v.listener.webSocket {
		ws, _, err := websocket.Dial(w.t.Context(), "ws://"+addr+"/mqtt", &websocket.DialOptions{Subprotocols: []string{"mqtt"}})
		peer.Check(w.t, err)
		return websocket.NetConn(w.t.Context(), ws, websocket.MessageBinary)
	}
	conn, err := net.Dial("tcp", addr)
	peer.Check(w.t, err)
	if !v.listener.certificate {
		return conn
	}
	roots := x509.NewCertPool()
	roots.AddCert(w.authority.Leaf)
	return tls.Client(conn, &tls.Config{
		RootCAs: roots, ServerName: "localhost",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &v.certificate, nil },
	})
}
