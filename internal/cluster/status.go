package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
)

// A Status is the cluster as one node sees it.
type Status struct {
	Node       string      `json:"node"`
	Nodes      []Member    `json:"nodes"`
	Partitions []Partition `json:"partitions"`
	// Mismatch is set while the nodes run releases that cannot serve together. It says what to do.
	Mismatch string `json:"mismatch,omitempty"`
}

// A Member is a node that has been heard of.
type Member struct {
	Name       string `json:"name"`
	Up         bool   `json:"up"`
	Version    string `json:"version"`
	SameConfig bool   `json:"same_config"`
}

// A Partition is a set of records with one owner.
type Partition struct {
	Number   int       `json:"number"`
	Owner    string    `json:"owner"`
	Health   Health    `json:"health"`
	Warm     []string  `json:"warm"`
	Bytes    uint64    `json:"bytes"`
	Replicas []Replica `json:"replicas"`
}

// Health says what a partition could bear.
type Health string

// The kinds of Health.
const (
	Healthy     Health = "healthy"
	Degraded    Health = "degraded" // it serves, but a replica is missing or behind
	Unavailable Health = "unavailable"
)

// A Replica is one NATS server's share in a partition's stream.
type Replica struct {
	Name    string `json:"name"`
	Leader  bool   `json:"leader"`
	Current bool   `json:"current"`
	Lag     uint64 `json:"lag"`
}

// busyLag is how many entries a replica may be behind merely because they are under way.
const busyLag = 100

// NATS gives a replica whose name it has not heard a sentence for a name. That is shown as unknownName.
const (
	namelessPrefix = "Server name unknown"
	unknownName    = "(unknown)"
)

// Status answers within a second, with what this node can learn.
func (n *Node) Status(ctx context.Context) Status {
	s := Status{Node: n.options.Name, Partitions: make([]Partition, len(n.partitions))}
	var asking sync.WaitGroup
	for i, lp := range n.partitions {
		asking.Go(func() { s.Partitions[i] = lp.status(ctx) })
	}
	asking.Wait()

	members, fingerprint := n.withReplicas(n.heartbeats(), s.Partitions), n.host.Fingerprint()
	for _, m := range members {
		s.Nodes = append(s.Nodes, Member{Name: m.Name, Up: m.up(), Version: m.Release, SameConfig: m.Fingerprint == fingerprint})
		for i := range s.Partitions {
			if p := &s.Partitions[i]; m.up() && slices.Contains(m.Warm, i) {
				p.Warm = append(p.Warm, m.Name)
			}
		}
	}
	slices.SortFunc(s.Nodes, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	if err := n.protocolMismatch(); err != nil {
		s.Mismatch = err.Error()
	}
	return s
}

// withReplicas adds the nodes that are known only by their replicas. A stream's leader that
// has restarted has no name for a replica that is down, so that gets the name of a node that
// is down and is not among the others. Only if there is none does it count as a further node.
func (n *Node) withReplicas(members []heartbeat, partitions []Partition) []heartbeat {
	if n.server == nil { // the replicas are other servers than the nodes
		return members
	}
	add := func(name string) {
		if !slices.ContainsFunc(members, func(m heartbeat) bool { return m.Name == name }) {
			members = append(members, heartbeat{Name: name})
		}
	}
	for _, p := range partitions {
		for _, r := range p.Replicas {
			if r.Name != unknownName {
				add(r.Name)
			}
		}
	}
	for _, p := range partitions {
		for i := range p.Replicas {
			if p.Replicas[i].Name != unknownName {
				continue
			}
			absent := func(m heartbeat) bool {
				return !slices.ContainsFunc(p.Replicas, func(r Replica) bool { return r.Name == m.Name })
			}
			at := slices.IndexFunc(members, func(m heartbeat) bool { return absent(m) && !m.up() })
			if at < 0 {
				at = slices.IndexFunc(members, absent) // it is back, and the leader has yet to hear of that
			}
			if at < 0 {
				add(unknownName)
			} else {
				p.Replicas[i].Name = members[at].Name
			}
		}
	}
	return members
}

func (lp *localPartition) status(ctx context.Context) Partition {
	p := Partition{Number: lp.number, Health: Unavailable, Warm: []string{}, Replicas: []Replica{}}
	p.describe(lp.streamInfo(ctx))
	_, seen := lp.owner()
	if lp.node.incompatible() {
		seen = lp.lease.last() // the other protocol's owner
	}
	if seen.reached(serving) {
		p.Owner, p.Health = seen.Node, Healthy
		if len(p.Replicas) < replicas || slices.ContainsFunc(p.Replicas, func(r Replica) bool { return !r.Current }) {
			p.Health = Degraded
		}
	}
	return p
}

// streamInfo returns nil if the stream's leader does not answer.
func (lp *localPartition) streamInfo(ctx context.Context) *jetstream.StreamInfo {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	js, err := jetstream.New(lp.node.nc)
	if err != nil {
		return nil
	}
	stream, err := js.Stream(ctx, streamName(lp.number))
	if err != nil {
		return nil
	}
	return stream.CachedInfo()
}

func (p *Partition) describe(info *jetstream.StreamInfo) {
	if info == nil || info.Cluster == nil || info.Cluster.Leader == "" {
		return
	}
	p.Bytes = info.State.Bytes
	p.Replicas = append(p.Replicas, Replica{Name: info.Cluster.Leader, Leader: true, Current: true})
	for _, r := range info.Cluster.Replicas {
		current := !r.Offline && (r.Current || r.Active > 0 && r.Lag < busyLag) && r.Active < leaseTime
		if strings.HasPrefix(r.Name, namelessPrefix) {
			r.Name = unknownName
		}
		p.Replicas = append(p.Replicas, Replica{Name: r.Name, Current: current, Lag: r.Lag})
	}
	slices.SortFunc(p.Replicas, func(a, b Replica) int { return cmp.Compare(a.Name, b.Name) })
}
