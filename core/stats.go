package core

import (
	"slices"
	"sync/atomic"
	"time"
)

// A Gauge is a use against its limit, in bytes. A Limit of 0 is none.
type Gauge struct{ Used, Limit int64 }

// Usage is how full the broker is.
type Usage struct{ Memory, Store, Temp Gauge }

// Usage returns how full this partition is. Free pages in a file count as room.
func (b *Broker) Usage() Usage {
	limits := b.Limits()
	return Usage{
		Memory: Gauge{b.memory.Used(), limits.Memory},
		Store:  Gauge{b.store.Used(), limits.Store},
		Temp:   Gauge{b.temp.Used(), limits.Temp},
	}
}

// Traffic counts one protocol's clients, and its messages and their bodies' bytes since the start.
type Traffic struct{ Clients, Received, ReceivedBytes, Sent, SentBytes int64 }

type traffic struct{ clients, received, receivedBytes, sent, sentBytes atomic.Int64 }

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
	Dead, Dropped  map[Reason]int64
	LargeBacklogs  []LargeBacklog // the largest of each partition
	TopicPurges    int64          // in a cluster, partition 0 counts them
	Unreached      []int          // the partitions whose gauges are missing
}

func newStats() Stats {
	return Stats{Protocols: make(map[string]Traffic), Dead: make(map[Reason]int64), Dropped: make(map[Reason]int64)}
}

func (b *Broker) localStats() Stats {
	s := newStats()
	s.Usage, s.Refused = b.Usage(), b.refused.Load()
	s.Commits, s.Syncs = b.store.Commits(), b.store.Syncs()
	s.Blocked, s.Blockages = b.blocked.summary()
	s.FormatFailures = b.formatFailures.Load()
	s.TopicPurges = b.topicPurges.Load()
	s.LargeBacklogs = b.store.share.Largest()
	b.clientsMu.Lock()
	for protocol, t := range b.traffic {
		s.Protocols[protocol] = Traffic{t.clients.Load(), t.received.Load(), t.receivedBytes.Load(), t.sent.Load(), t.sentBytes.Load()}
	}
	b.clientsMu.Unlock()
	b.topics.mu.RLock()
	s.Subscriptions = b.topics.count
	b.topics.mu.RUnlock()
	b.retained.mu.RLock()
	s.Retained = b.retained.index.Len()
	b.retained.mu.RUnlock()
	b.mu.RLock()
	s.Queues = int64(b.queues.Len())
	b.mu.RUnlock()
	for reason, l := range b.losses {
		if n := l.dead.Load(); n > 0 {
			s.Dead[reason] = n
		}
		if n := l.dropped.Load(); n > 0 {
			s.Dropped[reason] = n
		}
	}
	return s
}

// losses count what died, by reason. The map itself never changes.
type losses map[Reason]*loss

type loss struct{ dead, dropped atomic.Int64 }

func newLosses() losses {
	l := make(losses)
	for _, reason := range []Reason{
		Expired, Overflowed, Rejected, MaxDeliveries, NoConsumers, Undeliverable, Denied,
		slowConsumer, noConsumer, notPermitted, damaged, deadStoreRefused, abandoned,
	} {
		l[reason] = new(loss)
	}
	return l
}

func (l losses) countDead(why Reason)             { l[why].dead.Add(1) }
func (l losses) countDropped(why Reason, n int64) { l[why].dropped.Add(n) }

// mostListedFilters bounds a ClientStatus, since one client may have 200,000 subscriptions.
const mostListedFilters = 100

// A ClientStatus describes one connection.
type ClientStatus struct {
	ClientInfo
	ID                      uint64
	Since                   time.Time
	Blocked                 bool
	BlockedBy               string   // the limit, while it is blocked
	Filters                 []string // the first mostListedFilters in their order; a queue is written queue:NAME
	Subscriptions, Unacked  int
	Received, Sent, Dropped int64  // messages, as the broker sees them
	Refused                 int64  // publishes
	LastRefusal             string // why the last of those was
}

func (c *Client) status() ClientStatus {
	s := ClientStatus{
		ClientInfo: c.info, ID: c.id, Since: c.broker.opened.Add(c.since), Blocked: c.blocked.Load(),
		Received: c.received.Load(), Sent: c.sent.Load(), Dropped: c.dropped.Load(), Refused: c.refused.Load(),
	}
	if s.Blocked {
		s.BlockedBy = describeRefusal(c.blockedBy.Load())
	}
	s.LastRefusal = describeRefusal(c.lastRefusal.Load())
	c.mu.Lock()
	s.Unacked = int(c.sendQueue.unacked)
	c.mu.Unlock()
	filters := c.filters()
	slices.Sort(filters)
	s.Subscriptions, s.Filters = len(filters), slices.Clone(filters[:min(len(filters), mostListedFilters)])
	return s
}

func (c *Client) filters() (filters []string) {
	consumers := c.openConsumers()
	c.broker.topics.mu.RLock()
	defer c.broker.topics.mu.RUnlock()
	for _, k := range consumers {
		if q := k.currentQueue(); q != nil && (q.kind == namedKind || q.remote != nil) {
			filters = append(filters, QueueAddress(q.name).String())
			continue
		}
		for _, s := range k.subscriber.subs.All {
			filters = append(filters, s.Filter)
		}
	}
	return filters
}
