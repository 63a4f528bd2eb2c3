package operator

import (
	"time"

	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/share"
)

// A Gauge is a use against its limit, in bytes. A Limit of 0 is none.
type Gauge struct{ Used, Limit int64 }

// Usage is how full the broker is.
type Usage struct{ Memory, Store, Temp Gauge }

// Traffic counts one protocol's clients, and its messages and their bodies' bytes since the start.
type Traffic struct{ Clients, Received, ReceivedBytes, Sent, SentBytes int64 }

// Stats describe the whole broker.
type Stats struct {
	Usage          Usage
	Protocols      map[string]Traffic
	Blocked        int64      // publishers that wait for room
	Blockages      []Blockage // the commonest causes of that
	Subscriptions  int64
	Retained       int64
	Queues         int64
	Refused        int64 // publishes
	Commits        int64
	Syncs          int64 // the commits that came with one
	FormatFailures int64
	Dead, Dropped  map[message.Reason]int64
	LargeBacklogs  []LargeBacklog // the largest of each partition
	TopicPurges    int64          // in a cluster, partition 0 counts them
	Unreached      []int          // the partitions whose gauges are missing
}

// NewStats returns Stats that can be added to.
func NewStats() Stats {
	return Stats{Protocols: make(map[string]Traffic), Dead: make(map[message.Reason]int64), Dropped: make(map[message.Reason]int64)}
}

// A ClientStatus describes one connection.
type ClientStatus struct {
	connection.Info
	ID                      uint64
	Since                   time.Time
	Blocked                 bool
	BlockedBy               string   // the limit, while it is blocked
	Filters                 []string // the first hundred in their order; a queue is written queue:NAME
	Subscriptions, Unacked  int
	Received, Sent, Dropped int64  // messages, as the broker sees them
	Refused                 int64  // publishes
	LastRefusal             string // why the last of those was
}

// A Fill is how much of one limit is in use.
type Fill struct {
	Key   string // as the configuration writes it
	Queue string // the queue that it bounds, if any
	Gauge
}

// A Blockage is one cause for which publishers wait.
type Blockage = fault.Blockage

// A LargeBacklog has no bound, while the backlogs fill over half of their share of the store.
type LargeBacklog = share.LargeBacklog

// AddGauges adds another partition's figures, but for its counters.
func (s *Stats) AddGauges(more Stats) {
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

// AddGrowth adds what each counter has gained from before to now.
func (s *Stats) AddGrowth(before, now Stats) {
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
