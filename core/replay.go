package core

import (
	"cmp"
	"context"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/wakeup"
)

// A replay gives a new subscription its retained messages, or else its topics' history, a page
// at a time, as its consumer takes them. They go out through the subscriber's queue, but are
// not in it: they count against no capacity, and are not written again.
//
// What entered the queue before the subscription goes first. What enters later waits
// until the replay has offered all, so no live message overtakes an older one.
// Replays take turns, but those of histories that follow one another share a turn, and are merged.
//
// The queue's lock guards a replay.
type replay struct {
	replayRecord
	queue        *Queue
	subscription *subscription

	cursor   replayCursor
	live     *liveTopics // nil in partition 0
	ready    []*replayed // oldest first
	unacked  int
	fetching bool
	ended    bool
	fetched  wakeup.Signal // fires with each page
	over     wakeup.Signal // fires when it ends
}

// A replayCursor walks the retained messages or the history under a filter, oldest first, a page at a time. It
// holds none of them, so one that is replaced or cleared before the cursor gets there is passed over.
type replayCursor struct {
	Filter string
	Since  Instant // if set, it walks the history from this time on
	After  uint64  // the last id that it has passed
	UpTo   uint64  // the last that it takes; the first page sets it if it is 0
	Wide   bool    // as in retained.Cursor
	Done   bool

	Began     uint64 // an id from when it first read the history; the first page sets it
	Overtaken bool   // the history has lost what comes next, and the subscriber has yet to be told
}

// replayed is one message on its way. Its entry is the retained slot's, or else
// has the message, if that came from a history or from another partition.
type replayed struct {
	replay *replay
	entry  entrylist.Entry
}

// replays are those of one queue.
type replays struct {
	byKey   map[string]*replay
	owing   []*replay // those that have more to offer, by position
	unsaved map[*replay]struct{}
}

// beginReplay holds back what is published from now on. Follow it with start or cancel.
// It returns nil if the subscriber has ended.
func (b *Broker) beginReplay(s *subscription, since Instant, later *deferredWork) *replay {
	b.topics.mu.Lock()
	q := s.owner.queue
	if q == nil && !s.owner.closed {
		q = s.owner.consumer.ownQueueLocked()
	}
	b.topics.mu.Unlock()
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return nil
	}
	q.cancelReplayLocked(s.Key, later)
	r := &replay{queue: q, subscription: s, cursor: replayCursor{Filter: s.Filter, Since: since}, fetching: true}
	r.Position = b.nextID()
	if b.keepsTopics {
		r.cursor.UpTo = r.Position
	}
	r.enlistLocked(later)
	r.saveLocked()
	return r
}

func (r *replay) enlistLocked(later *deferredWork) {
	q := r.queue
	if q.replays == nil {
		q.replays = &replays{byKey: make(map[string]*replay), unsaved: make(map[*replay]struct{})}
	}
	q.replays.byKey[r.subscription.Key] = r
	r.oweLocked(later)
}

// oweLocked puts r among the replays that have more to offer.
func (r *replay) oweLocked(later *deferredWork) {
	all := r.queue.replays
	if at, found := r.find(all.owing); !found {
		all.owing = slices.Insert(all.owing, at, r)
		r.queue.moveGateLocked(later)
	}
}

func (r *replay) stopOwingLocked(later *deferredWork) {
	all := r.queue.replays
	switch at, found := r.find(all.owing); {
	case !found:
		return
	case at == 0: // the rest need not move
		all.owing[0] = nil
		all.owing = all.owing[1:]
	default:
		all.owing = slices.Delete(all.owing, at, at+1)
	}
	r.queue.moveGateLocked(later)
}

func (r *replay) find(owing []*replay) (at int, found bool) {
	return slices.BinarySearchFunc(owing, r.Position, func(other *replay, position uint64) int { return cmp.Compare(other.Position, position) })
}

// moveGateLocked makes the messages that pass a listening consumer's queue by wait as those in it do.
func (q *Queue) moveGateLocked(later *deferredWork) {
	if q.buffer == nil {
		return
	}
	var gate uint64
	if q.replays != nil && len(q.replays.owing) > 0 {
		gate = q.replays.owing[0].Position
	}
	q.buffer.Owner.moveGate(gate, later)
}

// owingLocked returns the replay that later messages wait for, if any.
func (q *Queue) owingLocked() *replay {
	if q.replays == nil || len(q.replays.owing) == 0 {
		return nil
	}
	return q.replays.owing[0]
}

