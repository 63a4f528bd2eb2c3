package xmpp_test

import (
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

// These scenarios restart or reconfigure the broker, so they run one at a time.

func restartKeepsHistoryAndFeeds(t *testing.T, s *site) {
	for name, stop := range map[string]func(){"stopped": s.Stop, "killed": s.Kill} {
		c, follower := s.newcomer(t), s.newcomer(t)
		c.join(room(name), "ann")
		c.say("groupchat", room(name), "before")
		c.send("<message type='groupchat' to='%s'><subject>Kept</subject></message>", room(name))
		id := c.line().find("stanza-id").attr("id")
		c.with("message", "subject")
		follower.command("follow " + name + "/feed")
		s.leave(follower)
		s.publish(t, name+"/feed", "missed")
		c.expectLines("missed")
		c.command("follow " + name + "/later") // its answer shows that all before is on disk

		stop()
		if s.server != "" || name == "stopped" {
			s.reattached(t, s.Start)
			codes := c.presence(room(name)+"/ann", "unavailable").each("status", "code")
			same(t, slices.Sorted(slices.Values(codes)), "110", "332")
		} else {
			s.Start()
		}
		if s.server == "" {
			c = s.again(c, "desk")
		}
		equal(t, c.join(room(name), "ann"), "Kept")
		line := c.line()
		equal(t, line.attr("from")+" "+line.find("stanza-id").attr("id"), room(name)+"/ann "+id)
		c.expectLines("missed")
		s.again(follower, "desk").expectLines(name + "/feed: missed")

		s.publish(t, name+"/later", "still followed")
		got := []string{c.line().find("body").text(), c.line().find("body").text()}
		same(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values([]string{name + "/later: still followed", "still followed"}))...)
	}
}

func reloadMovesOccupants(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.join(room("moved"), "ann")
	c.join(room("removed"), "ann")
	s.Reload(s.component + "limits: {rooms: 1}\nrooms: [{room: moved, topic: elsewhere}, {room: 'new-{n}', topic: '{n}'}]")
	equal(t, slices.Contains(c.presence(room("removed")+"/ann", "unavailable").each("status", "code"), "307"), true)
	equal(t, c.presence(room("moved")+"/ann", "").find("item").attr("role"), "visitor")
	s.publish(t, "moved/a", "no longer shown")
	s.publish(t, "elsewhere", "shown")
	c.expectLines("shown")
	refusal := c.enter(room("new-1"), "ann", "")
	equal(t, refusal.condition(), "resource-constraint")
	holds(t, refusal.find("text").text(), "limits.rooms")
}

const users = `
users:
  - {name: alice, password: alice, admin: true}
  - name: bob
    password: bob
    allow:
      - {actions: [subscribe], topic: "kept/#"}
      - {actions: [publish], topic: "kept/open"}
    deny:
      - {actions: [subscribe], topic: "kept/secret"}
`

func permissionsHold(t *testing.T, s *site) {
	s.Reload(s.component + rules)
	check(t, peer.AdminOf(s.Broker).PurgeTopic("kept/#"))
	s.publish(t, "$queue/guarded", "x")
	s.Reload(s.component + rules + users)
	alice, bob := s.logIn(t, "alice", "desk"), s.logIn(t, "bob", "desk")
	alice.join(room("kept"), "alice")
	publish := func() {
		alice.ask("set", nodes, publication("kept/secret", "", entry("secret")))
		alice.ask("set", nodes, publication("kept/open", "hers", entry("open")))
	}
	publish()

	holds(t, bob.join(room("kept"), "bob"), "you may not publish to kept/chat")
	bob.expectLines("open")
	lines, _ := bob.archive(room("kept"), "")
	same(t, lines, "open")
	same(t, bob.items("kept/#"), "open")
	for _, answer := range []string{bob.command("last kept/#"), bob.command("topics"), bob.ask("get", nodes, disco("items", "", "")).Inner} {
		equal(t, strings.Contains(answer, "kept/open") && !strings.Contains(answer, "secret"), true)
	}
	same(t, bob.ask("get", "rooms.localhost", disco("items", "", "")).each("item", "jid"), room("kept"))

	bob.subscribe("kept/#", bob.bare)
	publish()
	bob.expectEvents("open")
	bob.expectLines("open")

	for _, request := range []string{
		owner("<purge node='kept/open'/>"), owner("<purge node='$queue/guarded'/>"), owner("<delete node='kept/open'/>"),
		owner("<configure node='kept/open'>" + form("pubsub#max_items", "0") + "</configure>"),
		pubsub("<create node='kept/open'/><configure>" + form("pubsub#item_expire", "1") + "</configure>"),
		pubsub("<retract node='kept/open'><item id='hers'/></retract>"), publication("kept/other", "", entry("x")),
		publication("kept/open", "hers", entry("overwritten")),
		subscription("subscribe", "kept/secret", bob.jid), subscription("subscribe", "$queue/guarded", bob.bare),
	} {
		if got := bob.try("set", nodes, request).condition(); got != "forbidden" {
			t.Errorf("%s got %q", request, got)
		}
	}
	same(t, bob.items("kept/open"), "open")
	equal(t, bob.try("get", nodes, pubsub("<items node='$queue/guarded'/>")).condition(), "forbidden")
	equal(t, bob.enter(room("sensors"), "bob", "").condition(), "forbidden")
	equal(t, bob.try("set", room("news"), "<query xmlns='urn:xmpp:mam:2'/>").condition(), "forbidden")
	holds(t, bob.command("follow sensors/#"), "not permitted")

	s.Reload(s.component + rules + strings.Replace(users, `topic: "kept/#"`, `topic: "other/#"`, 1))
	bob.presence(room("kept")+"/bob", "unavailable")
	publish()
	bob.quiet(nodes, "event")
}

func regainedPermissionResumesAQueue(t *testing.T, s *site) {
	allowing := func(queue string) string {
		return s.component + strings.Replace(users, `actions: [publish], topic: "kept/open"`, "actions: [subscribe], queue: "+queue, 1)
	}
	s.Reload(allowing("chores"))
	bob := s.logIn(t, "bob", "kitchen")
	bob.subscribe("$queue/chores", bob.bare)
	bob.logOut()
	s.Reload(allowing("other"))
	s.logIn(t, "alice", "kitchen").ask("set", nodes, publication("$queue/chores", "", entry("dishes")))
	bob = s.again(bob, "kitchen")
	bob.quiet(nodes, "event")
	s.Reload(allowing("chores"))
	bob.expectEvents("dishes")
}
