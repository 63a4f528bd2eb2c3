package link_test

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestTopicLinkedBothWaysGivesOneCopyEach(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, plain311, stomp, amqp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, bothWays)
		checkOneCopyEach(t, at(t, s.Broker), at(t, remote))
	})
}

func facingEachOther(t *testing.T, d dialect, keys string) (a, b *site) {
	const restricted = "anonymous: {allow: [{actions: [publish, subscribe], topic: 't/#'}, {actions: [publish, subscribe], topic: 'fence/#'}, " +
		"{actions: [browse], queue: 'link:*'}]}"
	a, b = newSite(t, d, keys, restricted), newSite(t, d, keys, restricted)
	a.line.connect(b.Addr(d.listener))
	b.line.connect(a.Addr(d.listener))
	for _, s := range []*site{a, b} {
		s.await("it has found the other", func(st status) bool { return st.State == "connected" && len(st.Twins) == 1 })
	}
	return a, b
}

func TestLinkDeclaredOnBothEndsGivesOneCopyEach(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		for _, keys := range []string{bothWays, "out: [{local: 't/#'}]", "in: [{remote: 't/#'}]"} {
			a, b := facingEachOther(t, d, keys)
			checkOneCopyEach(t, at(t, a.Broker), at(t, b.Broker))
		}
	})
}

func TestLinksOnBothEndsRepeatNothingAfterAnOutageAndARestart(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		a, b := facingEachOther(t, d, bothWays)
		a.cut()
		b.cut()
		messages := peer.Numbered(peer.Topic("t/a"), 0, 20)
		near := at(t, a.Broker).watch(peer.Topic("t/#"))
		at(t, a.Broker).publish(messages...)
		b.Restart()
		far := at(t, b.Broker).watch(peer.Topic("t/#"))
		b.restore(a.Broker)
		a.restore(b.Broker)
		far.Expect(t, messages...)
		at(t, b.Broker).publish(say("t/b", "fence"))
		far.Expect(t, say("t/b", "fence"))
		near.Expect(t, append(messages, say("t/b", "fence"))...)
	})
}

func TestReverseLinkIsFoundThoughTheFirstLookupEndsTheConnection(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, mqtt311, bothWays), newSite(t, mqtt311, bothWays)
	var lookups atomic.Int32
	a.line.censor = func(sent []byte) ([]byte, bool) {
		return nil, bytes.Contains(sent, []byte("$temp/link/")) && lookups.Add(1) == 1
	}
	a.restore(b.Broker)
	b.restore(a.Broker)
	for _, s := range []*site{a, b} {
		s.await("it has found the other", func(st status) bool { return len(st.Twins) == 1 })
	}
}

func TestLinkTakesOverWhenTheReverseLinkIsRemoved(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		a, b := facingEachOther(t, d, bothWays)
		b.Reload("")
		checkOneCopyEach(t, at(t, b.Broker), at(t, a.Broker))
	})
}

func TestLinkGoesOnWhileOtherSitesLinksConnect(t *testing.T) {
	t.Parallel()
	hub, remote := newSite(t, mqtt5, bothWays), harness.Start(t, "")
	here, far := at(t, hub.Broker), at(t, remote).watch(peer.Topic("t/#"))
	hub.line.connect(remote.Addr("mqtt"))
	messages := peer.Numbered(peer.Topic("t/a"), 0, 30)
	for i, m := range messages {
		peer.Check(t, here.connect(peer.Options{Name: fmt.Sprint("bridge-site-", i)}).Publish(m))
	}
	far.Expect(t, messages...)
	st := awaitUp(t, hub.Broker)
	equal(t, [2]int{st.Connects, len(st.Twins)}, [2]int{1, 0})
}

func TestChainForwardsAndRingComesToRest(t *testing.T) {
	t.Parallel()
	const out = "out: [{local: 't/#'}]"
	ring := []*site{newSite(t, mqtt5, out), newSite(t, stomp, out), newSite(t, mqtt5, out)}
	for i, s := range ring {
		s.restore(ring[(i+1)%len(ring)].Broker)
	}
	last := at(t, ring[2].Broker).watch(peer.Topic("t/#"))
	at(t, ring[0].Broker).publish(say("t/a", "round"))
	last.Expect(t, say("t/a", "round"))
	ring[0].await("it has stopped the message", func(st status) bool { return st.Echoes == 1 })
	at(t, ring[0].Broker).publish(say("t/a", "fence"))
	last.Expect(t, say("t/a", "fence"))
}
