package operator

import (
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"mellium.im/sasl"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const users = `
log: {level: debug}
topics: [{match: "site/#", history: 10}]
users:
  - {name: ops, password: hunter2, admin: true}
  - name: dev
    password: hunter2
    allow: &own
      - {actions: [publish, subscribe], topic: "devices/{user}/#"}
      - {actions: [publish, subscribe], topic: "site/#"}
      - {actions: [subscribe], topic: "news/#"}
      - {actions: [publish, subscribe, browse], queue: "jobs*"}
    deny:
      - {actions: [publish, subscribe], topic: "site/secret/#"}
  - {name: other, password: hunter2, allow: *own}
  - {name: "+", password: hunter2, allow: *own}
  - {name: cleaner, password: hunter2, allow: [{actions: [purge], queue: "jobs*"}]}
`

func asOps(t *testing.T, b *harness.Broker, messages ...peer.Message) {
	t.Helper()
	peer.Check(t, attempt(b, peer.MQTT5, login("ops"), publishing(messages...)))
}

func TestOneSetOfUsersHoldsOnEveryProtocol(t *testing.T) {
	t.Parallel()
	eachProtocol(t, peer.Protocols, func(t *testing.T, p peer.Protocol) {
		b := harness.Start(t, users)
		watcher := peer.Connect(t, b, peer.MQTT5, login("ops"))
		peer.Check(t, watcher.Subscribe(peer.Subscription{From: peer.Topic("#")}))

		wrong := login("dev")
		wrong.Password += "!"
		mustRefuse(t, "a wrong password", attempt(b, p, wrong, publishing(note("site/a"))))
		mustRefuse(t, "a login of nobody", attempt(b, p, login("nobody"), publishing(note("site/a"))))
		for _, to := range []peer.Address{peer.Topic("devices/other/x"), peer.Topic("site/secret/x"), peer.Topic("news/x"), peer.Queue("payroll")} {
			mustDeny(t, p, "publishing to "+to.Name, attempt(b, p, login("dev"), publishing(peer.Message{To: to})))
		}
		for _, from := range []peer.Address{peer.Topic("payroll/#"), peer.Topic("devices/other/+"), peer.Topic("site/secret/#"), peer.Queue("payroll"), peer.Queue("dead")} {
			mustRefuse(t, "subscribing to "+from.Name, attempt(b, p, login("dev"), subscribing(from)))
		}
		peer.Check(t, attempt(b, p, login("dev"), subscribing(peer.Queue("jobs"))))
		peer.Check(t, attempt(b, p, login("dev"), publishing(note("devices/dev/x"))))
		watcher.Expect(t, note("devices/dev/x"))

		if strings.Contains(b.Logs(), password) || strings.Contains(b.Logs(), basic("dev")[len("Basic "):]) {
			t.Error("the log holds a password")
		}
	})
}

func TestClientWithNoLoginHasWhatAnonymousAllows(t *testing.T) {
	t.Parallel()
	eachProtocol(t, []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.HTTP}, func(t *testing.T, p peer.Protocol) {
		b, guest := harness.Start(t, users), peer.Options{Name: "guest"}
		mustRefuse(t, "no login", attempt(b, p, guest, subscribing(peer.Topic("news/#"))))
		b.Reload(users + `anonymous: {allow: [{actions: subscribe, topic: "news/#"}]}`)
		peer.Check(t, attempt(b, p, guest, subscribing(peer.Topic("news/#"))))
		mustDeny(t, p, "publishing", attempt(b, p, guest, publishing(note("news/x"))))
		if status, _ := request(t, "GET", b.URL("admin")+"/api/v1/queues"); status != http.StatusUnauthorized {
			t.Errorf("the admin API with no login: %d", status)
		}
	})
}

func TestDenyHoldsInsideAnAllowedFilter(t *testing.T) {
	t.Parallel()
	eachProtocol(t, peer.Protocols, func(t *testing.T, p peer.Protocol) {
		b := harness.Start(t, users)
		retained := note("site/secret/retained")
		retained.Retain = true
		asOps(t, b, retained)
		dev := peer.Connect(t, b, p, login("dev"))
		peer.Check(t, dev.Subscribe(peer.Subscription{From: peer.Topic("site/#")}))
		asOps(t, b, note("site/secret/live"), note("site/open"))
		dev.Expect(t, note("site/open"))
	})
}

func TestDenyHoldsForWhatWaitsInABacklog(t *testing.T) {
	t.Parallel()
	eachProtocol(t, []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP}, func(t *testing.T, p peer.Protocol) {
		b, durable := harness.Start(t, users), login("dev")
		durable.Durable = true
		peer.Check(t, attempt(b, p, durable, subscribing(peer.Topic("site/#"))))
		asOps(t, b, note("site/secret/x"), note("site/later/x"), note("site/open"))

		b.Reload(strings.Replace(users, "    deny:\n", "    deny:\n      - {actions: subscribe, topic: site/later/#}\n", 1))
		b.Restart()
		dev := peer.Connect(t, b, p, durable)
		if p == peer.STOMP || p == peer.XMPP {
			peer.Check(t, dev.Subscribe(peer.Subscription{From: peer.Topic("site/#")}))
		}
		dev.Expect(t, note("site/open"))
	})
}

