//go:build long

package xmpp_test

import (
	"encoding/xml"
	"testing"

	"bridge/integration/internal/harness"
)

func TestBansAndLinesSurviveAFailover(t *testing.T) {
	t.Parallel()
	const config = "rooms: [{room: team, topic: 'team/#', post_to: team/chat, on_change: true}]"
	nodes, hall := harness.StartCluster(t, config), room("team")
	owner := nodes.Owner()
	for _, node := range nodes.Nodes {
		node.Reload(config + team) // only now, since the harness has no login with which to ask for the owner
	}
	s := &site{Broker: nodes.Others(owner)[0]}
	report := func(c *client, state string) {
		c.ask("set", "pubsub.localhost", publication("team/door", "", entry(state)))
	}
	alice := s.logIn(t, "alice", "desk")
	alice.join(hall, "alice")
	report(alice, "open")
	alice.expectLines("open")
	alice.say("groupchat", hall, "who was that?")
	alice.expectLines("who was that?")
	alice.ask("set", hall, moderation("<item jid='bob@localhost' affiliation='outcast'/>"))

	owner.Kill()
	harness.Eventually(t, "the next owner serves XMPP", func() bool {
		w := dial(t, s.addr())
		defer w.conn.Close()
		w.send(streamHeader)
		w.decoder = xml.NewDecoder(w.conn)
		features, _ := w.next()
		return features.is("features")
	})
	s.expectBanned(t, hall)
	alice = s.logIn(t, "alice", "desk")
	alice.join(hall, "alice")
	report(alice, "open")
	report(alice, "shut")
	alice.expectLines("open", "who was that?", "shut")
}
