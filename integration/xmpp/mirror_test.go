package xmpp_test

import (
	"encoding/xml"
	"net"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A fakeRoom is ops@conference.localhost, on a server that the test speaks for.
type fakeRoom struct{ *wire }

// acceptRoom takes the broker's components, and lets the broker into the room.
func acceptRoom(t *testing.T, server net.Listener) fakeRoom {
	t.Helper()
	for {
		conn, err := server.Accept()
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		w := &wire{t: t, conn: conn, decoder: xml.NewDecoder(conn)}
		header, err := w.decoder.Token()
		check(t, err)
		if (&element{Attrs: header.(xml.StartElement).Attr}).attr("to") != "rooms.localhost" {
			continue
		}
		w.send("<stream:stream xmlns='jabber:component:accept' xmlns:stream='http://etherx.jabber.org/streams' id='1'><handshake/>")
		r := fakeRoom{w}
		r.next("presence")
		r.answer("presence", "", "", "<x xmlns='http://jabber.org/protocol/muc#user'><status code='110'/></x>")
		return r
	}
}

func (r fakeRoom) next(name string) *element {
	r.t.Helper()
	for {
		if e := r.read(); e.is(name) {
			return e
		}
	}
}

func (r fakeRoom) answer(name, kind, id, content string) {
	r.send("<%s from='ops@conference.localhost/bridge' to='bridge@rooms.localhost/mirror' type='%s' id='%s'>%s</%[1]s>", name, kind, id, content)
}

// expect takes the next line, and answers it with an error, or else shows it.
func (r fakeRoom) expect(text, refusal string) {
	r.t.Helper()
	line := r.next("message")
	equal(r.t, line.find("body").text(), text)
	if refusal == "" {
		r.answer("message", "groupchat", line.attr("id"), line.Inner)
	} else {
		r.answer("message", "error", line.attr("id"), stanzaError(refusal))
	}
}

func TestMirrorLosesNoLineButOneThatTheRoomKeepsRefusing(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer server.Close()
	component := "xmpp: {component: {server: '" + server.Addr().String() + "', secret: secret}}\n"
	s := &site{Broker: harness.Start(t, component+
		"rooms: [{room: ops@conference.localhost, topic: 'alerts/#', selector: '$ > 0', format: '{{.Text}}', on_change: true}]")}
	const backlog = "xmpp-room:ops@conference.localhost"
	s.publish(t, "alerts/a", "1", "1", "0", "2", "3", "4")

	room := acceptRoom(t, server)
	room.expect("1", "")
	equal(t, room.next("message").find("body").text(), "2")
	check(t, room.conn.Close())
	room = acceptRoom(t, server)
	room.expect("2", "")
	for range 3 {
		room.expect("3", "policy-violation")
	}
	room.expect("4", "")
	s.awaitQueue(t, backlog, "has lost one line", func(q peer.QueueStats) bool { return q.Acked == 4 && q.Dead == 1 })
	same(t, s.newcomer(t).items("$queue/dead"), "3")

	s.Reload(component)
	_, err = peer.AdminOf(s.Broker).Queue(backlog)
	equal(t, err != nil, true)
}