func TestSharedSubscriptionGivesNoMemberMoreThanItMay(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	group := peer.Subscription{From: peer.Topic("site/#"), Group: "workers"}
	dev := peer.Connect(t, b, peer.MQTT5, login("dev"))
	peer.Check(t, dev.Subscribe(group))
	mustRefuse(t, "a shared filter that is denied", dev.Subscribe(peer.Subscription{From: peer.Topic("site/secret/#"), Group: "workers"}))
	asOps(t, b, note("site/secret/x"), note("site/open"))
	dev.Expect(t, note("site/open"))

	// The group of a user who may see more is no way in either.
	group.Group = "operators"
	durable := login("ops")
	durable.Name, durable.Durable = "absent", true
	peer.Check(t, attempt(b, peer.MQTT5, durable, func(c *peer.Client) error { return c.Subscribe(group) }))
	mustRefuse(t, "joining another user's group", dev.Subscribe(group))
}

func TestNameWithAWildcardWidensNothing(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	mustRefuse(t, "another device's topics", attempt(b, peer.MQTT5, login("+"), subscribing(peer.Topic("devices/dev/#"))))
	mustRefuse(t, "another device", attempt(b, peer.MQTT5, login("+"), publishing(note("devices/dev/x"))))
	peer.Check(t, attempt(b, peer.MQTT5, login("+"), publishing(note("devices/%2B/x"))))
}

func TestDenyHoldsForHistoryAndRooms(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	ops := xmppTalk(t, b, "ops").join("site").await("<subject")
	asOps(t, b, note("site/secret/old"), note("site/old"))
	ops.await("site/old")

	_, feed := request(t, "GET", b.URL("http")+"/topics/site/%23", "Authorization", basic("dev"))
	if !strings.Contains(feed, "site/old") || strings.Contains(feed, "secret") {
		t.Errorf("the Atom feed:\n%s", feed)
	}
	dev := xmppTalk(t, b, "dev").join("site").await("site/old").await("<subject")
	asOps(t, b, note("site/secret/live"), note("site/live"))
	dev.await("site/live")
	dev.say("<iq type='set' id='m' to='site@rooms.localhost'><query xmlns='urn:xmpp:mam:2'/></iq>").await("site/live").await("<fin")
	dev.say("<iq type='get' id='i' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'>" +
		"<items node='site/#'/></pubsub></iq>").await("</iq>").await("</iq>")
	dev.neverHeard("secret")

	dev.join("payroll").await("<forbidden")
	dev.join("news").await("<subject")
	dev.say("<message type='groupchat' to='news@rooms.localhost'><body>fake</body></message>").await("<forbidden")
}

func TestWillNeedsThePermissionToPublish(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	watcher := peer.Connect(t, b, peer.MQTT5, login("ops"))
	peer.Check(t, watcher.Subscribe(peer.Subscription{From: peer.Topic("#")}))
	withWill := func(topic string) error {
		_, err := pahoClient(t, paho.NewClientOptions().AddBroker("tcp://"+b.Addr("mqtt")).
			SetClientID("dev").SetUsername("dev").SetPassword(password).SetWill(topic, topic, 1, false))
		return err
	}
	if err := withWill("site/secret/will"); !errors.Is(err, packets.ErrorRefusedNotAuthorised) {
		t.Errorf("a will that is not permitted: %v", err)
	}
	peer.Check(t, withWill("site/later/will"))
	b.Reload(strings.Replace(users, "    deny:\n", "    deny:\n      - {actions: publish, topic: site/later/#}\n", 1))

	// Each connection takes the place of the one before, which sets off that one's will.
	peer.Check(t, withWill("site/will"))
	peer.Check(t, withWill("site/last"))
	watcher.Expect(t, note("site/will"))
}

