// Package content holds selectors, formats, routes and webhooks to what the manual says of them.
package content

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from %q", part, text)
		}
	}
}

func say(to peer.Address, bodies ...string) (messages []peer.Message) {
	for _, body := range bodies {
		messages = append(messages, peer.Message{To: to, Body: []byte(body)})
	}
	return messages
}

func publish(t testing.TB, b *harness.Broker, messages ...peer.Message) {
	t.Helper()
	c := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "publisher"})
	defer c.Close()
	peer.Check(t, c.Publish(messages...))
}

// awaitHeld returns a queue's messages, once there are so many.
func awaitHeld(t testing.TB, b *harness.Broker, queue string, n int) (messages []peer.Message) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s holds %d messages", queue, n), func() bool {
		var err error
		messages, err = peer.AdminOf(b).Browse(queue)
		return err == nil && len(messages) == n
	})
	return messages
}

const routes = `
routes:
  - {from: "topic:old/+/#", to: ["topic:new/+/#", "queue:hot"], selector: "$.temp > 30", format: "{{.JSON.temp}}"}
  - {from: "topic:site/#", to: ["queue:mqtt5", "queue:stomp", "queue:xmpp", "queue:http"]}
`

func TestContentOnOneNode(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, routes)
	actOnContent(t, b, b.Restart)
}

// The nodes of a cluster hold each other's bodies, so there is no need of a restart to take them out of memory.
func TestContentAcrossPartitions(t *testing.T) {
	t.Parallel()
	s := startSink(t, http.StatusOK)
	b := harness.StartAside(t, routes+hook(s.URL, "batch: 10", `selector: "$ > 1", format: "<{{.Text}}>"`))
	actOnContent(t, b, func() {})
	publish(t, b, say(sensor, numbers(4)...)...)
	s.expectTaken("<2>", "<3>")
}

func actOnContent(t *testing.T, b *harness.Broker, forgetBodies func()) {
	admin := peer.AdminOf(b)
	readings := []string{`{"temp": 20}`, `{"temp": 31.5}`, "off", `{"temp": 40}`}

	renamed := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "renamed"}, peer.Subscription{From: peer.Topic("new/#")})
	cold := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "cold"}, peer.Subscription{From: peer.Topic("old/#"), Selector: "$.temp < 30"})
	publish(t, b, say(peer.Topic("old/a/b"), readings...)...)
	first := renamed.Take(t)
	equal(t, "the copy", first.To.Name+" "+string(first.Body)+" "+first.Headers["original-destination"], "new/a/b 31.5 old/a/b")
	equal(t, "the cold reading", string(cold.Take(t).Body), readings[0])

	publish(t, b, say(peer.Queue("readings"), readings...)...)
	publish(t, b, say(peer.Topic("site/a/b"), "x")...)
	forgetBodies()
	equal(t, "the last hot reading", string(awaitHeld(t, b, "hot", 2)[1].Body), "40")

	shown := b.Run("browse", "readings", "--selector", "$.temp BETWEEN 31 AND 32").Stdout
	equal(t, "readings that browse shows", strings.Count(shown, "temp"), 1)
	report, err := admin.Purge("readings", url.Values{"selector": {"$ IS NULL"}})
	peer.Check(t, err)
	equal(t, "purged", report.Purged, 1)
	worker := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("readings"), Selector: "$.temp > 30"})
	for _, want := range []string{readings[1], readings[3]} {
		d := worker.Hold(t)
		equal(t, "a hot reading", string(d.Body), want)
		peer.Check(t, worker.Reject(d))
	}
	worker.Close()
	awaitHeld(t, b, "dead", 2)
	equal(t, "the status of redrive", b.Run("redrive", "dead", "--selector", "$.temp = 40").Status, 0)
	equal(t, "the letter that stays", string(awaitHeld(t, b, "dead", 1)[0].Body), readings[1])

	for p, want := range map[peer.Protocol]string{peer.MQTT5: "site/a/b", peer.STOMP: "/topic/site.a.b", peer.XMPP: "site/a/b", peer.HTTP: "site/a/b"} {
		c := peer.Listen(t, b, p, peer.Options{Name: "reader"}, peer.Subscription{From: peer.Queue(string(p))})
		d := c.Hold(t)
		equal(t, "original-destination over "+string(p), d.Headers["original-destination"], want)
		if p == peer.MQTT5 {
			peer.Check(t, c.Reject(d))
			equal(t, "that of a letter in the API", awaitHeld(t, b, "dead", 2)[1].Headers["original-destination"], want)
			peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Queue("dead")}))
			equal(t, "that of a letter", c.Take(t).Headers["original-destination"], "$queue/readings")
		}
	}
}
