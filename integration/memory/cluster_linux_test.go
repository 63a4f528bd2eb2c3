//go:build long && !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

// What docs/cluster.md allows a node beyond a single node's bound.
const partitionBytes = 24 * mb

const (
	partitions = cluster.DefaultPartitions
	nodeExtra  = partitions * partitionBytes
)

func startCluster(t *testing.T, limit int) (c *harness.Cluster, nodes []broker) {
	t.Helper()
	c = harness.StartCluster(t, fmt.Sprintf("limits: {memory: %d mb}", limit/mb))
	c.AwaitHealthy()
	for _, b := range c.Nodes {
		nodes = append(nodes, watch(t, b, limit, nodeExtra))
	}
	return c, nodes
}

func (b broker) dialInto(partition int, stem string) device {
	b.t.Helper()
	return b.dial(login{name: harness.NameIn(partition%partitions, "mqtt:", stem)})
}

// Each queue is filled from another partition and emptied from the third. One node is away for half of it, and catches up.
func TestNodesWithABacklogFarLargerThanTheLimit(t *testing.T) {
	limit := size(16*mb, 64*mb)
	c, nodes := startCluster(t, limit)
	body := payload(4 * kb)
	half := size(60*mb, 400*mb) / len(body) / partitions / 2
	queue := func(partition int) string { return "$queue/" + harness.NameIn(partition, "", "backlog") }
	fill := func() {
		var publishers []device
		for i := range partitions {
			publishers = append(publishers, nodes[0].dialInto(i+1, "publisher"))
		}
		together(t, partitions, func(i int) error {
			return publishers[i].publishMany(0, half, func(int) string { return queue(i) }, body)
		})
	}
	fill()
	away := c.Nodes[2]
	away.Stop()
	peer.AwaitService(t, c.Nodes[0])
	fill()
	away.Start()
	watch(t, away, limit, nodeExtra)
	c.AwaitHealthy()

	var consumers []device
	for i := range partitions {
		consumers = append(consumers, nodes[0].dialInto(i+2, "consumer"))
		peer.Check(t, consumers[i].subscribe(queue(i), 1))
	}
	together(t, partitions, func(i int) error { return consumers[i].expect(2*half, body) })
}

// Cameras in every partition send the largest message that the limit allows, to a queue in the next.
func TestNodesThatForwardLargeMessages(t *testing.T) {
	limit := size(32*mb, 64*mb)
	_, nodes := startCluster(t, limit)
	cameras, each, body := size(12, 39), size(1, 2), payload(limit/partitions/4-kb)
	queue := func(partition int) string { return "$queue/" + harness.NameIn(partition%partitions, "", "films") }
	var devices []device
	for i := range cameras {
		devices = append(devices, nodes[i/partitions%len(nodes)].dialInto(i, fmt.Sprint("camera", i, "-")))
	}
	together(t, cameras, func(i int) (err error) {
		for n := 0; n < each && err == nil; n++ {
			err = devices[i].publish(qos1, queue(i+1), body)
		}
		return err
	})
	together(t, partitions, func(i int) error {
		if err := devices[i].subscribe(queue(i+2), 1); err != nil {
			return err
		}
		return devices[i].expect(cameras/partitions*each, body)
	})
}
