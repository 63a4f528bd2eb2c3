package xmpp_test

import (
	"slices"
	"testing"

	"bridge/integration/internal/peer"
)

const listCommands = "<query xmlns='http://jabber.org/protocol/disco#items' node='http://jabber.org/protocol/commands'/>"

func adhoc(name, attrs, content string) string {
	return "<command xmlns='http://jabber.org/protocol/commands' node='urn:bridge:commands#" + name + "' " + attrs + ">" + content + "</command>"
}

func queueIsOperatedByCommands(t *testing.T, s *site) {
	c := s.newcomer(t)
	check(t, peer.AdminOf(s.Broker).Declare("operated", `{"ttl": "1ms", "dead_store": "queue:operated-dead"}`))
	s.publish(t, "$queue/operated", "1", "2", "3")
	s.awaitQueue(t, "operated-dead", "has the letters", func(q peer.QueueStats) bool { return q.Ready == 3 })
	check(t, peer.AdminOf(s.Broker).Declare("operated", "{}"))
	equal(t, len(c.ask("get", nodes, listCommands).all("item")), 3)

	asked := c.ask("set", feeds, adhoc("redrive", "action='execute'", ""))
	equal(t, asked.find("command").attr("status"), "executing")
	equal(t, slices.Contains(asked.each("option", "label"), "operated-dead (3)"), true)
	session := "sessionid='" + asked.find("command").attr("sessionid") + "' "
	equal(t, c.ask("set", feeds, adhoc("redrive", session+"action='cancel'", form("queue", "operated-dead"))).find("command").attr("status"), "canceled")
	done := c.ask("set", feeds, adhoc("redrive", session+"action='complete'", form("queue", "operated-dead")))
	equal(t, done.find("command").attr("status")+" "+done.find("note").text(), "completed Redrove 3 from operated-dead.")

	equal(t, c.try("set", nodes, adhoc("purge", "", form("queue", "operated", "selctor", "$ = 1"))).condition(), "bad-request")
	equal(t, c.ask("set", nodes, adhoc("purge", "", form("queue", "operated", "selector", "$ = 1"))).field("purged"), "1")
	equal(t, c.ask("set", nodes, adhoc("depth", "", form("queue", "operated"))).field("ready"), "2")
	equal(t, c.try("set", nodes, adhoc("depth", "", form("queue", "no such queue"))).condition(), "item-not-found")
	equal(t, c.try("set", nodes, adhoc("dance", "", "")).condition(), "item-not-found")
}

func TestCommandsRunUnderTheUsersPermissionsAndAreAudited(t *testing.T) {
	t.Parallel()
	s := builtIn(t, `
anonymous: {allow: [{actions: [publish], queue: "*"}]}
users:
  - {name: ann, password: ann, allow: [{actions: [purge], queue: mine}]}
  - {name: bea, password: bea}`)
	s.publish(t, "$queue/mine", "1")
	s.publish(t, "$queue/theirs", "1")
	ann, bea := s.logIn(t, "ann", "desk"), s.logIn(t, "bea", "desk")
	same(t, ann.ask("get", "localhost", listCommands).each("item", "name"), "Show a queue's depth", "Purge a queue")
	same(t, bea.ask("get", "localhost", listCommands).each("item", "name"))
	same(t, ann.ask("set", "localhost", adhoc("purge", "", "")).each("option", "label"), "Choose one", "mine (1)")

	for _, name := range []string{"depth", "purge", "redrive"} {
		equal(t, ann.try("set", "localhost", adhoc(name, "", form("queue", "theirs"))).condition(), "forbidden")
	}
	equal(t, ann.ask("set", "localhost", adhoc("purge", "", form("queue", "mine"))).field("purged"), "1")
	s.AwaitLog(`level=WARN msg=audit action="purge queue" user=ann`)
	s.AwaitLog(`level=INFO msg=audit action="purge queue" user=ann`)
	s.AwaitLog(`target=mine jid=ann@localhost/desk`)
}
