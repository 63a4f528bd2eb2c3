package rules

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var fullSize = flag.Bool("full", false, "play the loads that could lose messages at their full size, which takes minutes")

func sized(small, full int) int {
	if *fullSize {
		return full
	}
	return small
}

// publishMeanwhile publishes in the background. The channel tells when all is confirmed.
func publishMeanwhile(c *peer.Client, messages []peer.Message) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.Publish(messages...) }()
	return done
}

func expectNoDrops(t testing.TB, admin peer.Admin) {
	t.Helper()
	stats, err := admin.Stats()
	peer.Check(t, err)
	if len(stats.Dropped) > 0 {
		t.Fatalf("messages were dropped: %v", stats.Dropped)
	}
}

// firstLetter returns the oldest in the default dead store. Unlike a browsed one, it has the deadline that a rule gave it.
func firstLetter(t testing.TB, b *harness.Broker) peer.Delivery {
	t.Helper()
	return peer.Listen(t, b, peer.STOMP, peer.Options{Name: "reader", Window: 1}, peer.Subscription{From: peer.Queue("dead")}).Hold(t)
}

func TestBacklogWithNoRuleKeepsAllForAConsumerThatIsAwayOrSlow(t *testing.T) {
	scenario{plain: true, only: kind.onTopic, play: func(s *scene) {
		sent := s.numbered(0, sized(1000, 300_000))
		s.publishThrough(peer.MQTT5, sent[:len(sent)/2]...)
		c := s.consume()
		confirmed := publishMeanwhile(s.connect(peer.MQTT5), sent[len(sent)/2:])
		pace := time.Tick(10 * time.Millisecond)
		for hundred := range slices.Chunk(sent, 100) {
			<-pace
			c.Expect(s, hundred...)
		}
		s.must(<-confirmed)
		expectNoDrops(s, s.admin)
	}}.run(t)
}

func TestFullShareHoldsBackOnlyThePublishersOfTheLargestBacklog(t *testing.T) {
	config := fmt.Sprintf("limits: {store: %d}", 4*mb*shares(t))
	scenario{plain: true, alone: true, only: kind.onTopic, config: config, play: func(s *scene) {
		sent := budgets[0].bulk(s.to, 4*mb)
		confirmed := flood(s, s.admin, s.connect(peer.MQTT5), sent)
		harness.Eventually(s, "the backlog is named", func() bool {
			stats, err := s.admin.Stats()
			s.must(err)
			return len(stats.LargeBacklogs) == 1 && stats.LargeBacklogs[0].Name == s.queue && stats.LargeBacklogs[0].Blocking
		})
		s.broker.AwaitLog("publishes to the largest wait")

		other := peer.Topic("other")
		peer.Listen(s, s.broker, peer.MQTT5, peer.Options{Name: "small", Durable: true}, peer.Subscription{From: other}).Close()
		s.publish(text(other, "goes on"), text(peer.Queue("jobs"), "goes on"))

		s.consume().Expect(s, sent...)
		s.must(<-confirmed)
		expectNoDrops(s, s.admin)
	}}.run(t)
}

func TestLogGivesTheTrueNumberOfDrops(t *testing.T) {
	t.Parallel()
	b, _ := start(t, `queues: [{match: "mqtt:*", max_messages: 10}]`)
	topic := peer.Topic("news")
	peer.Listen(t, b, peer.MQTT3, peer.Options{Name: "absent", Durable: true}, peer.Subscription{From: topic}).Close()
	c := connect(t, b, peer.MQTT3, "publisher")
	peer.Check(t, c.Publish(peer.Numbered(topic, 0, 20)...))
	peer.Check(t, c.Publish(peer.Numbered(topic, 20, 480)...))
	line := regexp.MustCompile(`reason=overflow dropped=(\d+)`)
	harness.Eventually(t, "the log's numbers add up to 490", func() bool {
		sum := 0
		for _, match := range line.FindAllStringSubmatch(b.Logs(), -1) {
			n, _ := strconv.Atoi(match[1])
			sum += n
		}
		return sum == 490
	})
}

