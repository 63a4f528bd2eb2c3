package core

import (
	"slices"
	"sync/atomic"

	"bridge/core/internal/blocking"
	"bridge/core/internal/kind"
	"bridge/core/operator"
)

// Usage returns how full the broker is. Free pages in a file count as room.
func (b *Broker) Usage() operator.Usage {
	limits := b.Limits()
	return operator.Usage{
		Memory: operator.Gauge{Used: b.memory.Used(), Limit: limits.Memory},
		Store:  operator.Gauge{Used: b.store.Used(), Limit: limits.Store},
		Temp:   operator.Gauge{Used: b.temp.Used(), Limit: limits.Temp},
	}
}

type traffic struct{ clients, received, receivedBytes, sent, sentBytes atomic.Int64 }

func (b *Broker) localStats() operator.Stats {
	s := operator.NewStats()
	s.Usage, s.Refused = b.Usage(), b.refused.Load()
	s.Commits, s.Syncs = b.store.Commits(), b.store.Syncs()
	s.Blocked, s.Blockages = b.blocked.Summary()
	s.FormatFailures = b.formatFailures.Load()
	s.TopicPurges = b.topicPurges.Load()
	s.LargeBacklogs = b.store.Share.Largest()
	b.clientsMu.Lock()
	for protocol, t := range b.traffic {
		s.Protocols[protocol] = operator.Traffic{
			Clients: t.clients.Load(), Received: t.received.Load(), ReceivedBytes: t.receivedBytes.Load(), Sent: t.sent.Load(), SentBytes: t.sentBytes.Load(),
		}
	}
	b.clientsMu.Unlock()
	s.Subscriptions, s.Retained = b.topics.Len(), b.retained.Len()
	_, s.Queues = b.queues.Len()
	b.losses.Read(s.Dead, s.Dropped)
	return s
}

// mostListedFilters bounds a ClientStatus, since one client may have 200,000 subscriptions.
const mostListedFilters = 100

func (c *Client) status() operator.ClientStatus {
	s := operator.ClientStatus{
		Info: c.info, ID: c.id, Since: c.broker.opened.Add(c.since), Blocked: c.block.Active(),
		Received: c.received.Load(), Sent: c.sent.Load(), Dropped: c.dropped.Load(), Refused: c.refused.Load(),
	}
	if s.Blocked {
		s.BlockedBy = c.block.Cause()
	}
	s.LastRefusal = blocking.Describe(c.lastRefusal.Load())
	s.Unacked = c.sendQueue.Unacked()
	filters := c.filters()
	slices.Sort(filters)
	s.Subscriptions, s.Filters = len(filters), slices.Clone(filters[:min(len(filters), mostListedFilters)])
	return s
}

func (c *Client) filters() (filters []string) {
	consumers := c.openConsumers()
	c.broker.topics.RLock()
	defer c.broker.topics.RUnlock()
	for _, k := range consumers {
		if q := k.currentQueue(); q != nil && (q.kind == kind.Named || q.remote != nil) {
			filters = append(filters, QueueAddress(q.name).String())
			continue
		}
		for s := range k.subscriber.AllLocked {
			filters = append(filters, s.Filter)
		}
	}
	return filters
}
