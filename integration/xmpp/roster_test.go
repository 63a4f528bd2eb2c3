package xmpp_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

const (
	blocklist = "<blocklist xmlns='urn:xmpp:blocking'/>"
	noCard    = "<vCard xmlns='vcard-temp'/>"
)

func card(name string) string { return "<vCard xmlns='vcard-temp'><FN>" + name + "</FN></vCard>" }

func blocking(verb, jid string) string {
	return "<" + verb + " xmlns='urn:xmpp:blocking'><item jid='" + jid + "'/></" + verb + ">"
}

func rosterSet(items string) string { return "<query xmlns='jabber:iq:roster'>" + items + "</query>" }

// watch subscribes c to the presence of another.
func (c *client) watch(other *client) {
	c.t.Helper()
	c.send("<presence type='subscribe' to='%s'/>", other.bare)
	other.presence(c.bare, "subscribe")
	other.send("<presence type='subscribed' to='%s'/>", c.bare)
	c.presence(other.jid, "")
}

// fresh returns what has come from an address and has not been taken, and takes everything.
func (c *client) fresh(from string) (stanzas []string) {
	c.t.Helper()
	c.ask("get", "", ping)
	for _, e := range c.waiting {
		if push := e.find("query").find("item"); push.attr("jid") == from {
			stanzas = append(stanzas, "push "+push.attr("subscription"))
		} else if strings.HasPrefix(e.attr("from"), from) {
			stanzas = append(stanzas, strings.TrimSpace(e.XMLName.Local+" "+e.attr("type")))
		}
	}
	c.waiting = nil
	return stanzas
}

func badRosterSetsAreRefused(t *testing.T, s *site) {
	c, other := s.newcomer(t), s.newcomer(t)
	for items, want := range map[string]string{
		"": "bad-request", "<item/>": "bad-request", "<item jid='a@localhost'/><item jid='b@localhost'/>": "bad-request",
		"<item jid='a@localhost'><group>x</group><group>x</group></item>":    "bad-request",
		"<item jid='a@localhost'><group/></item>":                            "not-acceptable",
		"<item jid='a@localhost' name='" + strings.Repeat("n", 3000) + "'/>": "not-acceptable",
		"<item jid='a@localhost' subscription='remove'/>":                    "item-not-found",
		"<item jid='" + c.bare + "'/>":                                       "not-allowed",
	} {
		if got := c.try("set", "", rosterSet(items)).condition(); got != want {
			t.Errorf("%.80s got %q", items, got)
		}
	}
	equal(t, c.try("set", other.bare, rosterSet("<item jid='a@localhost'/>")).condition(), "forbidden")
	for range 2 {
		c.ask("set", "", rosterSet("<item jid='a@localhost' subscription='both'/>"))
	}
	same(t, c.fresh("a@localhost"), "push none", "push none")
}

func subscriptionsChangeInTheOrderOfTheStandard(t *testing.T, s *site) {
	ann, bea := s.newcomer(t), s.newcomer(t)
	bea.logOut()
	ann.send("<presence type='subscribe' to='%s'><status>it is me</status></presence>", bea.bare)
	same(t, ann.fresh(bea.bare), "push none")
	bea = s.again(bea, "desk")
	equal(t, bea.presence(ann.bare, "subscribe").find("status").text(), "it is me")
	for _, step := range []struct {
		by       *client
		kind     string
		ann, bea []string
	}{
		{ann, "subscribe", nil, nil},
		{bea, "subscribed", []string{"presence subscribed", "push to", "presence"}, []string{"push from"}},
		{bea, "subscribed", nil, nil},
		{ann, "probe", []string{"presence"}, nil},
		{bea, "probe", nil, nil},
		{bea, "unsubscribed", []string{"presence unavailable", "presence unsubscribed", "push none"}, []string{"push none"}},
	} {
		step.by.send("<presence type='%s' to='%s'/>", step.kind, map[*client]string{ann: bea.bare, bea: ann.bare}[step.by])
		step.by.ask("get", "", ping)
		same(t, ann.fresh(bea.bare), step.ann...)
		same(t, bea.fresh(ann.bare), step.bea...)
	}
	ann.send("<presence type='unavailable'/>")
	ann.presence(ann.jid, "unavailable")
}

