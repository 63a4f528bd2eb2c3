package admin

import (
	"slices"
	"strconv"

	"bridge/internal/cluster"
)

func (h *Handler) clusterStatus(c *call) cluster.Status {
	if h.options.Cluster == nil {
		return cluster.Status{Nodes: []cluster.Member{}, Partitions: []cluster.Partition{}}
	}
	return h.options.Cluster(c.r.Context())
}

func (h *Handler) showCluster(c *call) error { return c.reply(h.clusterStatus(c)) }

func (s *samples) addCluster(status cluster.Status) {
	for _, n := range status.Nodes {
		s.gauge("cluster_node_up", "1 while this node hears from that one.", oneIf(n.Up), "node", n.Name)
		s.gauge("cluster_node_same_config", "1 if a node's configuration agrees with this one's.", oneIf(n.SameConfig), "node", n.Name)
	}
	for _, p := range status.Partitions {
		number := strconv.Itoa(p.Number)
		s.gauge("cluster_partition_healthy", "1 while a partition has an owner and all its replicas.", oneIf(p.Health == cluster.Healthy), "partition", number)
		s.gauge("cluster_partition_bytes", "Bytes in a partition's stream.", int64(p.Bytes), "partition", number)
		for _, n := range status.Nodes {
			s.gauge("cluster_owner", "1 for the node that owns a partition.", oneIf(n.Name == p.Owner), "partition", number, "node", n.Name)
			s.gauge("cluster_copy_warm", "1 while a node could take a partition over with little to read.",
				oneIf(slices.Contains(p.Warm, n.Name)), "partition", number, "node", n.Name)
		}
		for _, r := range p.Replicas {
			s.gauge("cluster_replica_current", "1 while a replica keeps up.", oneIf(r.Current), "partition", number, "replica", r.Name)
			s.gauge("cluster_replica_lag", "Entries of the Raft log that a replica lacks.", int64(r.Lag), "partition", number, "replica", r.Name)
		}
	}
}
