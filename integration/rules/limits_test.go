package rules

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const (
	kb = 1 << 10
	mb = 1 << 20

	bulkSize = 32 * kb
)

// A budget is one of the two limits on files, and the messages that fill it.
type budget struct {
	folder    string
	transient bool
}

var budgets = []budget{{"store", false}, {"temp", true}}

func (bu budget) String() string { return bu.folder }

func (bu budget) config(size int, whenFull string) string {
	return fmt.Sprintf("limits: {memory: 1 mb, %s: %d, when_full: %s}\n", bu.folder, size, whenFull)
}

// bulk returns large numbered messages that together exceed size by a quarter.
func (bu budget) bulk(to peer.Address, size int) []peer.Message {
	messages := peer.Numbered(to, 0, size/bulkSize*5/4)
	for i, m := range messages {
		messages[i].Body = slices.Concat(m.Body, bytes.Repeat([]byte{0xFF}, bulkSize))
		messages[i].Transient = bu.transient
	}
	return messages
}

// watch fails the test if the folder's files ever outgrow size by a tenth.
func (bu budget) watch(t testing.TB, b *harness.Broker, size int) {
	var peak atomic.Int64
	stop := peer.Every(func() { peak.Store(max(peak.Load(), peer.FolderSize(b, bu.folder))) })
	t.Cleanup(func() {
		stop()
		if got := peak.Load(); got > int64(size+size/10) || got < int64(size/4/shares(t)) {
			t.Errorf("the files of %s peaked at %d bytes, under a limit of %d", bu.folder, got, size)
		}
	})
}

// flood publishes until the broker holds c back. The channel tells when all is confirmed.
func flood(t testing.TB, admin peer.Admin, c *peer.Client, messages []peer.Message) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- c.Publish(messages...) }()

	// A publisher is also held for a moment while memory is written out, so wait until nothing moves.
	last, still := -1, 0
	harness.Eventually(t, "the publisher is blocked", func() bool {
		if len(done) > 0 {
			t.Fatalf("the publisher was not held back: %v", <-done)
		}
		blocked, err := admin.Metric("bridge_blocked")
		peer.Check(t, err)
		queues, err := admin.Queues()
		peer.Check(t, err)
		enqueued := 0
		for _, q := range queues {
			enqueued += q.Enqueued
		}
		still++
		if blocked == 0 || enqueued != last {
			last, still = enqueued, 0
		}
		usage, err := admin.Usage()
		peer.Check(t, err)
		half := 2 * shares(t)
		return still > 10 && (int(usage.Store.Used) > int(usage.Store.Limit)/half || int(usage.Temp.Used) > int(usage.Temp.Limit)/half)
	})
	return done
}

func eachBudget(t *testing.T, test func(*testing.T, budget)) {
	t.Helper()
	t.Parallel()
	harness.AtOnce(t, budgets, test)
}

func TestFullFilesBlockTheProducerUntilAStalledConsumerDrains(t *testing.T) {
	eachBudget(t, func(t *testing.T, bu budget) {
		b, admin := start(t, bu.config(20*mb, "block"))
		bu.watch(t, b, 20*mb)
		sent := bu.bulk(peer.Queue("work"), 20*mb)
		consumer := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "consumer", Window: window}, peer.Subscription{From: peer.Queue("work")})
		done := flood(t, admin, connect(t, b, peer.STOMP, "producer"), sent)
		consumer.Expect(t, sent...)
		peer.Check(t, <-done)
	})
}

