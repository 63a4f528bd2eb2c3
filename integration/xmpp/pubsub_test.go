package xmpp_test

import (
	"encoding/base64"
	"slices"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

func payloadsAreWrappedAndUnwrapped(t *testing.T, s *site) {
	c, device := s.newcomer(t), s.device(t, "payload/out")
	c.subscribe("payload/in", c.jid)
	binary := "\x1b[31m\x00\xff"
	for _, p := range []struct{ body, element, inside, sent string }{
		{"21.5 <°C>", "content", "21.5 <°C>", entry("21.5 <°C>")},
		{`{"t": 21}`, "json", `{"t": 21}`, `<json xmlns='urn:xmpp:json:0'>{"t": 21}</json>`},
		{`<t xmlns='urn:t'>21</t>`, "t", "21", `<t xmlns='urn:t'>21</t>`},
		{binary, "data", base64.StdEncoding.EncodeToString([]byte(binary)), "<data xmlns='urn:xmpp:bob' type='image/png'>G1szMW0A/w==</data>"},
	} {
		s.publish(t, "payload/in", p.body)
		equal(t, c.event().find(p.element).text(), p.inside)
		c.ask("set", nodes, publication("payload/out", "", p.sent))
		equal(t, string(device.Take(t).Body), p.body)
	}
}

func headersCross(t *testing.T, s *site) {
	c, device := s.newcomer(t), s.device(t, "headers/out")
	c.subscribe("headers/in", c.jid)
	s.send(t, peer.Message{To: peer.Topic("headers/in"), Body: []byte("a,b"), ContentType: "text/csv", Headers: map[string]string{"unit": "<C>"}})
	event := c.event()
	same(t, event.each("header", "name"), "Content-Type", "unit")
	same(t, event.each("header", ""), "text/csv", "<C>")

	c.ask("set", nodes, publication("headers/out", "", entry("x")+headers("unit", "K", "TTL", "3600", "Content-Type", "text/csv")))
	got := device.Take(t)
	if got.Headers["unit"] != "K" || len(got.Headers) != 1 || got.ContentType != "text/csv" || got.TTL == 0 || got.TTL > time.Hour {
		t.Errorf("got %+v", got)
	}
}

func repliesCross(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.subscribe("replies", c.jid)
	s.send(t, peer.Message{To: peer.Topic("replies"), Body: []byte("x"), Headers: map[string]string{"reply-to": "unchecked"}})
	same(t, c.event().each("header", "name"))

	c.ask("set", nodes, publication("replies", "", entry("x")+headers("Reply-To", "$queue/answers", "Correlation-ID", "7")))
	same(t, c.event().each("header", ""), "$queue/answers", "7")
}

func oddNamesSurvive(t *testing.T, s *site) {
	c := s.newcomer(t)
	for _, topic := range []string{"foo.bar/bar.foo", "/a", "a//b", "a,b", "50%", "c%2B%2B", "Ünï cödé"} {
		device := s.device(t, topic)
		c.subscribe(topic, c.jid)
		c.ask("set", nodes, publication(topic, "", entry("x")))
		equal(t, c.event().find("items").attr("node"), topic)
		equal(t, device.Take(t).To.Name, topic)
	}
}

func wildcardEventsNameTheirTopic(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.subscribe("wild/+/temp", c.jid)
	c.subscribe("wild/#", c.jid)
	c.subscribe("tame/#", c.bare)
	s.publish(t, "wild/a/temp", "once")
	equal(t, c.event().find("items").attr("node"), "wild/a/temp")

	listed := c.ask("get", nodes, pubsub("<subscriptions/>"))
	same(t, listed.each("subscription", "node"), "tame/#", "wild/#", "wild/+/temp")
	same(t, listed.each("subscription", "jid"), c.bare, c.jid, c.jid)

	c.ask("set", nodes, subscription("unsubscribe", "wild/#", c.jid))
	s.publish(t, "wild/b", "unheard")
	s.publish(t, "wild/b/temp", "heard")
	c.expectEvents("heard")
}

func nodeIsCreatedConfiguredAndDeleted(t *testing.T, s *site) {
	c := s.newcomer(t)
	create := pubsub("<create node='made'/><configure>" + form("pubsub#max_items", "2") + "</configure>")
	c.ask("set", nodes, create)
	equal(t, c.try("set", nodes, create).condition(), "conflict")
	c.ask("set", nodes, owner("<configure node='made'>"+form("pubsub#item_expire", "3600")+"</configure>"))
	same(t, c.ask("get", nodes, owner("<configure node='made'/>")).each("value", "")[1:3], "2", "3600")
	s.publish(t, "made", "1", "2", "3")
	same(t, c.items("made"), "2", "3")

	c.subscribe("made", c.bare)
	c.expectEvents("3")
	c.ask("set", nodes, owner("<delete node='made'/>"))
	equal(t, c.event().find("delete").attr("node"), "made")
	s.publish(t, "made", "4")
	same(t, c.items("made"))
	same(t, c.ask("get", nodes, pubsub("<subscriptions/>")).each("subscription", "node"))
	c.ask("set", nodes, create)
}

func itemsArePagedRetractedAndPurged(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.subscribe("kept/items", c.jid)
	for _, item := range [][2]string{{"a", "old"}, {"b", "second"}, {"c", "third"}, {"a", "new"}} {
		equal(t, c.ask("set", nodes, publication("kept/items", item[0], entry(item[1]))).find("item").attr("id"), item[0])
		c.expectEvents(item[1])
	}
	same(t, c.items("kept/items"), "second", "third", "new")
	same(t, c.ask("get", nodes, pubsub("<items node='kept/items' max_items='1'/>")).each("content", ""), "new")
	same(t, c.ask("get", nodes, pubsub("<items node='kept/items'><item id='c'/></items>")).each("content", ""), "third")
	page := c.ask("get", nodes, pubsub("<items node='kept/items'/>"+paging("<max>2</max>")))
	same(t, page.each("item", "id"), "b", "c")
	same(t, c.ask("get", nodes, pubsub("<items node='kept/items'/>"+paging("<after>"+page.find("last").text()+"</after>"))).each("item", "id"), "a")

	retract := pubsub("<retract node='kept/items'><item id='b'/></retract>")
	c.ask("set", nodes, retract)
	equal(t, c.event().find("retract").attr("id"), "b")
	equal(t, c.try("set", nodes, retract).condition(), "item-not-found")
	same(t, c.items("kept/items"), "third", "new")
	c.ask("set", nodes, owner("<purge node='kept/items'/>"))
	equal(t, c.event().find("purge").attr("node"), "kept/items")
	same(t, c.items("kept/items"))
}

func lastItemComesOnSubscribing(t *testing.T, s *site) {
	s.publish(t, "kept/last", "older", "newest")
	s.send(t, peer.Message{To: peer.Topic("retained/a"), Body: []byte("held"), Retain: true})
	c := s.newcomer(t)
	for node, want := range map[string]string{"kept/last": "newest", "retained/#": "held"} {
		c.subscribe(node, c.jid)
		event := c.event()
		equal(t, event.find("content").text(), want)
		equal(t, event.find("delay") != nil, true)
		c.quiet(nodes, "event")
	}
}

func newestItemsComeFromHistoryAndRetained(t *testing.T, s *site) {
	for _, n := range numbers(1, 9) {
		s.send(t, peer.Message{To: peer.Topic("kept/mixed/" + n), Body: []byte(n), Retain: n != "8"})
	}
	c := s.newcomer(t)
	same(t, c.items("kept/mixed/#"), numbers(1, 9)...)
	same(t, c.ask("get", nodes, pubsub("<items node='kept/mixed/#' max_items='3'/>")).each("content", ""), "7", "8", "9")
}

func discoveryPages(t *testing.T, s *site) {
	c := s.newcomer(t)
	equal(t, c.ask("get", nodes, disco("info", "", "")).find("identity").attr("category"), "pubsub")
	for _, node := range []string{"zone/1", "zone/2", "zone/3"} {
		c.ask("set", nodes, pubsub("<create node='"+node+"'/>"))
	}
	s.publish(t, "$queue/listed", "x")
	same(t, c.ask("get", nodes, disco("items", "", paging("<max>2</max><after>zone</after>"))).each("item", "node"), "zone/1", "zone/2")
	same(t, c.ask("get", nodes, disco("items", "", paging("<max>1</max><before>zone/3</before>"))).each("item", "node"), "zone/2")
	equal(t, slices.Contains(c.ask("get", nodes, disco("items", "", "")).each("item", "node"), "$queue/listed"), true)
	equal(t, c.ask("get", nodes, disco("info", "node='zone/1'", "")).find("identity").attr("type"), "leaf")
}

func badRequestsAreRefused(t *testing.T, s *site) {
	c := s.newcomer(t)
	for request, want := range map[string]string{
		publication("a/#", "", entry("x")):                                                    "bad-request",
		publication("", "", entry("x")):                                                       "bad-request",
		publication("a", "", entry("x")+entry("y")):                                           "bad-request",
		publication("a", "", "<json xmlns='urn:xmpp:json:0'>{</json>"):                        "bad-request",
		publication("$queue/xmpp:u1@localhost", "", entry("x")):                               "bad-request",
		pubsub("<publish node='a'><item/><item/></publish>"):                                  "bad-request",
		subscription("subscribe", "a/#/b", c.jid):                                             "bad-request",
		subscription("subscribe", "a", "other@localhost"):                                     "bad-request",
		subscription("unsubscribe", "a", c.bare):                                              "unexpected-request",
		owner("<configure node='a'>" + form("pubsub#max_items", "-1") + "</configure>"):       "not-acceptable",
		owner("<configure node='$queue/a'>" + form("pubsub#max_items", "0") + "</configure>"): "not-acceptable",
		owner("<configure node='a'>" + form("pubsub#item_expire", "0") + "</configure>"):      "not-acceptable",
		publication("a", "", entry("x")+headers("Reply-To", "a/#")):                           "bad-request",
		publication("a", "", entry("x")+headers("", "nameless")):                              "bad-request",
		pubsub("<retract node='a'><item id='1'/><item id='2'/></retract>"):                    "bad-request",
		pubsub("<dance/>"):                "bad-request",
		owner("<affiliations node='a'/>"): "feature-not-implemented",
		pubsub(""):                        "bad-request",
		"<other xmlns='urn:other'/>":      "service-unavailable",
	} {
		if got := c.try("set", nodes, request).condition(); got != want {
			t.Errorf("%s got %q, want %s", request, got, want)
		}
	}
}

func fullQueueRefuses(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.ask("set", nodes, publication("$queue/full", "", entry("fits")))
	refusal := c.try("set", nodes, publication("$queue/full", "", entry("does not")))
	equal(t, refusal.condition(), "resource-constraint")
	holds(t, refusal.find("text").text(), "max_messages")
	same(t, c.items("$queue/full"), "fits")
}

func blockedPublisherGoesOn(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.ask("set", nodes, publication("$queue/narrow", "", entry("1")))
	second := c.request("set", nodes, publication("$queue/narrow", "", entry("2")))
	third := c.request("set", nodes, publication("$queue/narrow", "", entry("3")))
	c.ask("get", nodes, ping)
	equal(t, slices.ContainsFunc(c.waiting, func(e *element) bool { return e.attr("id") == second }), false)

	c.subscribe("$queue/narrow", c.jid)
	c.expectEvents("1", "2", "3")
	equal(t, c.answer(second).attr("type"), "result")
	equal(t, c.answer(third).attr("type"), "result")
}
