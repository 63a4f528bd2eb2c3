//go:build unix && long

package crash

import (
	"sync/atomic"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

// depth is past any count that the broker has built in.
const depth = 110_000

// deepLoad has two consumers that are away, and one that is slow, until they are told to return.
func deepLoad(returned *atomic.Bool) func(*peer.Remote) load {
	return func(*peer.Remote) load {
		flows := hurriedFlows(2000)
		lags := func(*run) bool { return !returned.Load() }
		flows[0].away, flows[1].away, flows[2].slow = lags, lags, lags
		for _, f := range flows {
			f.ahead = depth
		}
		return load{flows: flows}
	}
}

// awaitDepth waits until so many messages wait in each backlog. A slow machine may take its time, as long as it gets on.
func (r *run) awaitDepth(messages int) {
	for _, f := range r.flows {
		for before := f.outstanding(); before < messages; before = f.outstanding() {
			harness.Eventually(r, f.name+" grows", func() bool { return f.outstanding() > before || f.outstanding() >= messages })
		}
	}
}

// fillAndDrain brings a fault about while the backlogs fill, when they are deep, and while they drain.
func (r *run) fillAndDrain(returned *atomic.Bool, strike func()) {
	r.awaitDepth(depth / 2)
	strike()
	r.awaitDepth(depth)
	strike()
	returned.Store(true)
	for _, f := range r.flows {
		harness.Eventually(r, f.name+" is consumed", func() bool {
			defer f.lock()()
			return f.next > 5000
		})
	}
	strike()
}

func TestDeepBacklogsLoseNothingThroughKills(t *testing.T) {
	t.Parallel()
	var returned atomic.Bool
	node := new(single)
	keepLedger(t, node, deepLoad(&returned), func(r *run) {
		r.fillAndDrain(&returned, func() { r.suffer(node.crash, probe{began: time.Now()}) })
	})
}

func TestDeepBacklogsLoseNothingThroughFailovers(t *testing.T) {
	t.Parallel()
	var returned atomic.Bool
	c := new(trio)
	keepLedger(t, c, deepLoad(&returned), func(r *run) {
		partition := 0
		r.fillAndDrain(&returned, func() {
			r.suffer(c.strike(func() *harness.Broker { return c.OwnerOf(partition) }, kill), probe{}) // which settles no ack
			c.AwaitHealthy()
			partition = (partition + 1) % cluster.DefaultPartitions
		})
	})
}
