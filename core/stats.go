package core

import (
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