func TestCompositeDestinationAndReplyToOpenNoDoor(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	ops := stompTalk(t, b, "ops", "").say("SUBSCRIBE\nid:1\ndestination:/topic/>\nreceipt:r\n\n\x00").await("RECEIPT")

	for _, frame := range []string{
		"SEND\ndestination:/topic/site.a,/topic/site.secret.a\nreceipt:r\n\nsmuggled\x00",
		"SEND\ndestination:/topic/VirtualTopic.x\nreceipt:r\n\nsmuggled\x00",
		"SUBSCRIBE\nid:1\ndestination:/topic/site.a,/queue/payroll\nreceipt:r\n\n\x00",
		"SUBSCRIBE\nid:1\ndestination:/queue/payroll\nbrowser:true\nreceipt:r\n\n\x00",
		"SUBSCRIBE\nid:1\ndestination:/queue/jobs\nx-max-length:1\nreceipt:r\n\n\x00",
	} {
		stompTalk(t, b, "dev", "").say("%s", frame).await("ERROR").await("not permitted").neverHeard("RECEIPT")
	}

	// A request may name any address for its reply, but that lets nobody send there.
	ops.say("SEND\ndestination:/queue/jobs\nreply-to:/topic/site.secret.reply\n\n\x00")
	stompTalk(t, b, "dev", "").say("SUBSCRIBE\nid:1\ndestination:/queue/jobs\n\n\x00").await("reply-to:/topic/site.secret.reply").
		say("SEND\ndestination:/topic/site.secret.reply\nreceipt:r\n\nsmuggled\x00").await("not permitted")
	ops.say("SEND\ndestination:/topic/end\n\nthe end\x00").await("the end").neverHeard("smuggled")
}

func TestOneUserCannotTakeOverAnothersSession(t *testing.T) {
	t.Parallel()
	eachProtocol(t, []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP}, func(t *testing.T, p peer.Protocol) {
		b, own := harness.Start(t, users), login("dev")
		own.Durable = true
		dev := peer.Connect(t, b, p, own)
		peer.Check(t, dev.Subscribe(peer.Subscription{From: peer.Topic("site/#")}))

		thief := own
		thief.User = "other"
		mustRefuse(t, "a session in use", attempt(b, p, thief, subscribing(peer.Topic("site/#"))))
		asOps(t, b, note("site/1"))
		dev.Expect(t, note("site/1"))
		dev.Close()

		asOps(t, b, note("site/2"))
		b.Restart()
		mustRefuse(t, "a stored session", attempt(b, p, thief, subscribing(peer.Topic("site/#"))))
		thief.Durable = false
		_ = attempt(b, p, thief, subscribing(peer.Topic("site/#"))) // whether or not it is let in, it must wipe nothing
		dev = peer.Connect(t, b, p, own)
		peer.Check(t, dev.Subscribe(peer.Subscription{From: peer.Topic("site/#")}))
		dev.Expect(t, note("site/2"))
	})
}

func TestPurgeIsAPermissionOfItsOwn(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	b.Env = append(b.Env, "BRIDGE_PASSWORD="+password)
	const purge = "<iq type='set' id='p' to='pubsub.localhost'>" +
		"<pubsub xmlns='http://jabber.org/protocol/pubsub#owner'><purge node='$queue/jobs'/></pubsub></iq>"
	asOps(t, b, peer.Numbered(peer.Queue("jobs"), 0, 3)...)

	if status, body := request(t, "POST", b.URL("admin")+"/api/v1/queues/jobs/purge", "Authorization", basic("dev")); status != http.StatusForbidden {
		t.Errorf("the API: %d %s", status, body)
	}
	mustExit(t, b.Run("purge", "jobs", "--yes", "--user", "dev"), 1, "may not purge")
	xmppTalk(t, b, "dev").say(purge).await("<forbidden")
	mustExit(t, b.Run("reload", "--user", "dev"), 1)

	mustExit(t, b.Run("purge", "jobs", "--yes", "--json", "--user", "cleaner"), 0, `"purged":3`)
	b.AwaitLog("user=cleaner")
}

func TestHashFromPasswdServesPasswordsAndSCRAM(t *testing.T) {
	t.Parallel()
	b := harness.New(t, "")
	passwd := b.Command("passwd")
	passwd.Stdin = strings.NewReader(password + "\r\n")
	b.Write("bridge.yaml", "users: [{name: ops, admin: true, password_hash: "+harness.Run(t, passwd).Stdout+" }]")
	b.Start()
	asOps(t, b, note("a"))

	for _, mechanism := range []sasl.Mechanism{sasl.ScramSha1, sasl.ScramSha256} {
		client := sasl.NewClient(mechanism, sasl.Credentials(func() (_, _, _ []byte) { return []byte("ops"), []byte(password), nil }))
		c := secureXMPP(t, b, trusting(t, b.CertFile()))
		step := func(element string) []byte {
			from := c.await("<" + element).await(">").read
			text, _, _ := strings.Cut(c.await("</" + element).heard[from:], "<")
			data, err := base64.StdEncoding.DecodeString(text)
			peer.Check(t, err)
			_, answer, err := client.Step(data)
			peer.Check(t, err)
			return answer
		}
		_, first, err := client.Step(nil)
		peer.Check(t, err)
		c.sasl("auth", "mechanism='"+mechanism.Name+"'", first)
		c.sasl("response", "", step("challenge"))
		step("success") // checks the broker's own proof
	}
}
