package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"bridge/core/internal/entrylist"
)

// A scanningPurge reads through a queue, oldest first, and removes some of its messages. The consumers go on meanwhile,
// but get no message that it has yet to reach unless it would leave that. The queue's lock guards what changes.
type scanningPurge struct {
	Scope
	required entrylist.Flags // it looks only at entries that have all of these
	match    Selector        // nil takes them all, and reads none

	reached uint64
	removed int64
	cut     *cut // set once it is known, and stored, which entries are left to remove
}

func (o localOperator) Remove(ctx context.Context, name, user, selector string, scope Scope) (purged, unacked int64, err error) {
	match, err := o.broker.Selector(selector)
	if err != nil {
		return 0, 0, err
	}
	q, err := o.broker.existing(name)
	if err != nil {
		return 0, 0, err
	}
	if !scope.DryRun {
		if err := q.purgeArchived(ctx, scope, match); err != nil {
			return 0, 0, err
		}
		q.mu.Lock()
		q.purge = &PurgeRecord{Time: time.Now(), User: user}
		q.saveLocked()
		q.mu.Unlock()
	}
	purged, err = q.remove(ctx, scope, 0, match)
	return purged, q.Stats().Unacked, err
}

func (o localOperator) RemoveLetters(ctx context.Context, origin Address, scope Scope) (int64, error) {
	b := o.broker
	scope.UpTo = b.ids.Load()
	var total int64
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		letters := q.usage.letters
		q.mu.Unlock()
		if letters == 0 {
			continue
		}
		removed, err := q.remove(ctx, scope.after(total), entrylist.Letter, func(m *Message) bool { return m.Death != nil && m.Death.Origin == origin })
		total += removed
		if err != nil {
			return total, err
		}
	}
	return total, b.Sync(ctx)
}

// remove runs a scanningPurge. For a history or a room's log, the caller syncs.
func (q *Queue) remove(ctx context.Context, scope Scope, required entrylist.Flags, match Selector) (removed int64, err error) {
	// Offers stop until what waits in send queues is back, here and in other partitions, where the purge can see it.
	q.withLock(func(later *deferredWork) {
		q.suspended++
		for _, k := range q.router.consumers {
			q.recallAllLocked(k, later)
		}
	})
	unreached := q.broker.topology.recall(q)
	p := &scanningPurge{Scope: scope, required: required, match: match}
	q.withLock(func(later *deferredWork) {
		p.UpTo = min(p.UpTo, q.broker.ids.Load())
		q.purges = append(q.purges, p)
		q.cutIfPossibleLocked(p)
		q.resumeLocked(later)
	})
	err = q.runPurge(ctx, p)
	if p.removed > 0 && !p.DryRun && q.isNamed() {
		err = cmp.Or(err, q.broker.Sync(context.Background()))
	}
	return p.removed, cmp.Or(err, unreached)
}

// runPurge takes one of q.purges to its end.
func (q *Queue) runPurge(ctx context.Context, p *scanningPurge) (err error) {
	var synced int64
	for page := range q.pages(p.reached) {
		last := page[len(page)-1].ID
		doomed := q.matching(slices.DeleteFunc(page, func(en entrylist.Entry) bool { return !p.covers(&en) }), p.match)
		var removed int64
		q.withLock(func(later *deferredWork) {
			q.purgeLocked(p, doomed...)
			p.reached, removed = last, p.removed
			q.cutIfPossibleLocked(p)
			q.router.line.WakeIdle()
			q.dispatchLocked(later)
		})
		if removed == p.Limit || last >= p.UpTo {
			break
		}
		if p.cut != nil {
			ctx = q.broker.tasks.Context() // Later messages may have gone out, so it is too late to cancel.
		}
		err = context.Cause(ctx)
		if err == nil && removed-synced >= sweepStep && !p.DryRun {
			synced, err = removed, q.broker.syncBoth(ctx)
		}
		if err != nil {
			break
		}
	}
	if err != nil && p.cut != nil {
		return err // The next start finishes it.
	}
	q.withLock(func(later *deferredWork) {
		q.purges = slices.DeleteFunc(q.purges, func(other *scanningPurge) bool { return other == p })
		q.router.line.WakeIdle()
		q.dispatchLocked(later)
	})
	q.broker.forgetCut(p.cut)
	return err
}

// covers reports whether the purge takes an entry if its message matches.
func (p *scanningPurge) covers(en *entrylist.Entry) bool {
	if p.cut != nil {
		_, in := p.cut.Run(en.ID)
		return in
	}
	return en.Flags&p.required == p.required && en.ID <= p.UpTo
}

// clearPurgesLocked decides whether the purges under way let an entry go out. A purge with no limit
// takes the entry there and then. Any other must take the oldest first, so the consumer waits for it.
func (q *Queue) clearPurgesLocked(s *search, en *entrylist.Entry) verdict {
	for _, p := range q.purges {
		if en.ID <= p.reached || !p.covers(en) {
			continue
		}
		switch q.applyLocked(s, &p.match, en) {
		case unwanted:
		case wanted:
			if p.DryRun || p.Limit-p.removed < q.usage.total.count {
				return undecided
			}
			q.purgeLocked(p, en.ID)
			return unwanted
		case undecided:
			return undecided
		}
	}
	return wanted
}

// purgeLocked removes those entries that are still waiting, within the purge's limit. ids are in order.
func (q *Queue) purgeLocked(p *scanningPurge, ids ...uint64) {
	var releases deferredWork
	for _, id := range ids {
		if p.removed < p.Limit && (p.DryRun || q.purgeOneLocked(id, &releases)) {
			p.removed++
		}
	}
	q.broker.writeChanges(&releases)
	if releases.seq != 0 && p.cut == nil {
		q.holdBackLocked(ids[0], releases.seq)
	}
}

// matching returns the ids of the entries whose messages match, or of all if match is nil.
func (q *Queue) matching(entries []entrylist.Entry, match Selector) (ids []uint64) {
	if match == nil {
		for _, en := range entries {
			ids = append(ids, en.ID)
		}
		return ids
	}
	for en, err := range q.broker.loaded(entries) {
		if err != nil {
			q.broker.log.Error("a purge cannot read a message, and leaves it", "queue", q.name, "error", err)
		} else if match(en.Message) {
			ids = append(ids, en.ID)
		}
	}
	return ids
}

// purgeOneLocked reports whether the entry was still waiting.
func (q *Queue) purgeOneLocked(id uint64, later *deferredWork) bool {
	c, en, ok := q.takeLocked(id)
	if ok {
		q.purged++
		q.discardLocked(c, &en, later)
	}
	return ok
}
