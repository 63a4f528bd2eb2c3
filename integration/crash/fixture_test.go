package crash

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A fixture is never written again: a release that changes the format adds its own.
var newFixture = flag.String("new-fixture", "", "keep what this checkout writes as testdata/NAME.zip, and for a cluster as testdata/cluster/NAME.zip")

const century = 99 * 365 * 24 * time.Hour

const fixtureConfig = `
rooms: [{room: lobby, topic: "lobby/#", post_to: lobby/chat}]
links: [{name: uplink, url: %q, out: [{local: news, remote: news}]}]
`

var (
	news  = peer.Message{To: peer.Topic("news"), Body: []byte("extra"), Headers: map[string]string{"kind": "sport"}}
	order = peer.Message{To: peer.Queue("orders"), Body: []byte("\x00\xffbinary"), ContentType: "image/png", TTL: century, Headers: map[string]string{
		"customer": "7", "reply-to": "/queue/answers", "correlation-id": "c1", "JMSXGroupID": "g1", "priority": "7",
	}}

	// followers each have a backlog that holds news.
	followers = []struct {
		protocol     peer.Protocol
		name         string
		subscription peer.Subscription
	}{
		{peer.MQTT3, "session", peer.Subscription{From: peer.Topic("news/#")}},
		{peer.MQTT5, "member", peer.Subscription{From: news.To, Group: "g"}},
		{peer.STOMP, "durable", peer.Subscription{From: news.To, Selector: "kind = 'sport'"}},
		{peer.XMPP, "follower", peer.Subscription{From: news.To}},
	}
)

// A stored MQTT 3.1.1 session with a retained will, and a QoS 2 PUBLISH under packet id 9.
const (
	testator     = "\x10\x1d\x00\x04MQTT\x04\x2c\x00\x00\x00\x01t\x00\x04will\x00\x08farewell"
	unreleased   = "\x00\x0b$queue/once\x00\x09one"
	publishOnce  = "\x34\x12" + unreleased
	publishAgain = "\x3c\x12" + unreleased
	pubrec       = "\x50\x02\x00\x09"

	joinLobby = "<presence to='lobby@rooms.localhost/me'><x xmlns='http://jabber.org/protocol/muc'/></presence>"
)

func text(to peer.Address, body string) peer.Message { return peer.Message{To: to, Body: []byte(body)} }

func subscribed(t *testing.T, b *harness.Broker, p peer.Protocol, o peer.Options, s peer.Subscription) *peer.Client {
	t.Helper()
	c := peer.Connect(t, b, p, o)
	peer.Check(t, c.Subscribe(s))
	return c
}

func worker(t *testing.T, b *harness.Broker, queue string) *peer.Client {
	t.Helper()
	return subscribed(t, b, peer.STOMP, peer.Options{Name: queue}, peer.Subscription{From: peer.Queue(queue)})
}

func linked(t *testing.T) (*harness.Broker, *peer.Remote) {
	t.Helper()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	t.Cleanup(remote.Close)
	return harness.New(t, fmt.Sprintf(fixtureConfig, remote.URL())), remote
}

func TestStoreWithEveryKindOfRecordOpensWhole(t *testing.T) {
	t.Parallel()
	b, remote := linked(t)
	b.Start()
	writeQueues(t, b)
	writeSessions(t, b)
	writeLog(t, b)
	b.Kill()
	if *newFixture != "" {
		keepFixture(t, b, filepath.Join("testdata", *newFixture+".zip"))
	}
	b.Start()
	checkLog(t, b)
	checkQueues(t, b)
	checkSessions(t, b, remote)
}

func keepFixture(t *testing.T, b *harness.Broker, path string) {
	t.Helper()
	if bytes.Contains(readStore(t, b), inTheLog.Body) {
		t.Fatal("the log was emptied before the kill; try again")
	}
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	peer.Check(t, errors.Join(w.AddFS(os.DirFS(storeFolder(b))), w.Close()))
	peer.Check(t, os.WriteFile(path, packed.Bytes(), 0o600))
}

func TestStoreOfEveryReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	fixtures, _ := filepath.Glob("testdata/*.zip")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			folder, err := zip.OpenReader(fixture)
			peer.Check(t, err)
			defer folder.Close()
			b, remote := linked(t)
			peer.Check(t, os.CopyFS(storeFolder(b), folder))
			if result := b.Run("verify"); result.Status != 0 {
				t.Fatalf("verify: %+v", result)
			}
			b.Start()
			checkLog(t, b)
			checkQueues(t, b)
			checkSessions(t, b, remote)
		})
	}
}

var inTheLog = text(peer.Queue("logged"), "only in the log")

// writeLog waits until bbolt has all that went before, and then logs an ack, a new queue and a message.
func writeLog(t *testing.T, b *harness.Broker) {
	t.Helper()
	c, acked := worker(t, b, "acked"), text(peer.Queue("acked"), "acked in the log")
	peer.Check(t, c.Publish(acked))
	harness.Eventually(t, "the log is emptied", func() bool { return bytes.Contains(readStore(t, b), acked.Body) })
	peer.Check(t, c.Commit([]peer.Delivery{c.Hold(t)}, []peer.Message{inTheLog}).Wait())
}

func checkLog(t *testing.T, b *harness.Broker) {
	t.Helper()
	if q, err := peer.AdminOf(b).Queue("acked"); err != nil || q.Held() != 0 {
		t.Errorf("after its message was acked, the queue stands at %+v (%v)", q, err)
	}
	worker(t, b, inTheLog.To.Name).Expect(t, inTheLog)
}

// writeQueues leaves messages in each state, declared rules, a fence, a retained message and a history.
func writeQueues(t *testing.T, b *harness.Broker) {
	t.Helper()
	admin, c := peer.AdminOf(b), peer.Connect(t, b, peer.STOMP, peer.Options{Name: "writer"})
	peer.Check(t, admin.Declare("failing", `{"max_deliveries": 2, "dead_store": "queue:lost"}`))
	peer.Check(t, admin.DeclareTopic("lobby/#", `{"history": 5}`))
	peer.Check(t, c.Publish(text(order.To, "purged")))
	_, err := admin.Purge(order.To.Name, nil)
	peer.Check(t, err)

	delayed, line := text(order.To, "delayed"), text(peer.Topic("lobby/door"), "open since nine")
	delayed.Headers, line.Retain = map[string]string{"AMQ_SCHEDULED_DELAY": fmt.Sprint(century.Milliseconds())}, true
	peer.Check(t, c.Publish(text(order.To, "plain"), order, delayed, line, text(peer.Queue("failing"), "rejected")))

	failing := worker(t, b, "failing")
	peer.Check(t, failing.Reject(failing.Hold(t)))
	peer.Check(t, failing.Publish(text(peer.Queue("failing"), "failed once")))
	peer.Check(t, failing.Nack(failing.Hold(t)))
	failing.Hold(t)
}

func checkQueues(t *testing.T, b *harness.Broker) {
	t.Helper()
	admin := peer.AdminOf(b)
	if q, err := admin.Queue(order.To.Name); err != nil || q.Ready != 2 || q.Delayed != 1 {
		t.Fatalf("orders stands at %+v (%v)", q, err)
	}
	orders := worker(t, b, order.To.Name)
	d := orders.Take(t)
	maps.DeleteFunc(d.Headers, func(name, _ string) bool { return order.Headers[name] == "" })
	if !bytes.Equal(d.Body, order.Body) || d.ContentType != order.ContentType || d.TTL <= 0 || !maps.Equal(d.Headers, order.Headers) {
		t.Errorf("the order is %+v", d)
	}
	orders.Expect(t, text(order.To, "plain"))

	if n, err := admin.Redrive("lost"); n != 1 || err != nil {
		t.Fatalf("redrove %d letters (%v)", n, err)
	}
	failing := worker(t, b, "failing")
	peer.Check(t, failing.Nack(failing.Hold(t))) // the second failure, under the declared rule
	failing.Expect(t, text(peer.Queue("failing"), "rejected"))
	worker(t, b, "lost").Expect(t, text(peer.Queue("lost"), "failed once"))

	subscribed(t, b, peer.MQTT5, peer.Options{Name: "newcomer"}, peer.Subscription{From: peer.Topic("lobby/door")}).
		Expect(t, text(peer.Topic("lobby/door"), "open since nine"))
	peer.Say(t, b, "http", "GET /topics/lobby/door HTTP/1.0\r\nHost: localhost\r\n\r\n").Hear(t, "open since nine")
}