func TestFullFilesBlockTheProducerUntilAPurge(t *testing.T) {
	const size = 10 * mb
	t.Parallel()
	for _, bu := range budgets {
		t.Run(bu.folder, scenario{
			alone: true, rule: "when_full: block", config: bu.config(size, "block"),
			only: func(k kind) bool {
				return k.protocol == peer.STOMP || k.link() || !bu.transient && k.onTopic() && k.protocol != peer.MQTT3
			},
			play: func(s *scene) {
				bu.watch(s, s.broker, size)
				sent := bu.bulk(s.to, size/shares(s)) // so that one purge makes room for the rest
				done := flood(s, s.admin, s.connect(peer.STOMP), sent)
				report := s.purge()
				s.must(<-done)
				equal(s, "purged and left", report.Purged+s.stats().Held(), len(sent))
				s.consume().Expect(s, sent[report.Purged])
			},
		}.run)
	}
}

func TestFullStoreRefusesInEachProtocolsTerms(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"at once":             "limits: {store: 10 mb, when_full: reject}",
		"after block_timeout": "limits: {store: 10 mb, when_full: block, block_timeout: 200ms}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, admin := start(t, config)
			budgets[0].watch(t, b, 10*mb)
			sent := budgets[0].bulk(peer.Queue("work"), 10*mb)
			for _, p := range []peer.Protocol{peer.STOMP, peer.MQTT5, peer.MQTT3, peer.HTTP, peer.XMPP} {
				expectFull(t, p, publishUntilRefused(connect(t, b, p, string(p)), sent), "limits.store")
			}
			_, err := admin.Purge("work", nil)
			peer.Check(t, err)
			c := connect(t, b, peer.MQTT5, "later")
			harness.Eventually(t, "there is room again", func() bool { return c.Publish(sent[0]) == nil })
		})
	}
}

func publishUntilRefused(c *peer.Client, messages []peer.Message) error {
	for _, m := range messages {
		if err := c.Publish(m); err != nil {
			return err
		}
	}
	return nil
}

func TestFullTempRefusesTransientMessagesAndNoOthers(t *testing.T) {
	t.Parallel()
	temp := budgets[1]
	b, _ := start(t, temp.config(10*mb, "reject"))
	temp.watch(t, b, 10*mb)
	expectFull(t, peer.STOMP, publishUntilRefused(connect(t, b, peer.STOMP, "producer"), temp.bulk(peer.Queue("work"), 10*mb)), "limits.temp")
	peer.Check(t, connect(t, b, peer.STOMP, "other").Publish(text(peer.Queue("work"), "persistent")))
	b.Restart()
	if size := peer.FolderSize(b, "temp"); size > mb {
		t.Errorf("temp holds %d bytes after a start", size)
	}
}

func TestConnectionThatProducesAndConsumesDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	harness.AtOnce(t, []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP}, func(t *testing.T, p peer.Protocol) {
		b, admin := start(t, "limits: {store: 10 mb}")
		work := peer.Queue("work")
		c := peer.Listen(t, b, p, peer.Options{Name: "both", Window: window}, peer.Subscription{From: work})
		filler := connect(t, b, peer.STOMP, "filler")
		flood(t, admin, filler, budgets[0].bulk(work, 10*mb))
		filler.Drop()

		// The store is full, and only acks that follow the publish on its connection make room.
		r := c.Send(text(peer.Queue("results"), strings.Repeat("x", 2*bulkSize)))
		for range 10 * mb / bulkSize / 4 {
			c.Take(t)
		}
		peer.Check(t, r.Wait())
	})
}

func TestAbsentDevicesThatMayDropMessagesBlockNobody(t *testing.T) {
	t.Parallel()
	b, admin := start(t, "limits: {store: 10 mb}\nqueues: [{match: 'mqtt:*', when_full: drop_oldest}]")
	budgets[0].watch(t, b, 10*mb)
	for _, name := range []string{"busy", "quiet"} {
		peer.Listen(t, b, peer.MQTT5, peer.Options{Name: name, Durable: true}, peer.Subscription{From: peer.Topic(name)}).Close()
	}
	c := connect(t, b, peer.MQTT5, "publisher")
	peer.Check(t, c.Publish(text(peer.Topic("quiet"), "precious")))
	peer.Check(t, c.Publish(budgets[0].bulk(peer.Topic("busy"), 10*mb)...))
	busy := awaitQueue(t, admin, "mqtt:busy", "the largest gives way", func(q peer.QueueStats) bool { return q.Dropped > 0 })
	equal(t, "its counters add up", busy.AddsUp(), true)
	b.AwaitLog("mqtt:busy")

	flood(t, admin, c, budgets[0].bulk(peer.Queue("runaway"), 10*mb))
	after, err := admin.Queue("mqtt:busy")
	peer.Check(t, err)
	equal(t, "dropped for a runaway queue", after.Dropped-busy.Dropped, 0)
	peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "quiet", Durable: true}).Expect(t, text(peer.Topic("quiet"), "precious"))
}