// turn returns the replays whose turn it is.
func (all *replays) turn() []*replay {
	n := slices.IndexFunc(all.owing, func(r *replay) bool { return r.cursor.Since == 0 })
	if n < 0 {
		return all.owing
	}
	return all.owing[:max(n, 1)]
}

// offerReplayedLocked gives k the next message of the replays, and reports whether it took one.
func (q *Queue) offerReplayedLocked(k *Consumer, later *deferredWork) bool {
	r := q.nextReplayLocked(k, later)
	if len(r.ready) == 0 {
		return false
	}
	en := r.ready[0].entry
	if !k.client.reserve(k, en.Size, k.needsAck(en.Flags.Guarantee())) {
		return false
	}
	k.client.deliver(r.takeNextLocked(k, later), later)
	return true
}

// nextReplayLocked returns the replay that has the oldest message for k first on its page.
// If it has none there, k must wait for it. The queue has a replay that owes.
func (q *Queue) nextReplayLocked(k *Consumer, later *deferredWork) *replay {
	next := q.replays.owing[0]
	for _, r := range q.replays.turn() {
		for k.selector != nil && len(r.ready) > 0 && !r.wantsNextLocked(k, later) {
			r.dropNextLocked()
		}
		switch {
		case len(r.ready) == 0 && !r.cursor.Done:
			return r
		case len(r.ready) > 0 && (len(next.ready) == 0 || r.ready[0].precedes(next.ready[0])):
			next = r
		}
	}
	return next
}

// precedes puts the higher guarantee first, of a message that two replays have.
func (m *replayed) precedes(other *replayed) bool {
	a, b := &m.entry, &other.entry
	return a.ID < b.ID || a.ID == b.ID && a.Flags.Guarantee() > b.Flags.Guarantee()
}

func (r *replay) dropNextLocked() {
	r.ready[0].releaseLocked()
	r.ready = r.ready[1:]
}

// takeNextLocked returns the delivery of the next message to k. Like a live one, it comes once however many filters match it.
func (r *replay) takeNextLocked(k *Consumer, later *deferredWork) *Delivery {
	next := r.ready[0]
	en := next.entry
	r.ready = r.ready[1:]
	r.unacked++
	for _, other := range r.queue.replays.turn() {
		if len(other.ready) > 0 && other.ready[0].entry.ID == en.ID {
			other.dropNextLocked()
			other.saveSoonLocked(later)
		}
	}
	en.Message, en.Flags = nil, en.Flags&^entrylist.Stored // the record is the retained slot's
	if k.client.cluster.proxy != nil {
		en.ID = r.queue.broker.nextID() // a remote queue tells its messages apart by id, and orders them by it
	}
	d := newDeliveryLocked(r.queue, k, class{}, en)
	d.replayed = next
	return d
}

// wantsNextLocked reports whether k selects the next message. If not, a copy enters
// the queue, where another consumer can find it and where it holds nobody up.
func (r *replay) wantsNextLocked(k *Consumer, later *deferredWork) bool {
	q, next := r.queue, r.ready[0].entry
	next.Message, _ = q.broker.loadOne(next)
	if next.Message == nil || k.selects(next.Message) {
		return true
	}
	c, en := q.adoptLocked(next, later)
	q.placeLocked(c, en, 0, later)
	return false
}

// advanceReplaysLocked reports whether a replay has passed its turn on.
func (q *Queue) advanceReplaysLocked(later *deferredWork) (passed bool) {
	for _, r := range q.replays.turn() {
		if len(r.ready) == 0 && !r.fetching && r.advanceLocked(later) {
			return true
		}
	}
	return false
}

// advanceLocked follows a page that has all been offered. It reports whether the turn may have changed.
func (r *replay) advanceLocked(later *deferredWork) bool {
	q := r.queue
	switch {
	case len(q.router.consumers) == 0 && !r.cursor.Done:
		return false
	case r.cursor.Overtaken:
		gap := r.passGapLocked()
		for _, k := range slices.Clone(q.router.consumers) {
			q.stopLocked(k, later)
			q.broker.spawn(func(context.Context) { k.cancel(gap) })
		}
		return true
	case !r.cursor.Done:
		// A page that has its messages takes memory, so while that is short each waits for the acks of the last.
		onDisk := q.broker.keepsTopics && r.cursor.Since == 0
		if r.unacked == 0 || onDisk || q.broker.replayPageBytes() == pageBytes {
			r.beginFetchLocked()
		}
		return false
	case r.unacked > 0 && q.remoteQueuesAreBehindLocked():
		q.wakeAtLocked(later.time().Add(expiryStep))
		return false
	}
	r.stopOwingLocked(later)
	if r.unacked == 0 {
		r.endLocked(later)
	}
	return true
}

