package cluster

import (
	"cmp"
	"slices"
	"time"

	"bridge/core"
	"bridge/internal/clock"
)

// No node tells the others what to own. Each works out the same order from the leases and
// the heartbeats. If they disagree for a moment, a lease still has one owner, and a handover mends the rest.

const (
	// claimGrace is how long a node waits for each one that should take a free lease before it.
	claimGrace = time.Second
	// settleTime is how long a node must have been there before it is handed a partition.
	settleTime = 2 * time.Second
	// longestBackoff spaces the handovers to a node that keeps losing what it is given.
	longestBackoff = 10 * time.Minute
)

// A load is how many partitions a live node owns.
type load struct {
	heartbeat
	owns int
}

// loads returns the live nodes, this one too, in order of name.
func (n *Node) loads() (loads []load) {
	for _, p := range n.heartbeats() {
		if time.Since(p.lastSeen) < leaseTime/2 && !p.Leaving && p.Protocol == core.ClusterProtocol {
			loads = append(loads, load{heartbeat: p})
		}
	}
	for _, lp := range n.partitions {
		seen := lp.lease.last()
		if i := slices.IndexFunc(loads, func(l load) bool { return l.Name == seen.Node }); i >= 0 && seen.reached(claimed) {
			loads[i].owns++
		}
	}
	return loads
}

// claimants returns the nodes in the order in which they should take a partition: the
// one that it was handed to, then those that own least. Ties go round, so that partitions that are free together spread.
func claimants(loads []load, partition int, next string) []load {
	if len(loads) == 0 {
		return nil
	}
	first := partition % len(loads)
	order := slices.Concat(loads[first:], loads[:first])
	weight := func(l load) int {
		if l.Name == next {
			return -1
		}
		return l.owns
	}
	slices.SortStableFunc(order, func(a, b load) int { return cmp.Compare(weight(a), weight(b)) })
	return order
}

// claimDelay returns how long the node leaves a free lease to others.
func (n *Node) claimDelay(lp *localPartition, next string) time.Duration {
	order := claimants(n.loads(), lp.number, next)
	ahead := slices.IndexFunc(order, func(l load) bool { return l.Name == n.options.Name })
	if lp.failed || !lp.follower.warm.Load() {
		ahead = len(order) // it may well fail again, or would have to read the stream first
	}
	return time.Duration(ahead) * claimGrace
}

// move returns the nodes between which one partition should move, if any should.
func move(loads []load) (from, to load, ok bool) {
	if len(loads) == 0 {
		return from, to, false
	}
	byLoad := func(a, b load) int { return cmp.Compare(a.owns, b.owns) }
	from, to = slices.MaxFunc(loads, byLoad), slices.MinFunc(loads, byLoad)
	return from, to, from.owns-to.owns >= 2
}

// keepBalance hands a partition over whenever this node owns two more than another.
func (n *Node) keepBalance() {
	var run string // the process that was handed the last one
	var backoff time.Duration
	var handed time.Time
	for clock.Sleep(n.stopping, renewInterval) {
		from, to, ok := move(n.loads())
		if !ok || from.Name != n.options.Name || time.Since(to.since) < settleTime || !n.allServed() {
			continue
		}
		if to.Run != run || time.Since(handed) > 2*longestBackoff {
			backoff = 0
		}
		if time.Since(handed) > backoff && n.handOver(to) {
			run, handed, backoff = to.Run, time.Now(), min(max(2*backoff, settleTime), longestBackoff)
		}
	}
}

func (n *Node) allServed() bool {
	return !slices.ContainsFunc(n.partitions, func(lp *localPartition) bool { return !lp.served() })
}

// A handoverError is the reason for which an epoch ends in a handover.
type handoverError string

func (s handoverError) Error() string { return "the partition is handed to " + string(s) }

// handOver keeps partition 0 if it can, since that has the most clients.
func (n *Node) handOver(to load) bool {
	for _, lp := range slices.Backward(n.partitions) {
		if e := lp.epoch.Load(); e != nil {
			warm := slices.Contains(to.Warm, lp.number)
			if warm {
				e.leave(handoverError(to.Name))
			}
			return warm
		}
	}
	return false
}
