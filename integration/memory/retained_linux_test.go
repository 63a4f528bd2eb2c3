//go:build long && !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/peer"
)

func (b broker) retain(topics int, body []byte) {
	b.t.Helper()
	name := func(i int) string { return fmt.Sprintf("site/%d/device/%d/state", i/1000, i) }
	peer.Check(b.t, b.dial(login{name: "factory"}).publishMany(retain, topics, name, body))
}

func TestSubscribersThatDoNotReadTheRetainedMessages(t *testing.T) {
	topics, subscribers, body := size(30_000, 100_000), size(60, 200), payload(200)
	b := start(t, size(16*mb, 64*mb), topics*retainedTopicBytes+subscribers*busyConnectionBytes)
	b.retain(topics, body)
	devices := make([]device, subscribers)
	for i := range devices {
		devices[i] = b.dial(login{name: fmt.Sprint("device", i)})
		peer.Check(t, devices[i].subscribe("#", byte(i%2)))
		peer.Check(t, devices[i].awaitBytes(100))
	}
	together(t, 2, func(i int) error { return devices[i].expect(topics, body) })
}

func TestManyRetainedTopics(t *testing.T) {
	topics, body := size(100_000, 1_000_000), payload(100)
	b := start(t, size(8*mb, 64*mb), topics*retainedTopicBytes)
	b.retain(topics, body)
	d := b.dial(login{name: "dashboard"})
	peer.Check(t, d.subscribe("#", 0))
	peer.Check(t, d.expect(topics, body))
}
