//go:build long && !race

package memory

import (
	"fmt"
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
