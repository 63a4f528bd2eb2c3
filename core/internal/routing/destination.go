// Package routing works out where a publish goes: the rule, the routes and the receivers of an address,
// which it keeps until one of them changes, and the further addresses that routes and exchanges lead to.
// Q is the type of a queue, and C that of a consumer. It never looks into either.
package routing

import (
	"slices"
	"strings"
	"sync/atomic"

	"bridge/core/internal/addrcache"
	"bridge/core/internal/definition"
	"bridge/core/internal/interest"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/policy"
	"bridge/core/internal/silence"
	"bridge/core/internal/subscription"
	"bridge/core/internal/topictree"
)

// A Target is where a subscriber's messages go: into a queue, or else straight to a consumer's send queue.
type Target[Q, C any] struct {
	Queue    *Q
	Consumer *C // nil for a queue's own subscriptions
}

// A Destination is an address with all that a publish needs to know, worked out once.
// That never changes. Once its version is no longer current, it must be confirmed or worked out anew.
type Destination[Q, C any] struct {
	Address   message.Address
	Version   subscription.Version
	Rules     *policy.Rules
	Rule      *policy.TopicRule
	Routes    []*policy.CompiledRoute
	Exchanges []string // those that are bound to its topic
	Receivers []subscription.Receiver[Target[Q, C]]
	Cluster   Spread
	Consumed  bool // some receiver counts as a consumer
	Watched   bool // its rule expects messages at intervals
	Direct    bool // a publish only has to fill send queues

	// Queue is the named queue, or the topic's history, once a publish has found it.
	Queue atomic.Pointer[Q]
}

// A Spread is the part that a cluster's partitions have in a Destination. On a single node it is zero.
type Spread struct {
	Others     interest.Partitions // in its topic
	Partitions partset.Set         // those that have a part in a publish, routes aside
	Elsewhere  bool                // some of them are others
	Splits     bool                // each publish must be split by partition
	Direct     bool                // this partition's part only has to fill send queues
	OneWay     bool                // so do the others' parts
}

// A Cluster knows what other partitions subscribe to.
type Cluster[Q, C any] interface {
	// Extend adds their part to a destination that has been worked out here.
	Extend(*Destination[Q, C])
	// Holds reports whether that part is still the same.
	Holds(*Destination[Q, C]) bool
}

// A Table finds destinations. Set its exported fields first. It is safe for concurrent use, and takes no lock for one that is current.
type Table[Q, C any] struct {
	Rules       *atomic.Pointer[policy.Rules]
	Topics      *subscription.Index[Target[Q, C]]
	Definitions *definition.Set
	Cluster     Cluster[Q, C] // nil on a single node

	// FormatFailed hears of a message that does not fit the format of a route.
	FormatFailed func(owner string, m *message.Message, err error)

	cache addrcache.Cache[Destination[Q, C]]
}

// Find returns the destination of an address, or why nothing can be published there.
func (t *Table[Q, C]) Find(a message.Address) (*Destination[Q, C], error) {
	if dest := t.cache.Get(a); dest != nil && t.stillHolds(dest) {
		return dest, nil
	}
	entry := new(addrcache.Entry[Destination[Q, C]])
	dest := &entry.Value
	dest.Address = message.Address{Name: strings.Clone(a.Name), Queue: a.Queue}
	if err := t.resolve(dest); err != nil {
		return nil, err
	}
	t.cache.Put(dest.Address, entry, dest.weight(), dest.Rules.CacheWeight)
	return dest, nil
}

func (t *Table[Q, C]) stillHolds(dest *Destination[Q, C]) bool {
	return t.Topics.Current(&dest.Version) || t.Topics.Confirm(&dest.Version, dest.Address, func() bool {
		return slices.Equal(dest.Exchanges, t.Definitions.Table.BoundTo(dest.Address.Name)) && (t.Cluster == nil || t.Cluster.Holds(dest))
	})
}

// resolve works out all of a destination but its address.
func (t *Table[Q, C]) resolve(dest *Destination[Q, C]) error {
	a := dest.Address
	t.Topics.Begin(&dest.Version)
	dest.Rules = t.Rules.Load()
	if err := a.Check(); err != nil {
		return err
	}
	dest.Routes = dest.Rules.RoutesFrom(a)
	if !a.Queue {
		if err := dest.Rules.Limits.CheckDepth(a.Name); err != nil {
			return err
		}
		dest.Rule = dest.Rules.TopicRule(a.Name)
		dest.Watched = silence.Period(a, dest.Rule) > 0
		dest.Exchanges = t.Definitions.Table.BoundTo(a.Name)
		dest.Receivers = t.Topics.Receivers(&dest.Version, a.Name, dest.Rules)
		dest.Consumed = slices.ContainsFunc(dest.Receivers, func(r subscription.Receiver[Target[Q, C]]) bool { return !r.Passive() })
	}
	if t.Cluster != nil {
		t.Cluster.Extend(dest)
	}
	dest.Direct = dest.FillsOnlySendQueues() && !dest.Cluster.Elsewhere
	return nil
}

// FillsOnlySendQueues is Direct, for this partition alone.
func (dest *Destination[Q, C]) FillsOnlySendQueues() bool {
	queued := slices.ContainsFunc(dest.Receivers, func(r subscription.Receiver[Target[Q, C]]) bool { return r.To.Queue != nil })
	return !dest.Address.Queue && !queued && !dest.LeadsOn() && !dest.KeepsHistory() && !dest.DeadLettersAll()
}

// LeadsOn reports whether routes or exchanges may take its messages to other addresses.
func (dest *Destination[Q, C]) LeadsOn() bool { return len(dest.Routes)+len(dest.Exchanges) > 0 }

// KeepsHistory reports whether its rule asks for one.
func (dest *Destination[Q, C]) KeepsHistory() bool {
	return dest.Rule != nil && policy.Or(dest.Rule.History, 0) > 0
}

// DeadLettersAll reports whether its messages become dead letters, for want of a consumer.
func (dest *Destination[Q, C]) DeadLettersAll() bool {
	return dest.Rule != nil && policy.Or(dest.Rule.DeadIfNoConsumers, false) && !dest.Consumed
}

// weight is about the destination's memory in units of 64 bytes.
func (dest *Destination[Q, C]) weight() int32 {
	return int32(4 + len(dest.Receivers) + len(dest.Exchanges) + len(dest.Address.Name)/64)
}

// NoteLeaver follows the end of a subscriber, whose connection only stale destinations may still lead to.
func (t *Table[Q, C]) NoteLeaver() {
	const connectionWeight = 128
	t.cache.AddWeight(connectionWeight)
}

// NoteRenewal follows a new version of the rules. Stale destinations keep the old one in memory.
func (t *Table[Q, C]) NoteRenewal() { t.cache.AddWeight(int64(len(t.Rules.Load().TopicRules) / 8)) }

// Forget lets go of a queue that has been deleted.
func (t *Table[Q, C]) Forget(a message.Address, q *Q) {
	if dest := t.cache.Get(a); dest != nil {
		dest.Queue.CompareAndSwap(q, nil)
	}
}

// RecentTopics returns the topics under a filter that were published to lately.
func (t *Table[Q, C]) RecentTopics(filter string) (topics []string) {
	for a := range t.cache.Addresses {
		if !a.Queue && !a.IsTemporary() && topictree.Match(filter, a.Name) {
			topics = append(topics, a.Name)
		}
	}
	return topics
}
