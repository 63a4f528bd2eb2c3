package core

import (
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

func (b *Broker) localStats() operator.Stats {
	s := operator.NewStats()
	s.Usage = b.Usage()
	b.clients.ReadStats(&s)
	s.Commits, s.Syncs = b.store.Commits(), b.store.Syncs()
	s.FormatFailures = b.reports.FormatFailures()
	s.TopicPurges = b.topicPurges.Load()
	s.LargeBacklogs = b.store.Share.Largest()
	s.Subscriptions, s.Retained = b.topics.Len(), b.retained.Len()
	_, s.Queues = b.queues.Len()
	b.losses.Read(s.Dead, s.Dropped)
	return s
}

func (o localOperator) Fills(yield func(operator.Fill) bool) {
	b := o.broker
	for _, f := range b.brokerFills() {
		if f.Limit > 0 && !yield(f) {
			return
		}
	}
	for q := range b.queues.All() {
		for _, f := range q.fills() {
			if f.Limit > 0 && !yield(f) {
				return
			}
		}
	}
}

func (b *Broker) brokerFills() []operator.Fill {
	queues, _ := b.queues.Len()
	queues -= int64(b.unused.Len())
	usage, limits := b.Usage(), b.Limits()
	return []operator.Fill{
		{Key: "limits.memory", Gauge: usage.Memory},
		{Key: "limits.store", Gauge: usage.Store},
		{Key: "limits.temp", Gauge: usage.Temp},
		{Key: "limits.connections", Gauge: operator.Gauge{Used: b.clients.CountListed(), Limit: limits.Connections}},
		{Key: "limits.queues", Gauge: operator.Gauge{Used: queues, Limit: limits.Queues}},
	}
}

func (q *Queue) fills() (fills [2]operator.Fill) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kind != kind.Named && q.kind != kind.Backlog {
		return fills
	}
	used := q.usage.Amount
	// The queue is as full as it gets once a message of its usual size no longer fits.
	if used.Count > 0 && used.Bytes+used.Bytes/used.Count > q.policy.MaxBytes {
		used.Bytes = max(used.Bytes, q.policy.MaxBytes)
	}
	return [2]operator.Fill{
		{Key: "max_messages", Queue: q.name, Gauge: operator.Gauge{Used: used.Count, Limit: q.policy.MaxMessages}},
		{Key: "max_bytes", Queue: q.name, Gauge: operator.Gauge{Used: used.Bytes, Limit: q.policy.MaxBytes}},
	}
}