func TestFilesShrinkWhileTrafficFlowsThoughOneOldMessageIsLeft(t *testing.T) {
	eachBudget(t, func(t *testing.T, bu budget) {
		b, admin := start(t, "limits: {memory: 1 mb}")
		c := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "client"}, peer.Subscription{From: peer.Queue("flow")})
		sent := bu.bulk(peer.Queue("deep"), 24*mb)
		old := sent[0]
		old.To = peer.Queue("old")
		peer.Check(t, c.Publish(append(sent, old)...))
		full := peer.FolderSize(b, bu.folder)
		_, err := admin.Purge("deep", nil)
		peer.Check(t, err)
		harness.Eventually(t, "the files shrink", func() bool {
			peer.Check(t, c.Publish(text(peer.Queue("flow"), "tick")))
			c.Take(t)
			return peer.FolderSize(b, bu.folder) < full/4
		})
		peer.Check(t, c.Subscribe(peer.Subscription{From: old.To}))
		c.Expect(t, old)
	})
}

func TestSmallestLimitsPageAndSpoolInOrder(t *testing.T) {
	memory := 400 * kb * shares(t)
	scenario{alone: true, config: fmt.Sprintf("limits: {memory: %d, store: 10 mb, temp: 64 mb}", memory), play: func(s *scene) {
		sent := s.numbered(0, 150)
		for i, m := range sent {
			sent[i].Body = slices.Concat(m.Body, bytes.Repeat([]byte{' '}, 8*kb))
			sent[i].Transient = i%2 == 0 && !s.session()
		}
		s.publishThrough(peer.STOMP, sent...)
		usage, err := s.admin.Usage()
		s.must(err)
		if int(usage.Memory.Used) > memory {
			s.Errorf("memory stands at %+v", usage.Memory)
		}
		s.expectOnly(s.consume(), sent...)
	}}.run(t)
}

func TestLimitTooSmallToWorkIsRefusedWithOneThatWorks(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"memory", "store", "temp"} {
		complaint := expectRefusedAtLoad(t, "limits: {"+key+": 17}", "limits."+key)
		smallest := regexp.MustCompile(`(?i)(\d+) ?([km]i?b)`).FindStringSubmatch(complaint)
		number, err := strconv.Atoi(smallest[1])
		peer.Check(t, err)
		b, _ := start(t, fmt.Sprintf("limits: {%s: %d %s}", key, number*shares(t), smallest[2]))
		sent := peer.Numbered(peer.Queue("work"), 0, 2000)
		for i := range sent {
			sent[i].Transient = i%2 == 0
		}
		peer.Check(t, connect(t, b, peer.STOMP, "producer").Publish(sent...))
		peer.Listen(t, b, peer.STOMP, peer.Options{Name: "consumer"}, peer.Subscription{From: sent[0].To}).Expect(t, sent...)
	}
}

func expectRefusedAtLoad(t *testing.T, config string, words ...string) (complaint string) {
	t.Helper()
	result := harness.New(t, config).Run("check")
	equal(t, "the exit status", result.Status, 2)
	for _, word := range words {
		if !strings.Contains(result.Stderr, word) {
			t.Fatalf("%q does not say %q", result.Stderr, word)
		}
	}
	return result.Stderr
}
