package cluster

import (
	"testing"
	"time"

	"bridge/core"
)

func TestLeaseSaysWhichProtocolWroteIt(t *testing.T) {
	held := leaseValue{Node: "n\n1", Epoch: "run-1", Stage: serving}
	for value, want := range map[string]leaseView{
		string(held.encode()):                      {leaseValue: held, protocol: core.ClusterProtocol},
		`{"node":"n\n1","term":"run-1","stage":3}`: {leaseValue: held, protocol: firstProtocol},
		"v99\nnot JSON":                            {protocol: 99},
	} {
		if got, protocol, err := parseLease([]byte(value)); got != want.leaseValue || protocol != want.protocol || err != nil {
			t.Errorf("%q is %+v of protocol %d, %v", value, got, protocol, err)
		}
	}
}

func TestLeaseGoesOnlyToANewerProtocolAndOnlyOnceNoOlderNodeRuns(t *testing.T) {
	const own, older, newer = core.ClusterProtocol, core.ClusterProtocol - 1, core.ClusterProtocol + 1
	for name, c := range map[string]struct {
		lease, other  int // protocols
		silent, since time.Duration
		allowed       bool
	}{
		"an older node runs":           {older, older, 0, time.Hour, false},
		"the older node has stopped":   {older, older, leaseTime, time.Hour, true},
		"none could be heard yet":      {older, own, 0, 0, false},
		"the lease is upgraded":        {own, older, 0, 0, true},
		"the lease is of a newer node": {newer, newer, time.Hour, time.Hour, false},
	} {
		n := &Node{joinedAt: time.Now().Add(-c.since)}
		n.members.byName = map[string]heartbeat{"other": {Protocol: c.other, lastSeen: time.Now().Add(-c.silent)}}
		if got := n.protocolAllowsClaim(leaseView{protocol: c.lease, revision: 1}); got != c.allowed {
			t.Errorf("%s: allowed is %t", name, got)
		}
	}
}
