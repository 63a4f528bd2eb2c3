package rules

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// awaitQueue waits for a queue's counters. A queue that does not exist yet counts as empty.
func awaitQueue(t testing.TB, admin peer.Admin, name, what string, holds func(peer.QueueStats) bool) (stats peer.QueueStats) {
	t.Helper()
	held := false
	defer func() {
		if !held {
			t.Logf("%s stands at %+v", name, stats)
		}
	}()
	harness.Eventually(t, what, func() bool {
		var err error
		if stats, err = admin.Queue(name); !refusedWith(err, "404") {
			peer.Check(t, err)
		}
		held = holds(stats)
		return held
	})
	return stats
}

func expectLetters(t testing.TB, admin peer.Admin, store, reason, origin string, want ...peer.Message) []peer.Message {
	t.Helper()
	stats := awaitQueue(t, admin, store, "the dead letters arrive", func(q peer.QueueStats) bool { return q.Held() >= len(want) })
	equal(t, "dead letters", stats.Held(), len(want))
	if len(want) == 0 {
		return nil
	}
	var letters []peer.Message
	harness.Eventually(t, "the dead letters can be browsed", func() bool {
		var err error
		letters, err = admin.Browse(store)
		peer.Check(t, err)
		return len(letters) == len(want)
	})
	for i, letter := range letters {
		equal(t, "a dead letter's body", string(letter.Body), string(want[i].Body))
		equal(t, "dead-reason", letter.Headers["dead-reason"], reason)
		equal(t, "dead-origin", letter.Headers["dead-origin"], origin)
	}
	return letters
}

func refusedWith(err error, code string) bool {
	refusal, ok := errors.AsType[*peer.Refusal](err)
	return ok && refusal.Code == code
}

// expectFull checks that err is p's way to say that the limit of that name is reached.
func expectFull(t testing.TB, p peer.Protocol, err error, limit string) {
	t.Helper()
	if p == peer.MQTT3 {
		if !errors.Is(err, peer.ErrClosed) {
			t.Fatalf("got %v, want a closed connection", err)
		}
		return
	}
	if p == peer.AMQP { // whose nack gives no reason
		equal(t, "a nack", refusedWith(err, "nack"), true)
		return
	}
	code := map[peer.Protocol]string{peer.MQTT5: "0x97", peer.STOMP: "ERROR", peer.XMPP: "resource-constraint", peer.HTTP: "507"}[p]
	if !refusedWith(err, code) || !strings.Contains(err.Error(), limit) {
		t.Fatalf("got %v, want a refusal with %s that names %s", err, code, limit)
	}
}

// eachProtocol runs a subtest for every protocol.
func eachProtocol(t *testing.T, test func(*testing.T, peer.Protocol)) {
	t.Helper()
	t.Parallel()
	harness.AtOnce(t, peer.Protocols, test)
}

// start runs a broker for a test that needs no scene.
func start(t testing.TB, config string) (*harness.Broker, peer.Admin) {
	t.Helper()
	b := startBroker(t, config)
	return b, peer.AdminOf(b)
}

func connect(t testing.TB, b *harness.Broker, p peer.Protocol, name string) *peer.Client {
	t.Helper()
	return peer.Connect(t, b, p, peer.Options{Name: name})
}

func text(to peer.Address, body string) peer.Message { return peer.Message{To: to, Body: []byte(body)} }

func withTTL(m peer.Message, ttl time.Duration) peer.Message {
	m.TTL = ttl
	return m
}

func withHeader(m peer.Message, name, value string) peer.Message {
	headers := map[string]string{name: value}
	maps.Copy(headers, m.Headers)
	m.Headers = headers
	return m
}
