package link_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A dialect is one way for a link to talk to a remote.
type dialect struct {
	name     string
	scheme   string
	keys     string
	listener string
	headers  bool
	censor   func([]byte) ([]byte, bool)
}

var (
	mqtt5    = dialect{name: "mqtt5", scheme: "mqtt", listener: "mqtt", headers: true}
	mqtt311  = dialect{name: "mqtt311", scheme: "mqtt", listener: "mqtt", keys: "version: 3.1.1, "}
	plain311 = dialect{name: "plain311", scheme: "mqtt", listener: "mqtt", censor: only311}
	stomp    = dialect{name: "stomp", scheme: "stomp", listener: "stomp", headers: true}
	amqp     = dialect{name: "amqp", scheme: "amqp", listener: "amqp", headers: true}
)

func each(t *testing.T, dialects []dialect, test func(*testing.T, dialect)) {
	t.Parallel()
	for _, d := range dialects {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// config declares the link up, with further keys.
func (d dialect) config(addr, keys string) string {
	return fmt.Sprintf("links: [{name: up, url: '%s://%s', %s%s}]\n", d.scheme, addr, d.keys, keys)
}

// A site is a broker with a link, whose line is down at first.
type site struct {
	*harness.Broker
	t       *testing.T
	dialect dialect
	line    *line
}

func newSite(t *testing.T, d dialect, keys string, more ...string) *site {
	l := newLine(t)
	l.censor = d.censor
	return &site{harness.Start(t, d.config(l.addr(), keys)+strings.Join(more, "\n")), t, d, l}
}

// linked returns a site whose link is up, and its remote.
func linked(t *testing.T, d dialect, keys string, more ...string) (*site, *harness.Broker) {
	s, remote := newSite(t, d, keys, more...), harness.Start(t, "amqp: {}")
	s.restore(remote)
	return s, remote
}

func (s *site) restore(remote *harness.Broker) {
	s.t.Helper()
	s.line.connect(remote.Addr(s.dialect.listener))
	awaitUp(s.t, s.Broker)
}

// cut waits until all that was sent is confirmed, so that nothing will come twice.
func (s *site) cut() {
	s.t.Helper()
	s.await("nothing waits", func(st status) bool { return st.Waiting == 0 })
	s.line.cut()
	s.await("it is disconnected", func(st status) bool { return st.State == "disconnected" })
}

type status struct {
	Name, URL, State                                            string
	LastError                                                   string `json:"last_error"`
	Twins                                                       []string
	HeldTopics                                                  int `json:"held_topics"`
	SessionsLost                                                int `json:"sessions_lost"`
	Retries, Waiting, Sent, Received, Refused, Echoes, Connects int
}

func (s *site) await(what string, holds func(status) bool) status {
	s.t.Helper()
	return awaitLink(s.t, s.Broker, what, holds)
}

// awaitError waits for a state, with a last error that holds text.
func (s *site) awaitError(state, text string) status {
	s.t.Helper()
	return s.await("it is "+state+": "+text, func(st status) bool { return st.State == state && strings.Contains(st.LastError, text) })
}

func awaitLink(t *testing.T, b *harness.Broker, what string, holds func(status) bool) (st status) {
	t.Helper()
	ok := false
	defer func() {
		if !ok {
			t.Logf("the link's status is %+v", st)
		}
	}()
	harness.Eventually(t, "the link says that "+what, func() bool {
		st = statuses(t, b)[0]
		ok = holds(st)
		return ok
	})
	return st
}

func awaitUp(t *testing.T, b *harness.Broker) status {
	t.Helper()
	return awaitLink(t, b, "it is connected", func(st status) bool { return st.State == "connected" })
}

func statuses(t *testing.T, b *harness.Broker) []status {
	t.Helper()
	text, err := peer.AdminOf(b).Do("GET", "/api/v1/links", "")
	peer.Check(t, err)
	var answer struct{ Links []status }
	peer.Check(t, json.Unmarshal(text, &answer))
	if len(answer.Links) == 0 {
		t.Fatal("the broker lists no link")
	}
	return answer.Links
}

// An end is where a client can reach a broker, ours or another.
type end struct {
	t        *testing.T
	protocol peer.Protocol
	addr     string
	user     string // if set, clients log in as this one, with the password secret
}

func at(t *testing.T, b *harness.Broker) end {
	return end{t: t, protocol: peer.MQTT5, addr: b.Addr("mqtt")}
}

func (e end) connect(o peer.Options) *peer.Client {
	e.t.Helper()
	o.Name = cmp.Or(o.Name, "edge-"+rand.Text())
	if o.User == "" && e.user != "" {
		o.User, o.Password = e.user, "secret"
	}
	c, err := peer.Dial(e.protocol, e.addr, o)
	peer.Check(e.t, err)
	e.t.Cleanup(c.Drop)
	return c
}

func (e end) watch(from peer.Address) *peer.Client {
	e.t.Helper()
	if e.protocol == peer.STOMP { // ActiveMQ knows only its own wildcard
		from.Name = strings.ReplaceAll(from.Name, "#", ">")
	}
	c := e.connect(peer.Options{})
	peer.Check(e.t, c.Subscribe(peer.Subscription{From: from}))
	return c
}

func (e end) publish(messages ...peer.Message) {
	e.t.Helper()
	c := e.connect(peer.Options{})
	peer.Check(e.t, c.Publish(messages...))
	peer.Check(e.t, c.Ping())
	c.Close()
}

// retained returns what a new subscriber gets on topic, or "" if it gets nothing.
func (e end) retained(topic string) string {
	e.t.Helper()
	c := e.watch(peer.Topic(topic))
	defer c.Close()
	fence := peer.Topic("fence/" + rand.Text())
	peer.Check(e.t, c.Subscribe(peer.Subscription{From: fence}))
	peer.Check(e.t, c.Publish(peer.Message{To: fence}))
	return string(c.Take(e.t).Body)
}

func (e end) awaitRetained(topic, body string) {
	e.t.Helper()
	harness.Eventually(e.t, fmt.Sprintf("%s retains %q", topic, body), func() bool { return e.retained(topic) == body })
}

func say(topic, body string) peer.Message {
	return peer.Message{To: peer.Topic(topic), Body: []byte(body)}
}

func retain(topic, body string) peer.Message {
	return peer.Message{To: peer.Topic(topic), Body: []byte(body), Retain: true}
}

func atQoS0(m peer.Message) peer.Message {
	m.Transient = true
	return m
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q is missing from %q", part, text)
	}
}
