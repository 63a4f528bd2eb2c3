//go:build long

package fleet

import (
	"fmt"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

func TestEventsTracesAndTheOfflineListCoverEveryPartitionAndOutliveANode(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, users)
	b := c.Nodes[0]
	watcher, tr, reasons := watchEvents(t, b, "client/#"), startTrace(t, b, "dev"), map[string]string{}
	for partition := range cluster.DefaultPartitions {
		id := harness.NameIn(partition, "mqtt:", "dev")
		device := peer.Connect(t, c.Nodes[partition%len(c.Nodes)], peer.MQTT5, login("dev", id))
		expectEvent(t, watcher, "client/connected", map[string]string{"client": id})
		device.Close()
		expectEvent(t, watcher, "client/disconnected", map[string]string{"client": id})
		tr.await(t, fmt.Sprintf("CONNECT version=5 client=%q", id), "CONNACK", "disconnected: ")
		reasons[id] = "goodbye"
	}
	awaitOffline(t, c.Nodes[1], reasons)

	// Any partition may serve a STOMP client, so it leaves records in several.
	for _, node := range c.Nodes {
		peer.Connect(t, node, peer.STOMP, login("other", "roamer")).Close()
	}
	peer.Connect(t, c.Nodes[1], peer.STOMP, login("other", "roamer"))
	awaitOffline(t, b, reasons)

	c.Nodes[2].Kill()
	harness.Eventually(t, "the list is back", func() bool {
		offline := clients(t, b, "ops", "--offline", "--protocol", "mqtt", "dev")
		for id := range reasons {
			if !strings.Contains(offline[id].Reason, "goodbye") {
				return false
			}
		}
		return true
	})
}
