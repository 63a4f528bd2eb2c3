package subscription

import (
	"slices"
	"sync"
	"sync/atomic"

	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
	"bridge/core/internal/topictree"
)

// closeStep bounds the subscriptions that Close removes under one hold of the lock.
const closeStep = 1024

// An Index holds all subscriptions by their filters. The zero Index is empty. A method
// whose name ends in Locked needs the lock, which a caller may hold to store a change in order.
type Index[T any] struct {
	generation atomic.Uint64 // counts all changes
	epoch      atomic.Uint64 // counts those that may concern any address

	// Changed, if set, is told under the lock whenever the Interest in a filter changes.
	Changed func(filter string, now Interest)

	// Store writes the record of a durable subscriber's subscription, or its end for nil, under the lock.
	Store func(subscriber uint64, key string, s *Compiled) journal.Seq

	sync.RWMutex
	filters topictree.Tree[filterEntry[T]]
	count   int64
}

// A filterEntry is the subscriptions that have one filter.
type filterEntry[T any] struct {
	subs    []*entry[T]
	changed uint64 // the generation that made them so
}

// Len returns the number of subscriptions.
func (x *Index[T]) Len() int64 {
	x.RLock()
	defer x.RUnlock()
	return x.count
}

// AddLocked puts a copy of s in the index, in place of its owner's subscription with that key.
func (x *Index[T]) AddLocked(owner *Subscriber[T], s *Compiled) (existed bool) {
	e := &entry[T]{Compiled: *s, owner: owner}
	x.updateLocked(s.Filter, func(others []*entry[T]) []*entry[T] {
		e.position = len(others)
		return append(others, e)
	})
	x.count++
	existed = x.removeLocked(owner, s.Key) // only now, so that Changed hears of no gap
	owner.subs.Put(s.Key, e)
	return existed
}

// removeLocked takes a subscription out of the index, and reports whether it was there.
func (x *Index[T]) removeLocked(owner *Subscriber[T], key string) bool {
	e := owner.subs.Get(key)
	if e == nil {
		return false
	}
	owner.subs.Delete(key)
	x.updateLocked(e.Filter, func(all []*entry[T]) []*entry[T] {
		last := len(all) - 1
		all[e.position], all[last].position = all[last], e.position
		all[last] = nil
		return all[:last]
	})
	x.count--
	return true
}

// PutLocked is AddLocked, and returns the commit that stores s, if its owner is durable.
func (x *Index[T]) PutLocked(owner *Subscriber[T], s *Compiled) journal.Seq {
	x.AddLocked(owner, s)
	if !owner.Durable {
		return 0
	}
	return x.Store(owner.ID, s.Key, s)
}

// DeleteLocked reverses PutLocked.
func (x *Index[T]) DeleteLocked(owner *Subscriber[T], key string) (seq journal.Seq, existed bool) {
	existed = x.removeLocked(owner, key)
	if existed && owner.Durable {
		seq = x.Store(owner.ID, key, nil)
	}
	return seq, existed
}

// Reassign makes a user's permissions decide what all of a subscriber's subscriptions see.
func (x *Index[T]) Reassign(owner *Subscriber[T], user policy.Identity) {
	x.Lock()
	defer x.Unlock()
	for _, old := range slices.Collect(owner.AllLocked) {
		if !old.Trusted && *old.Identity != user {
			s := *old
			s.Identity = &user
			x.PutLocked(owner, &s)
		}
	}
}

// RedirectedLocked follows a change to a subscriber's To, so that its receivers are looked up anew.
func (x *Index[T]) RedirectedLocked(owner *Subscriber[T]) {
	for _, e := range owner.subs.All {
		x.updateLocked(e.Filter, func(all []*entry[T]) []*entry[T] { return all })
	}
}

// Close removes all of a subscriber's subscriptions, for good, and returns their number.
func (x *Index[T]) Close(owner *Subscriber[T]) (removed int) {
	x.Lock()
	owner.closed = true
	keys := owner.subs.Keys()
	x.Unlock()
	for some := range slices.Chunk(keys, closeStep) {
		x.Lock()
		for _, key := range some {
			if _, existed := x.DeleteLocked(owner, key); existed {
				removed++
			}
		}
		x.Unlock()
	}
	return removed
}

// updateLocked replaces a filter's subscriptions.
func (x *Index[T]) updateLocked(filter string, change func([]*entry[T]) []*entry[T]) {
	old, _ := x.filters.Get(filter)
	var before Interest
	if x.Changed != nil {
		before = interestOf(old.subs)
	}
	subs, generation := change(old.subs), x.generation.Add(1)
	if len(subs) == 0 {
		x.filters.Remove(filter)
	} else {
		x.filters.Put(filter, filterEntry[T]{subs, generation})
	}
	if x.Changed != nil && interestOf(subs) != before {
		x.Changed(filter, interestOf(subs))
	}
}

// An Interest is how much the subscribers of one filter care for it. Partitions send it to each other: never renumber one.
type Interest byte

// The levels of interest.
const (
	NoInterest      Interest = iota
	PassiveInterest          // by passive subscribers only
	ActiveInterest
	QueuedInterest // by some queue, which may refuse a message
)

// interestOf takes any crowd to have a queue in it, or each change would cost a search of it all.
func interestOf[T any](subs []*entry[T]) Interest {
	const crowd = 64
	switch {
	case len(subs) == 0:
		return NoInterest
	case !slices.ContainsFunc(subs, func(e *entry[T]) bool { return !e.owner.Passive }):
		return PassiveInterest
	case len(subs) > crowd || slices.ContainsFunc(subs, func(e *entry[T]) bool { return e.owner.Queued }):
		return QueuedInterest
	}
	return ActiveInterest
}

// InterestsLocked visits each filter that has a subscription.
func (x *Index[T]) InterestsLocked(visit func(filter string, i Interest)) {
	x.filters.Each(func(f filterEntry[T]) { visit(f.subs[0].Filter, interestOf(f.subs)) })
}
