//go:build external

package xmpp_test

import (
	"encoding/xml"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func largePayloadIsShortened(t *testing.T, s *site) {
	c, large := s.newcomer(t), "start "+strings.Repeat("<", 700_000)
	c.subscribe("kept/large", c.bare)
	c.join(room("large"), "ann")
	s.publish(t, "kept/large", large, "small")
	s.publish(t, "large/a", large, "small")
	for _, notice := range []string{c.event().find("content").text(), c.line().find("body").text(), c.items("kept/large")[0]} {
		holds(t, notice, "start <<<")
		holds(t, notice, "700006 bytes")
	}
	c.expectEvents("small")
	c.expectLines("small")
}

func overlongNameIsUndeliverable(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.subscribe("overlong/#", c.bare)
	s.publish(t, "overlong/"+strings.Repeat("&", 60_000), "too long")
	s.publish(t, "overlong/a", "next")
	c.expectEvents("next")
	s.awaitQueue(t, "xmpp:"+c.bare, "has dead-stored it", func(q peer.QueueStats) bool { return q.Acked == 1 && q.Dead == 1 })
}

func stanzaOverALimitSparesTheStream(t *testing.T, s *site) {
	s.Reload(s.component + "limits: {stanza_size: 32 kb, xml_depth: 20}\n" + rules)
	c := s.newcomer(t)
	c.subscribe("spared", c.jid)
	for _, payload := range []string{entry(strings.Repeat("x", 100_000)), strings.Repeat("<a>", 30) + strings.Repeat("</a>", 30)} {
		equal(t, c.try("set", nodes, publication("spared", "", payload)).condition(), "policy-violation")
	}
	s.publish(t, "spared", "still here")
	c.expectEvents("still here")
}

func absenceHoldsDeliveriesBack(t *testing.T, s *site) {
	c := s.newcomer(t)
	backlog := "xmpp:" + c.bare
	c.subscribe("absence", c.bare)
	c.onPing.Store(new("service-unavailable"))
	s.publish(t, "absence", "doubted")
	c.expectEvents("doubted", "doubted")
	s.awaitQueue(t, backlog, "is acked", func(q peer.QueueStats) bool { return q.Acked == 1 })

	c.send("<presence type='unavailable'/>")
	s.awaitQueue(t, backlog, "has no consumer", func(q peer.QueueStats) bool { return q.Consumers == 0 })
	s.publish(t, "absence", "held back")
	c.quiet(nodes, "event")
	c.send("<presence/>")
	c.expectEvents("held back")
}

func foreignAddressNeedsListing(t *testing.T, s *site) {
	w := dial(t, s.addr())
	open := func() {
		w.send("%s", strings.Replace(streamHeader, "localhost", "elsewhere.test", 1))
		w.decoder = xml.NewDecoder(w.conn)
		w.read()
	}
	open()
	equal(t, w.auth("PLAIN", "\x00alice\x00alice").is("success"), true)
	open()
	c := w.bound("desk")
	equal(t, c.try("set", nodes, publication("devices/dev/a", "", entry("x"))).condition(), "forbidden")
	equal(t, c.enter(room("news"), "ann", "").condition(), "forbidden")

	listing := "users: [{name: dev, password: unused, jids: [%s], allow: [{actions: [publish], topic: 'devices/{user}/#'}]}]\n"
	for _, jids := range []string{"alice@elsewhere.test", "elsewhere.test"} {
		s.Reload(s.component + strings.Replace(listing, "%s", jids, 1))
		c.ask("set", nodes, publication("devices/dev/a", "", entry("x")))
		equal(t, c.try("set", nodes, publication("devices/alice/a", "", entry("x"))).condition(), "forbidden")
	}
	equal(t, s.newcomer(t).try("set", nodes, publication("devices/dev/a", "", entry("x"))).condition(), "forbidden")
}

func lookalikeIsNotTheUser(t *testing.T, s *site) {
	s.Reload(s.component + users)
	s.logIn(t, "alice", "desk").ask("set", nodes, publication("hers", "", entry("x")))
	equal(t, s.logIn(t, lookalike, "desk").try("set", nodes, publication("hers", "", entry("x"))).condition(), "forbidden")
}

const (
	ops        = "ops@conference.localhost"
	opsBacklog = "xmpp-room:" + ops
	mirrored   = "rooms: [{room: " + ops + ", topic: 'alerts/#', post_to: alerts/chat, on_change: true,\n" +
		"  commands: [{say: 'reboot {device}', to: 'alerts/cmd/{device}'}]}, {room: '{name}', topic: '{name}/#'}]\n"
)

// mirroring runs change, and waits until the broker has joined the mirrored room after it.
func (s *site) mirroring(t *testing.T, change func()) {
	t.Helper()
	count := func() int { return strings.Count(s.Logs(), "mirroring into a room") }
	before := count()
	change()
	harness.Eventually(t, "the broker is in the room", func() bool { return count() > before })
}

func mirrorRejoins(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.enter(ops, "owner", "")
	c.ask("set", ops, "<query xmlns='http://jabber.org/protocol/muc#owner'>"+form()+"</query>")
	s.mirroring(t, func() { s.Reload(s.component + mirrored) })
	device := s.device(t, "alerts/chat")
	s.publish(t, "alerts/disk", "full")
	c.expectLines("alerts/disk: full")

	c.say("groupchat", ops, "on it")
	got := device.Take(t)
	equal(t, string(got.Body)+" "+got.Headers["nick"], "on it owner")
	s.mirroring(t, func() {
		c.ask("set", ops, moderation("<item nick='bridge' role='none'/>"))
		s.publish(t, "alerts/disk", "fine")
	})
	c.expectLines("on it", "alerts/disk: fine")
	mirrorWaitsForItsVoice(t, s, c)
	mirrorTakesCommands(t, s, c)

	s.Reload(s.component + mirrored + "anonymous: {allow: [{actions: [publish, subscribe], topic: 'alerts/#'}]}")
	defer s.Reload(s.component + mirrored)
	device = s.device(t, "alerts/chat")
	c.send("<message type='groupchat' to='%s'><body>answer there</body><headers xmlns='http://jabber.org/protocol/shim'>"+
		"<header name='Reply-To'>$queue/forbidden</header></headers></message>", ops)
	c.say("groupchat", ops, "allowed")
	equal(t, string(device.Take(t).Body), "allowed")
}

func mirrorWaitsForItsVoice(t *testing.T, s *site, owner *client) {
	owner.ask("set", ops, "<query xmlns='http://jabber.org/protocol/muc#owner'>"+
		form("FORM_TYPE", "http://jabber.org/protocol/muc#roomconfig", "muc#roomconfig_moderatedroom", "1")+"</query>")
	owner.ask("set", ops, moderation("<item nick='bridge' role='visitor'/>"))
	s.publish(t, "alerts/count", numbers(1, 100)...)
	harness.Eventually(t, "the room refuses a line", func() bool { return strings.Contains(s.Logs(), "refused a line, which waits") })
	owner.ask("set", ops, moderation("<item nick='bridge' role='participant'/>"))
	owner.expectLines(numbered("alerts/count: %s", 100)...)
}

func mirrorTakesCommands(t *testing.T, s *site, c *client) {
	device := s.device(t, "alerts/cmd/+", "alerts/chat")
	c.sayWith(ops, "c1", "reboot pump1", "")
	c.expectLines("reboot pump1", "owner: Published to alerts/cmd/pump1")
	c.sayWith(ops, "c2", "reboot pump2", correcting("c1"))
	c.expectLines("reboot pump2")
	holds(t, c.line().find("body").text(), "A correction runs no command")
	c.sayWith(ops, "c3", "liked it", reacting("1"))
	c.say("groupchat", ops, "help")
	c.expectLines("liked it", "help")
	holds(t, c.line().find("body").text(), "reboot {device}")
	c.say("groupchat", ops, "done")
	c.expectLines("done")
	device.Expect(t, peer.Message{Body: []byte("reboot pump1")}, peer.Message{Body: []byte("done")})
}

func killJustAfterAJoinLeavesNoGhost(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.enter(room("sudden"), "ann", "")
	s.Kill()
	s.reattached(t, s.Start)
	c.presence(room("sudden")+"/ann", "unavailable")
}

func serverRestart(t *testing.T, s *site, other *server) {
	c := s.newcomer(t)
	c.command("follow outage/feed")
	c.join(room("outage"), "ann")
	s.publish(t, "outage/feed", "before")
	s.awaitQueue(t, "xmpp:"+c.bare, "is acked", func(q peer.QueueStats) bool { return q.Acked == 1 })
	awaitDomains := func(attached float64) {
		harness.Eventually(t, "the metric follows the component", func() bool {
			n, err := peer.AdminOf(s.Broker).Metric("bridge_xmpp_component_up")
			return err == nil && n == attached
		})
	}
	other.stop()
	awaitDomains(0)
	s.publish(t, "outage/feed", "meanwhile")
	s.publish(t, "alerts/power", "off", "off", "on")
	s.Kill()
	s.Start()
	s.awaitQueue(t, opsBacklog, "holds what the room has missed", func(q peer.QueueStats) bool { return q.Ready == 3 })
	s.mirroring(t, func() { s.reattached(t, other.start) })
	awaitDomains(2)

	c = s.again(c, "phone")
	c.expectLines("outage/feed: meanwhile")
	same(t, c.ask("get", room("outage"), disco("items", "", "")).each("item", "jid"))
	c.join(room("outage"), "ann")
	c.expectLines("before", "meanwhile")
	s.awaitQueue(t, opsBacklog, "is acked", func(q peer.QueueStats) bool { return q.Acked == 3 })
	equal(t, c.enter(ops, "ann", "<history maxstanzas='2'/>").condition(), "")
	c.expectLines("alerts/power: off", "alerts/power: on")
	s.publish(t, "alerts/disk", "mirrored again")
	c.expectLines("alerts/disk: mirrored again")
}

func TestComponentMovesWithAClustersOwner(t *testing.T) {
	t.Parallel()
	other := prosody(t)
	s := &site{server: other.clients, component: "xmpp: {component: {server: '" + other.components + "', secret: secret}}\n"}
	nodes := harness.StartCluster(t, s.component)
	owner := nodes.Owner()
	s.Broker = owner
	s.reattached(t, other.start)
	c := s.newcomer(t)
	c.command("follow news")
	c.join(room("hall"), "ann")

	owner.Kill()
	s.Broker = nodes.Owner(nodes.Others(owner)...)
	s.publish(t, "news", "from the next owner")
	c.presence(room("hall")+"/ann", "unavailable")
	c.expectLines("news: from the next owner")
}
