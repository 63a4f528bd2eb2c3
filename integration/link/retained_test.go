package link_test

import (
	"bytes"
	"context"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestRetainedMessagesChangedInAnOutageReachTheOtherSide(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, bothWays)
		checkRetainedInAnOutage(t, s, at(t, remote), func() { s.restore(remote) })
	})
}

func TestFirstSubscriptionNeitherRevivesNorRepeatsRetainedMessages(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, plain311, stomp}, func(t *testing.T, d dialect) {
		s, remote := newSite(t, d, bothWays), harness.Start(t, "")
		here, there := at(t, s.Broker), at(t, remote)
		there.publish(retain("t/cleared", "stale"))
		here.publish(retain("t/cleared", ""), retain("t/ours", "ours"))
		near := here.watch(peer.Topic("t/#"))
		s.restore(remote)
		there.publish(say("t/fence", "fence"))
		near.Expect(t, say("", "ours"), say("", "fence"))
		equal(t, here.retained("t/cleared")+there.retained("t/cleared"), "")
	})
}

func TestRetainedMessageThatFoundNoRoomIsFetchedAgain(t *testing.T) {
	t.Parallel()
	for whenFull, metric := range map[string]string{"block": "bridge_blocked", "reject": "bridge_refused"} {
		t.Run(whenFull, func(t *testing.T) {
			t.Parallel()
			s, remote := linked(t, mqtt5, "in: [{remote: 't/#'}]", "queues: [{match: 'mqtt:*', max_messages: 1, when_full: "+whenFull+"}]")
			here, admin := at(t, s.Broker), peer.AdminOf(s.Broker)
			peer.Listen(t, s.Broker, peer.MQTT5, peer.Options{Name: "absent", Durable: true}, peer.Subscription{From: peer.Topic("t/#")}).Close()
			here.publish(say("t/filler", "fills its backlog"))
			s.cut()
			at(t, remote).publish(retain("t/a", "news"))
			s.line.connect(remote.Addr("mqtt"))
			harness.Eventually(t, "the link has met the limit", func() bool {
				n, err := admin.Metric(metric)
				return err == nil && n > 0
			})
			s.cut()
			_, err := admin.Purge("mqtt:absent", nil)
			peer.Check(t, err)
			s.restore(remote)
			here.awaitRetained("t/a", "news")
		})
	}
}

func TestRemoteThatLostEverythingClearsNothingHere(t *testing.T) {
	t.Parallel()
	s, remote := linked(t, mqtt5, bothWays)
	here := at(t, s.Broker)
	at(t, remote).publish(retain("t/a", "kept"))
	here.awaitRetained("t/a", "kept")
	s.cut()
	blank := harness.Start(t, "")
	s.restore(blank)
	s.cut()
	at(t, blank).publish(atQoS0(retain("t/b", "replayed")))
	s.restore(blank)
	here.awaitRetained("t/b", "replayed")
	equal(t, here.retained("t/a"), "kept")
}

func TestOursWinsWhereBothSidesChangedARetainedMessageInAnOutage(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, bothWays)
		checkOursWinsAfterAnOutage(t, s, at(t, remote), func() { s.restore(remote) })
	})
}

func TestRetainedMessagesThatPassEachOtherOnTheLineEndAlike(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		held, release := context.WithCancel(t.Context())
		defer release()
		d.censor = func(sent []byte) ([]byte, bool) {
			if bytes.Contains(sent, []byte("ours")) {
				<-held.Done()
			}
			return nil, false
		}
		s, remote := linked(t, d, bothWays)
		here, there := at(t, s.Broker), at(t, remote)
		near := here.watch(peer.Topic("t/a"))
		here.publish(retain("t/a", "ours"))
		there.publish(retain("t/a", "theirs"))
		near.Expect(t, say("", "ours"), say("", "theirs"))
		release()
		near.Expect(t, say("", "ours"))
		equal(t, [2]string{here.retained("t/a"), there.retained("t/a")}, [2]string{"ours", "ours"})
	})
}

func TestReconnectRepeatsNoRetainedMessage(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, "in: [{remote: 't/#', local: 'queue:all'}]")
		there, near := at(t, remote), at(t, s.Broker).watch(peer.Queue("all"))
		there.publish(retain("t/a", "once"))
		near.Expect(t, say("", "once"))
		s.Restart()
		near = at(t, s.Broker).watch(peer.Queue("all"))
		s.await("it has passed over the replay", func(st status) bool { return st.Echoes == 1 })
		there.publish(retain("t/a", "once"), say("t/b", "fence"))
		checkAllArriveInOrder(t, near, []peer.Message{say("", "once"), say("", "fence")})
		equal(t, statuses(t, s.Broker)[0].Received, 2)
	})
}

func TestBothSidesAgreeWhereBothDeclareTheLinkAndChangeATopicAtOnce(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		held, release := context.WithCancel(t.Context())
		defer release()
		d.censor = func(sent []byte) ([]byte, bool) {
			if bytes.Contains(sent, []byte("from-")) {
				<-held.Done()
			}
			return nil, false
		}
		a, b := facingEachOther(t, d, bothWays)
		at(t, a.Broker).publish(retain("t/a", "from-a"), retain("t/b", "from-a"))
		at(t, b.Broker).publish(retain("t/a", "from-b"), retain("t/b", ""))
		release()
		for _, s := range []*site{a, b} {
			s.await("both are confirmed", func(st status) bool { return st.Sent >= 2 })
		}
		harness.Eventually(t, "both retain the same", func() bool {
			x, y := at(t, a.Broker), at(t, b.Broker)
			return x.retained("t/a") == y.retained("t/a") && x.retained("t/b") == y.retained("t/b")
		})
	})
}
