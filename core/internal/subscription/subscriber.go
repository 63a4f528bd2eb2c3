package subscription

import (
	"cmp"
	"slices"

	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
)

// This file answers questions about one subscriber.

// Has reports whether a subscriber has a subscription with that key.
func (x *Index[T]) Has(owner *Subscriber[T], key string) bool {
	x.RLock()
	defer x.RUnlock()
	return owner.subs.Get(key) != nil
}

// HasAny reports whether a subscriber has any subscription.
func (x *Index[T]) HasAny(owner *Subscriber[T]) bool {
	x.RLock()
	defer x.RUnlock()
	return owner.subs.Len() > 0
}

// List returns a subscriber's subscriptions in order of key.
func (x *Index[T]) List(owner *Subscriber[T]) []Subscription {
	x.RLock()
	all := owner.subs.Snapshot()
	x.RUnlock()
	var subs []Subscription
	for _, s := range all {
		subs = append(subs, s.Subscription)
	}
	return sortedByKey(subs)
}

// Filters returns those of a subscriber's subscriptions, in no order.
func (x *Index[T]) Filters(owner *Subscriber[T]) (filters []string) {
	x.RLock()
	defer x.RUnlock()
	for _, s := range owner.subs.All {
		filters = append(filters, s.Filter)
	}
	return filters
}

// Matching returns those of a subscriber's subscriptions that select m, in order of key.
func (x *Index[T]) Matching(owner *Subscriber[T], m *message.Message) []Subscription {
	const fewEnoughToTryEach = 32
	if m.To.Queue {
		return nil
	}
	x.RLock()
	defer x.RUnlock()
	var subs []Subscription
	if owner.subs.Len() <= fewEnoughToTryEach {
		for _, s := range owner.subs.All {
			if topictree.Match(s.Filter, m.To.Name) && s.Selects(m) {
				subs = append(subs, s.Subscription)
			}
		}
		return sortedByKey(subs)
	}
	x.filters.FiltersOf(m.To.Name, func(f filterEntry[T]) {
		take := func(s *entry[T]) {
			if s.owner == owner && s.Filter == f.subs[0].Filter && s.Selects(m) {
				subs = append(subs, s.Subscription)
			}
		}
		// Either may be long: a fleet shares a filter, and a gateway has many.
		if len(f.subs) <= owner.subs.Len() {
			for _, s := range f.subs {
				take(s)
			}
			return
		}
		for _, s := range owner.subs.All {
			take(s)
		}
	})
	return sortedByKey(subs)
}

// Granted returns m's guarantee, but no more than the subscriptions that select it want, if any does.
func (x *Index[T]) Granted(owner *Subscriber[T], m *message.Message) message.Guarantee {
	subs := x.Matching(owner, m)
	if len(subs) == 0 {
		return m.Guarantee
	}
	return min(m.Guarantee, slices.MaxFunc(subs, func(a, b Subscription) int { return cmp.Compare(a.Guarantee, b.Guarantee) }).Guarantee)
}

func sortedByKey(subs []Subscription) []Subscription {
	slices.SortFunc(subs, func(a, b Subscription) int { return cmp.Compare(a.Key, b.Key) })
	return subs
}
