package core

import (
	"hash/maphash"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// groupSlots bounds the memory for message groups. Groups that share a slot share a consumer.
const groupSlots = 1 << 14

var groupSeed = maphash.MakeSeed()

// A router picks among a queue's consumers. The queue's lock guards it.
type router struct {
	consumers []*Consumer // exclusive ones first, then by falling priority, then by age
	stopped   []*Consumer // no longer offered anything, but still holding deliveries
	turn      int
	groups    map[uint16]*Consumer
	picky     bool // some consumer has passed over a message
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
	at := slices.Index(r.consumers, k)
	if at < 0 {
		return
	}
	r.consumers, r.stopped = slices.Delete(r.consumers, at, at+1), append(r.stopped, k)
	if at < r.turn {
		r.turn--
	}
	for slot, owner := range r.groups {
		if owner == k {
			delete(r.groups, slot)
			r.rewind()
		}
	}
}

// rewind makes every consumer look again at what it passed over.
func (r *router) rewind() {
	if r.picky {
		for _, k := range r.consumers {
			k.passed = nil
		}
		r.picky = false
	}
}

// reconsider makes every consumer look at an entry that entered a subqueue behind it.
func (r *router) reconsider(l *subqueue, id uint64) {
	if r.picky {
		for _, k := range r.consumers {
			if k.passed[l] >= id {
				k.passed[l] = id - 1
			}
		}
	}
}

// forget drops what the consumers remember of a subqueue that has ended.
func (r *router) forget(l *subqueue) {
	if r.picky {
		for _, k := range r.consumers {
			delete(k.passed, l)
		}
	}
}

func (r *router) passOver(k *Consumer, l *subqueue, id uint64) {
	if k.passed == nil {
		k.passed = make(map[*subqueue]uint64)
	}
	k.passed[l], r.picky = id, true
}

func groupSlot(m *Message) uint16 { return uint16(maphash.String(groupSeed, m.Group) % groupSlots) }

// wants reports whether m is for k: its selector takes it, and no other consumer
// has its group. If k is the sole one to be offered m, groups do not matter.
func (r *router) wants(k *Consumer, m *Message, sole bool) bool {
	if !k.selects(m) {
		return false
	}
	if m.Group == "" || sole {
		return true
	}
	owner := r.groups[groupSlot(m)]
	return owner == nil || owner == k || !owner.selects(m)
}

func (r *router) claimGroup(k *Consumer, m *Message) {
	if r.groups == nil {
		r.groups = make(map[uint16]*Consumer)
	}
	if slot := groupSlot(m); r.groups[slot] == nil {
		r.groups[slot] = k
	}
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
}

func (q *Queue) offerAllLocked(later *deferredWork) {
	r := &q.router
	consumers := r.consumers
	if len(consumers) == 0 || q.purging > 0 {
		return
	}
	if q.exclusiveLocked() {
		consumers = consumers[:1]
	}
	if len(q.pinned) > 0 && !q.offerPinnedLocked(consumers[0], later) {
		return
	}
	if q.paused { // only now, since a pinned delivery is a handshake that has begun
		return
	}
	budget := workStep
	for turn := &r.turn; ; turn = &consumers[0].turn {
		peers := countPeers(consumers)
		q.offerInTurnLocked(consumers[:peers], turn, &budget, later)
		consumers = consumers[peers:]
		if len(consumers) == 0 {
			break
		}
	}
	if budget <= 0 {
		q.wakeAtLocked(later.time()) // look further once others have had the lock
	}
}

// countPeers returns how many consumers have the priority of the first.
func countPeers(consumers []*Consumer) int {
	priority := consumers[0].options.Priority
	if consumers[len(consumers)-1].options.Priority == priority {
		return len(consumers)
	}
	return slices.IndexFunc(consumers, func(k *Consumer) bool { return k.options.Priority != priority })
}

func (q *Queue) offerInTurnLocked(consumers []*Consumer, turn, budget *int, later *deferredWork) {
	for declined := 0; (q.ready > 0 || q.replays != nil) && declined < len(consumers); declined++ {
		if *turn >= len(consumers) {
			*turn = 0
		}
		k := consumers[*turn]
		*turn++
		if q.offerLocked(k, budget, later) {
			declined = -1
		}
	}
}

// exclusiveLocked reports whether the first consumer gets everything.
func (q *Queue) exclusiveLocked() bool {
	return q.policy.Router == Exclusive || len(q.router.consumers) > 0 && q.router.consumers[0].options.Exclusive
}

// offerLocked gives k the first message that it wants, and reports whether it took one.
func (q *Queue) offerLocked(k *Consumer, budget *int, later *deferredWork) bool {
	if !k.hasCreditLocked() {
		return false
	}
	var from *subqueue
	var first entrylist.Entry
	owed := q.owingLocked()
	for _, l := range q.subqueues {
		if from != nil && l.priority < from.priority {
			break
		}
		en, ok := q.firstForLocked(k, l, budget)
		if !ok && *budget <= 0 {
			return false
		}
		if ok && (from == nil || en.ID < first.ID) && (owed == nil || en.ID <= owed.Position) {
			from, first = l, en
		}
	}
	if from == nil {
		return owed != nil && q.offerReplayedLocked(k, later)
	}
	paced := q.startsSlowlyLocked(k, first.Flags)
	if paced {
		if at := k.slowStart.Next(later.time()); at != 0 {
			q.wakeAtLocked(at)
			return false
		}
	}
	// first may hold a message that was loaded only to be looked at; the line's own entry stays paged out.
	if !k.client.reserve(k, first.Size, k.needsAck(first.Flags.Guarantee())) {
		return false
	}
	en, _ := from.ready.Remove(first.ID)
	q.ready--
	if paced {
		k.slowStart.Take()
	}
	if en.Flags.Has(entrylist.Grouped) && first.Message != nil {
		q.router.claimGroup(k, first.Message)
	}
	k.client.deliver(newDeliveryLocked(q, k, from.class, en), later)
	return true
}

// firstForLocked returns the first ready entry of a subqueue that k wants. Only a selector
// or a group makes it load a message, and that is the one read under a queue's lock.
func (q *Queue) firstForLocked(k *Consumer, l *subqueue, budget *int) (entrylist.Entry, bool) {
	reserved := l.rule != nil && policy.Or(l.rule.Router, RoundRobin) == Exclusive
	if l.ready.Len() == 0 || reserved && k != q.router.consumers[0] {
		return entrylist.Entry{}, false
	}
	var ahead readAhead
	for {
		en, ok := l.ready.After(k.passed[l])
		if !ok || k.selector == nil && !en.Flags.Has(entrylist.Grouped) {
			return en, ok
		}
		if *budget <= 0 {
			return entrylist.Entry{}, false
		}
		if en.Message == nil {
			en.Message = ahead.load(q.broker, &l.ready, en)
		}
		// A damaged message is offered, so that the writer reports it.
		if en.Message == nil || q.router.wants(k, en.Message, reserved || q.exclusiveLocked()) {
			return en, true
		}
		q.router.passOver(k, l, en.ID)
		*budget--
	}
}

// A readAhead loads the messages of a list that is being searched. A load costs much the same for one
// message as for many neighbours, so each takes four times as many as the last, and little is read in vain.
type readAhead struct {
	loaded []entrylist.Entry // those that the search has yet to reach
	length int               // of the last load
}

// load returns en's message, or nil if it is damaged. Each call must be for a later entry than the last.
func (r *readAhead) load(b *Broker, list *entrylist.List, en entrylist.Entry) *Message {
	for len(r.loaded) > 0 && r.loaded[0].ID < en.ID {
		r.loaded = r.loaded[1:]
	}
	if len(r.loaded) > 0 {
		return r.loaded[0].Message
	}
	r.length = min(max(4*r.length, 1), loadEntries)
	r.loaded = append(make([]entrylist.Entry, 0, r.length), en)
	for size := en.Size; len(r.loaded) < r.length; {
		next, ok := list.After(r.loaded[len(r.loaded)-1].ID)
		size += next.Size
		if !ok || size > loadBytes {
			break
		}
		r.loaded = append(r.loaded, next)
	}
	_ = b.load(r.loaded) // What cannot be read stays nil.
	return r.loaded[0].Message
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