// writeSessions leaves each kind of backlog, and what the adapters store for themselves.
func writeSessions(t *testing.T, b *harness.Broker) {
	t.Helper()
	for _, f := range followers {
		subscribed(t, b, f.protocol, peer.Options{Name: f.name, Durable: true}, f.subscription).Close()
	}
	exact := subscribed(t, b, peer.MQTT5, peer.Options{Name: "exact", Durable: true, ExactlyOnce: new(peer.Exchanges)}, peer.Subscription{From: news.To})
	sender := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "sender", ExactlyOnce: new(peer.Exchanges)})
	peer.Check(t, sender.Publish(news))
	exact.Hold(t)

	peer.Say(t, b, "xmpp", peer.XMPPLogin+joinLobby+
		"<message type='groupchat' to='lobby@rooms.localhost'><subject>Mind the door</subject></message>"+
		"<message type='chat' to='feeds@pubsub.localhost'><body>follow weather/#</body></message>"+
		"<iq type='set' id='roster'><query xmlns='jabber:iq:roster'><item jid='friend@localhost'/></query></iq>"+
		"<iq type='set' id='private'><query xmlns='jabber:iq:private'><note xmlns='urn:example'>a bookmark</note></query></iq>",
	).Hear(t, "Mind the door", "weather/#", "id='private'")
	peer.Say(t, b, "mqtt", testator+publishOnce).Hear(t, pubrec)
}

func checkSessions(t *testing.T, b *harness.Broker, remote *peer.Remote) {
	t.Helper()
	later := news
	later.Body = []byte("the subscriptions still hold")
	peer.Check(t, peer.Connect(t, b, peer.STOMP, peer.Options{Name: "press"}).Publish(later))
	for _, f := range followers {
		subscribed(t, b, f.protocol, peer.Options{Name: f.name, Durable: true}, f.subscription).Expect(t, news, later)
	}
	link, err := remote.Accept(0)
	peer.Check(t, err)
	defer link.Drop()
	link.Expect(t, news, later)
	if d := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "exact", Durable: true}).Take(t); !d.Redelivered || !bytes.Equal(d.Body, news.Body) {
		t.Errorf("the QoS 2 exchange goes on with %+v", d)
	}

	subscribed(t, b, peer.MQTT5, peer.Options{Name: "heir"}, peer.Subscription{From: peer.Topic("will")}).Expect(t, text(peer.Topic("will"), "farewell"))
	peer.Say(t, b, "mqtt", testator+publishAgain).Hear(t, pubrec)
	if q, err := peer.AdminOf(b).Queue("once"); err != nil || q.Held() != 1 {
		t.Errorf("after a QoS 2 PUBLISH and its repeat, the queue stands at %+v (%v)", q, err)
	}

	peer.Say(t, b, "xmpp", strings.Join([]string{peer.XMPPLogin, joinLobby,
		"<message type='chat' to='feeds@pubsub.localhost'><body>list</body></message>",
		"<iq type='get' id='roster'><query xmlns='jabber:iq:roster'/></iq>",
		"<iq type='get' id='private'><query xmlns='jabber:iq:private'><note xmlns='urn:example'/></query></iq>",
	}, "")).Hear(t, "open since nine", "Mind the door", "weather/#", "friend@localhost", "a bookmark")
}
