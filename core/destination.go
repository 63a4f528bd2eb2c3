package core

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bridge/core/internal/addrcache"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/internal/silence"
	"bridge/core/internal/topictree"
)

// A destination is an address with all that a publish needs to know, worked out
// once: its rule, its routes, and for a topic the receivers it fans out to.
// It is immutable, and stale once the index's generation has moved on.
type destination struct {
	address    Address
	generation uint64
	rules      *policy.Rules
	rule       *policy.TopicRule
	routes     []*policy.CompiledRoute
	exchanges  []string   // those that are bound to its topic
	receivers  []receiver // those without a queue first, then by queue id
	cluster    destinationCluster
	consumed   bool // some receiver counts as a consumer
	watched    bool // its rule expects messages at intervals
	direct     bool // a publish only has to fill send queues

	// queue is the named queue, or the topic's history, once a publish has found it.
	queue atomic.Pointer[Queue]
}

// A receiver is one subscriber's place in a destination. It gets one copy of a
// message however many of its subscriptions select it.
type receiver struct {
	queue    *Queue    // its backlog or buffer, or nil
	consumer *Consumer // where messages go without one
	subs     []*subscription
}

// accepts reports whether r wants m, and with what flags.
func (r *receiver) accepts(m *Message) (entrylist.Flags, bool) {
	var want Guarantee
	var merged entrylist.Flags
	accepted := false
	for _, s := range r.subs {
		if !s.selects(m) {
			continue
		}
		accepted, want = true, max(want, s.Guarantee)
		if s.KeepRetain && m.Retain {
			merged = entrylist.Retained
		}
	}
	return merged | entrylist.Flags(min(want, m.Guarantee)), accepted
}

// The topicIndex finds the subscriptions that match a topic. Publishers reach
// its trie, and its lock, only when the cache misses.
type topicIndex struct {
	generation atomic.Uint64
	cache      addrcache.Cache[destination]

	mu      sync.RWMutex // also guards each subscriber
	filters topictree.Tree[[]*subscription]
	count   int64

	cluster indexCluster
}

func (x *topicIndex) invalidate() { x.generation.Add(1) }

func (x *topicIndex) current(dest *destination) bool { return dest.generation == x.generation.Load() }

func (b *Broker) destination(a Address) (*destination, error) {
	if dest := b.topics.cache.Get(a); dest != nil && b.topics.current(dest) {
		return dest, nil
	}
	entry := new(addrcache.Entry[destination])
	dest := &entry.Value
	dest.address = Address{Name: strings.Clone(a.Name), Queue: a.Queue}
	if err := b.resolve(dest); err != nil {
		return nil, err
	}
	b.topics.cache.Put(dest.address, entry, dest.weight(), dest.rules.CacheWeight)
	return dest, nil
}

// resolve works out all of a destination but its address.
func (b *Broker) resolve(dest *destination) error {
	a := dest.address
	// The generation is read first, so that a change while resolving makes the result stale.
	dest.generation = b.topics.generation.Load()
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
		dest.receivers = b.topics.receivers(a, dest.rules)
		dest.consumed = slices.ContainsFunc(dest.receivers, func(r receiver) bool { return !r.subs[0].owner.passive })
	}
	b.topology.extend(dest)
	dest.direct = dest.fillsOnlySendQueues() && !dest.cluster.elsewhere
	return nil
}

func (dest *destination) fillsOnlySendQueues() bool {
	queued := slices.ContainsFunc(dest.receivers, func(r receiver) bool { return r.queue != nil })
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

// receivers returns the subscribers who may see topic, each once.
func (x *topicIndex) receivers(topic Address, rules *policy.Rules) []receiver {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var subs []*subscription
	x.filters.FiltersOf(topic.Name, func(matching []*subscription) {
		for _, s := range matching {
			if s.covers(topic.Name) && (s.Trusted || rules.Allows(s.Identity, ActionSubscribe, topic)) {
				subs = append(subs, s)
			}
		}
	})
	slices.SortFunc(subs, func(a, b *subscription) int {
		return cmp.Or(cmp.Compare(a.owner.queueID(), b.owner.queueID()), cmp.Compare(a.owner.id, b.owner.id))
	})
	var receivers []receiver
	for len(subs) > 0 {
		owner, n := subs[0].owner, 1
		for n < len(subs) && subs[n].owner == owner {
			n++
		}
		receivers = append(receivers, receiver{queue: owner.queue, consumer: owner.consumer, subs: subs[:n]})
		subs = subs[n:]
	}
	return receivers
}

// addLocked puts s in the index, in place of its owner's subscription with that key.
func (x *topicIndex) addLocked(s *subscription) (existed bool) {
	x.updateFilterLocked(s.Filter, func(others []*subscription) []*subscription {
		s.position = len(others)
		return append(others, s)
	})
	x.count++
	existed = x.removeLocked(s.owner, s.Key) // only now, so that no partition hears of a gap
	s.owner.subs.Put(s.Key, s)
	return existed
}

// removeLocked takes a subscription out of the index.
func (x *topicIndex) removeLocked(owner *subscriber, key string) bool {
	s := owner.subs.Get(key)
	if s == nil {
		return false
	}
	owner.subs.Delete(key)
	x.updateFilterLocked(s.Filter, func(all []*subscription) []*subscription {
		last := len(all) - 1
		all[s.position], all[last].position = all[last], s.position
		all[last] = nil
		return all[:last]
	})
	x.count--
	return true
}

// updateFilterLocked replaces a filter's subscriptions.
func (x *topicIndex) updateFilterLocked(filter string, change func([]*subscription) []*subscription) {
	subs, _ := x.filters.Get(filter)
	before := x.cluster.levelLocked(subs)
	subs = change(subs)
	if len(subs) == 0 {
		x.filters.Remove(filter)
	} else {
		x.filters.Put(filter, subs)
	}
	x.invalidate()
	x.cluster.changedLocked(filter, before, subs)
}

// recent returns the topics under a filter that were published to lately.
func (x *topicIndex) recent(filter string) (topics []string) {
	for a := range x.cache.Addresses {
		if !a.Queue && !a.IsTemporary() && MatchFilter(filter, a.Name) {
			topics = append(topics, a.Name)
		}
	}
	return topics
}
