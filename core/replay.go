package core

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
)

// replayKeyPrefix and a subscription's key name its replayRecord in the queue's table.
const replayKeyPrefix = "$replay/"

// A replay gives a new subscription its retained messages, a page at a time, as its
// consumer takes them. They go out through the subscriber's queue, but are not in
// it: they count against no capacity, and their bodies stay where they are retained.
//
// What entered the queue before the subscription goes first. What enters later waits
// until the replay has offered all, so no live message overtakes an older retained one.
//
// The queue's lock guards a replay.
type replay struct {
	replayRecord
	queue        *Queue
	subscription *subscription

	cursor   retainedCursor
	live     *liveTopics // nil in partition 0
	ready    []*replayed // oldest first
	unacked  int
	fetching bool
	ended    bool
}

// A replayRecord is what a durable queue stores of a replay.
type replayRecord struct {
	Position uint64 `json:"position"`       // the queue's entries with higher ids wait for the replay
	Settled  uint64 `json:"settled"`        // all retained messages up to this id are acked
	Sent     uint64 `json:"sent,omitempty"` // those up to this one may have gone out before a restart
	UpTo     uint64 `json:"up_to"`
}

// replayed is one retained message on its way. Its entry is the retained slot's, or
// else has the message, if that came from another partition.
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
func (b *Broker) beginReplay(s *subscription, later *deferredWork) *replay {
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
	r := &replay{queue: q, subscription: s, cursor: retainedCursor{Filter: s.Filter}, fetching: true}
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
	q.buffer.consumer.moveGate(gate, later)
}

// start reads the first page at once if it is r's turn. Outside partition 0 it must ask
// in any case, since the answer says which retained messages are older than the subscription.
func (r *replay) start(ctx context.Context) error {
	q, b := r.queue, r.queue.broker
	q.mu.Lock()
	cursor, first := r.cursor, !r.ended && q.replays.owing[0] == r
	q.mu.Unlock()
	var page []entrylist.Entry
	var err error
	switch {
	case first:
		page, err = r.read(ctx, &cursor)
	case !b.keepsTopics:
		_, err = r.ask(ctx, &cursor, 0)
	}
	if r.live != nil {
		b.retained.endWatch(r.live)
	}
	r.accept(cursor, page)
	return err
}

// fetch reads the next page in the background. It outlasts a failover of partition 0.
func (r *replay) fetch(ctx context.Context, cursor retainedCursor) {
	page, err := r.read(ctx, &cursor)
	if err != nil {
		select {
		case <-time.After(recheck):
		case <-ctx.Done():
		}
	}
	r.accept(cursor, page)
}

// read returns the next page, less what the subscription does not select.
func (r *replay) read(ctx context.Context, cursor *retainedCursor) ([]entrylist.Entry, error) {
	b, s := r.queue.broker, r.subscription
	if !b.keepsTopics {
		return r.ask(ctx, cursor, b.replayPageBytes())
	}
	page := b.retained.page(cursor, b.visibleTo(s))
	if s.selector == nil && s.SkipOrigin == "" {
		return page, nil
	}
	var selected []entrylist.Entry
	for en, err := range b.loaded(page) {
		if err != nil {
			b.log.Error("cannot read a retained message", "error", err)
		} else if s.selects(en.Message) {
			en.Message = nil // the writer loads it again, so that it takes no memory while it waits
			selected = append(selected, en)
		}
	}
	return selected, nil
}

func (b *Broker) visibleTo(s *subscription) func(topic string) bool {
	rules := b.rules.Load()
	return func(topic string) bool {
		return s.Trusted || rules.Allows(s.Identity, ActionSubscribe, TopicAddress(topic))
	}
}

// accept takes a page that was read up to cursor.
func (r *replay) accept(cursor retainedCursor, page []entrylist.Entry) {
	q := r.queue
	q.withLock(func(later *deferredWork) {
		r.fetching = false
		if r.ended {
			return
		}
		all := make([]replayed, len(page))
		for i, en := range page {
			if en.Message != nil && r.live.has(en.Message.To.Name) {
				continue
			}
			en.Flags = en.Flags&entrylist.Stored | entrylist.Flags(min(r.subscription.Guarantee, en.Flags.Guarantee())) | entrylist.Replayed
			if en.ID <= r.Sent {
				en.Flags |= entrylist.Delivered
			}
			if en.Message != nil {
				q.broker.memory.Hold(en.Message)
			}
			all[i] = replayed{r, en}
			r.ready = append(r.ready, &all[i])
		}
		r.cursor = cursor
		r.saveLocked()
		q.dispatchLocked(later)
	})
}

// owingLocked returns the replay that later messages wait for, if any.
func (q *Queue) owingLocked() *replay {
	if q.replays == nil || len(q.replays.owing) == 0 {
		return nil
	}
	return q.replays.owing[0]
}

