package xmpp_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

func moderation(items string) string {
	return "<query xmlns='http://jabber.org/protocol/muc#admin'>" + items + "</query>"
}

func hasStatus(t *testing.T, presence *element, code string) {
	t.Helper()
	if !slices.Contains(presence.each("status", "code"), code) {
		t.Fatalf("%v lacks status %s", presence, code)
	}
}

func invitationIsPassedOnAndDeclined(t *testing.T, s *site) {
	a, b, party := s.newcomer(t), s.newcomer(t), room("party")
	send := func(from, to *client, name string) {
		from.send("<message to='%s'><x xmlns='http://jabber.org/protocol/muc#user'><%s to='%s'><reason>a &lt; b</reason></%[2]s></x></message>",
			party, name, to.bare)
	}
	send(a, b, "invite")
	equal(t, a.with("message", "error").condition(), "not-acceptable")
	a.join(party, "ann")
	send(a, b, "invite")
	got := b.with("message", "invite")
	equal(t, got.attr("from")+" "+got.find("invite").attr("from")+" "+got.find("reason").text(), party+" "+a.jid+" a < b")
	send(b, a, "decline")
	equal(t, a.with("message", "decline").find("decline").attr("from"), b.jid)
}

func errorRemovesAnOccupant(t *testing.T, s *site) {
	a, b, faulty := s.newcomer(t), s.newcomer(t), room("faulty")
	a.join(faulty, "ann")
	for _, condition := range []string{"service-unavailable", "internal-server-error"} {
		b.join(faulty, "bea")
		b.send("<message type='error' id='7' to='%s/ann'>%s</message>", faulty, stanzaError("not-acceptable"))
		b.ask("get", faulty+"/bea", ping)
		b.send("<message type='error' id='7' to='%s/ann'>%s</message>", faulty, stanzaError(condition))
		hasStatus(t, a.presence(faulty+"/bea", "unavailable"), "333")
	}
}

func roomIsFoundBeforeItsFirstJoin(t *testing.T, s *site) {
	s.send(t, peer.Message{To: peer.Topic("Orchard/gate"), Body: []byte("open"), Retain: true})
	listed := s.newcomer(t).ask("get", "rooms.localhost", disco("items", "", "")).each("item", "jid")
	equal(t, slices.Contains(listed, room(`\4frchard`)), true)
}

const team = `
users:
  - {name: alice, password: alice, allow: [{actions: [publish, subscribe, manage], topic: ["team/#", "plant/#", "cmd/#"]}]}
  - {name: bob, password: bob, allow: [{actions: [publish, subscribe], topic: ["team/#", "cmd/his"]}, {actions: [subscribe], topic: "plant/#"}]}
`

func commandNeedsTheSpeakersPermission(t *testing.T, s *site) {
	s.Reload(s.component + rules + team)
	bob, plant := s.logIn(t, "bob", "plant"), room("plant")
	equal(t, bob.enter(plant, "bob", "<history maxstanzas='0'/>").find("item").attr("role"), "participant")
	for _, refused := range []string{"<body>reboot pump1</body>", "<body>hello</body>", "<body>hello</body>" + correcting("x")} {
		bob.sayWith(plant, "x", "", refused)
		equal(t, bob.with("message", "error").condition(), "forbidden")
	}
	bob.sayWith(plant, "x", "text in disguise", reacting("1"))
	equal(t, bob.with("message", "reactions").find("body"), nil)
	bob.say("groupchat", plant, "reboot his")
	bob.expectLines("reboot his", "Published to cmd/his")
}

