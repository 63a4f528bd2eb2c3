package core

import (
	"crypto/rand"
	"sync"

	"bridge/core/internal/fault"
)

// A statsReport is a partition's answer to another that asks for its Stats.
type statsReport struct {
	Run       string // differs each time that the partition starts
	Now       Stats
	AtConnect Stats // when the connection that asks began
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
		t.sum.addGrowth(before, r.Now)
		t.last[partition] = r
		s.addGauges(r.Now)
	}
	s.addGrowth(Stats{}, t.sum)
}

func (cl *cluster) statsHere(from caller, _ nothing) (statsReport, error) {
	b := cl.broker
	return statsReport{Run: cl.totals.run, Now: b.localStats(), AtConnect: from.conn.statsAtConnect}, nil
}

func (s *Stats) addGauges(more Stats) {
	add := func(g *Gauge, more Gauge) { g.Used, g.Limit = g.Used+more.Used, g.Limit+more.Limit }
	add(&s.Usage.Memory, more.Usage.Memory)
	add(&s.Usage.Store, more.Usage.Store)
	add(&s.Usage.Temp, more.Usage.Temp)
	for protocol, t := range more.Protocols {
		sum := s.Protocols[protocol]
		sum.Clients += t.Clients
		s.Protocols[protocol] = sum
	}
	s.Blocked, s.Subscriptions = s.Blocked+more.Blocked, s.Subscriptions+more.Subscriptions
	s.Retained, s.Queues = s.Retained+more.Retained, s.Queues+more.Queues
	s.Blockages = fault.MergeBlockages(append(s.Blockages, more.Blockages...))
	s.LargeBacklogs = append(s.LargeBacklogs, more.LargeBacklogs...)
}

// addGrowth adds what each counter has gained from before to now.
func (s *Stats) addGrowth(before, now Stats) {
	grow := func(sum *int64, before, now int64) { *sum += max(now-before, 0) }
	for protocol, t := range now.Protocols {
		sum, old := s.Protocols[protocol], before.Protocols[protocol]
		grow(&sum.Received, old.Received, t.Received)
		grow(&sum.ReceivedBytes, old.ReceivedBytes, t.ReceivedBytes)
		grow(&sum.Sent, old.Sent, t.Sent)
		grow(&sum.SentBytes, old.SentBytes, t.SentBytes)
		s.Protocols[protocol] = sum
	}
	grow(&s.Refused, before.Refused, now.Refused)
	grow(&s.FormatFailures, before.FormatFailures, now.FormatFailures)
	grow(&s.Commits, before.Commits, now.Commits)
	grow(&s.Syncs, before.Syncs, now.Syncs)
	for reason, n := range now.Dead {
		s.Dead[reason] += max(n-before.Dead[reason], 0)
	}
	for reason, n := range now.Dropped {
		s.Dropped[reason] += max(n-before.Dropped[reason], 0)
	}
}
