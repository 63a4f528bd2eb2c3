//go:build long

package operator

import (
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestStoredUserMovesToEveryPartitionOfAClusterAndOutlivesItsNodes(t *testing.T) {
	t.Parallel()
	single := harness.Start(t, fleet)
	mustExit(t, operate(t, single, password, "users", "add", "imported", "--role", "device"), 0)
	single.Stop()

	c := harness.StartCluster(t, fleet)
	importer := c.Nodes[0]
	importer.Stop()
	mustExit(t, importer.Run("cluster", "import", single.DataDir()), 0)
	importer.Start()
	mustLogIn := func(b *harness.Broker, user string) {
		for partition := range c.Nodes {
			id := strings.TrimPrefix(harness.NameIn(partition, "mqtt:", "n"), "mqtt:")
			harness.Eventually(t, user+" logs in as "+id, func() bool {
				return attempt(b, peer.MQTT5, device(user, id), publishing(note("fleet/all"))) == nil
			})
		}
	}
	mustLogIn(importer, "imported")
	mustExit(t, operate(t, importer, password, "users", "add", "added", "--role", "device", "--replace"), 0)
	c.Nodes[1].Kill()
	mustLogIn(importer, "added")
}
