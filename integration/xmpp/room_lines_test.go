package xmpp_test

import (
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

// sayWith sends a line, or with no text only the extensions.
func (c *client) sayWith(room, id, text, extensions string) {
	if text != "" {
		text = "<body>" + escape(text) + "</body>"
	}
	c.send("<message type='groupchat' id='%s' to='%s'>%s%s</message>", id, room, text, extensions)
}

func correcting(id string) string {
	return "<replace xmlns='urn:xmpp:message-correct:0' id='" + id + "'/>"
}

func reacting(id string) string {
	return "<reactions xmlns='urn:xmpp:reactions:0' id='" + id + "'><reaction>👍</reaction></reactions>"
}

func selectorAndCooldownGiveEverybodyTheSameLines(t *testing.T, s *site) {
	early, late := s.newcomer(t), s.newcomer(t)
	s.publish(t, "heat/oven", `{"temp": 20}`, `{"temp": 31}`, `{"temp": 32}`)
	early.join(room("heat"), "ann")
	early.expectLines("31 °C")
	s.publish(t, "heat/oven", numbered(`{"temp": 4%s}`, 300)...)
	s.publish(t, "heat/boiler", `{"temp": 90}`)
	early.expectLines("90 °C")
	late.join(room("heat"), "bea")
	late.expectLines("31 °C", "90 °C")
	lines, _ := late.archive(room("heat"), "")
	same(t, lines, "31 °C", "90 °C")
}

func numbered(pattern string, count int) (texts []string) {
	for _, n := range numbers(1, count) {
		texts = append(texts, strings.Replace(pattern, "%s", n, 1))
	}
	return texts
}

func onChangeLeavesOutRepeats(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.join(room("doors"), "ann")
	s.publish(t, "doors/front", "open", "open", "shut", "shut", "open")
	s.publish(t, "doors/back", "open")
	c.expectLines("open", "shut", "open")
	equal(t, c.line().attr("from"), room("doors")+"/doors/back")
}

func emptyFormatUsesNoRateAndNoHistory(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.join(room("sparse"), "ann")
	s.publish(t, "sparse/a", `{"alarm": "first"}`)
	s.publish(t, "sparse/a", numbered(`{"alarm": "", "n": %s}`, 10)...)
	s.publish(t, "sparse/a", `{"alarm": "second"}`)
	c.expectLines("first", "second")
	lines, _ := c.archive(room("sparse"), "")
	same(t, lines, "first", "second")
}

func ruleSetsTheHistory(t *testing.T, s *site) {
	c := s.newcomer(t)
	c.join(room("short"), "ann")
	c.join(room("forgetful"), "ann")
	c.say("groupchat", room("short"), "typed")
	c.expectLines("typed")
	s.publish(t, "short/a", numbers(1, 5)...)
	c.expectLines(numbers(1, 5)...)
	lines, _ := c.archive(room("short"), "")
	same(t, lines, "typed", "4", "5")
	equal(t, c.try("set", room("short"), "<query xmlns='urn:xmpp:mam:2'>"+paging("<after>1</after>")+"</query>").condition(), "item-not-found")

	c.say("groupchat", room("forgetful"), "typed")
	c.expectLines("typed")
	s.publish(t, "forgetful/a", "published")
	c.expectLines("published")
	lines, _ = c.archive(room("forgetful"), "")
	same(t, lines)
}

func commandReachesADeviceOnce(t *testing.T, s *site) {
	a, b, device, plant := s.newcomer(t), s.newcomer(t), s.device(t, "cmd/#", "plant/chat"), room("plant")
	holds(t, a.join(plant, "ann"), "Say help")
	b.join(plant, "bea")
	a.say("groupchat", plant, "help")
	a.expectLines("help")
	holds(t, a.line().find("body").text(), "reboot {device}")

	a.sayWith(plant, "c1", "Reboot pump1", headers("retain", "true"))
	got := device.Take(t)
	equal(t, got.To.Name+" "+string(got.Body)+" "+got.Headers["jid"], "cmd/pump1 reboot "+a.bare)
	b.expectLines("Reboot pump1", "Published to cmd/pump1")

	a.sayWith(plant, "c2", "reboot pump2", correcting("c1"))
	equal(t, b.line().find("replace").attr("id"), "c1")
	holds(t, b.line().find("body").text(), "A correction runs no command")
	for _, value := range []string{"#", "+", "a/b"} {
		a.say("groupchat", plant, "reboot "+value)
		equal(t, a.with("message", "error").condition(), "bad-request")
	}
	a.say("groupchat", plant, "reboot them all tomorrow")
	got = device.Take(t)
	equal(t, got.To.Name+" "+string(got.Body), "plant/chat reboot them all tomorrow")
	b.expectLines("reboot them all tomorrow")
}

func extensionsPassAndOnlyTextIsPublished(t *testing.T, s *site) {
	a, b, device, talk := s.newcomer(t), s.newcomer(t), s.device(t, "talk/#"), room("talk")
	annsID := a.enter(talk, "ann", "").find("occupant-id").attr("id")
	b.join(talk, "bea")
	const forged = "<occupant-id xmlns='urn:xmpp:occupant-id:0' id='forged'/><stanza-id xmlns='urn:xmpp:sid:0' by='talk@rooms.localhost' id='1'/>"
	a.sayWith(talk, "typing", "", "<composing xmlns='http://jabber.org/protocol/chatstates'/>"+forged)
	typing := b.with("message", "composing")
	same(t, typing.each("occupant-id", "id"), annsID)
	same(t, typing.each("stanza-id", "id"))

	a.sayWith(talk, "a1", "helo", forged+"<origin-id xmlns='urn:xmpp:sid:0' id='a1'/>")
	first := b.line()
	same(t, first.each("occupant-id", "id"), annsID)
	equal(t, len(first.all("stanza-id")), 1)
	id := first.find("stanza-id").attr("id")
	a.send("<presence to='%s/anna'/>", talk)
	a.sayWith(talk, "a2", "hello", correcting("a1"))
	a.sayWith(talk, "a3", "I have retracted a line", "<retract xmlns='urn:xmpp:message-retract:1' id='"+id+"'/>")
	correction := b.with("message", "replace")
	equal(t, correction.attr("from")+" "+correction.find("occupant-id").attr("id"), talk+"/anna "+annsID)
	equal(t, b.with("message", "retract").find("retract").attr("id"), id)

	b.sayWith(talk, "b1", "", reacting(id))
	b.sayWith(talk, "b2", "> héllo\nhi", "<reply xmlns='urn:xmpp:reply:0' id='"+id+"'/>"+
		"<fallback xmlns='urn:xmpp:fallback:0' for='urn:xmpp:reply:0'><body start='0' end='8'/></fallback>")
	reaction := a.with("message", "reactions")
	equal(t, reaction.find("body"), nil)
	equal(t, reaction.find("occupant-id").attr("id") != annsID, true)
	holds(t, strings.Join(a.with("message", "reply").each("body", ""), ""), "> héllo\nhi")
	device.Expect(t, peer.Message{Body: []byte("helo")}, peer.Message{Body: []byte("hi")})

	b.ask("set", talk, "<query xmlns='urn:xmpp:mam:2'/>")
	for _, want := range []string{"origin-id", "replace", "retract", "reactions", "reply"} {
		archived := b.with("message", "result")
		equal(t, archived.find(want) != nil && archived.find("occupant-id") != nil, true)
	}
	b.quiet(talk, "result")

	a.sayWith(talk, "a4", "large", "<x xmlns='urn:x'>"+strings.Repeat("x", 20_000)+"</x>")
	equal(t, a.with("message", "error").condition(), "not-acceptable")
}
