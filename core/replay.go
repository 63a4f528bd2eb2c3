package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/history"
	"bridge/core/internal/journal"
	"bridge/core/internal/replay"
	"bridge/core/internal/subqueue"
	"bridge/core/internal/subscription"
)

// This file sends a new subscription's retained messages or history through its subscriber's queue. Package replay has the rules.

// A queueReplay is a replay with the queue whose lock guards it.
type queueReplay struct {
	*replay.Replay
	queue *Queue
}

// beginReplay holds back what is published from now on. Follow it with start or cancelReplayLocked.
// It returns nil if the subscriber has ended.
func (b *Broker) beginReplay(owner *subscriber, s *subscription.Compiled, since Instant, later *deferredWork) *queueReplay {
	b.topics.Lock()
	q := owner.To.Queue
	if q == nil && !owner.ClosedLocked() {
		q = owner.To.Consumer.ownQueueLocked()
	}
	b.topics.Unlock()
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return nil
	}
	if q.replays == nil {
		var progress *Table
		if q.durable {
			progress = &q.table
		}
		q.replays = replay.NewSet(&b.memory, progress)
	}
	position := b.ids.Next()
	r := q.replays.Begin(s, position, replay.Cursor{Filter: s.Filter, Since: since, UpTo: b.lastReplayedID(position)})
	q.followReplaysLocked(later)
	return &queueReplay{r, q}
}

// cancelReplayLocked ends the replay of the subscription with that key, if it has one.
func (q *Queue) cancelReplayLocked(key string, later *deferredWork) {
	if r := q.replays.Get(key); r != nil {
		r.End()
		q.dispatchLocked(later)
	}
}

// followReplaysLocked acts on what has changed among the replays. It must come before the next offer.
func (q *Queue) followReplaysLocked(later *deferredWork) {
	if q.replays == nil {
		return
	}
	changes := q.replays.TakeChanges()
	if changes.GateMoved && q.buffer != nil { // The messages that pass a listening consumer's queue by must wait as those in it do.
		k := q.buffer.Owner
		later.startIf(k.client.sendQueue.MoveGate(&k.gate, changes.Gate), k.client)
	}
	for _, cursor := range changes.Ended {
		q.broker.histories.Close(cursor)
	}
	if len(changes.Ended) > 0 && q.durable {
		later.await(q.broker.store.Latest())
	}
	if changes.Unsaved {
		q.wakeAtLocked(later.time().Add(journal.LazyCommit))
	}
	if changes.Empty {
		q.replays = nil
	}
}

// offerWithReplaysLocked is offerAllLocked for a queue that has replays.
func (q *Queue) offerWithReplaysLocked(later *deferredWork) {
	for more := true; more; {
		q.followReplaysLocked(later)
		q.offerAllLocked(later)
		more = q.replays != nil && slices.ContainsFunc(q.replays.Turn(), func(r *replay.Replay) bool { return q.advanceLocked(r, later) })
	}
	q.followReplaysLocked(later)
}

// advanceLocked goes on with a replay whose page has all been offered. It reports whether the turn may have changed.
func (q *Queue) advanceLocked(r *replay.Replay, later *deferredWork) bool {
	switch {
	case r.Ready() > 0 || r.Fetching, q.router.Len() == 0 && !r.Cursor.Done:
		return false
	case r.Cursor.Overtaken:
		gap := q.passGapLocked(r)
		for _, k := range q.router.Consumers() {
			q.stopLocked(k, later)
			q.broker.spawn(func(context.Context) { k.cancel(gap) })
		}
		return true
	case !r.Cursor.Done:
		// While memory is short, a page that takes some waits for the acks of the last.
		if !r.HoldsMemory() || q.broker.histories.NextPageBytes() == history.PageBytes {
			q.beginFetchLocked(r)
		}
		return false
	case r.Unacked() > 0 && q.remoteQueuesAreBehindLocked():
		q.wakeAtLocked(later.time().Add(expiryStep))
		return false
	}
	r.PassTurn()
	return true
}

func (q *Queue) passGapLocked(r *replay.Replay) error {
	q.broker.log.Warn("a history has moved past a replay", "filter", r.Cursor.Filter, "subscriber", q.name)
	return r.PassGap()
}

// offerReplayedLocked gives k the next message of the replays, and reports whether it took one.
func (q *Queue) offerReplayedLocked(k *Consumer, later *deferredWork) bool {
	r := q.nextReplayLocked(k, later)
	if r.Ready() == 0 || !k.reserveLocked(r.Peek().Size, r.Peek().Flags) {
		return false
	}
	k.client.deliver(q.takeReplayedLocked(r, k), later)
	return true
}