func moderatorKicksAndSilences(t *testing.T, s *site) {
	s.Reload(s.component + rules + team)
	alice, bob, hall := s.logIn(t, "alice", "kick"), s.logIn(t, "bob", "kick"), room("team")
	own := alice.enter(hall, "alice", "").find("item")
	equal(t, own.attr("affiliation")+" "+own.attr("role"), "admin moderator")
	bob.join(hall, "bob")
	equal(t, bob.try("set", hall, moderation("<item nick='alice' role='none'/>")).condition(), "forbidden")
	for item, want := range map[string]string{
		"<item nick='alice' role='visitor'/>":                 "not-allowed",
		"<item jid='alice@localhost' affiliation='outcast'/>": "not-allowed",
		"<item nick='bob' role='moderator'/>":                 "not-allowed",
		"<item nick='nobody' role='none'/>":                   "item-not-found",
		"<item nick='bob'/>":                                  "bad-request",
	} {
		equal(t, alice.try("set", hall, moderation("<item nick='bob' role='none'/>"+item)).condition(), want)
	}

	alice.ask("set", hall, moderation("<item nick='bob' role='visitor'/>"))
	equal(t, bob.presence(hall+"/bob", "").find("item").attr("role"), "visitor")
	phone := s.again(bob, "phone")
	equal(t, phone.enter(hall, "robert", "").find("item").attr("role"), "visitor")
	bob.say("groupchat", hall, "unheard")
	equal(t, bob.with("message", "error").condition(), "forbidden")
	same(t, alice.ask("get", hall, moderation("<item role='visitor'/>")).each("item", "nick"), "bob", "robert")
	alice.ask("set", hall, moderation("<item nick='bob' role='participant'/>"))
	bob.say("groupchat", hall, "heard")
	alice.expectLines("heard")

	alice.ask("set", hall, moderation("<item nick='bob' role='none'><reason>enough</reason></item>"))
	kicked := bob.presence(hall+"/bob", "unavailable")
	hasStatus(t, kicked, "307")
	equal(t, kicked.find("actor").attr("nick")+" "+kicked.find("reason").text(), "alice enough")
	phone.presence(hall+"/robert", "unavailable")
	bob.join(hall, "bob")
	s.AwaitLog("action=kick user=alice")
}

// expectBanned checks that bob has no way into the room.
func (s *site) expectBanned(t *testing.T, hall string) {
	t.Helper()
	bob := s.logIn(t, "bob", "banned")
	equal(t, bob.enter(hall, "somebody", "").condition(), "forbidden")
	equal(t, bob.try("set", hall, "<query xmlns='urn:xmpp:mam:2'/>").condition(), "forbidden")
	equal(t, slices.Contains(bob.ask("get", "rooms.localhost", disco("items", "", "")).each("item", "jid"), hall), false)
}

func banIsBoundedAndSurvivesACrash(t *testing.T, s *site) {
	s.Reload(s.component + rules + team)
	alice, bob, hall := s.logIn(t, "alice", "ban"), s.logIn(t, "bob", "ban"), room("team")
	id := alice.enter(hall, "alice", "").find("occupant-id").attr("id")
	bob.join(hall, "bob")
	alice.ask("set", hall, moderation("<item jid='bob@localhost' affiliation='outcast'><reason>spam</reason></item>"))
	banned := bob.presence(hall+"/bob", "unavailable")
	hasStatus(t, banned, "301")
	equal(t, banned.find("item").attr("affiliation"), "outcast")
	s.Kill()
	s.reattached(t, s.Start)
	s.expectBanned(t, hall)

	alice = s.logIn(t, "alice", "after")
	equal(t, alice.enter(hall, "alice", "").find("occupant-id").attr("id"), id)
	list := alice.ask("get", hall, moderation("<item affiliation='outcast'/>"))
	equal(t, list.find("item").attr("jid")+" "+list.find("reason").text(), "bob@localhost spam")
	var many strings.Builder
	for n := range 1000 {
		fmt.Fprintf(&many, "<item jid='spammer%d@elsewhere.test' affiliation='outcast'/>", n)
	}
	equal(t, alice.try("set", hall, moderation(many.String())).condition(), "resource-constraint")

	alice.ask("set", hall, moderation("<item jid='bob@localhost' affiliation='none'/><item jid='localhost' affiliation='outcast'/>"))
	s.expectBanned(t, hall)
	alice.ask("get", hall+"/alice", ping)
	alice.ask("set", hall, moderation("<item jid='localhost' affiliation='none'/>"))
	s.logIn(t, "bob", "back").join(hall, "bob")
}