func TestRejectedLettersOutliveAFloodOfExpiredOnes(t *testing.T) {
	const orders = 10
	// A tenth of a small store bounds the dead store long before its 100,000 letters do.
	config, expiring := "limits: {store: 10 mb}", budgets[0].bulk(peer.Queue("expiring"), 2*mb)
	if *fullSize {
		config, expiring = "", peer.Numbered(peer.Queue("expiring"), 0, 150_000)
	}
	scenario{plain: true, only: kind.rejects, config: config, play: func(s *scene) {
		s.publish(s.numbered(0, orders)...)
		c := s.consume()
		for range orders {
			s.must(c.Reject(c.Hold(s)))
		}
		s.await("all are dead-stored", func(q peer.QueueStats) bool { return q.Dead == orders })
	}, then: func(t *testing.T, b *harness.Broker, scenes []*scene) {
		admin := peer.AdminOf(b)
		peer.Check(t, admin.Declare("expiring", `{"ttl": "1ms"}`))
		peer.Check(t, connect(t, b, peer.MQTT5, "flood").Publish(expiring...))
		awaitQueue(t, admin, "expiring", "all have expired", func(q peer.QueueStats) bool { return q.Held() == 0 })
		awaitQueue(t, admin, "dead", "expired letters give way", func(q peer.QueueStats) bool { return q.Dropped > 0 })
		letters, err := admin.Browse("dead")
		peer.Check(t, err)
		rejected := slices.DeleteFunc(letters, func(m peer.Message) bool { return m.Headers["dead-reason"] != "rejected" })
		equal(t, "rejected letters", len(rejected), orders*len(scenes))
		equal(t, "their time to live", firstLetter(t, b).TTL, 0)
	}}.run(t)
}

func TestFailedMessageIsHeldUntilItsDeadStoreHasRoom(t *testing.T) {
	scenario{only: kind.rejects, play: func(s *scene) {
		s.must(s.admin.Declare(s.dead, `{"max_messages": 1}`))
		sent := s.publish(s.numbered(0, 2)...)
		c := s.consume()
		s.must(c.Reject(c.Hold(s)))
		s.expectDead("rejected", sent[0])
		s.must(c.Reject(c.Hold(s)))
		s.await("the second is held", func(q peer.QueueStats) bool { return q.Failed == 1 && q.Delayed == 1 && q.AddsUp() })
		c.Expect(s, s.publish(s.message("passes it"))...)

		_, err := s.admin.Purge(s.dead, nil)
		s.must(err)
		s.expectDead("rejected", sent[1])
		s.await("nothing is held", func(q peer.QueueStats) bool { return q.Held() == 0 && q.Dead == 2 })
	}}.run(t)
}

func TestWorkerThatNacksEverythingForTwoSecondsLosesNothing(t *testing.T) {
	scenario{plain: true, only: func(k kind) bool { return k.named() && k.nacks() }, play: func(s *scene) {
		sent := s.publishThrough(peer.MQTT5, s.numbered(0, sized(10, 2000))...)
		c := s.consume()
		// A busy machine gets through few in two seconds, so it goes on until the queue pauses.
		for end, paused := time.Now().Add(2*time.Second), false; !paused || time.Now().Before(end); {
			d, err := c.NextWithin(500 * time.Millisecond)
			paused = errors.Is(err, peer.ErrTimeout)
			if !paused {
				s.must(err)
				s.must(c.Nack(d))
			}
		}
		c.Close()
		s.awaitNoConsumer()
		equal(s, "messages in the queue", s.stats().Held(), len(sent))
	}}.run(t)
}

func TestConsumerThatSendsNoAcksAndLeavesTakesOnlyAFewAlong(t *testing.T) {
	scenario{plain: true, only: func(k kind) bool { return k.named() && k.connected() && k.protocol != peer.XMPP }, play: func(s *scene) {
		depth := sized(200, 5000)
		// On a busy machine a consumer may be slow to leave, and it then gets more by right.
		harness.Eventually(s, "a consumer leaves with at most ten", func() bool {
			s.publish(s.numbered(0, depth-s.stats().Ready)...)
			c := s.connect(s.protocol)
			s.must(c.Subscribe(peer.Subscription{From: s.from, NoAck: true}))
			c.Hold(s)
			s.drop(c)
			return s.stats().Ready >= depth-10
		})
	}}.run(t)
}

