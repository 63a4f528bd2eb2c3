// Package cluster_test runs three real nodes. Their crash ledger is in ../crash, and their rules in ../rules.
package cluster_test

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

// The tests mostly wait for elections, so more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4")
	m.Run()
}

// start returns a healthy cluster.
func start(t testing.TB, config string) *harness.Cluster {
	t.Helper()
	c := harness.StartCluster(t, config)
	c.AwaitHealthy()
	return c
}

func connect(t testing.TB, b *harness.Broker, p peer.Protocol, name string) *peer.Client {
	t.Helper()
	return peer.Connect(t, b, p, peer.Options{Name: name})
}

func consume(t testing.TB, b *harness.Broker, from peer.Address) *peer.Client {
	t.Helper()
	return peer.Listen(t, b, peer.STOMP, peer.Options{Name: "consumer"}, peer.Subscription{From: from})
}

// publish returns the messages once all are confirmed.
func publish(t testing.TB, b *harness.Broker, messages ...peer.Message) []peer.Message {
	t.Helper()
	c := connect(t, b, peer.STOMP, "publisher")
	defer c.Drop()
	peer.Check(t, c.Publish(messages...))
	return messages
}

func text(to peer.Address, body string) peer.Message { return peer.Message{To: to, Body: []byte(body)} }

func join(t *testing.T, b *harness.Broker, nick string) peer.Raw {
	t.Helper()
	return peer.Say(t, b, "xmpp", peer.XMPPLogin+"<presence to='hall@rooms.localhost/"+nick+"'><x xmlns='http://jabber.org/protocol/muc'/></presence>")
}

func TestThreeNodesActAsOneBroker(t *testing.T) {
	t.Parallel()
	c := start(t, `
mqtt: {receive_maximum: 8, sys_interval: 1s}
topics: [{match: "kept/#", history: 5}]
routes: [{from: "topic:$SYS/broker/uptime", to: ["queue:uptimes"]}]`)
	a, b, z := c.Nodes[0], c.Nodes[1], c.Nodes[2]

	t.Run("each protocol reaches the next on each other node", func(t *testing.T) {
		for i, p := range peer.Protocols {
			for n, node := range c.Nodes {
				name := string(p) + c.Name(node)
				out := peer.Protocols[(i+1)%len(peer.Protocols)]
				consumer := peer.Listen(t, c.Nodes[(n+1)%3], out, peer.Options{Name: name}, peer.Subscription{From: peer.Queue(name)})
				sent := peer.Numbered(peer.Queue(name), 0, 3)
				peer.Check(t, connect(t, node, p, name+"-sender").Publish(sent...))
				consumer.Expect(t, sent...)
			}
		}
	})
	t.Run("a message larger than NATS takes", func(t *testing.T) {
		size := 10_000_000 // more than one batch
		if harness.RaceDetector() {
			size = 1_500_000 // it makes a full batch take the cores for longer than a lease lasts
		}
		sent := publish(t, a, text(peer.Queue("large"), strings.Repeat("0123456789", size/10)))
		consume(t, b, sent[0].To).Expect(t, sent...)
	})
	t.Run("retained messages and history", func(t *testing.T) {
		m := peer.Message{To: peer.Topic("kept/door"), Body: []byte("ajar"), Retain: true}
		peer.Check(t, connect(t, a, peer.MQTT5, "door").Publish(m))
		peer.Listen(t, b, peer.MQTT3, peer.Options{Name: "late"}, peer.Subscription{From: m.To}).Expect(t, m)
		peer.Say(t, z, "http", "GET /topics/kept/door HTTP/1.0\r\nHost: localhost\r\n\r\n").Hear(t, "ajar")
	})
	t.Run("a room and its occupants", func(t *testing.T) {
		ann := join(t, a, "ann")
		ann.Hear(t, "<subject")
		bob := join(t, b, "bob")
		bob.Hear(t, "hall@rooms.localhost/ann", "<subject")
		publish(t, z, text(peer.Topic("hall/bell"), "ding"))
		ann.Hear(t, "hall@rooms.localhost/bob", "ding")
		bob.Hear(t, "ding")
	})
	t.Run("a shared group", func(t *testing.T) {
		group := peer.Subscription{From: peer.Topic("jobs"), Group: "g"}
		first, second := peer.Listen(t, a, peer.MQTT5, peer.Options{Name: "w1"}, group), peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "w2"}, group)
		publish(t, z, peer.Numbered(group.From, 0, 2)...)
		if one, other := first.Take(t), second.Take(t); string(one.Body) == string(other.Body) {
			t.Errorf("both got %s", one.Body)
		}
	})
	t.Run("a session is taken over", func(t *testing.T) {
		device := peer.Options{Name: "device", Durable: true}
		old := peer.Listen(t, a, peer.MQTT5, device, peer.Subscription{From: peer.Topic("orders")})
		sent := publish(t, z, text(peer.Topic("orders"), "open"))
		old.Hold(t)
		peer.Connect(t, b, peer.MQTT5, device).Expect(t, sent...)
		harness.Eventually(t, "the old connection ends", func() bool { return old.Err() != nil })
	})
	t.Run("a will, from a session in each partition", func(t *testing.T) {
		heir := peer.Listen(t, z, peer.MQTT5, peer.Options{Name: "heir"}, peer.Subscription{From: peer.Topic("wills")})
		for partition := range cluster.DefaultPartitions {
			will := text(peer.Topic("wills"), harness.NameIn(partition, "mqtt:", "testator"))
			peer.Connect(t, a, peer.MQTT3, peer.Options{Name: string(will.Body), Will: &will}).Drop()
			heir.Expect(t, will)
		}
	})
	t.Run("a declared rule", func(t *testing.T) {
		peer.Check(t, peer.AdminOf(a).Declare("small", `{"max_messages": 1, "when_full": "reject"}`))
		publish(t, b, text(peer.Queue("small"), "fits"))
		if err := connect(t, z, peer.MQTT5, "second").Publish(text(peer.Queue("small"), "does not")); err == nil || !strings.Contains(err.Error(), "0x97") {
			t.Errorf("got %v, want the refusal 0x97", err)
		}
	})
	t.Run("an MQTT client that ignores the Receive Maximum", func(t *testing.T) {
		const connect, last = "\x10\x0d\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00", 100
		var publishes string
		for id := 1; id <= last; id++ {
			topic := fmt.Sprint("$queue/", harness.NameIn(id%cluster.DefaultPartitions, "", "burst"))
			publishes += fmt.Sprintf("\x32%c\x00%c%s\x00%c\x00", len(topic)+5, len(topic), topic, id)
		}
		peer.Say(t, a, "mqtt", connect+publishes).Hear(t, fmt.Sprintf("\x40\x02\x00%c", last))
	})
	t.Run("a lease that does not wait", func(t *testing.T) {
		queue := peer.Queue(harness.NameIn(1, "", "leased"))
		for _, m := range peer.Numbered(queue, 0, 30) {
			publish(t, a, m)
			heard := peer.Say(t, b, "http", "POST /leases?for=1h&queue="+queue.Name+" HTTP/1.0\r\nHost: localhost\r\n\r\n").Hear(t, "]}")
			if !strings.Contains(heard, `"lease"`) {
				t.Fatalf("got %q", heard)
			}
		}
	})
	operate(t, c)
}

