package rules

import (
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

func TestRejectedMessageKeepsItsBodyAndHeaders(t *testing.T) {
	scenario{only: kind.rejects, play: func(s *scene) {
		sent := s.publish(withHeader(s.message("\x00\xff binary"), "customer", "7"))
		c := s.consume()
		s.must(c.Reject(c.Hold(s)))
		letter := s.expectDead("rejected", sent...)[0]
		equal(s, "the header", letter.Headers["customer"], "7")
		equal(s, "dead-at is set", letter.Headers["dead-at"] != "", true)
		s.expectOnly(c)
	}}.run(t)
}

func TestRedriveReturnsALetterToItsBacklogWithoutItsOldDeadline(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.publishThrough(peer.HTTP, withTTL(s.message("late"), 100*time.Millisecond))
		s.expectDead("expired", sent...)
		var tap *peer.Client
		if s.onTopic() {
			tap = s.tap()
		}
		redriven, err := s.admin.Redrive(s.dead)
		s.must(err)
		equal(s, "redriven", redriven, 1)
		s.expectOnly(s.consume(), sent...)
		s.expectDead("")
		if s.onTopic() {
			tap.Expect(s, s.message("the end"))
		}
	}}.run(t)
}

func TestRedriveResetsTheDeliveryCount(t *testing.T) {
	scenario{only: kind.nacks, rule: "max_deliveries: 2", play: func(s *scene) {
		sent := s.publish(s.message("poison"))
		c := s.consume()
		for range 2 {
			s.must(c.Nack(c.Hold(s)))
			s.must(c.Nack(c.Hold(s)))
			s.expectDead("max_deliveries", sent...)
			_, err := s.admin.Redrive(s.dead)
			s.must(err)
		}
		s.expectOnly(c, sent...)
	}}.run(t)
}

func TestEachBacklogThatLosesAMessageGivesOneLetter(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `topics: [{match: "news/#", ttl: 100ms, dead_store: "queue:lost"}]`)
	topic := peer.Topic("news/today")
	want := map[string]int{}
	leave := func(p peer.Protocol, name string, letters int, subscriptions ...peer.Subscription) {
		c := peer.Connect(t, b, p, peer.Options{Name: name, Durable: true})
		for _, s := range subscriptions {
			peer.Check(t, c.Subscribe(s))
		}
		c.Close()
		backlog := c.Backlog(subscriptions[0])
		awaitQueue(t, admin, backlog, "the consumer is gone", func(q peer.QueueStats) bool { return q.Consumers == 0 })
		want["queue:"+backlog] = letters
	}
	exact, wild := peer.Subscription{From: topic}, peer.Subscription{From: peer.Topic("news/+")}
	leave(peer.MQTT3, "overlapping", 1, exact, wild)
	leave(peer.MQTT5, "elsewhere", 0, peer.Subscription{From: peer.Topic("news/tomorrow")})
	leave(peer.MQTT5, "member1", 1, peer.Subscription{From: topic, Group: "g"})
	leave(peer.MQTT5, "member2", 1, peer.Subscription{From: topic, Group: "g"})
	leave(peer.STOMP, "plain", 1, wild)
	leave(peer.STOMP, "selecting", 1, peer.Subscription{From: topic, Selector: "kind = 'sport'"})
	leave(peer.STOMP, "passing", 0, peer.Subscription{From: topic, Selector: "kind = 'art'"})
	leave(peer.XMPP, "follower", 1, exact, wild)

	peer.Check(t, connect(t, b, peer.STOMP, "publisher").Publish(withHeader(text(topic, "goal"), "kind", "sport")))
	total := 0
	for origin, letters := range want {
		stats := awaitQueue(t, admin, strings.TrimPrefix(origin, "queue:"), "it expires", func(q peer.QueueStats) bool { return q.Held() == 0 })
		equal(t, "dead letters of "+origin, stats.Dead, letters)
		total += letters
	}
	store := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "reader"}, peer.Subscription{From: peer.Queue("lost")})
	for range total {
		want[store.Take(t).Headers["dead-origin"]]--
	}
	for origin, missing := range want {
		equal(t, "letters missing from "+origin, missing, 0)
	}
}

func TestTopicServesAsADeadStoreToEveryProtocol(t *testing.T) {
	t.Parallel()
	b, _ := start(t, `queues: [{match: work, ttl: 50ms, dead_store: "topic:alerts/dead"}]`)
	watchers := map[peer.Protocol]*peer.Client{}
	for _, p := range peer.Protocols {
		watchers[p] = peer.Listen(t, b, p, peer.Options{Name: string(p)}, peer.Subscription{From: peer.Topic("alerts/dead")})
	}
	peer.Check(t, watchers[peer.STOMP].Publish(text(peer.Queue("work"), "late")))
	for p, watcher := range watchers {
		d := watcher.Take(t)
		equal(t, "the body", string(d.Body), "late")
		if p != peer.MQTT3 {
			equal(t, string(p)+"'s dead-origin", d.Headers["dead-origin"], "queue:work")
		}
	}
}