// passGapLocked returns what the subscriber must be told. If it comes back, it gets what the history has left.
func (r *replay) passGapLocked() error {
	r.cursor.Overtaken, r.cursor.Began = false, 0
	r.saveLocked()
	r.queue.broker.log.Warn("a history has moved past a replay", "filter", r.cursor.Filter, "subscriber", r.queue.name)
	return overtakenError{r.cursor.Filter}
}

// settleReplayedLocked ends the delivery of a replayed message. If the outcome needs an entry, for its
// retry or its letter, it gives d one, and reports that the caller must go on with that.
func (q *Queue) settleReplayedLocked(d *Delivery, o *outcome, later *deferredWork) (goOn bool) {
	m := d.replayed
	switch *o {
	case returned, interrupted:
		m.entry.Flags |= entrylist.Delivered
		fallthrough
	case unsent:
		m.returnLocked(later)
		return false
	case undeliverable:
		*o = oversized // the message is still retained or in its history, so its letter need not be kept at any cost
		fallthrough
	case requeued, rejected, oversized:
		en := m.entry
		en.Message, _ = q.broker.loadOne(en) // one that has been replaced needs neither
		goOn = en.Message != nil && !m.replay.ended
		if goOn {
			d.class, d.entry = q.adoptLocked(en, later)
		}
	}
	m.replay.unacked--
	m.releaseLocked()
	m.replay.progressLocked(later)
	return goOn
}

// adoptLocked enters a copy of a replayed message in the queue's accounts. The caller places or ends it.
func (q *Queue) adoptLocked(en entrylist.Entry, later *deferredWork) (class, entrylist.Entry) {
	b, m := q.broker, en.Message.Copy()
	stamp(m, later)
	m.ID = b.nextID()
	b.memory.Hold(m)
	en.ID, en.Message, en.Flags = m.ID, m, en.Flags&^entrylist.Stored
	c := class{rule: b.rules.Load().TopicRule(m.To.Name), priority: m.Priority}
	q.admitLocked(c, &en, later)
	return c, en
}

// returnLocked puts a message that was offered back in its place.
func (m *replayed) returnLocked(later *deferredWork) {
	r := m.replay
	r.unacked--
	if r.ended {
		m.releaseLocked()
		return
	}
	at, _ := slices.BinarySearchFunc(r.ready, m, func(a, b *replayed) int { return entrylist.ByID(a.entry, b.entry) })
	r.ready = slices.Insert(r.ready, at, m)
	r.oweLocked(later)
}

func (m *replayed) releaseLocked() {
	if m.entry.Message != nil {
		m.replay.queue.broker.memory.Release(m.entry.Message)
		m.entry.Message = nil
	}
}

// progressLocked notes that one more message is settled.
func (r *replay) progressLocked(later *deferredWork) {
	q := r.queue
	if q.buffer != nil {
		q.buffer.Progress()
	}
	switch {
	case r.ended:
	case r.unacked == 0 && len(r.ready) == 0 && r.cursor.Done:
		r.endLocked(later)
	default:
		r.saveSoonLocked(later)
	}
}

// endLocked ends a replay, whether it is complete or not. What is on the wire can still be settled.
func (r *replay) endLocked(later *deferredWork) {
	q, all := r.queue, r.queue.replays
	r.ended = true
	r.over.Fire()
	r.closeReader(r.cursor)
	for _, m := range r.ready {
		m.releaseLocked()
	}
	r.ready = nil
	r.stopOwingLocked(later)
	delete(all.unsaved, r)
	delete(all.byKey, r.subscription.Key)
	if len(all.byKey) == 0 {
		q.replays = nil
	}
	if q.durable {
		q.table.Delete(replayKeyPrefix + r.subscription.Key)
		later.await(q.broker.store.Latest())
	}
}

// cancelReplay ends the replay of the subscription with that key, if it has one.
func (q *Queue) cancelReplay(key string) {
	q.withLock(func(later *deferredWork) {
		if q.cancelReplayLocked(key, later) {
			q.dispatchLocked(later)
		}
	})
}

func (q *Queue) cancelReplayLocked(key string, later *deferredWork) (existed bool) {
	if q.replays == nil || q.replays.byKey[key] == nil {
		return false
	}
	q.replays.byKey[key].endLocked(later)
	return true
}

func (q *Queue) cancelReplaysLocked(later *deferredWork) {
	if all := q.replays; all != nil {
		all.owing = nil // all at once, rather than each from the middle
		q.moveGateLocked(later)
		for _, r := range all.byKey {
			r.endLocked(later)
		}
	}
}