func TestLoginsAndOneCertificateHoldOnEveryNode(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, `
stomp: {listen: "tls://127.0.0.1:0"}
users: [{name: dev, password: secret, allow: [{actions: [publish], queue: mine}]}]`)
	const ownsHub = `is the owner now" partition=0`
	var owner *harness.Broker
	harness.Eventually(t, "every partition is served", func() bool {
		for _, b := range c.Nodes {
			if strings.Contains(b.Logs(), ownsHub) {
				owner = b
			}
		}
		return owner != nil && !slices.ContainsFunc(c.Nodes, func(b *harness.Broker) bool { return !strings.Contains(b.Logs(), "is the owner now") })
	})
	certificate, err := os.ReadFile(owner.CertFile())
	peer.Check(t, err)
	trust := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	trust.RootCAs.AppendCertsFromPEM(certificate)

	ask := func(b *harness.Broker, password, queue, want string) {
		t.Helper()
		conn, err := tls.Dial("tcp", b.TLSAddr("stomp"), trust)
		peer.Check(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "CONNECT\nlogin:dev\npasscode:"+password+"\n\n\x00SEND\ndestination:/queue/"+queue+"\n\n\x00DISCONNECT\nreceipt:end\n\n\x00")
		if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), want) {
			t.Errorf("%s answered %q, want %s", c.Name(b), answer, want)
		}
	}
	for _, b := range c.Nodes {
		ask(b, "secret", "mine", "RECEIPT")
		ask(b, "secret", "theirs", "ERROR")
		ask(b, "wrong", "mine", "ERROR")
	}
	owner.Stop()
	others := c.Others(owner)
	harness.Eventually(t, "there is a successor", func() bool { return strings.Contains(others[0].Logs()+others[1].Logs(), ownsHub) })
	ask(others[0], "secret", "mine", "RECEIPT")
}

func TestNodeWithAnotherSecretIsKeptOut(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	stranger := c.Others(c.Owner())[0]
	stranger.Stop()
	stranger.Env = append(stranger.Env, "BRIDGE_CLUSTER_SECRET=not what the others know")
	stranger.Start()
	stranger.AwaitLog("do the nodes have the same cluster.secret?")
	harness.Eventually(t, "the others miss it", func() bool { return !c.Owner().Sees(c.Name(stranger)) })
	if stranger.Ready() {
		t.Error("it is ready")
	}
}
