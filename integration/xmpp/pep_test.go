package xmpp_test

import (
	"strings"
	"testing"
)

const (
	nativeBookmarks = "urn:xmpp:bookmarks:1"
	privateList     = "<query xmlns='jabber:iq:private'><storage xmlns='storage:bookmarks'>"
	threeUsers      = "users: [{name: ann, password: ann}, {name: bea, password: bea}, {name: cat, password: cat}]\n"
)

func note(text string) string { return "<content xmlns='urn:example:note'>" + text + "</content>" }

func itemsOf(node string) string { return pubsub("<items node='" + node + "'/>") }

// wants announces capabilities that ask for the events of some nodes.
func (c *client) wants(nodes ...string) {
	c.t.Helper()
	c.send("<presence><c xmlns='http://jabber.org/protocol/caps' hash='sha-1' node='urn:example' ver='%d'/></presence>", len(nodes))
	request := c.await(func(e *element) bool {
		return e.is("iq") && strings.HasPrefix(e.find("query").attr("node"), "urn:example#")
	})
	var features string
	for _, node := range nodes {
		features += "<feature var='" + node + "+notify'/>"
	}
	c.send("<iq type='result' id='%s' to='%s'>%s</iq>", request.attr("id"), request.attr("from"), disco("info", "", features))
	c.ask("get", "localhost", ping)
}

func TestPersonalEventsReachThoseWhoWantThemAndMaySeeThem(t *testing.T) {
	t.Parallel()
	s := builtIn(t, threeUsers)
	ann, bea, cat := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk"), s.logIn(t, "cat", "desk")
	ann.ask("set", "", publication("mood", "", note("calm")))
	ann.ask("set", "", withOptions(publication("diary", "", note("secret")), "pubsub#access_model", "whitelist"))
	bea.wants("mood", "diary")
	cat.wants("mood", "diary")
	bea.watch(ann)
	first := bea.event()
	equal(t, first.attr("from")+" "+first.find("content").text(), "ann@localhost calm")
	equal(t, first.find("delay") != nil, true)

	phone := s.again(ann, "phone")
	phone.wants("diary")
	phone.expectEvents("secret")
	ann.ask("set", "", publication("diary", "", note("more")))
	ann.ask("set", "", publication("tune", "", note("unwanted")))
	ann.ask("set", "", publication("mood", "now", note("glad")))
	phone.expectEvents("more")
	bea.expectEvents("glad")
	laptop := s.again(bea, "laptop")
	laptop.wants("mood", "diary")
	laptop.expectEvents("glad")

	ann.ask("set", "", pubsub("<retract node='mood'><item id='now'/></retract>"))
	equal(t, bea.event().find("retract").attr("id"), "now")
	ann.ask("set", "", owner("<delete node='mood'/>"))
	equal(t, bea.event().find("delete").attr("node"), "mood")
	for _, c := range []*client{ann, phone, bea, cat} {
		c.quiet("localhost", "event")
	}
}