func TestRedriveStopsAtAFullBacklogAndSaysHowFarItGot(t *testing.T) {
	scenario{rule: "max_messages: 5, when_full: drop_oldest", play: func(s *scene) {
		sent := s.publishThrough(peer.MQTT5, s.numbered(0, 25)...)
		redrive := func(want string) {
			if _, err := s.admin.Redrive(s.dead); !refusedWith(err, "507") || !strings.Contains(err.Error(), want) {
				s.Fatalf("the redrive ends with %v, want 507 and %s", err, want)
			}
		}
		s.expectDead("overflow", sent[:20]...)
		redrive("stopped after 0 messages")
		c := s.consume()
		s.expectOnly(c, sent[20:]...)
		s.drop(c)

		redrive(`"redriven":5`)
		s.expectDead("overflow", sent[5:20]...)
		s.expectOnly(s.consume(), sent[:5]...)
	}}.run(t)
}

func TestRedriveToATopicWithNoSubscriberIsRefused(t *testing.T) {
	t.Parallel()
	b, admin := start(t, `topics: [{match: alerts, dead_if_no_consumers: true}]`)
	sent := peer.Numbered(peer.Topic("alerts"), 0, 3)
	peer.Check(t, connect(t, b, peer.MQTT5, "publisher").Publish(sent...))
	expectLetters(t, admin, "dead", "no_consumers", "topic:alerts", sent...)
	for _, query := range []string{"", "?to=topic:nobody"} {
		if _, err := admin.Do("POST", "/api/v1/queues/dead/redrive"+query, ""); !refusedWith(err, "409") {
			t.Fatalf("a redrive with %q ends with %v, want 409", query, err)
		}
		expectLetters(t, admin, "dead", "no_consumers", "topic:alerts", sent...)
	}
	c := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "pager"}, peer.Subscription{From: sent[0].To})
	_, err := admin.Redrive("dead")
	peer.Check(t, err)
	c.Expect(t, sent...)
}

func TestAckDoesNotOutliveAPublishThatWasLost(t *testing.T) {
	scenario{alone: true, only: func(k kind) bool { return k.connected() && !k.link() }, play: func(s *scene) {
		results := peer.Queue("results")
		s.must(s.admin.Declare(results.Name, `{"max_messages": 1}`))
		job := s.message("job")
		s.publish(text(results, "takes the room"), job)
		worker := s.consume()
		d := worker.Hold(s)
		worker.Send(text(results, "held back"))
		s.must(worker.Ack(d))
		s.await("the broker has read the ack", func(q peer.QueueStats) bool { return q.Bytes == 0 })
		s.publishThrough(peer.STOMP, text(peer.Queue("other"), "its sync would take an ack along"))
		s.broker.Kill()
		s.broker.Start()
		equal(s, "jobs that are back", s.stats().Held(), 1)
		s.expectOnly(s.consume(), job)
	}}.run(t)
}

func TestAckBehindAPublishThatIsRefusedAtOnceBringsItsJobBack(t *testing.T) {
	goesOn := func(k kind) bool {
		return !k.link() && (k.protocol == peer.MQTT5 || k.protocol == peer.XMPP || k.protocol == peer.AMQP)
	}
	scenario{only: goesOn, play: func(s *scene) {
		results := peer.Queue("results-" + s.name)
		s.must(s.admin.Declare(results.Name, `{"max_messages": 1, "when_full": "reject"}`))
		job := s.message("job")
		s.publish(text(results, "takes the room"), job)
		worker := s.consume()
		d := worker.Hold(s)
		worker.Send(text(results, "refused"))
		s.must(worker.Ack(d))
		worker.Expect(s, job)
		s.await("the second ack has counted", func(q peer.QueueStats) bool { return q.Acked == 1 && q.Held() == 0 })
	}}.run(t)
}

