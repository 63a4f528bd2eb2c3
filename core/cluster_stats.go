package core

import (
	"crypto/rand"
	"sync"

	"bridge/core/operator"
)

// A statsReport is a partition's answer to another that asks for its Stats.
type statsReport struct {
	Run       string // differs each time that the partition starts
	Now       operator.Stats
	AtConnect operator.Stats // when the connection that asks began
}

// peerTotals add up what the other partitions have counted since this one started.
// They keep what a partition had reported before it went away, since a sum that
// falls a little looks to a monitoring system like a reset and a burst of traffic.
type peerTotals struct {
	run string // this partition's

	mu   sync.Mutex // held while asking, so that reports are applied in order
	sum  operator.Stats
	last []statsReport // by partition
}

func newPeerTotals(partitions int) *peerTotals {
	return &peerTotals{run: rand.Text(), sum: operator.NewStats(), last: make([]statsReport, partitions)}
}

// addTo asks b's peers, and adds their figures to s.
func (t *peerTotals) addTo(s *operator.Stats, b *Broker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reports, _ := reportStats.poll(b.cluster, b.cluster.others(), nothing{}) // one that is away has no Run
	for partition, r := range reports {
		if r.Run == "" {
			if partition != b.partition {
				s.Unreached = append(s.Unreached, partition)
			}
			continue
		}
		before := r.AtConnect
		if last := t.last[partition]; last.Run == r.Run {
			before = last.Now
		}
		t.sum.AddGrowth(before, r.Now)
		t.last[partition] = r
		s.AddGauges(r.Now)
	}
	s.AddGrowth(operator.Stats{}, t.sum)
}

func (cl *cluster) statsHere(from caller, _ nothing) (statsReport, error) {
	b := cl.broker
	return statsReport{Run: cl.totals.run, Now: b.localStats(), AtConnect: from.conn.statsAtConnect}, nil
}
