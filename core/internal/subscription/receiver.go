package subscription

import (
	"cmp"
	"slices"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A Receiver is one subscriber of a topic. It gets one copy of a message however many of its subscriptions select it.
type Receiver[T any] struct {
	To   T
	subs []*entry[T]
}

// Passive reports whether the receiver does not count as a consumer.
func (r *Receiver[T]) Passive() bool { return r.subs[0].owner.Passive }

// Metering reports whether the receiver only measures.
func (r *Receiver[T]) Metering() bool { return r.subs[0].owner.Metering }

// Accepts reports whether r wants m, and with what flags.
func (r *Receiver[T]) Accepts(m *message.Message) (entrylist.Flags, bool) {
	var want message.Guarantee
	var merged entrylist.Flags
	accepted := false
	for _, s := range r.subs {
		if !s.Selects(m) {
			continue
		}
		accepted, want = true, max(want, s.Guarantee)
		if s.KeepRetain && m.Retain {
			merged = entrylist.Retained
		}
	}
	return merged | entrylist.Flags(min(want, m.Guarantee)), accepted
}

// A Version lets a caller keep what it has worked out for an address, and tell with no lock whether that still holds.
type Version struct {
	generation atomic.Uint64 // the latest for which it is known to hold
	epoch      uint64
	filters    int // how many matched its topic
}

// Generation returns the latest generation of the index for which v is known to hold.
func (v *Version) Generation() uint64 { return v.generation.Load() }

// Generation rises with each change.
func (x *Index[T]) Generation() uint64 { return x.generation.Load() }

// Begin sets v to the present. Call it first, so that a change during the work makes the result stale.
func (x *Index[T]) Begin(v *Version) {
	v.generation.Store(x.generation.Load())
	v.epoch = x.epoch.Load()
}

// Receivers returns the subscribers who may see a topic, each once and in order of id. It follows Begin.
func (x *Index[T]) Receivers(v *Version, topic string, rules *policy.Rules) (receivers []Receiver[T]) {
	x.RLock()
	defer x.RUnlock()
	var subs []*entry[T]
	x.filters.FiltersOf(topic, func(f filterEntry[T]) {
		v.filters++
		for _, e := range f.subs {
			if e.Sees(topic, rules) {
				subs = append(subs, e)
			}
		}
	})
	slices.SortFunc(subs, func(a, b *entry[T]) int { return cmp.Compare(a.owner.ID, b.owner.ID) })
	for len(subs) > 0 {
		owner, n := subs[0].owner, 1
		for n < len(subs) && subs[n].owner == owner {
			n++
		}
		receivers = append(receivers, Receiver[T]{To: owner.To, subs: subs[:n]})
		subs = subs[n:]
	}
	return receivers
}

// Current reports whether nothing has changed since v.
func (x *Index[T]) Current(v *Version) bool { return v.generation.Load() == x.generation.Load() }

// Confirm makes v current if no filter that matches its address has changed, and the rest of what
// the caller knows still holds. So subscriptions that come and go cost the publishers of other topics little.
func (x *Index[T]) Confirm(v *Version, a message.Address, restHolds func() bool) bool {
	known, now := v.generation.Load(), x.generation.Load()
	holds := v.epoch == x.epoch.Load() && (a.Queue || x.sameFilters(v, a.Name, known) && restHolds())
	if holds {
		v.generation.Store(now)
	}
	return holds
}

// sameFilters counts too, since a filter that has ended leaves no other trace.
func (x *Index[T]) sameFilters(v *Version, topic string, since uint64) bool {
	x.RLock()
	defer x.RUnlock()
	filters, changed := 0, false
	x.filters.FiltersOf(topic, func(f filterEntry[T]) { filters, changed = filters+1, changed || f.changed > since })
	return filters == v.filters && !changed
}

// Outdate makes every Version need Confirm.
func (x *Index[T]) Outdate() { x.generation.Add(1) }

// Invalidate makes every Version stale for good.
func (x *Index[T]) Invalidate() {
	x.epoch.Add(1) // first, so that whoever sees the generation sees this too
	x.generation.Add(1)
}
