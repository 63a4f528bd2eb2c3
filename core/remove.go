package core

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/record"
	"bridge/core/internal/scan"
	"bridge/core/operator"
)

func (o localOperator) Remove(ctx context.Context, name, user, selector string, scope operator.Scope) (purged, unacked int64, err error) {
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
		q.purge = &operator.PurgeRecord{Time: time.Now(), User: user}
		q.saveLocked()
		q.mu.Unlock()
	}
	purged, err = q.remove(ctx, scope, 0, match)
	return purged, q.Stats().Unacked, err
}

func (o localOperator) RemoveLetters(ctx context.Context, origin Address, scope operator.Scope) (int64, error) {
	b := o.broker
	scope.UpTo = b.ids.Last()
	var total int64
	for q := range b.queues.All() {
		q.mu.Lock()
		letters := q.usage.Letters
		q.mu.Unlock()
		if letters == 0 {
			continue
		}
		removed, err := q.remove(ctx, scope.After(total), entrylist.Letter, func(m *Message) bool { return m.Death != nil && m.Death.Origin == origin })
		total += removed
		if err != nil {
			return total, err
		}
	}
	return total, b.Sync(ctx)
}

// remove runs a scan.Purge. For a history or a room's log, the caller syncs.
func (q *Queue) remove(ctx context.Context, scope operator.Scope, required entrylist.Flags, match Selector) (removed int64, err error) {
	// Offers stop until what waits in send queues is back, where the purge can see it.
	q.withLock(func(later *deferredWork) {
		q.suspended++
		for _, k := range q.router.Consumers() {
			q.recallAllLocked(k, later)
		}
	})
	unreached := q.broker.topology.recall(q)
	p := &scan.Purge{Scope: scope, Required: required, Match: match}
	q.withLock(func(later *deferredWork) {
		p.UpTo = min(p.UpTo, q.broker.ids.Last())
		q.router.BeginPurge(p)
		q.cutIfPossibleLocked(p)
		q.resumeLocked(later)
	})
	err = q.runPurge(ctx, p)
	if p.Removed > 0 && !p.DryRun && q.kind.IsListed() {
		err = cmp.Or(err, q.broker.Sync(context.Background()))
	}
	return p.Removed, cmp.Or(err, unreached)
}

// runPurge takes a purge that the router knows of to its end.
func (q *Queue) runPurge(ctx context.Context, p *scan.Purge) (err error) {
	var synced int64
	for page := range q.pages(p.Reached) {
		last := page[len(page)-1].ID
		doomed := q.matching(slices.DeleteFunc(page, func(en entrylist.Entry) bool { return !p.Covers(&en) }), p.Match)
		var removed int64
		q.withLock(func(later *deferredWork) {
			q.purgeLocked(p, doomed...)
			p.Reached, removed = last, p.Removed
			q.cutIfPossibleLocked(p)
			q.router.WakeIdle()
			q.dispatchLocked(later)
		})
		if removed == p.Limit || last >= p.UpTo {
			break
		}
		if p.Cut != nil {
			ctx = q.broker.tasks.Context() // Later messages may have gone out, so it is too late to cancel.
		}
		err = context.Cause(ctx)
		if err == nil && removed-synced >= sweepStep && !p.DryRun {
			synced, err = removed, q.broker.disk.Sync(ctx)
		}
		if err != nil {
			break
		}
	}
	if err != nil && p.Cut != nil {
		return err // The next start finishes it.
	}
	q.withLock(func(later *deferredWork) {
		q.router.EndPurge(p)
		q.dispatchLocked(later)
	})
	if p.Cut != nil {
		q.broker.cuts.Delete(p.Cut.Key)
	}
	return err
}

// purgeLocked removes those entries that are still waiting, within the purge's limit. ids are in order.
func (q *Queue) purgeLocked(p *scan.Purge, ids ...uint64) {
	var releases deferredWork
	for _, id := range ids {
		if p.Removed < p.Limit && (p.DryRun || q.purgeOneLocked(id, &releases)) {
			p.Removed++
		}
	}
	q.broker.writeChanges(&releases)
	if releases.seq != 0 && p.Cut == nil {
		q.redelivery.HoldBack(ids[0], releases.seq, q.broker.store.IsSynced)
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
	for en, err := range q.broker.disk.Loader.Each(entries) {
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
	c, en, ok := q.waiting.Take(id)
	if ok {
		q.purged++
		q.discardLocked(c, &en, later)
	}
	return ok
}

// cutIfPossibleLocked gives a purge its cut, unless it has one or cannot have one.
func (q *Queue) cutIfPossibleLocked(p *scan.Purge) {
	// A message on its way to a dead store must be spared too, and is in no list.
	if !p.NeedsCut() || q.leaving+q.retrying > 0 {
		return
	}
	var spared []uint64
	for d := range q.deliveriesLocked {
		if d.replayed == nil {
			spared = append(spared, d.entry.ID)
		}
	}
	for _, d := range q.pinned {
		spared = append(spared, d.entry.ID)
	}
	c := &scan.Cut{Queue: q.name, Key: strconv.FormatUint(q.broker.ids.Next(), 10)}
	p.CutOff(c, q.waiting.Lists(), spared)
	if q.durable {
		q.broker.cuts.Put(c.Key, c.Record())
		q.redelivery.HoldBack(c.After, q.broker.store.Latest(), q.broker.store.IsSynced)
	}
}

// resumeCuts finishes the purges that a crash or a stop has interrupted. It is part of recovery.
func (b *Broker) resumeCuts() error {
	b.cuts = b.tables.Get(record.CutTable)
	for key, value := range b.cuts.All() {
		p, err := scan.Resume(key, value)
		if err != nil {
			return err
		}
		q := b.Queue(p.Cut.Queue) // If it is a new one of that name, its ids are all above the cut.
		if q == nil {
			b.cuts.Delete(key)
			continue
		}
		q.router.BeginPurge(p)
		b.spawn(func(ctx context.Context) { _ = q.runPurge(ctx, p) }) // It fails only if the broker stops or has failed.
	}
	return nil
}
