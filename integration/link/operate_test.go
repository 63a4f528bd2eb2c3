package link_test

import (
	"fmt"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestStateAndLastErrorShowButNoSecret(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		remote := harness.Start(t, "users: [{name: site, password: right-secret, admin: true}]")
		config := func(password string) string { return d.config("site:"+password+"@"+remote.Addr(d.listener), bothWays) }
		local := harness.Start(t, config("wrong-secret"))
		st := awaitLink(t, local, "the login failed", func(st status) bool {
			return st.State != "connecting" && strings.Contains(st.LastError, "the remote says")
		})
		equal(t, st.State+" "+st.URL, "disconnected "+d.scheme+"://"+remote.Addr(d.listener))
		contains(t, local.Run("links").Stdout, "logging in")
		up, err := peer.AdminOf(local).Metric("bridge_link_up")
		peer.Check(t, err)
		equal(t, up, 0)

		local.Reload(config("right-secret"))
		awaitUp(t, local)
		up, _ = peer.AdminOf(local).Metric("bridge_link_up")
		equal(t, up, 1)
		equal(t, strings.Contains(local.Logs(), "-secret"), false)
	})
}

func TestReloadChangesAllLinksOrNoneAndKeepsTheUnchanged(t *testing.T) {
	t.Parallel()
	remote := harness.Start(t, "")
	config := func(filters ...string) string {
		text := "links:\n"
		for i, filter := range filters {
			text += fmt.Sprintf("  - {name: l%d, url: 'mqtt://%s', out: [{local: '%s'}]}\n", i, remote.Addr("mqtt"), filter)
		}
		return text
	}
	local := harness.Start(t, config("steady", "old"))
	here, far := at(t, local), at(t, remote).watch(peer.Topic("+"))
	here.publish(say("steady", "0"))
	far.Expect(t, say("", "0"))

	err := local.TryReload(config("steady", "new", "bad#"))
	contains(t, fmt.Sprint(err), "links[2].out[0].local")
	here.publish(say("new", "too early"), say("old", "1"))
	far.Expect(t, say("", "1"))

	local.Reload(config("steady", "new"))
	here.publish(say("old", "too late"), say("new", "2"))
	far.Expect(t, say("", "2"))
	st := statuses(t, local)[0]
	equal(t, [2]int{st.Connects, st.Sent}, [2]int{1, 1})
}

func TestMappingThatIsRemovedIsUnsubscribedOnTheRemote(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, "in: [{remote: old}]")
		s.Reload(d.config(s.line.addr(), "in: [{remote: new}]"))
		awaitUp(t, s.Broker)
		near := at(t, s.Broker).watch(peer.Topic("+"))
		at(t, remote).publish(say("old", "old"), say("new", "new"))
		near.Expect(t, say("new", "new"))
		queues, err := peer.AdminOf(remote).Queues()
		peer.Check(t, err)
		enqueued := 0
		for _, q := range queues {
			enqueued += q.Enqueued
		}
		equal(t, enqueued, 1)
	})
}

func TestRemovedLinkKeepsItsMessagesButTakesNoMore(t *testing.T) {
	t.Parallel()
	const keys = "out: [{local: up}]"
	s, remote := newSite(t, mqtt5, keys), harness.Start(t, "")
	here, far := at(t, s.Broker), at(t, remote).watch(peer.Topic("up"))
	here.publish(say("up", "before"))
	s.Reload("")
	here.publish(say("up", "meanwhile"))
	s.Reload(mqtt5.config(s.line.addr(), keys))
	here.publish(say("up", "after"))
	s.restore(remote)
	far.Expect(t, say("", "before"), say("", "after"))

	s.Reload("")
	_, err := peer.AdminOf(s.Broker).Queue("link:up")
	contains(t, fmt.Sprint(err), "404")
}

func TestLinkRecoversFromTheDeletionOfItsQueue(t *testing.T) {
	t.Parallel()
	s, remote := linked(t, mqtt5, "out: [{local: up}]")
	far := at(t, remote).watch(peer.Topic("up"))
	_, err := peer.AdminOf(s.Broker).Do("DELETE", "/api/v1/queues/link:up", "")
	peer.Check(t, err)
	s.await("it has connected again", func(st status) bool { return st.Connects == 2 })
	at(t, s.Broker).publish(say("up", "again"))
	far.Expect(t, say("up", "again"))
}

func TestSilentRemoteIsGivenUp(t *testing.T) {
	t.Parallel()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	defer remote.Close()
	local := harness.Start(t, "links: [{name: up, url: '"+remote.URL()+"', keepalive: 1s, out: [{local: up}]}]")
	c, err := remote.Accept(5)
	peer.Check(t, err)
	defer c.Drop()
	c.Stall()
	awaitLink(t, local, "the remote is silent", func(st status) bool { return strings.Contains(st.LastError, "keepalive") })
}
