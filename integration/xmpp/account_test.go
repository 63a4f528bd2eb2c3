package xmpp_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

const (
	rosterQuery = "<query xmlns='jabber:iq:roster'/>"
	bookmarks   = "<query xmlns='jabber:iq:private'><storage xmlns='storage:bookmarks'>"
)

func TestRosterAndPrivateStorageSurviveAKill(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	ann, bea := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk")
	same(t, ann.ask("get", "", rosterQuery).each("item", "jid"), feeds)
	ann.presence(feeds+"/bridge", "")
	ann.watch(bea)
	ann.ask("set", "", "<query xmlns='jabber:iq:roster'><item jid='bea@localhost' name='B &amp; co'><group>Work</group></item></query>")
	ann.ask("set", "", bookmarks+"<conference jid='a@rooms.localhost'/></storage></query>")

	s.Kill()
	s.Start()
	ann, bea = s.again(ann, "desk"), s.again(bea, "desk")
	contact := ann.ask("get", "", rosterQuery).all("item")[1]
	equal(t, contact.attr("name")+" "+contact.attr("subscription")+" "+contact.find("group").text(), "B & co to Work")
	same(t, ann.ask("get", "", bookmarks+"</storage></query>").each("conference", "jid"), "a@rooms.localhost")
	same(t, bea.ask("get", "", bookmarks+"</storage></query>").each("conference", "jid"))
	equal(t, bea.try("get", ann.bare, bookmarks+"</storage></query>").condition(), "service-unavailable")

	ann.presence(bea.jid, "")
	ann.ask("set", "", "<query xmlns='jabber:iq:roster'><item jid='bea@localhost' subscription='remove'/></query>")
	ann.presence(bea.jid, "unavailable")
	same(t, bea.ask("get", "", rosterQuery).each("item", "subscription"), "both", "none")
}

func TestChatReachesAllDevices(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	ann, annPhone, bea, beaPhone := s.logIn(t, "ann", "desk"), s.logIn(t, "ann", "phone"), s.logIn(t, "bea", "desk"), s.logIn(t, "bea", "phone")
	for _, c := range []*client{annPhone, beaPhone} {
		c.ask("set", "", "<enable xmlns='urn:xmpp:carbons:2'/>")
	}
	ann.send("<message type='chat' from='boss@localhost' to='%s'><body>hello</body></message>", bea.jid)
	equal(t, bea.line().attr("from"), ann.jid)
	equal(t, annPhone.with("message", "sent").find("body").text(), "hello")
	equal(t, beaPhone.with("message", "received").find("body").text(), "hello")

	ann.say("chat", bea.bare, "to both")
	bea.expectLines("to both")
	equal(t, beaPhone.line().find("received"), nil)
	for to, want := range map[string]string{"away@localhost": "service-unavailable", "ann@example.org": "remote-server-not-found"} {
		ann.say("chat", to, "anybody?")
		equal(t, ann.with("message", "error").condition(), want)
	}

	s.again(ann, "desk")
	equal(t, ann.await(func(e *element) bool { return e.is("error") }).condition(), "conflict")
}

func TestDirectedPresenceIsTakenBack(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	ann, bea := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk")
	ann.send("<presence to='%s'/>", bea.bare)
	bea.presence(ann.jid, "")
	check(t, ann.conn.Close())
	bea.presence(ann.jid, "unavailable")
}

func TestStreamManagementAcksSettleDeliveries(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	c := s.newcomer(t)
	c.subscribe("managed", c.bare)
	c.send("<enable xmlns='urn:xmpp:sm:3'/>")
	c.await(func(e *element) bool { return e.is("enabled") })
	c.ask("get", nodes, ping)
	s.publish(t, "managed", "1", "2", "3")
	c.expectEvents("1", "2", "3")
	c.await(func(e *element) bool { return e.is("r") })

	c.send("<a xmlns='urn:xmpp:sm:3' h='3'/><r xmlns='urn:xmpp:sm:3'/>") // the ping's answer and two events
	equal(t, c.await(func(e *element) bool { return e.is("a") }).attr("h"), "1")
	s.awaitQueue(t, "xmpp:"+c.bare, "has two acked", func(q peer.QueueStats) bool { return q.Acked == 2 && q.Unacked == 1 })
	check(t, c.conn.Close())
	s.again(c, "desk").expectEvents("3")
}

func TestGuestLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	w := dial(t, s.addr())
	w.open()
	equal(t, w.auth("ANONYMOUS", "").is("success"), true)
	c := w.bind("")
	c.subscribe("a", c.bare)
	s.publish(t, "a", "1")
	c.expectEvents("1")
	equal(t, c.try("set", "", bookmarks+"</storage></query>").condition(), "not-allowed")
	c.logOut()
	if stats, err := peer.AdminOf(s.Broker).Queue("xmpp:" + c.bare); err == nil {
		t.Errorf("its backlog is still there: %+v", stats)
	}
}

func TestAccounts(t *testing.T) {
	t.Parallel()
	builtIn(t, "").runTogether(t,
		badRosterSetsAreRefused, subscriptionsChangeInTheOrderOfTheStandard, blockingHoldsBothWays, cardsAreReadByAllAndWrittenByTheirOwner,
	)
}

func (s *site) runTogether(t *testing.T, scenarios ...func(*testing.T, *site)) {
	for _, run := range scenarios {
		name := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
		t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) {
			t.Parallel()
			run(t, s)
		})
	}
}
