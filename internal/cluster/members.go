package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	presenceSubject = "bridge.nodes.presence"

	// forgetAfter keeps the names of nodes that were retired from piling up.
	forgetAfter = 24 * time.Hour
)

// A presence is what each node keeps telling the others.
type presence struct {
	Name        string `json:"name"`
	Run         string `json:"run"`
	Version     string `json:"version"`
	Fingerprint string `json:"fingerprint"`
	Warm        []int  `json:"warm"` // the partitions of which it has a current copy
	Leaving     bool   `json:"leaving,omitempty"`

	heard time.Time
	since time.Time // from when it has been heard without a gap
}

func (p presence) up() bool { return time.Since(p.heard) < leaseTime }

type members struct {
	mu     sync.Mutex
	byName map[string]presence
}

func (m *members) note(p presence) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.heard, p.since = time.Now(), time.Now()
	if last := m.byName[p.Name]; last.Run == p.Run && time.Since(last.heard) < leaseTime/2 {
		p.since = last.since
	}
	m.byName[p.Name] = p
	maps.DeleteFunc(m.byName, func(_ string, p presence) bool { return time.Since(p.heard) > forgetAfter })
}

// presences returns the nodes that have been heard of, this one too, in order of name.
func (n *Node) presences() []presence {
	n.members.mu.Lock()
	all := maps.Clone(n.members.byName)
	n.members.mu.Unlock()
	all[n.options.Name] = n.presence()
	return slices.SortedFunc(maps.Values(all), func(a, b presence) int { return cmp.Compare(a.Name, b.Name) })
}

func (n *Node) hearMembers() error {
	n.members.byName = make(map[string]presence)
	_, err := n.nc.Subscribe(presenceSubject, func(m *nats.Msg) {
		var p presence
		if json.Unmarshal(m.Data, &p) == nil {
			n.members.note(p)
		}
	})
	return err
}

func (n *Node) presence() presence {
	p := presence{
		Name: n.options.Name, Run: n.run, Version: n.options.Version, Fingerprint: n.host.Fingerprint(),
		Leaving: n.stopping.Err() != nil, heard: time.Now(),
	}
	for _, s := range n.seats {
		if n.joined.Load() && s.follower.warm.Load() {
			p.Warm = append(p.Warm, s.number)
		}
	}
	return p
}

// announce tells of each change, and of the node's end.
func (n *Node) announce() {
	var last []byte
	var sent time.Time
	for going := true; ; going = pause(n.stopping, renewInterval/2) {
		data, _ := json.Marshal(n.presence()) // it has nothing that could fail
		if !bytes.Equal(data, last) || time.Since(sent) >= renewInterval {
			last, sent = data, time.Now()
			_ = n.nc.Publish(presenceSubject, data) // a node that cannot say so is not there
		}
		if !going {
			return
		}
	}
}
