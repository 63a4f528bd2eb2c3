//go:build long && !race

package memory

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"bridge/integration/internal/peer"
)

func TestLargeMessagesInEveryProtocol(t *testing.T) {
	publishers, limit := size(20, 40), size(32*mb, 128*mb)
	m := peer.Message{To: peer.Queue("films"), Body: payload(size(3*mb, 15*mb))}
	for _, p := range []peer.Protocol{peer.STOMP, peer.XMPP, peer.HTTP} {
		t.Run(string(p), func(t *testing.T) {
			b := start(t, limit, publishers*busyConnectionBytes)
			clients := make([]*peer.Client, publishers)
			for i := range clients {
				clients[i] = peer.Connect(t, b.Broker, p, peer.Options{Name: fmt.Sprint("camera", i), Window: 1})
			}
			together(t, publishers, func(i int) error { return clients[i].Publish(m) })
			peer.Check(t, clients[0].Subscribe(peer.Subscription{From: m.To}))
			clients[0].Expect(t, m, m)
		})
	}
	t.Run("admin", func(t *testing.T) {
		admin := peer.AdminOf(start(t, limit, publishers*busyConnectionBytes).Broker)
		draft := fmt.Sprintf(`{"to":"queue:films","body":"%s"}`, m.Body)
		together(t, publishers, func(int) error {
			_, err := admin.Do(http.MethodPost, "/api/v1/messages", draft)
			return err
		})
	})
}

func TestHTTPReadersOfLargeMessages(t *testing.T) {
	readers, body := size(12, 40), payload(size(4*mb, 15*mb))
	for name, way := range map[string]struct {
		method, path, accept string
		distinct, live       bool
	}{
		"one live message":  {http.MethodGet, "/topics/film/0?selector=%d>=0", "text/event-stream", false, true},
		"retained messages": {http.MethodGet, "/topics/film/%d", "text/event-stream", true, false},
		"leases":            {http.MethodPost, "/leases?queue=film%d", "application/json", true, false},
		"one Atom feed":     {http.MethodGet, "/topics/film/0?limit=1%d", "application/atom+xml", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, size(16*mb, 64*mb), readers*busyConnectionBytes, `topics: [{match: "film/0", history: 1}]`)
			factory := b.dial(login{name: "factory"})
			for i := range readers {
				switch {
				case way.method == http.MethodPost:
					peer.Check(t, factory.publish(qos1, fmt.Sprint("$queue/film", i), body))
				case way.distinct, i == 0 && !way.live:
					peer.Check(t, factory.publish(qos1|retain, fmt.Sprint("film/", i), body))
				}
			}
			answers := make([]func() (io.Reader, error), readers)
			for i := range answers {
				answers[i] = b.request(way.method, fmt.Sprintf(way.path, i), way.accept)
				if way.live {
					stream, err := answers[i]()
					peer.Check(t, err)
					answers[i] = func() (io.Reader, error) { return stream, nil }
				}
			}
			if way.live {
				peer.Check(t, factory.publish(qos1, "film/0", body))
				b.awaitUsed(len(body), len(body)+mb)
			}
			together(t, readers, func(i int) error { return skip(answers[i], len(body)) })
		})
	}
}
