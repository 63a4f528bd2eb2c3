package core

import (
	"crypto/rand"
	"sync"
)

// A statsReport is a partition's answer to another that asks for its Stats.
type statsReport struct {
	Run       string // differs each time that the partition starts
	Now       Stats
	AtConnect Stats // when the connection that asks began
}

func (b *Broker) statsHere(from caller, _ nothing) (statsReport, error) {
	return statsReport{Run: b.cluster.totals.run, Now: b.localStats(), AtConnect: from.conn.statsAtConnect}, nil
}

// peerTotals add up what the other partitions have counted since this one started.
// They keep what a partition had reported before it went away, since a sum that
// falls a little looks to a monitoring system like a reset and a burst of traffic.
type peerTotals struct {
	run string // this partition's

	mu   sync.Mutex // held while asking, so that reports are applied in order
	sum  Stats
	last []statsReport // by partition
}

func newPeerTotals(partitions int) *peerTotals {
	return &peerTotals{run: rand.Text(), sum: newStats(), last: make([]statsReport, partitions)}
}

// addTo asks b's peers, and adds their figures to s.
func (t *peerTotals) addTo(s *Stats, b *Broker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reports, _ := counting.poll(b, b.cluster.others(), nothing{}) // one that is away has no Run
	for partition, r := range reports {
		if r.Run == "" {
			continue
		}
		before := r.AtConnect
		if last := t.last[partition]; last.Run == r.Run {
			before = last.Now
		}
		t.sum.addGrowth(before, r.Now)
		t.last[partition] = r
		s.addGauges(r.Now)
	}
	s.addGrowth(Stats{}, t.sum)
}
