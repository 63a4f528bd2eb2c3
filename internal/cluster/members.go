package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"bridge/core"

	"github.com/nats-io/nats.go"

	"bridge/internal/clock"
)

const (
	heartbeatSubject = "bridge.nodes.presence"

	// forgetAfter keeps the names of nodes that were retired from piling up.
	forgetAfter = 24 * time.Hour
)

// A heartbeat is what each node keeps telling the others.
type heartbeat struct {
	Name        string `json:"name"`
	Run         string `json:"run"`
	Release     string `json:"release"`
	Protocol    int    `json:"protocol"`
	Version     string `json:"version"` // the release as a node of the first protocol shows it, which knows no other field
	Fingerprint string `json:"fingerprint"`
	Warm        []int  `json:"warm"` // the partitions of which it has a current copy
	Leaving     bool   `json:"leaving,omitempty"`

	lastSeen time.Time
	since    time.Time // from when it has been heard without a gap
}

func (p heartbeat) up() bool { return time.Since(p.lastSeen) < leaseTime }

type members struct {
	mu     sync.Mutex
	byName map[string]heartbeat
}

func (m *members) note(p heartbeat) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.lastSeen, p.since = time.Now(), time.Now()
	if last := m.byName[p.Name]; last.Run == p.Run && time.Since(last.lastSeen) < leaseTime/2 {
		p.since = last.since
	}
	m.byName[p.Name] = p
	maps.DeleteFunc(m.byName, func(_ string, p heartbeat) bool { return time.Since(p.lastSeen) > forgetAfter })
}

func (m *members) all() []heartbeat {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byName))
}

// heartbeats returns the nodes that have been heard of, this one too, in order of name.
func (n *Node) heartbeats() []heartbeat {
	n.members.mu.Lock()
	all := maps.Clone(n.members.byName)
	n.members.mu.Unlock()
	all[n.options.Name] = n.heartbeat()
	return slices.SortedFunc(maps.Values(all), func(a, b heartbeat) int { return cmp.Compare(a.Name, b.Name) })
}

func (n *Node) subscribeHeartbeats() error {
	n.members.byName = make(map[string]heartbeat)
	_, err := n.nc.Subscribe(heartbeatSubject, func(m *nats.Msg) {
		var p heartbeat
		if json.Unmarshal(m.Data, &p) == nil {
			p.Release, p.Protocol = cmp.Or(p.Release, p.Version), cmp.Or(p.Protocol, firstProtocol)
			n.members.note(p)
		}
	})
	return err
}

func (n *Node) heartbeat() heartbeat {
	p := heartbeat{
		Name: n.options.Name, Run: n.run, Fingerprint: n.host.Fingerprint(),
		Release: n.options.Version, Protocol: core.ClusterProtocol,
		Version: fmt.Sprintf("%s (cluster protocol %d: upgrade the other nodes)", n.options.Version, core.ClusterProtocol),
		Leaving: n.stopping.Err() != nil, lastSeen: time.Now(),
	}
	if n.incompatible() {
		return p // with no warm copy, it is handed no partition
	}
	for _, lp := range n.partitions {
		if n.joined.Load() && lp.follower.warm.Load() {
			p.Warm = append(p.Warm, lp.number)
		}
	}
	return p
}

// sendHeartbeats tells of each change, and of the node's end.
func (n *Node) sendHeartbeats() {
	var last []byte
	var sent time.Time
	for going := true; ; going = clock.Sleep(n.stopping, renewInterval/2) {
		data, _ := json.Marshal(n.heartbeat()) // it has nothing that could fail
		if !bytes.Equal(data, last) || time.Since(sent) >= renewInterval {
			last, sent = data, time.Now()
			_ = n.nc.Publish(heartbeatSubject, data) // a node that cannot say so is not there
		}
		if !going {
			return
		}
	}
}