func TestOpenBrokerHasNoModerators(t *testing.T) {
	t.Parallel()
	c := builtIn(t, "").newcomer(t)
	c.join(room("open"), "ann")
	equal(t, c.try("set", room("open"), moderation("<item jid='bea@localhost' affiliation='outcast'/>")).condition(), "forbidden")
}

func TestInvitationWaitsForAnAbsentUser(t *testing.T) {
	t.Parallel()
	s := builtIn(t, team)
	alice := s.logIn(t, "alice", "desk")
	alice.join(room("team"), "alice")
	for _, invitee := range []string{"bob@localhost", "nobody@localhost"} {
		alice.send("<message to='%s' id='%s'><x xmlns='http://jabber.org/protocol/muc#user'><invite to='%[2]s'/></x></message>", room("team"), invitee)
	}
	equal(t, alice.with("message", "error").attr("id"), "nobody@localhost")
	equal(t, s.logIn(t, "bob", "desk").with("message", "invite").attr("from"), room("team"))
}

func TestChangeOfAStoredUserReachesTheirRooms(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "users: [{name: ops, password: ops, admin: true}]")
	put := func(keys string) {
		_, err := peer.Admin{Addr: "ops:ops@" + s.Addr("admin")}.Do(http.MethodPut, "/api/v1/users/cat", "{"+keys+"}")
		check(t, err)
	}
	put(`"password": "cat", "allow": [{"actions": ["subscribe", "publish"], "topic": "hall/#"}]`)
	cat, hall := s.logIn(t, "cat", "desk"), room("hall")
	cat.join(hall, "cat")
	put(`"allow": [{"actions": ["subscribe"], "topic": "hall/#"}]`)
	equal(t, cat.presence(hall+"/cat", "").find("item").attr("role"), "visitor")
	cat.sayWith(hall, "x", "still talking", correcting("earlier"))
	equal(t, cat.with("message", "error").condition(), "forbidden")
	put(`"allow": [{"actions": ["subscribe"], "topic": "other/#"}]`)
	hasStatus(t, cat.presence(hall+"/cat", "unavailable"), "307")
}

func TestChangeOfAStoredRoleReachesTheRoomsOfItsUsers(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "users: [{name: ops, password: ops, admin: true}]")
	put := func(path, keys string) {
		_, err := peer.Admin{Addr: "ops:ops@" + s.Addr("admin")}.Do(http.MethodPut, "/api/v1/"+path, "{"+keys+"}")
		check(t, err)
	}
	put("roles/member", `"allow": [{"actions": ["subscribe", "publish"], "topic": "hall/#"}]`)
	put("users/cat", `"password": "cat", "roles": ["member"]`)
	cat, hall := s.logIn(t, "cat", "desk"), room("hall")
	cat.join(hall, "cat")
	put("roles/member", "")
	hasStatus(t, cat.presence(hall+"/cat", "unavailable"), "307")
}

func TestFilteredRoomShowsEachOccupantOnlyTheirTopics(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "rooms: [{room: kept, topic: 'kept/#', on_change: true}]"+users)
	alice, bob := s.logIn(t, "alice", "desk"), s.logIn(t, "bob", "desk")
	bob.join(room("kept"), "bob")
	alice.ask("set", nodes, publication("kept/secret", "", entry("secret")))
	alice.ask("set", nodes, publication("kept/open", "", entry("open")))
	bob.expectLines("open")
	lines, _ := bob.archive(room("kept"), "")
	same(t, lines, "open")
}