func TestPersonalNodesObeyTheirAccessModelAndOptions(t *testing.T) {
	t.Parallel()
	s := builtIn(t, threeUsers)
	ann, bea, cat := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk"), s.logIn(t, "cat", "desk")
	bea.watch(ann)
	for model, want := range map[string][2]string{"open": {}, "presence": {"", "not-authorized"}, "whitelist": {"not-allowed", "not-allowed"}} {
		ann.ask("set", "", withOptions(publication(model, "", note(model)), "pubsub#access_model", model))
		for i, reader := range []*client{bea, cat} {
			equal(t, reader.try("get", ann.bare, itemsOf(model)).condition(), want[i])
			equal(t, reader.try("get", ann.bare, disco("items", "node='"+model+"'", "")).condition(), want[i])
			equal(t, reader.try("set", ann.bare, subscription("subscribe", model, reader.bare)).condition(), want[i])
		}
	}
	same(t, cat.ask("get", ann.bare, disco("items", "", "")).each("item", "node"), "open")
	equal(t, bea.try("set", ann.bare, publication("open", "", note("forged"))).condition(), "forbidden")
	missing := bea.try("get", ann.bare, itemsOf("missing"))
	equal(t, missing.condition()+" "+missing.find("error").attr("code"), "item-not-found 404")
	equal(t, bea.try("get", ann.bare, itemsOf(nativeBookmarks)).condition(), "not-allowed")
	equal(t, bea.try("get", ann.bare, itemsOf("storage:bookmarks")).condition(), "not-allowed")

	// This is how a client opens its OMEMO keys to all.
	opening := withOptions(publication("presence", "b", note("2")), "pubsub#access_model", "open", "pubsub#max_items", "max")
	equal(t, ann.try("set", "", opening).find("precondition-not-met") != nil, true)
	ann.ask("set", "", owner("<configure node='presence'>"+form("pubsub#access_model", "open", "pubsub#max_items", "max")+"</configure>"))
	ann.ask("set", "", opening)
	same(t, cat.ask("get", ann.bare, itemsOf("presence")).each("content", ""), "presence", "2")
	same(t, cat.ask("get", ann.bare, pubsub("<items node='presence'><item id='b'/></items>")).each("content", ""), "2")
	equal(t, ann.try("set", "", withOptions(publication("new", "", note("x")), "pubsub#access_model", "authorize")).condition(), "conflict")

	cat.expectEvents("open")
	ann.ask("set", "", publication("open", "", note("subscribed")))
	cat.expectEvents("subscribed")
	same(t, cat.ask("get", ann.bare, pubsub("<subscriptions/>")).each("subscription", "node"), "open")
	ann.ask("set", "", owner("<configure node='open'>"+form("pubsub#access_model", "whitelist")+"</configure>"))
	ann.ask("set", "", publication("open", "", note("closed")))
	cat.quiet("localhost", "event")
}

func TestPersonalNodeForSomeRosterGroupsFollowsTheRoster(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	ann, bea, cat := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk"), s.logIn(t, "cat", "desk")
	putInGroup := func(c *client, group string) {
		ann.ask("set", "", "<query xmlns='jabber:iq:roster'><item jid='"+c.bare+"'><group>"+group+"</group></item></query>")
	}
	for c, group := range map[*client]string{bea: "Team", cat: "Others"} {
		c.watch(ann)
		c.wants("place")
		putInGroup(c, group)
	}
	publish := func(text string, groups ...string) *element {
		request := withOptions(publication("place", "", note(text)), "pubsub#access_model", "roster", "pubsub#roster_groups_allowed", "GROUPS")
		return ann.try("set", "", strings.Replace(request, "GROUPS", strings.Join(groups, "</value><value>"), 1))
	}
	equal(t, publish("lab", "Family", "Team").condition(), "")
	bea.expectEvents("lab")
	same(t, bea.ask("get", ann.bare, itemsOf("place")).each("content", ""), "lab")
	refusal := cat.try("get", ann.bare, itemsOf("place"))
	equal(t, refusal.condition() == "not-authorized" && refusal.find("not-in-roster-group") != nil, true)
	equal(t, publish("secret", "Family").condition(), "conflict")
	holds(t, ann.ask("get", "", owner("<configure node='place'/>")).Inner, "<value>Family</value><value>Team</value><option><value>Family</value></option><option><value>Others</value>")

	putInGroup(bea, "Others")
	putInGroup(cat, "Family")
	equal(t, publish("home", "Team", "Family").condition(), "")
	cat.expectEvents("home")
	bea.quiet("localhost", "event")
}

