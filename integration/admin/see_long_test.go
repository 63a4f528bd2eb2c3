//go:build long

package admin_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var exploredTopics = flag.Int("topics", 12_000, "how many topics the explorer is tried with")

func TestExplorerTakesManyTopics(t *testing.T) {
	c := start(t, "")
	c.watchTopics()
	messages := make([]peer.Message, *exploredTopics)
	for i := range messages {
		messages[i] = retained(fmt.Sprintf("fleet/%06d/temp", i), "21.5")
	}
	c.publish(messages...)
	for _, query := range []string{"fold=true", "fold=true&prefix=fleet/", "fold=true&prefix=fleet/000007/", "search=00007"} {
		began := time.Now()
		c.want(200, "GET explorer?"+query)
		t.Logf("%s: %v", query, time.Since(began))
	}
	c.awaitAnswer("GET explorer?fold=true", fmt.Sprintf(`"topics":%d`, len(messages)))
	equal(t, "values", strings.Count(c.run(0, "topics"), "21.5"), len(messages))
}

func TestBlockNamesAPartitionsShareAndAttentionADeadNode(t *testing.T) {
	t.Parallel()
	nodes := harness.StartCluster(t, "limits: {store: 12 mb, message_size: 256 kb}")
	c := caller{t: t, broker: nodes.Owner()}
	c.watchTopics()
	elsewhere := strings.TrimPrefix(harness.NameIn(2, "mqtt:", "sensor"), "mqtt:")
	publisher := peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: elsewhere})
	peer.Check(t, publisher.Publish(peer.Message{To: peer.Topic("site/a"), Body: []byte("21.5")}))
	c.awaitAnswer("GET explorer", `"body":"21.5"`)

	queue := peer.Queue(harness.NameIn(1, "", "orders"))
	filler := peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "filler"})
	for range 45 {
		filler.Send(peer.Message{To: queue, Body: make([]byte, 100<<10)})
	}
	const cause = "partition 1's share of limits.store is"
	c.awaitAnswer("GET stats", cause)
	holds(t, c.run(0, "client", "filler"), "BLOCKED "+cause)
	holds(t, c.run(0, "client", elsewhere), "1 received")

	lost := nodes.OwnerOf(2)
	lost.Kill()
	c.awaitAnswer("GET attention", "node "+nodes.Name(lost)+" is down")
}
