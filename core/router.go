package core

import (
	"hash/maphash"
	"maps"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/turns"
)

// groupSlots bounds the memory for message groups. Groups that share a slot share a consumer.
const groupSlots = 1 << 14

var groupSeed = maphash.MakeSeed()

// A router picks among a queue's consumers. The queue's lock guards it.
type router struct {
	consumers []*Consumer // exclusive ones first, then by falling priority, then by age
	stopped   []*Consumer // no longer offered anything, but still holding deliveries
	line      turns.Line[*Consumer]
	groups    map[uint16]*Consumer
	picky     map[*Consumer]struct{} // those that have a search
	searcher  *searcher              // nil unless a search is waiting
	recheck   bool                   // an idle consumer waits for something other than a message
}

func (r *router) add(k *Consumer) {
	if k.options.Pull {
		r.stopped = append(r.stopped, k)
		return
	}
	at := len(r.consumers)
	for at > 0 && k.outranks(r.consumers[at-1]) {
		at--
	}
	r.consumers = slices.Insert(r.consumers, at, k)
	k.seat.Member, k.seat.Priority = k, k.options.Priority
	r.line.Join(&k.seat)
}

func (k *Consumer) outranks(other *Consumer) bool {
	if k.options.Exclusive != other.options.Exclusive {
		return k.options.Exclusive
	}
	return k.options.Priority > other.options.Priority
}

// excludes reports whether k cannot join, because it or another consumer must be the sole one.
func (r *router) excludes(k *Consumer) bool {
	return !k.options.Pull && len(r.consumers) > 0 && (k.options.Sole || r.consumers[0].options.Sole)
}

// stop ends the offers to k, and frees its groups for the others.
func (r *router) stop(k *Consumer) {
	delete(r.picky, k)
	k.searches = nil
	at := slices.Index(r.consumers, k)
	if at < 0 {
		return
	}
	r.consumers, r.stopped = slices.Delete(r.consumers, at, at+1), append(r.stopped, k)
	r.line.Leave(&k.seat)
	if k.hasGroups {
		maps.DeleteFunc(r.groups, func(_ uint16, owner *Consumer) bool { return owner == k })
	}
	if k.hasGroups || at == 0 { // The next may now be the only one that some messages are offered to.
		r.rewindGroups()
	}
}

// groupSlot returns a message's Entry.Group.
func groupSlot(m *Message) uint16 {
	if m.Group == "" {
		return 0
	}
	return uint16(1 + maphash.String(groupSeed, m.Group)%groupSlots)
}

func (r *router) claimGroup(k *Consumer, slot uint16) {
	if r.groups == nil {
		r.groups = make(map[uint16]*Consumer)
	}
	if r.groups[slot] == nil {
		r.groups[slot], k.hasGroups = k, true
	}
}

// wake puts k back in turn. Call it when k may have room for another message.
func (r *router) wake(k *Consumer) { r.line.Wake(&k.seat) }

// wakeFor puts the idle consumers back in turn that may want a message of that group.
func (r *router) wakeFor(slot uint16) {
	owner := r.groups[slot]
	if owner == nil || owner.selector != nil {
		r.line.WakeIdle()
		return
	}
	r.wake(owner)
	r.wake(r.consumers[0]) // A topic's rule may give it the message, whatever its group.
}

// dispatchLocked offers ready messages to the consumers in turn until all decline. q.mu is held.
// Every step that settles or stops ends in it, so here a remote queue reports.
func (q *Queue) dispatchLocked(later *deferredWork) {
	q.offerAllLocked(later)
	for q.replays != nil && q.advanceReplaysLocked(later) {
		q.offerAllLocked(later)
	}
	if q.terms.countsOnlyReady() {
		q.trimReadyLocked(later)
	}
	if q.remote != nil {
		q.remote.reportLocked()
	}
	if q.unused != nil || len(q.router.consumers) == 0 {
		q.noteUnusedLocked()
	}
}

