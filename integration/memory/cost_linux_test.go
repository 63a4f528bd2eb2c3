//go:build long && !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/peer"
)

// A small limit leaves next to nothing to messages, so what the process grows by is what these
// things cost. The figures in docs/rules.md are from a run with -full.
func TestCostOfEachConnectionQueueAndRetainedTopic(t *testing.T) {
	connect := func(over string) func(broker, int) {
		return func(b broker, n int) {
			for i := range n {
				d := b.dial(login{name: fmt.Sprint("device", i), over: over})
				peer.Check(b.t, d.subscribe(fmt.Sprint("to/", i), 0))
				peer.Check(b.t, d.await(suback))
			}
		}
	}
	fill := func(topic func(int) string) func(broker, int) {
		return func(b broker, n int) {
			peer.Check(b.t, b.dial(login{name: "factory"}).publishMany(0, n, topic, payload(100)))
		}
	}
	for _, c := range []struct {
		name     string
		n, bytes int
		add      func(b broker, n int)
	}{
		{"connection", size(300, 10_000), idleConnectionBytes, connect("tcp")},
		{"TLS connection", size(50, 5000), idleStreamBytes, connect("tls")},
		{"WebSocket", size(50, 5000), idleStreamBytes, connect("websocket")},
		{"queue", size(2000, 90_000), queueBytes, fill(func(i int) string { return fmt.Sprint("$queue/q", i) })},
		{"waiting message", size(10_000, 2_000_000), waitingMessageBytes, fill(func(int) string { return "$queue/q" })},
		{"retained topic", size(10_000, 1_000_000), retainedTopicBytes, func(b broker, n int) { b.retain(n, payload(100)) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := start(t, mb, c.n*c.bytes, withTLS, "limits: {connections: none}")
			before := status(b.PID(), "RssAnon")
			c.add(b, c.n)
			t.Logf("each of %d took %d bytes", c.n, (status(b.PID(), "RssAnon")-before)/c.n)
		})
	}
}