// offerLocked gives k the next retained message, and reports whether it took one.
func (r *replay) offerLocked(k *Consumer, later *deferredWork) bool {
	for k.selector != nil && len(r.ready) > 0 && !r.wantsNextLocked(k, later) {
		r.ready[0].releaseLocked()
		r.ready = r.ready[1:]
	}
	if len(r.ready) == 0 {
		return false
	}
	next := r.ready[0]
	en := next.entry
	if !k.client.reserve(k, en.Size, k.needsAck(en.Flags.Guarantee())) {
		return false
	}
	r.ready = r.ready[1:]
	r.unacked++
	en.Message, en.Flags = nil, en.Flags&^entrylist.Stored // the record is the retained slot's
	if k.client.cluster.proxy != nil {
		en.ID = r.queue.broker.nextID() // a remote queue tells its messages apart by id, and orders them by it
	}
	d := newDeliveryLocked(r.queue, k, class{}, en)
	d.replayed = next
	k.client.deliver(d, later)
	return true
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

// advanceReplaysLocked asks for the first replay's next page, or passes the turn on, which it reports.
func (q *Queue) advanceReplaysLocked(later *deferredWork) (passed bool) {
	all := q.replays
	if len(all.owing) == 0 {
		return false
	}
	r := all.owing[0]
	switch {
	case len(r.ready) > 0 || r.fetching:
		return false
	case !r.cursor.Done:
		// Pages from another partition take memory, so while that is short each waits for the acks of the last.
		if len(q.router.consumers) > 0 && (r.unacked == 0 || q.broker.keepsTopics || q.broker.replayPageBytes() == pageBytes) {
			r.fetching = true
			cursor := r.cursor
			q.broker.spawn(func(ctx context.Context) { r.fetch(ctx, cursor) })
		}
		return false
	case r.unacked > 0 && q.remoteQueuesAreBehindLocked():
		q.wakeAtLocked(later.time().Add(expiryStep))
		return false
	}
	all.owing[0] = nil
	all.owing = all.owing[1:]
	q.moveGateLocked(later)
	if r.unacked == 0 {
		r.endLocked(later)
	}
	return true
}

// settleReplayedLocked ends the delivery of a retained message. If the outcome needs an entry, for its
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
		*o = oversized // the message is still retained, so its letter need not be kept at any cost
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
	switch {
	case r.ended:
	case r.unacked == 0 && len(r.ready) == 0 && r.cursor.Done:
		r.endLocked(later)
	case q.durable:
		q.replays.unsaved[r] = struct{}{}
		q.wakeAtLocked(later.time().Add(journal.LazyCommit))
	}
}

// endLocked ends a replay, whether it is complete or not. What is on the wire can still be settled.
func (r *replay) endLocked(later *deferredWork) {
	q, all := r.queue, r.queue.replays
	r.ended = true
	for _, m := range r.ready {
		m.releaseLocked()
	}
	r.ready = nil
	if at, found := r.find(all.owing); found {
		all.owing = slices.Delete(all.owing, at, at+1)
		q.moveGateLocked(later)
	}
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

func (q *Queue) saveReplaysLocked() {
	if q.replays != nil {
		for r := range q.replays.unsaved {
			r.saveLocked()
		}
	}
}

// saveLocked stores how far a durable queue's replay has come.
func (r *replay) saveLocked() {
	q := r.queue
	if !q.durable {
		return
	}
	delete(q.replays.unsaved, r)
	record := replayRecord{Position: r.Position, Settled: r.cursor.After, Sent: max(r.Sent, r.cursor.After), UpTo: r.cursor.UpTo}
	if len(r.ready) > 0 {
		record.Settled = r.ready[0].entry.ID - 1
	}
	if r.unacked > 0 {
		for d := range q.deliveriesLocked {
			if m := d.replayed; m != nil && m.replay == r {
				record.Settled = min(record.Settled, m.entry.ID-1)
			}
		}
	}
	q.table.change(replayKeyPrefix+r.subscription.Key, stateRecord("", record).Value)
}

// restoreReplays takes up the replays that a recovered queue had stored, and returns the highest id that they name.
func (q *Queue) restoreReplays() (highest uint64, err error) {
	for key, value := range q.table.All() {
		name, ok := strings.CutPrefix(key, replayKeyPrefix)
		if !ok {
			continue
		}
		r := &replay{queue: q, subscription: q.subscriber.subs[name]}
		if err := json.Unmarshal(value, &r.replayRecord); err != nil {
			return 0, fmt.Errorf("reading the stored record %.200q: %w", q.table.recordKey(key), err)
		}
		if r.subscription == nil || r.Position <= q.fence { // a crash came between two writes
			q.table.Delete(key)
			continue
		}
		r.cursor = retainedCursor{Filter: r.subscription.Filter, After: r.Settled, UpTo: r.UpTo}
		r.enlistLocked(nil)
		highest = max(highest, r.Position)
	}
	return highest, nil
}