func (q *Queue) offerAllLocked(later *deferredWork) {
	r := &q.router
	if len(r.consumers) == 0 || q.suspended > 0 {
		return
	}
	if len(q.pinned) > 0 && !q.offerPinnedLocked(r.consumers[0], later) {
		return
	}
	if q.paused { // only now, since a pinned delivery is a handshake that has begun
		return
	}
	if r.recheck || q.replays != nil {
		r.line.WakeIdle()
		r.recheck = q.replays != nil
	}
	budget := workStep
	if !q.exclusiveLocked() {
		q.offerInTurnLocked(&budget, later)
		return
	}
	for answer := took; answer == took && q.hasOffersLocked(); {
		answer = q.offerLocked(r.consumers[0], &budget, later)
	}
}

func (q *Queue) hasOffersLocked() bool { return q.ready > 0 || q.replays != nil }

// An offerResult is what a consumer has made of its turn.
type offerResult uint8

const (
	took       offerResult = iota
	wantsNone              // of the messages that it may have now
	cannotTake             // it has no room, or its search goes on; the end of either wakes it
)

func (q *Queue) offerInTurnLocked(budget *int, later *deferredWork) {
	line := &q.router.line
	for seat := line.First(); seat != nil && q.hasOffersLocked(); seat = line.First() {
		switch q.offerLocked(seat.Member, budget, later) {
		case took:
			line.Served(seat)
		case wantsNone:
			line.Idle(seat)
		case cannotTake:
			line.Park(seat)
		}
	}
}

// exclusiveLocked reports whether the first consumer gets everything.
func (q *Queue) exclusiveLocked() bool {
	return q.policy.Router == Exclusive || len(q.router.consumers) > 0 && q.router.consumers[0].options.Exclusive
}

// offerLocked gives k the first message that it wants.
func (q *Queue) offerLocked(k *Consumer, budget *int, later *deferredWork) offerResult {
	if !k.hasCreditLocked() || k.searching {
		return cannotTake
	}
	from, first, known := q.firstForLocked(k, budget)
	switch owed := q.owingLocked(); {
	case k.searching:
		return cannotTake
	case !known:
		return wantsNone
	case from != nil:
	case owed != nil && q.offerReplayedLocked(k, later):
		return took
	default:
		return wantsNone
	}
	paced := q.startsSlowlyLocked(k, first.Flags)
	if paced {
		if at := k.slowStart.Next(later.time()); at != 0 {
			q.wakeAtLocked(at)
			q.router.recheck = true
			return wantsNone
		}
	}
	if !k.client.reserve(k, first.Size, k.needsAck(first.Flags.Guarantee())) {
		return cannotTake
	}
	from.ready.Remove(first.ID)
	q.ready--
	if paced {
		k.slowStart.Take()
	}
	if first.Group != 0 {
		q.router.claimGroup(k, first.Group)
	}
	k.client.deliver(newDeliveryLocked(q, k, from.class, first), later)
	return took
}

// firstForLocked returns the ready entry that k should have next. The subqueue is nil if there
// is none, or if a replay comes first. Which it is may not be known until a search or a purge has gone further.
func (q *Queue) firstForLocked(k *Consumer, budget *int) (from *subqueue, first entrylist.Entry, known bool) {
	owed := q.owingLocked()
	for _, l := range q.subqueues {
		if from != nil && l.priority < from.priority {
			break
		}
		en, v := q.searchLocked(k, l, budget)
		if v == undecided {
			return nil, en, false
		}
		if v == wanted && (from == nil || en.ID < first.ID) && (owed == nil || en.ID <= owed.Position) {
			from, first = l, en
		}
	}
	return from, first, true
}

// deliveriesLocked visits every delivery that a consumer holds. The visitor may end the one it is given.
func (q *Queue) deliveriesLocked(yield func(*Delivery) bool) {
	for _, k := range slices.Concat(q.router.consumers, q.router.stopped) {
		for d := range k.held.all {
			if !yield(d) {
				return
			}
		}
	}
}
