// Package router decides which of a queue's consumers is offered which message: by turn, priority,
// exclusiveness, selector and message group, and around the purges under way. It reads no disk and has
// no lock of its own. Call every method under the queue's lock, unless it says otherwise.
package router

import (
	"hash/maphash"
	"maps"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/scan"
	"bridge/core/internal/subqueue"
	"bridge/core/internal/turns"
)

// groupSlots bounds the memory for message groups. Groups that share a slot share a consumer.
const groupSlots = 1 << 14

var groupSeed = maphash.MakeSeed()

// GroupSlot returns a message's entrylist.Entry.Group.
func GroupSlot(m *message.Message) uint16 {
	if m.Group == "" {
		return 0
	}
	return uint16(1 + maphash.String(groupSeed, m.Group)%groupSlots)
}

// A Member is a consumer of type C, as its queue's router knows it. Set its exported fields before it is added.
type Member[C any] struct {
	Consumer  *C
	Selector  policy.Selector // nil takes all
	Exclusive bool            // The first such member gets everything.
	Sole      bool            // It admits no other member.

	searching bool // One of its searches waits for the searcher.
	hasGroups bool
	seat      turns.Seat[*Member[C]]
	searches  map[*subqueue.Subqueue]*search[C]
}

// SetPriority comes before the member is added. It is offered nothing while one with a higher priority has room.
func (k *Member[C]) SetPriority(priority int) { k.seat.Priority = priority }

// Searching reports whether the member must wait for the searcher before it is offered anything.
func (k *Member[C]) Searching() bool { return k.searching }

func (k *Member[C]) outranks(other *Member[C]) bool {
	if k.Exclusive != other.Exclusive {
		return k.Exclusive
	}
	return k.seat.Priority > other.seat.Priority
}

// A Router picks among one queue's consumers. The zero Router has none.
type Router[C any] struct {
	members  []*Member[C] // exclusive ones first, then by falling priority, then by age
	line     turns.Line[*Member[C]]
	groups   map[uint16]*Member[C]
	picky    map[*Member[C]]struct{} // those that have a search
	searcher *searcher[C]            // nil unless a search is waiting
	purges   []*scan.Purge
}

// Len returns the number of members.
func (r *Router[C]) Len() int { return len(r.members) }

// Head returns the member that outranks all others. There must be one.
func (r *Router[C]) Head() *Member[C] { return r.members[0] }

// Consumers returns those of the members, in order of rank.
func (r *Router[C]) Consumers() []*C {
	all := make([]*C, len(r.members))
	for i, k := range r.members {
		all[i] = k.Consumer
	}
	return all
}

// Admits reports whether k may be added, which it may not if it or another member must be the sole one.
func (r *Router[C]) Admits(k *Member[C]) bool {
	return len(r.members) == 0 || !k.Sole && !r.members[0].Sole
}

// Add puts a new member in turn.
func (r *Router[C]) Add(k *Member[C]) {
	k.seat.Member = k
	at := len(r.members)
	for at > 0 && k.outranks(r.members[at-1]) {
		at--
	}
	r.members = slices.Insert(r.members, at, k)
	r.line.Join(&k.seat)
}

// Remove ends the offers to k, and frees its groups for the others. It reports whether k was a member.
func (r *Router[C]) Remove(k *Member[C]) bool {
	delete(r.picky, k)
	k.searches = nil
	at := slices.Index(r.members, k)
	if at < 0 {
		return false
	}
	r.members = slices.Delete(r.members, at, at+1)
	r.line.Leave(&k.seat)
	if k.hasGroups {
		maps.DeleteFunc(r.groups, func(_ uint16, owner *Member[C]) bool { return owner == k })
	}
	if k.hasGroups || at == 0 { // The next may now be the only one that some messages are offered to.
		r.rewindGroups()
	}
	return true
}

// ClaimGroup gives k the group of a message that it has taken, unless another member has that.
func (r *Router[C]) ClaimGroup(k *Member[C], slot uint16) {
	if r.groups == nil {
		r.groups = make(map[uint16]*Member[C])
	}
	if r.groups[slot] == nil {
		r.groups[slot], k.hasGroups = k, true
	}
}

// A Result is what a member has made of its turn.
type Result uint8

// The results.
const (
	Took       Result = iota
	WantsNone         // of the messages that it may have now
	CannotTake        // It has no room, or its search goes on. It stays out of turn until Wake.
)

// Next returns the member whose turn it is, or nil. Follow it with Offered.
func (r *Router[C]) Next() *Member[C] {
	if seat := r.line.First(); seat != nil {
		return seat.Member
	}
	return nil
}

// Direct returns the member that First and Next would give an entry to if no other were ready, without the entry
// being in a subqueue. It returns nil if that takes a search, or if there is none. exclusive is as in Look.
func (r *Router[C]) Direct(c subqueue.Class, en *entrylist.Entry, exclusive bool) *Member[C] {
	if len(r.purges) > 0 || en.Flags.Has(entrylist.Grouped) || len(r.members) > 1 && (exclusive || reservesForHead(c)) {
		return nil
	}
	r.line.WakeIdle()
	if k := r.Next(); k != nil && k.Selector == nil && !k.searching {
		return k
	}
	return nil
}

// reservesForHead reports whether a topic's rule gives the messages of a class to the first member alone.
func reservesForHead(c subqueue.Class) bool {
	return c.Rule != nil && policy.Or(c.Rule.Router, policy.RoundRobin) == policy.Exclusive
}

// Offered ends a member's turn.
func (r *Router[C]) Offered(k *Member[C], result Result) {
	switch result {
	case Took:
		r.line.Served(&k.seat)
	case WantsNone:
		r.line.Idle(&k.seat)
	case CannotTake:
		r.line.Park(&k.seat)
	}
}

// Wake puts k back in turn. Call it when k may have room for another message.
func (r *Router[C]) Wake(k *Member[C]) { r.line.Wake(&k.seat) }

// WakeIdle puts those back in turn that wanted none of the messages.
func (r *Router[C]) WakeIdle() { r.line.WakeIdle() }

// Notice tells the members of an entry that has become ready.
func (r *Router[C]) Notice(l *subqueue.Subqueue, en *entrylist.Entry) {
	if en.ID <= l.Passed {
		for k := range r.picky {
			if s := k.searches[l]; s != nil {
				s.Revisit(en.ID)
			}
		}
	}
	owner := r.groups[en.Group]
	if owner == nil || owner.Selector != nil {
		r.line.WakeIdle()
		return
	}
	r.Wake(owner)
	r.Wake(r.members[0]) // A topic's rule may give it the message, whatever its group.
}

// BeginPurge keeps from the members what a purge has yet to look at.
func (r *Router[C]) BeginPurge(p *scan.Purge) { r.purges = append(r.purges, p) }

// EndPurge reverses BeginPurge.
func (r *Router[C]) EndPurge(p *scan.Purge) {
	r.purges = slices.DeleteFunc(r.purges, func(other *scan.Purge) bool { return other == p })
	r.line.WakeIdle()
}
