package xmpp_test

import (
	"strings"
	"testing"
)

// withOptions adds publish-options to a publication.
func withOptions(publication string, pairs ...string) string {
	return strings.Replace(publication, "</pubsub>", "<publish-options>"+form(pairs...)+"</publish-options></pubsub>", 1)
}

// field returns the value of a field of the form in e.
func (e *element) field(name string) string {
	for _, field := range e.all("field") {
		if field.attr("var") == name {
			return field.find("value").text()
		}
	}
	return ""
}

func createdNodeKeepsItems(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.ask("set", nodes, pubsub("<create node='keeps/created'/><configure>"+form("pubsub#title", "A <b>")+"</configure>"))
	c.ask("set", nodes, owner("<configure node='keeps/configured'>"+form("pubsub#persist_items", "1", "pubsub#max_items", "0")+"</configure>"))
	c.ask("set", nodes, withOptions(publication("keeps/asked", "a", entry("old")), "pubsub#persist_items", "true", "pubsub#access_model", "open"))
	for _, node := range []string{"keeps/created", "keeps/configured", "keeps/asked"} {
		c.ask("set", nodes, publication(node, "a", entry("kept")))
		same(t, c.items(node), "kept")
	}
	equal(t, c.ask("get", nodes, disco("info", "node='keeps/created'", "")).field("pubsub#title"), "A <b>")
	equal(t, c.ask("get", nodes, owner("<default/>")).field("pubsub#max_items"), "20")
	equal(t, c.ask("get", nodes, owner("<configure node='keeps/created'/>")).field("pubsub#max_items"), "20")

	c.ask("set", nodes, owner("<configure node='keeps/created'>"+form("pubsub#persist_items", "0", "pubsub#max_items", "20")+"</configure>"))
	c.ask("set", nodes, pubsub("<create node='keeps/none'/><configure>"+form("pubsub#persist_items", "false")+"</configure>"))
	for _, node := range []string{"keeps/created", "keeps/none"} {
		c.ask("set", nodes, publication(node, "b", entry("passing")))
		same(t, c.items(node))
	}
}

func unmetOptionsAreRefused(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.subscribe("kept/unmet", c.jid)
	for _, option := range [][]string{
		{"pubsub#access_model", "whitelist"}, {"pubsub#persist_items", "false"}, {"pubsub#max_items", "3"}, {"pubsub#made_up", "1"},
	} {
		refusal := c.try("set", nodes, withOptions(publication("kept/unmet", "", entry("secret")), option...))
		equal(t, refusal.condition(), "conflict")
		equal(t, refusal.find("precondition-not-met") != nil, true)
	}
	c.ask("set", nodes, withOptions(publication("kept/unmet", "", entry("met")), "pubsub#max_items", "10", "pubsub#item_expire", "60"))
	c.expectEvents("met")

	for request, want := range map[string]string{
		owner("<configure node='unmet'>" + form("pubsub#deliver_payloads", "0") + "</configure>"):                    "not-acceptable",
		owner("<configure node='$queue/unmet'>" + form("pubsub#persist_items", "0") + "</configure>"):                "not-acceptable",
		pubsub("<create node='unmet'/><configure>" + form("pubsub#access_model", "presence") + "</configure>"):       "not-acceptable",
		pubsub("<subscribe node='unmet' jid='" + c.jid + "'/><options>" + form("pubsub#digest", "1") + "</options>"): "bad-request",
	} {
		equal(t, c.try("set", nodes, request).condition(), want)
	}
}

func subscriptionBeginsInTheHistory(t *testing.T, s *site) {
	s.publish(t, "kept/since/a", "1", "2")
	c := s.newcomer(t)
	c.ask("set", nodes, pubsub("<subscribe node='kept/since/a' jid='"+c.jid+"'/><options>"+form("bridge#since", "1h")+"</options>"))
	equal(t, c.event().find("delay") != nil, true)
	s.publish(t, "kept/since/a", "3")
	c.expectEvents("2", "3")
}

func TestPublisherMayCreateANodeButNotOverruleTheOperator(t *testing.T) {
	t.Parallel()
	s := builtIn(t, `
topics: [{match: "fleeting/#", history: none}]
users: [{name: ann, password: ann, allow: [{actions: [publish, subscribe], topic: "#"}]}]`)
	c := s.logIn(t, "ann", "desk")
	for node, want := range map[string][]string{"notes": {"x"}, "fleeting/notes": nil} {
		c.ask("set", nodes, pubsub("<create node='"+node+"'/>"))
		c.ask("set", nodes, publication(node, "", entry("x")))
		same(t, c.items(node), want...)
	}
	equal(t, c.try("set", nodes, pubsub("<create node='big'/><configure>"+form("pubsub#max_items", "max")+"</configure>")).condition(), "forbidden")
	equal(t, c.try("set", nodes, withOptions(publication("fleeting/a", "", entry("x")), "pubsub#persist_items", "1")).condition(), "conflict")
	s.Restart()
	same(t, s.logIn(t, "ann", "desk").items("notes"), "x")
}
