package core

import (
	"context"
	"math"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/router"
	"bridge/core/internal/scan"
	"bridge/core/internal/subqueue"
)

// This file offers a queue's messages to its consumers, in the order that package router gives.

// dispatchLocked offers ready messages to the consumers in turn until all decline. q.mu is held.
// Every step that settles or stops ends in it.
func (q *Queue) dispatchLocked(later *deferredWork) {
	if q.replays == nil {
		q.offerAllLocked(later)
	} else {
		q.offerWithReplaysLocked(later)
	}
	if q.terms.CountsOnlyReady() {
		q.dropExcessLocked(nil, later)
	}
	if q.remote != nil {
		q.remote.reportLocked()
	}
	if q.unused != nil || q.router.Len() == 0 {
		q.noteUnusedLocked()
	}
}

func (q *Queue) offerAllLocked(later *deferredWork) {
	r := &q.router
	if r.Len() == 0 || q.suspended > 0 || !q.hasOffersLocked() && len(q.pinned) == 0 {
		return
	}
	if len(q.pinned) > 0 && !q.offerPinnedLocked(r.Head().Consumer, later) {
		return
	}
	if q.paused { // only now, since a pinned delivery is a handshake that has begun
		return
	}
	if q.recheck || q.replays != nil {
		r.WakeIdle()
		q.recheck = q.replays != nil
	}
	look := q.lookLocked()
	if look.Exclusive {
		for result := router.Took; result == router.Took && q.hasOffersLocked(); {
			result = q.offerLocked(r.Head().Consumer, &look, later)
		}
		return
	}
	for k := r.Next(); k != nil && q.hasOffersLocked(); k = r.Next() {
		r.Offered(k, q.offerLocked(k.Consumer, &look, later))
	}
}

func (q *Queue) hasOffersLocked() bool { return q.waiting.Ready() > 0 || q.replays != nil }

func (q *Queue) lookLocked() router.Look {
	return router.Look{Budget: workStep, Exclusive: q.policy.Router == Exclusive || q.router.Len() > 0 && q.router.Head().Exclusive}
}

// firstForLocked is router.Router.First, for the entries that no replay comes before.
func (q *Queue) firstForLocked(k *Consumer, look *router.Look) (from *subqueue.Subqueue, first entrylist.Entry, known bool) {
	look.UpTo = math.MaxUint64
	if owed := q.replays.Owing(); owed != nil {
		look.UpTo = owed.Position
	}
	return q.router.First((*searchedQueue)(q), &k.member, &q.waiting, look)
}

// offerLocked gives k the first message that it wants.
func (q *Queue) offerLocked(k *Consumer, look *router.Look, later *deferredWork) router.Result {
	if !k.hasCreditLocked() || k.member.Searching() {
		return router.CannotTake
	}
	from, first, known := q.firstForLocked(k, look)
	switch {
	case k.member.Searching():
		return router.CannotTake
	case !known:
		return router.WantsNone
	case from != nil:
	case q.replays.Owing() != nil && q.offerReplayedLocked(k, later):
		return router.Took
	default:
		return router.WantsNone
	}
	paced := q.startsSlowlyLocked(k, first.Flags)
	if paced {
		if at := k.slowStart.Next(later.time()); at != 0 {
			q.wakeAtLocked(at)
			q.recheck = true
			return router.WantsNone
		}
	}
	if !k.reserveLocked(first.Size, first.Flags) {
		return router.CannotTake
	}
	q.waiting.TakeReady(from, first.ID)
	if paced {
		k.slowStart.Take()
	}
	if first.Group != 0 {
		q.router.ClaimGroup(&k.member, first.Group)
	}
	k.client.deliver(newDeliveryLocked(q, k, from.Class, first), later)
	return router.Took
}

// passOnLocked gives a new entry straight to a consumer, if dispatchLocked would do the same at once.
// That spares a queue whose consumers keep up the work of putting each message in line.
func (q *Queue) passOnLocked(c subqueue.Class, en *entrylist.Entry, later *deferredWork) bool {
	if q.hasOffersLocked() || q.suspended > 0 || q.paused || len(q.pinned) > 0 {
		return false
	}
	member := q.router.Direct(c, en, q.lookLocked().Exclusive)
	if member == nil {
		return false
	}
	k := member.Consumer
	if !k.hasCreditLocked() || q.startsSlowlyLocked(k, en.Flags) || !k.reserveLocked(en.Size, en.Flags) {
		return false
	}
	q.router.Offered(member, router.Took)
	q.expireAtLocked(en.Deadline)
	k.client.deliver(newDeliveryLocked(q, k, c, *en), later)
	return true
}

// startsSlowlyLocked reports whether an entry counts towards k's slow start. In a backlog a
// non-persistent one does not, since a topic's subscriber wants it now or not at all.
// Nor does any in an exclusive queue, which no other client could take over.
func (q *Queue) startsSlowlyLocked(k *Consumer, flags entrylist.Flags) bool {
	return !k.slowStart.Over() && !k.needsAck(flags.Guarantee()) &&
		(q.kind == kind.Named && !q.endsWithItsClient() || q.kind == kind.Backlog && flags.Guarantee() > AtMostOnce)
}

// addConsumerLocked starts the offers to k. One that pulls stands among the stopped consumers from the start.
func (q *Queue) addConsumerLocked(k *Consumer) {
	if k.terms.pull {
		q.stopped = append(q.stopped, k)
	} else {
		q.router.Add(&k.member)
	}
}

// holdersLocked returns the consumers that may hold deliveries.
func (q *Queue) holdersLocked() []*Consumer { return append(q.router.Consumers(), q.stopped...) }

// deliveriesLocked visits every delivery that a consumer holds. The visitor may end the one it is given.
func (q *Queue) deliveriesLocked(yield func(*Delivery) bool) {
	for _, k := range q.holdersLocked() {
		for d := range k.held.all {
			if !yield(d) {
				return
			}
		}
	}
}

// A searchedQueue is a Queue as a router.Queue.
type searchedQueue Queue

func (s *searchedQueue) StartSearcher() { s.broker.spawn((*Queue)(s).continueSearches) }

func (s *searchedQueue) PurgeAhead(p *scan.Purge, id uint64) bool {
	q := (*Queue)(s)
	if p.DryRun || p.Limit-p.Removed < q.usage.Count {
		return false
	}
	q.purgeLocked(p, id)
	return true
}

// continueSearches reads from disk for the searches that wait, outside the queue's lock.
func (q *Queue) continueSearches(ctx context.Context) {
	for ctx.Err() == nil {
		q.mu.Lock()
		step := q.router.NextStep()
		q.mu.Unlock()
		if step == nil {
			return
		}
		_ = q.broker.disk.Loader.Load(step.Entries) // What cannot be read stays nil.
		step.Judge()
		for more := true; more; {
			q.withLock(func(later *deferredWork) {
				more = q.router.Resume(step)
				q.dispatchLocked(later)
			})
		}
	}
}