func blockingHoldsBothWays(t *testing.T, s *site) {
	ann, pest := s.newcomer(t), s.newcomer(t)
	phone := s.again(ann, "phone")
	pest.watch(ann)
	same(t, phone.ask("get", "", blocklist).each("item", "jid"))
	equal(t, ann.try("set", "", "<block xmlns='urn:xmpp:blocking'/>").condition(), "bad-request")
	ann.ask("set", "", blocking("block", pest.bare))
	equal(t, phone.with("iq", "block").find("item").attr("jid"), pest.bare)
	pest.presence(ann.jid, "unavailable")
	ann.fresh(pest.bare)

	pest.say("chat", ann.bare, "hey")
	equal(t, pest.with("message", "error").condition(), "service-unavailable")
	pest.send("<presence to='%s'/>", ann.jid)
	equal(t, pest.try("get", ann.jid, ping).condition(), "service-unavailable")
	equal(t, pest.try("get", ann.bare, noCard).condition(), "service-unavailable")
	same(t, ann.fresh(pest.bare))
	ann.say("chat", pest.jid, "go away")
	equal(t, ann.with("message", "blocked").condition(), "not-acceptable")
	pest.fresh(ann.bare)
	ann.send("<presence><show>away</show></presence>")
	ann.ask("get", "", ping)
	same(t, pest.fresh(ann.bare))

	ann.ask("set", "", "<unblock xmlns='urn:xmpp:blocking'/>")
	equal(t, pest.presence(ann.jid, "").find("show").text(), "away")
	pest.say("chat", ann.jid, "sorry")
	ann.expectLines("sorry")
}

func cardsAreReadByAllAndWrittenByTheirOwner(t *testing.T, s *site) {
	ann, bea := s.newcomer(t), s.newcomer(t)
	ann.ask("set", "", card("Ann &amp; co"))
	equal(t, bea.try("set", ann.bare, card("forged")).condition(), "forbidden")
	equal(t, ann.try("set", "", card(strings.Repeat("x", 256<<10))).condition(), "resource-constraint")
	equal(t, bea.ask("get", ann.bare, noCard).find("FN").text(), "Ann & co")
	equal(t, bea.try("get", "nobody@localhost", noCard).condition(), "service-unavailable")
	equal(t, bea.ask("get", "localhost", "<query xmlns='jabber:iq:version'/>").find("name").text(), "Bridge")
}

func TestRemovedUserLeavesNothingToTheNextOfThatName(t *testing.T) {
	t.Parallel()
	const (
		others = "everyone: {allow: [{actions: [subscribe], topic: '#'}]}\nusers:\n  - {name: root, password: root, admin: true}\n"
		all    = others + "  - {name: reloaded, password: reloaded}\n  - {name: restarted, password: restarted}\n"
	)
	s := builtIn(t, all)
	admin := peer.AdminOf(s.Broker)
	admin.Addr = "root:root@" + admin.Addr
	store := func(method, body string) {
		_, err := admin.Do(method, "/api/v1/users/stored", body)
		check(t, err)
	}
	store(http.MethodPut, `{"password": "stored"}`)
	names, root := []string{"stored", "reloaded", "restarted"}, s.logIn(t, "root", "desk")
	for _, name := range names {
		c := s.logIn(t, name, "desk")
		c.watch(root)
		c.ask("set", "", card(name))
		c.ask("set", "", blocking("block", "pest@localhost"))
		c.ask("set", "", bookmarks+"<conference jid='a@rooms.localhost'/></storage></query>")
		c.command("follow news")
		root.ask("set", nodes, publication("news", "", entry("x")))
		c.say("chat", root.bare, "hello")
		c.logOut()
		root.say("chat", c.bare, "goodbye")
		root.ask("get", "", ping)
	}

	store(http.MethodDelete, "")
	store(http.MethodPut, `{"password": "stored"}`)
	s.Reload(strings.Replace(all, "reloaded", "other", 1))
	s.Stop()
	s.Write("bridge.yaml", others)
	s.Start()
	s.Reload(all)

	same(t, s.logIn(t, "root", "desk").ask("get", "", rosterQuery).each("item", "subscription"), "both", "none", "none", "none")
	for _, name := range names {
		c := s.logIn(t, name, "desk")
		same(t, slices.Concat(c.ask("get", "", rosterQuery).each("item", "jid"), c.ask("get", "", blocklist).each("item", "jid")), feeds)
		same(t, c.ask("get", "", bookmarks+"</storage></query>").each("conference", "jid"))
		equal(t, c.ask("get", "", noCard).find("FN"), nil)
		holds(t, c.command("list"), "nothing")
		c.quiet(nodes, "body")
		lines, _ := c.archive(c.bare, "")
		same(t, lines)
	}
}
