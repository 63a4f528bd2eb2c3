package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core"
)

// Nodes that speak unlike protocols never serve together, and the data goes only from the older to the newer.
//
// A newer node takes no lease of an older protocol while an older node runs. Until then it is only a JetStream
// replica, so the older nodes go on serving, and the upgrade can still be undone. Once it has written a lease,
// no older node takes that lease again.

// firstProtocol is that of the heartbeats and the leases that name none.
const firstProtocol = 1

// protocolAllowsClaim reports whether the node may replace the lease that it has seen.
func (n *Node) protocolAllowsClaim(seen leaseView) bool {
	switch {
	case seen.protocol >= core.ClusterProtocol:
		return seen.protocol == core.ClusterProtocol
	case seen.revision > 0 && time.Since(n.joinedAt) < leaseTime:
		return false // an older node may be running that has not been heard yet
	default:
		return !n.olderNodeRuns()
	}
}

func (n *Node) olderNodeRuns() bool {
	runs := func(h heartbeat) bool { return h.up() && h.Protocol < core.ClusterProtocol }
	renewed := func(seen leaseView) bool { return seen.reached(claimed) && seen.protocol < core.ClusterProtocol }
	return slices.ContainsFunc(n.members.all(), runs) || slices.ContainsFunc(n.leases(), renewed)
}

// leases returns what the node has last seen of each partition's lease.
func (n *Node) leases() (all []leaseView) {
	if !n.joined.Load() {
		return nil
	}
	for _, lp := range n.partitions {
		all = append(all, lp.lease.last())
	}
	return all
}

// incompatible reports whether a node of another protocol keeps this one from serving.
func (n *Node) incompatible() bool {
	return slices.ContainsFunc(n.leases(), func(seen leaseView) bool {
		return seen.protocol > core.ClusterProtocol || seen.protocol < core.ClusterProtocol && n.olderNodeRuns()
	})
}

// protocolMismatch names the nodes' releases and says what to do, or returns nil if all speak one protocol.
func (n *Node) protocolMismatch() error {
	nodes := slices.DeleteFunc(n.heartbeats(), func(h heartbeat) bool { return !h.up() })
	newest := core.ClusterProtocol
	for _, h := range nodes {
		newest = max(newest, h.Protocol)
	}
	for _, seen := range n.leases() {
		newest = max(newest, seen.protocol)
	}
	var releases, older []string
	for _, h := range nodes {
		releases = append(releases, fmt.Sprintf("%s runs %s (cluster protocol %d)", h.Name, h.Release, h.Protocol))
		if h.Protocol < newest {
			older = append(older, h.Name)
		}
	}
	if len(older) == 0 {
		return nil
	}
	advice := fmt.Sprintf("upgrade %s to a release with cluster protocol %d", strings.Join(older, " and "), newest)
	if n.incompatible() {
		advice += "; until then " + n.options.Name + " serves no client"
	}
	return errors.New(strings.Join(releases, ", ") + "; " + advice)
}

// checkProtocol is for what writes to the cluster without being an owner, or takes a lease by force.
func (s leaseView) checkProtocol() error {
	if s.revision > 0 && s.protocol != core.ClusterProtocol {
		return fmt.Errorf("the cluster was last served with cluster protocol %d, and this release has %d; start all nodes on one release first",
			s.protocol, core.ClusterProtocol)
	}
	return nil
}
