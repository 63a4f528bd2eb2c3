package xmpp_test

import (
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

func feedsSelectAndFormat(t *testing.T, s *site) {
	const feed = `hot/# where $.temp > 30 format {{if .JSON.name}}{{.JSON.name}} is at {{printf "%.1f" .JSON.temp}}{{end}}`
	c := s.newcomer(t)
	holds(t, c.command("follow hot/# where $.temp >"), "Sorry")
	holds(t, c.command("follow hot/# format {{"), "Sorry")
	holds(t, c.command("list"), "nothing")
	c.command("follow hot/#")
	holds(t, c.command("follow "+feed), "now following "+feed)
	equal(t, c.command("list"), "You follow:\n"+feed)
	s.publish(t, "hot/a", `{"name": "cellar", "temp": 12}`, `{"name": "", "temp": 50}`, `{"name": "<attic>", "temp": 31}`)
	c.expectLines("<attic> is at 31.0")
	s.awaitQueue(t, "xmpp:"+c.bare, "is acked", func(q peer.QueueStats) bool { return q.Acked == 2 })
	if s.server == "" {
		lines, _ := c.archive(c.bare, "")
		same(t, lines, "<attic> is at 31.0")
	}

	c.command("follow hot/# format {{.JSON.temp}}")
	s.publish(t, "hot/a", "no JSON")
	c.expectLines("hot/a: no JSON")
	holds(t, c.command("unfollow hot/# format {{.JSON.temp}}"), "no longer")
}

// sync returns once the broker has synced all that c has sent.
func (c *client) sync() {
	c.t.Helper()
	c.send("<enable xmlns='urn:xmpp:sm:3'/><r xmlns='urn:xmpp:sm:3'/>")
	c.await(func(e *element) bool { return e.is("a") })
}

// deviceThatNeverAcks returns a client that has been sent one message of each kind, and the id of its stream.
func (s *site) deviceThatNeverAcks(t *testing.T, sender *client) (_ *client, streamID string) {
	t.Helper()
	c, hall := s.logIn(t, "cat", "phone"), room("hall")
	c.command("follow alarms")
	c.ask("set", nodes, subscription("subscribe", "$queue/jobs", c.bare))
	c.join(hall, "cat")
	sender.join(hall, "sender")
	c.send("<enable xmlns='urn:xmpp:sm:3' resume='true'/>")
	streamID = c.await(func(e *element) bool { return e.is("enabled") }).attr("id")
	s.publish(t, "alarms", "fire")
	s.publish(t, "$queue/jobs", "job")
	c.expectLines("alarms: fire")
	c.expectEvents("job")
	sender.say("chat", c.jid, "direct")
	sender.say("chat", hall+"/cat", "private")
	sender.say("groupchat", hall, "typed")
	c.expectLines("direct", "private", "typed")
	return c, streamID
}

// expectUnackedAgain checks that the stream of deviceThatNeverAcks cannot be resumed, and that a new one gets all that it had not acked.
func (s *site) expectUnackedAgain(lost *client, streamID string) {
	t := lost.t
	t.Helper()
	w := dial(t, s.addr())
	w.open()
	w.auth("PLAIN", "\x00cat\x00cat")
	w.open()
	w.send("<resume xmlns='urn:xmpp:sm:3' previd='%s' h='0'/>", streamID)
	equal(t, w.read().XMLName.Local, "failed")
	c := w.bound("phone")
	c.send("<presence/>")
	c.expectEvents("job")
	lines := []string{c.line().find("body").text(), c.line().find("body").text(), c.line().find("body").text()}
	slices.Sort(lines)
	same(t, lines, "alarms: fire", "direct", "private")
	c.join(room("hall"), "cat")
	c.expectLines("typed")
}

// catchUp sends chat and a feed's line, lets the broker crash, and checks that every device gets them.
func (s *site) catchUp(t *testing.T, crash func()) {
	t.Helper()
	ann, bea := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk")
	ann.command("follow news")
	s.publish(t, "news", "acked")
	id := ann.line().find("stanza-id").attr("id")
	s.leave(ann)
	bea.say("chat", ann.bare, "waiting")
	cat, streamID := s.deviceThatNeverAcks(t, bea)
	bea.sync()
	crash()

	s.expectUnackedAgain(cat, streamID)
	s.again(ann, "desk").expectLines("waiting")
	phone := s.again(ann, "phone")
	lines, fin := phone.archive(ann.bare, "")
	same(t, lines, "news: acked", "waiting")
	equal(t, fin.find("first").text(), id)
	lines, _ = s.again(bea, "phone").archive(bea.bare, "")
	same(t, lines, "waiting", "direct")
}

func TestDevicesCatchUpAfterAKill(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	s.catchUp(t, func() {
		s.Kill()
		s.Start()
	})
}

func TestArchiveShowsOnlyWhatTheUserMayStillSee(t *testing.T) {
	t.Parallel()
	s := builtIn(t, users)
	alice, bob := s.logIn(t, "alice", "desk"), s.logIn(t, "bob", "desk")
	bob.command("follow kept/#")
	for _, topic := range []string{"kept/secret", "kept/open", "kept/later"} {
		alice.ask("set", nodes, publication(topic, "", entry("x")))
	}
	alice.say("chat", bob.bare, "hello")
	bob.expectLines("kept/open: x", "kept/later: x", "hello")
	s.Reload(strings.Replace(users, "kept/secret", "kept/later", 1))
	lines, _ := bob.archive(bob.bare, "")
	same(t, lines, "kept/open: x", "hello")
}

func TestStreamIsResumedOverAWebSocket(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	ann, bea := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk")
	ann.send("<enable xmlns='urn:xmpp:sm:3' resume='true'/>")
	id := ann.await(func(e *element) bool { return e.is("enabled") }).attr("id")
	bea.say("chat", ann.jid, "unacked")
	ann.expectLines("unacked")

	exchange := s.dialWebSocket(t)
	exchange(webSocketOpen, "framing open", "streams features")
	exchange("<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>AGFubgBhbm4=</auth>", "sasl success")
	exchange(webSocketOpen, "framing open", "streams features")
	line := exchange("<resume xmlns='urn:xmpp:sm:3' previd='"+id+"' h='0'/>", "sm:3 resumed", "jabber:client message")
	equal(t, line.find("body").text(), "unacked")
}
