package cluster_test

import (
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// operate is the operator's part of TestThreeNodesActAsOneBroker. It ends with a reload of other files.
func operate(t *testing.T, c *harness.Cluster) {
	a, b := c.Nodes[0], c.Nodes[1]
	t.Run("a route from the broker's figures", func(t *testing.T) {
		worker, seen := consume(t, a, peer.Queue("uptimes")), map[string]bool{}
		for range 3 {
			got := string(worker.Take(t).Body)
			if seen[got] || !strings.HasSuffix(got, " seconds") {
				t.Errorf("got %q after %v", got, seen)
			}
			seen[got] = true
		}
	})
	t.Run("a consumer through the API, whose request stays open", func(t *testing.T) {
		publish(t, a, text(peer.Queue("streamed"), "payload"))
		peer.Say(t, b, "admin", "POST /api/v1/queues/streamed/consume HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n").Hear(t, "payload")
	})
	t.Run("metrics add up over the nodes", func(t *testing.T) {
		var all string
		for _, node := range c.Nodes {
			own, err := peer.AdminOf(node).Do("GET", "/metrics", "")
			peer.Check(t, err)
			all += string(own)
		}
		for series, want := range map[string]int{"\nbridge_queues ": 1, "\ngo_goroutines ": 3, `bridge_cluster_node_up{node="n2"} 1`: 3} {
			if got := strings.Count(all, series); got != want {
				t.Errorf("%d nodes show %q, want %d", got, series, want)
			}
		}
	})
	t.Run("a reload tells of every node", func(t *testing.T) {
		edited := c.Others(c.Owner())[0]
		edited.Write("bridge.yaml", "queus: []")
		expectExit(t, a.Run("reload"), 1, c.Name(edited)+" refuses")
		edited.Write("bridge.yaml", "limits: {subscriptions: 7}")
		expectExit(t, a.Run("reload"), 0, "limits.subscriptions")
	})
}
