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
// That never changes. Once the index's generation has moved on, it must be confirmed or worked out anew.
type destination struct {
	address    Address
	generation atomic.Uint64 // the latest for which it is known to hold
	epoch      uint64
	filters    int // how many matched its topic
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
	generation atomic.Uint64 // counts all changes
	epoch      atomic.Uint64 // counts those that may concern any address
	cache      addrcache.Cache[destination]

	mu      sync.RWMutex // also guards each subscriber
	filters topictree.Tree[filterEntry]
	count   int64

	cluster indexCluster
}

// A filterEntry is the subscriptions that have one filter.
type filterEntry struct {
	subs    []*subscription
	changed uint64 // the generation that made them so
}

// invalidate has every destination worked out anew.
func (x *topicIndex) invalidate() {
	x.epoch.Add(1) // first, so that whoever sees the generation sees this too
	x.generation.Add(1)
}

func (x *topicIndex) current(dest *destination) bool {
	return dest.generation.Load() == x.generation.Load()
}

// confirm makes dest current if no filter that matches it has changed, so that
// subscriptions which come and go cost the publishers of other topics little.
func (x *topicIndex) confirm(dest *destination) bool {
	known, now := dest.generation.Load(), x.generation.Load()
	holds := dest.epoch == x.epoch.Load() && (dest.address.Queue || x.sameFilters(dest, known))
	if holds {
		dest.generation.Store(now)
	}
	return holds
}

// sameFilters counts too, since a filter that has ended leaves no other trace.
func (x *topicIndex) sameFilters(dest *destination, since uint64) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	filters, changed := 0, false
	x.filters.FiltersOf(dest.address.Name, func(f filterEntry) { filters, changed = filters+1, changed || f.changed > since })
	return filters == dest.filters && !changed && x.cluster.holdsLocked(dest)
}

func (b *Broker) destination(a Address) (*destination, error) {
	if dest := b.topics.cache.Get(a); dest != nil && (b.topics.current(dest) || b.topics.confirm(dest)) {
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
	dest.generation.Store(b.topics.generation.Load())
	dest.epoch = b.topics.epoch.Load()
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
		dest.receivers, dest.filters = b.topics.receivers(a, dest.rules)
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

// receivers returns the subscribers who may see topic, each once, and how many filters match it.
func (x *topicIndex) receivers(topic Address, rules *policy.Rules) (receivers []receiver, filters int) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var subs []*subscription
	x.filters.FiltersOf(topic.Name, func(f filterEntry) {
		filters++
		for _, s := range f.subs {
			if s.covers(topic.Name) && (s.Trusted || rules.Allows(*s.Identity, ActionSubscribe, topic)) {
				subs = append(subs, s)
			}
		}
	})
	slices.SortFunc(subs, func(a, b *subscription) int {
		return cmp.Or(cmp.Compare(a.owner.queueID(), b.owner.queueID()), cmp.Compare(a.owner.id, b.owner.id))
	})
	for len(subs) > 0 {
		owner, n := subs[0].owner, 1
		for n < len(subs) && subs[n].owner == owner {
			n++
		}
		receivers = append(receivers, receiver{queue: owner.queue, consumer: owner.consumer, subs: subs[:n]})
		subs = subs[n:]
	}
	return receivers, filters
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
	old, _ := x.filters.Get(filter)
	before := x.cluster.levelLocked(old.subs)
	subs, generation := change(old.subs), x.generation.Add(1)
	if len(subs) == 0 {
		x.filters.Remove(filter)
	} else {
		x.filters.Put(filter, filterEntry{subs, generation})
	}
	x.cluster.changedLocked(filter, before, subs)
}

// redirectLocked is for a subscriber whose messages take another way from now on.
func (x *topicIndex) redirectLocked(owner *subscriber) {
	for _, s := range owner.subs.All {
		x.updateFilterLocked(s.Filter, func(all []*subscription) []*subscription { return all })
	}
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