// nextReplayLocked is replay.Set.Next for k. A copy of each message that k does not select
// enters the queue, where another consumer can find it and where it holds nobody up.
func (q *Queue) nextReplayLocked(k *Consumer, later *deferredWork) *replay.Replay {
	if k.member.Selector == nil {
		return q.replays.Next(nil)
	}
	return q.replays.Next(func(next entrylist.Entry) bool {
		next.Message, _ = q.broker.disk.Loader.One(next)
		if next.Message == nil || k.member.Selector(next.Message) {
			return true
		}
		c, en := q.adoptLocked(next, later)
		q.placeLocked(c, en, 0, later)
		return false
	})
}

// takeReplayedLocked returns the delivery of a replay's next message to k.
func (q *Queue) takeReplayedLocked(r *replay.Replay, k *Consumer) *Delivery {
	next := r.Take()
	en := next.Entry
	en.Message, en.Flags = nil, en.Flags&^entrylist.Stored // the record is the retained slot's
	en.ID = k.deliveryID(en.ID)
	d := newDeliveryLocked(q, k, subqueue.Class{}, en)
	d.replayed = next
	return d
}

// settleReplayedLocked ends the delivery of a replayed message. If the outcome needs an entry, for its
// retry or its letter, it gives d one, and reports that the caller must go on with that.
func (q *Queue) settleReplayedLocked(d *Delivery, o *outcome, later *deferredWork) (goOn bool) {
	it := d.replayed
	switch *o {
	case returned, interrupted:
		it.Entry.Flags |= entrylist.Delivered
		fallthrough
	case unsent:
		it.Return()
		return false
	case undeliverable:
		*o = oversized // the message is still retained or in its history, so its letter need not be kept at any cost
		fallthrough
	case requeued, rejected, oversized:
		en := it.Entry
		en.Message, _ = q.broker.disk.Loader.One(en) // one that has been replaced needs neither
		goOn = en.Message != nil && !it.Outdated()
		if goOn {
			d.class, d.entry = q.adoptLocked(en, later)
		}
	}
	it.Settle()
	if q.buffer != nil {
		q.buffer.Progress()
	}
	return goOn
}

// adoptLocked enters a copy of a replayed message in the queue's accounts. The caller places or ends it.
func (q *Queue) adoptLocked(en entrylist.Entry, later *deferredWork) (subqueue.Class, entrylist.Entry) {
	b, m := q.broker, en.Message.Copy()
	stamp(m, later)
	m.ID = b.ids.Next()
	b.memory.Hold(m)
	en.ID, en.Message, en.Flags = m.ID, m, en.Flags&^entrylist.Stored
	c := subqueue.Class{Rule: b.rules.Load().TopicRule(m.To.Name), Priority: m.Priority}
	q.admitLocked(c, &en, later)
	return c, en
}

// start reads the first page at once. The replay ends with the id upTo, or with its position for 0.
// Retained messages can wait for r's turn, but a history keeps what r needs only from its first page on.
func (r *queueReplay) start(ctx context.Context, upTo uint64) (err error) {
	q := r.queue
	q.mu.Lock()
	cursor, first := r.Cursor, q.replays.Owing() == r.Replay
	q.mu.Unlock()
	cursor.UpTo = cmp.Or(upTo, cursor.UpTo)
	var page []entrylist.Entry
	if first || cursor.Since != 0 {
		page, err = q.broker.topology.readPage(ctx, r.Subscription, &cursor)
	}
	r.accept(cursor, page)
	return err
}

// demandPageLocked returns what a consumer that pulls must wait for, or the gap that it must be told of.
func (q *Queue) demandPageLocked(r *replay.Replay) (fetched <-chan struct{}, gap error) {
	if r.Cursor.Overtaken {
		return nil, q.passGapLocked(r)
	}
	if !r.Fetching && !r.Cursor.Done {
		q.beginFetchLocked(r)
	}
	return r.Fetched.Next(), nil
}

// beginFetchLocked reads the next page in the background. If that fails, the page is empty, and is asked for again.
func (q *Queue) beginFetchLocked(r *replay.Replay) {
	r.Fetching = true
	cursor := r.Cursor
	q.broker.spawn(func(ctx context.Context) {
		page, err := q.broker.topology.readPage(ctx, r.Subscription, &cursor)
		if err != nil {
			select {
			case <-time.After(fault.Recheck):
			case <-ctx.Done():
			}
		}
		(&queueReplay{r, q}).accept(cursor, page)
	})
}

// accept takes a page that was read up to cursor.
func (r *queueReplay) accept(cursor replay.Cursor, page []entrylist.Entry) {
	q := r.queue
	q.withLock(func(later *deferredWork) {
		if r.Accept(cursor, page) {
			q.dispatchLocked(later)
		} else {
			q.broker.histories.Close(cursor)
		}
	})
}
