package core

import (
	"slices"
	"strings"
	"sync/atomic"

	"bridge/core/internal/addrcache"
	"bridge/core/internal/policy"
	"bridge/core/internal/silence"
	"bridge/core/internal/subscription"
)

// A destination is an address with all that a publish needs to know, worked out
// once: its rule, its routes, and for a topic the receivers it fans out to.
// That never changes. Once its version is no longer current, it must be confirmed or worked out anew.
type destination struct {
	address   Address
	version   subscription.Version
	rules     *policy.Rules
	rule      *policy.TopicRule
	routes    []*policy.CompiledRoute
	exchanges []string // those that are bound to its topic
	receivers []receiver
	cluster   destinationCluster
	consumed  bool // some receiver counts as a consumer
	watched   bool // its rule expects messages at intervals
	direct    bool // a publish only has to fill send queues

	// queue is the named queue, or the topic's history, once a publish has found it.
	queue atomic.Pointer[Queue]
}

func (b *Broker) destination(a Address) (*destination, error) {
	if dest := b.destinations.Get(a); dest != nil && b.stillHolds(dest) {
		return dest, nil
	}
	entry := new(addrcache.Entry[destination])
	dest := &entry.Value
	dest.address = Address{Name: strings.Clone(a.Name), Queue: a.Queue}
	if err := b.resolve(dest); err != nil {
		return nil, err
	}
	b.destinations.Put(dest.address, entry, dest.weight(), dest.rules.CacheWeight)
	return dest, nil
}

func (b *Broker) stillHolds(dest *destination) bool {
	return b.topics.Current(&dest.version) || b.topics.Confirm(&dest.version, dest.address, func() bool {
		return slices.Equal(dest.exchanges, b.definitions.Table.BoundTo(dest.address.Name)) && b.topology.holds(dest)
	})
}

// resolve works out all of a destination but its address.
func (b *Broker) resolve(dest *destination) error {
	a := dest.address
	b.topics.Begin(&dest.version)
	dest.rules = b.rules.Load()
	if err := a.Check(); err != nil {
		return err
	}
	dest.routes = dest.rules.RoutesFrom(a)
	if !a.Queue {
		if err := dest.rules.Limits.CheckDepth(a.Name); err != nil {
			return err
		}
		dest.rule = dest.rules.TopicRule(a.Name)
		dest.watched = silence.Period(a, dest.rule) > 0
		dest.exchanges = b.definitions.Table.BoundTo(a.Name)
		dest.receivers = b.topics.Receivers(&dest.version, a.Name, dest.rules)
		dest.consumed = slices.ContainsFunc(dest.receivers, func(r receiver) bool { return !r.Passive() })
	}
	b.topology.extend(dest)
	dest.direct = dest.fillsOnlySendQueues() && !dest.cluster.elsewhere
	return nil
}

func (dest *destination) fillsOnlySendQueues() bool {
	queued := slices.ContainsFunc(dest.receivers, func(r receiver) bool { return r.To.queue != nil })
	return !dest.address.Queue && !queued && !dest.leadsOn() && !dest.keepsHistory() && !dest.deadLettersAll()
}

// weight is about the destination's memory in units of 64 bytes.
func (dest *destination) weight() int32 {
	return int32(4 + len(dest.receivers) + len(dest.exchanges) + len(dest.address.Name)/64)
}

// leaverWeight is about what a connection weighs that only stale destinations still lead to.
const leaverWeight = 128

// leadsOn reports whether routes or exchanges may take its messages to other addresses.
func (dest *destination) leadsOn() bool { return len(dest.routes)+len(dest.exchanges) > 0 }

func (dest *destination) keepsHistory() bool {
	return dest.rule != nil && policy.Or(dest.rule.History, 0) > 0
}

// deadLettersAll reports whether its messages become dead letters, for want of a consumer.
func (dest *destination) deadLettersAll() bool {
	return dest.rule != nil && policy.Or(dest.rule.DeadIfNoConsumers, false) && !dest.consumed
}

// recentTopics returns the topics under a filter that were published to lately.
func (b *Broker) recentTopics(filter string) (topics []string) {
	for a := range b.destinations.Addresses {
		if !a.Queue && !a.IsTemporary() && MatchFilter(filter, a.Name) {
			topics = append(topics, a.Name)
		}
	}
	return topics
}