func TestWhatWasOnTheWireAtACrashIsMarkedAsRedelivered(t *testing.T) {
	scenario{alone: true, only: func(k kind) bool { return !k.link() }, play: func(s *scene) {
		s.publish(s.message("job"))
		c := s.consume()
		equal(s, "marked the first time", c.Hold(s).Redelivered, false)
		s.broker.Kill()
		c.Drop()
		s.broker.Start()
		equal(s, "marked after the crash", s.consume().Hold(s).Redelivered, true)
	}}.run(t)
}

func TestQueuesMessageThatWasAtQoS2WhenItsSessionEndedIsDeadStored(t *testing.T) {
	t.Parallel()
	b, admin := start(t, "")
	job := text(peer.Queue("work"), "job")
	worker := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "worker", Durable: true, ExactlyOnce: new(peer.Exchanges)}, peer.Subscription{From: job.To})
	peer.Check(t, worker.Publish(job))
	worker.Hold(t)
	worker.Drop()
	connect(t, b, peer.MQTT5, "worker")
	expectLetters(t, admin, "dead", "undeliverable", "queue:work", job)
	_, err := admin.Redrive("dead")
	peer.Check(t, err)
	peer.Listen(t, b, peer.STOMP, peer.Options{Name: "other"}, peer.Subscription{From: job.To}).Expect(t, job)
}

func TestNoLocalLeavesAClientsOwnMessagesInTheQueueForOthers(t *testing.T) {
	t.Parallel()
	b, _ := start(t, "")
	own, foreign := text(peer.Queue("work"), "own"), text(peer.Queue("work"), "foreign")
	c := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "both"}, peer.Subscription{From: own.To, NoLocal: true})
	other := connect(t, b, peer.MQTT5, "other")
	peer.Check(t, c.Publish(own))
	peer.Check(t, other.Publish(foreign))
	c.Expect(t, foreign)
	peer.Check(t, other.Subscribe(peer.Subscription{From: own.To}))
	other.Expect(t, own)
}

func TestChangelogsRulesBringTheOldBoundsBack(t *testing.T) {
	t.Parallel()
	changelog, err := os.ReadFile(filepath.Join(harness.Root(t), "CHANGELOG.md"))
	peer.Check(t, err)
	_, rules, _ := strings.Cut(string(changelog), "To bring the old bounds back")
	_, rules, _ = strings.Cut(rules, "```yaml")
	rules, _, _ = strings.Cut(rules, "```")
	b, admin := start(t, strings.ReplaceAll(rules, "100000", "3"))

	news, work := peer.Topic("news"), peer.Queue("work")
	device := peer.Options{Name: "device", Durable: true}
	peer.Listen(t, b, peer.MQTT5, device, peer.Subscription{From: news}).Close()
	worker := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: work})
	peer.Check(t, worker.Publish(peer.Numbered(news, 0, 5)...))
	c := peer.Connect(t, b, peer.MQTT5, device)
	oldest := c.Hold(t)
	equal(t, "the oldest that is left", string(oldest.Body), "2")
	peer.Check(t, c.Reject(oldest))
	awaitQueue(t, admin, "mqtt:device", "the rejected one is dropped too", func(q peer.QueueStats) bool { return q.Dropped == 3 })

	jobs := peer.Numbered(work, 0, 4)
	for _, job := range jobs {
		peer.Check(t, worker.Publish(job))
		for range 10 { // the default retry would take over a minute for that
			peer.Check(t, worker.Nack(worker.Hold(t)))
		}
	}
	awaitQueue(t, admin, "dead", "the oldest letter gives way", func(q peer.QueueStats) bool { return q.Dropped == 1 })
	expectLetters(t, admin, "dead", "max_deliveries", "queue:work", jobs[1:]...)
	equal(t, "a letter expires", firstLetter(t, b).TTL > 0, true)
}
