package cluster_test

import (
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/integration/natstest"
)

func TestTwoNodesOnAnExistingNATSClusterOutliveOne(t *testing.T) {
	t.Parallel()
	url := natstest.Cluster(t)
	first := harness.Start(t, "cluster: {name: a, nats: '"+url+"'}")
	first.AwaitReady()
	second := harness.Start(t, "cluster: {name: b, nats: '"+url+"'}")
	second.AwaitReady()
	sent := publish(t, second, peer.Numbered(work, 0, 100)...)
	first.Kill()
	peer.AwaitService(t, second)
	consume(t, second, work).Expect(t, sent...)
}