func TestPersonalNodesAreBoundedSurviveACrashAndGoWithTheirUser(t *testing.T) {
	t.Parallel()
	s := builtIn(t, threeUsers)
	ann, cat := s.logIn(t, "ann", "desk"), s.logIn(t, "cat", "desk")
	large := note(strings.Repeat("x", 800<<10))
	ann.ask("set", "", publication("a", "", large))
	ann.ask("set", "", publication("b", "", large))
	equal(t, ann.try("set", "", publication("c", "", large)).condition(), "resource-constraint")
	ann.ask("set", "", withOptions(publication("keys", "", note("kept")), "pubsub#access_model", "open"))
	cat.ask("set", ann.bare, subscription("subscribe", "keys", cat.bare))
	s.Kill()
	s.Start()

	ann, cat = s.logIn(t, "ann", "desk"), s.logIn(t, "cat", "desk")
	same(t, cat.ask("get", ann.bare, itemsOf("keys")).each("content", ""), "kept")
	ann.ask("set", "", publication("keys", "", note("new")))
	cat.expectEvents("new")

	s.Reload("users: [{name: cat, password: cat}]")
	s.Reload(threeUsers)
	ann = s.logIn(t, "ann", "desk")
	same(t, ann.ask("get", "", disco("items", "", "")).each("item", "node"))
	ann.ask("set", "", withOptions(publication("keys", "", note("another's")), "pubsub#access_model", "open"))
	cat.quiet("localhost", "event")
}

func TestOldAndNewClientsShareOneListOfBookmarks(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	old := s.logIn(t, "ann", "old")
	recent := s.again(old, "recent")
	recent.wants(nativeBookmarks)
	recent.ask("set", "", publication(nativeBookmarks, "a@rooms.localhost",
		"<conference xmlns='urn:xmpp:bookmarks:1' name='A &amp; B' autojoin='1'><nick>an</nick><extensions><pin xmlns='urn:example'/></extensions></conference>"))
	recent.event()
	list := old.ask("get", "", privateList+"</storage></query>")
	equal(t, list.find("conference").attr("name")+" "+list.find("conference").attr("autojoin")+" "+list.find("nick").text(), "A & B true an")

	old.ask("set", "", privateList+"<conference jid='a@rooms.localhost' name='A'/><conference jid='b@rooms.localhost'/><url url='https://example.org'/></storage></query>")
	changed := recent.event()
	equal(t, changed.find("conference").attr("name"), "A")
	equal(t, changed.find("extensions").find("pin") != nil, true)
	equal(t, recent.event().find("item").attr("id"), "b@rooms.localhost")
	equal(t, old.ask("get", "", privateList+"</storage></query>").find("url").attr("url"), "https://example.org")

	old.wants("storage:bookmarks")
	same(t, old.event().each("conference", "jid"), "a@rooms.localhost", "b@rooms.localhost")
	old.ask("set", "", publication("storage:bookmarks", "current",
		"<storage xmlns='storage:bookmarks'><conference jid='b@rooms.localhost'><nick>bee</nick></conference></storage>"))
	equal(t, recent.event().find("nick").text(), "bee")
	equal(t, recent.event().find("retract").attr("id"), "a@rooms.localhost")
	same(t, old.event().each("conference", "jid"), "b@rooms.localhost")
}

func TestRoomThatAsksToBeJoinedIsBookmarkedUntilItsRuleOrTheUserSaysOtherwise(t *testing.T) {
	t.Parallel()
	const users = "users: [{name: ann, password: ann, allow: [{actions: [subscribe], topic: 'open/#'}]}]\n"
	s := builtIn(t, users+`rooms:
  - {room: ops, topic: "open/ops", autojoin: true}
  - {room: news, topic: "open/news", autojoin: true}
  - {room: board, topic: "closed/#", autojoin: true}`)
	c := s.logIn(t, "ann", "desk")
	bookmarked := func(want ...string) {
		t.Helper()
		same(t, c.ask("get", "", itemsOf(nativeBookmarks)).each("item", "id"), want...)
		same(t, c.ask("get", "", privateList+"</storage></query>").each("conference", "jid"), want...)
	}
	bookmarked(room("ops"), room("news"))
	c.ask("set", "", pubsub("<retract node='"+nativeBookmarks+"'><item id='"+room("news")+"'/></retract>"))
	bookmarked(room("ops"))
	c.ask("set", "", privateList+"<conference jid='"+room("ops")+"' name='ops' autojoin='1'/><conference jid='"+room("own")+"'/></storage></query>")
	bookmarked(room("ops"), room("own"))
	s.Reload(users)
	bookmarked(room("own"))
}