func TestMessageThatNobodyIsSubscribedToDiesIfTheRuleSaysSo(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p peer.Protocol) {
		b, admin := start(t, `topics: [{match: "alerts/#", dead_if_no_consumers: true, dead_store: "queue:lost"}]`)
		c := peer.Listen(t, b, p, peer.Options{Name: "client"}, peer.Subscription{From: peer.Topic("alerts/heard")})
		unheard := text(peer.Topic("alerts/unheard"), "fire")
		peer.Check(t, c.Publish(text(peer.Topic("alerts/heard"), "flood"), text(peer.Topic("chatter"), "hello"), unheard))
		expectLetters(t, admin, "lost", "no_consumers", "topic:alerts/unheard", unheard)
	})
}

func TestMessageThatItsReceiverCannotTakeIsUndeliverable(t *testing.T) {
	t.Parallel()
	b, admin := start(t, "")
	work := peer.Queue("work")
	c := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "small", PacketSize: 200}, peer.Subscription{From: work})
	large, small := text(work, strings.Repeat("x", 300)), text(work, "fits")
	peer.Check(t, c.Publish(large, small))
	c.Expect(t, small)
	expectLetters(t, admin, "dead", "undeliverable", "queue:work", large)
}

func TestRetryLoopThroughAWaitingQueueDeliversFourTimes(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `queues: [{match: work, dead_store: "queue:wait"}, {match: wait, ttl: 100ms, dead_store: "queue:work"}]`)
	job := text(peer.Queue("work"), "job")
	c := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: job.To})
	peer.Check(t, c.Publish(job))
	for range 3 {
		peer.Check(t, c.Reject(c.Hold(t)))
	}
	c.Expect(t, job)
	stats := awaitQueue(t, admin, "work", "the ack counts", func(q peer.QueueStats) bool { return q.Acked == 1 })
	equal(t, "enqueued", stats.Enqueued, 4)
}

func TestLetterThatWouldCircleWithNoDeliveryIsDroppedAndCounted(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `queues: [{match: a, ttl: 50ms, dead_store: "queue:b"}, {match: b, ttl: 50ms, dead_store: "queue:a"}]`)
	peer.Check(t, connect(t, b, peer.STOMP, "publisher").Publish(text(peer.Queue("a"), "circling")))
	awaitQueue(t, admin, "b", "the loop is cut", func(q peer.QueueStats) bool { return q.Dropped == 1 })
	stats := awaitQueue(t, admin, "a", "it is empty", func(q peer.QueueStats) bool { return q.Held() == 0 })
	equal(t, "enqueued", stats.Enqueued, 1)
}

func TestLetterForAFullDeadStoreIsDroppedAndCounted(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `queues: [{match: work, ttl: 50ms, dead_store: "queue:lost"}, {match: lost, max_messages: 1, when_full: block}]`)
	sent := peer.Numbered(peer.Queue("work"), 0, 3)
	peer.Check(t, connect(t, b, peer.STOMP, "publisher").Publish(sent...))
	stats := awaitQueue(t, admin, "work", "all have expired", func(q peer.QueueStats) bool { return q.Held() == 0 })
	equal(t, "dead and dropped", [2]int{stats.Dead, stats.Dropped}, [2]int{1, 2})
	expectLetters(t, admin, "lost", "expired", "queue:work", sent[0])
}

func TestSubscriptionBacklogMakesNoLetterOfAnOverflowByDefault(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `queues: [{match: "mqtt:*", max_messages: 1}]`)
	topic := peer.Topic("news")
	peer.Listen(t, b, peer.MQTT3, peer.Options{Name: "absent", Durable: true}, peer.Subscription{From: topic}).Close()
	peer.Check(t, connect(t, b, peer.MQTT3, "publisher").Publish(peer.Numbered(topic, 0, 3)...))
	awaitQueue(t, admin, "mqtt:absent", "the drops are counted", func(q peer.QueueStats) bool { return q.Dropped == 2 })
	expectLetters(t, admin, "dead", "", "")
	b.AwaitLog("dropped")
}

func TestQueueThatIsItsOwnDeadStoreIsRefusedAtLoad(t *testing.T) {
	t.Parallel()
	expectRefusedAtLoad(t, `queues: [{match: work, dead_store: "queue:work"}]`, "bridge.yaml:1", "dead")
}

func TestRuleDoesNotApplyToTheQueueThatItNamesAsDeadStore(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `queues: [{match: "orders*", max_messages: 1, when_full: drop_oldest, dead_store: "queue:orders-dead"}]`)
	sent := peer.Numbered(peer.Queue("orders"), 0, 4)
	peer.Check(t, connect(t, b, peer.STOMP, "publisher").Publish(sent...))
	expectLetters(t, admin, "orders-dead", "overflow", "queue:orders", sent[:3]...)
}
