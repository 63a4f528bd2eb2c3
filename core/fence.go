package core

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"bridge/core/internal/entrylist"
)

// sweepStep is how many holds a sweep releases in one commit, so that it delays no confirmation for long.
const sweepStep = 8192

// A PurgeRecord says who last purged a queue, and when.
type PurgeRecord struct {
	Time time.Time `json:"time"`
	User string    `json:"user,omitempty"`
}

// Fence sets the fence at an id, because two messages can share a clock tick.
func (o localOperator) Fence(ctx context.Context, name, user string) (purged, unacked int64, err error) {
	b := o.broker
	q, err := b.existing(name)
	if err != nil {
		return 0, 0, err
	}
	if err := q.purgeArchived(ctx, Unbounded(), nil); err != nil {
		return 0, 0, err
	}
	var letters *sync.WaitGroup
	var counted int64
	q.withLock(func(later *deferredWork) {
		q.purging++
		q.fence = max(q.fence, b.ids.Load())
		q.purge = &PurgeRecord{Time: time.Now(), User: user}
		q.saveLocked()
		purged = q.detachLocked(later)
		unacked, counted = q.usage.total.count+q.pendingAcks, q.purged
		letters, q.pendingLetters = q.pendingLetters, nil
	})
	err = b.topology.recall(q)
	recalled := min(q.Stats().Purged-counted, unacked)
	err = cmp.Or(q.endPurge(true), err)
	if letters != nil {
		letters.Wait() // so that RemoveLetters finds the letters of all that died before the fence
	}
	return purged + recalled, unacked - recalled, err
}

// endPurge lets the queue offer again, once what was removed cannot come back:
// after a crash it would otherwise be delivered behind later messages.
func (q *Queue) endPurge(removed bool) error {
	if removed && q.isNamed() {
		if err := q.broker.Sync(context.Background()); err != nil {
			return err
		}
	}
	q.withLock(func(later *deferredWork) {
		q.purging--
		q.dispatchLocked(later)
	})
	return nil
}

// detachLocked hands every waiting entry to a background sweep, and recalls those
// that wait in a send queue. It returns their number.
func (q *Queue) detachLocked(later *deferredWork) int64 {
	before := q.usage.total.count
	q.usage = queueUsage{}
	q.cancelReplaysLocked(later)
	for d := range q.deliveriesLocked {
		recalled := d.pin == 0 && q.recallLocked(d, later)
		switch {
		case d.replayed != nil && recalled:
			d.replayed.returnLocked(later)
		case d.replayed != nil:
		case recalled:
			en := d.takeEntry()
			q.broker.forget(q.id, &en, later)
		default:
			q.usage.add(d.class.rule, &d.entry, +1)
			if d.ackPending {
				q.usage.addSize(d.class.rule, d.entry.Size, -1)
			}
		}
	}
	for _, d := range q.pinned {
		q.usage.add(d.class.rule, &d.entry, +1)
	}
	if subqueues := q.subqueues; q.ready+q.delayed+q.held.count > 0 {
		q.broker.spawn(func(ctx context.Context) {
			for _, l := range subqueues {
				for _, list := range l.lists() {
					q.broker.sweep(ctx, q.id, list)
				}
			}
		})
	}
	q.subqueues, q.dues, q.ready, q.delayed = nil, nil, 0, 0
	q.held = heldMessages{retrying: q.held.retrying}
	q.router.rewind()
	purged := before - q.usage.total.count
	q.purged += purged
	q.left.Fire()
	return purged
}

// sweep releases a list's entries. If it is cut short, the next start finds the rest behind the fence.
func (b *Broker) sweep(ctx context.Context, queue uint64, l *entrylist.List) {
	var later deferredWork
	l.Drain(func(entries []entrylist.Entry) bool {
		for i := range entries {
			b.forget(queue, &entries[i], &later)
		}
		if len(later.changes)+len(later.spooled) < sweepStep {
			return true
		}
		b.finish(&later)
		return b.store.Sync(ctx) == nil && b.temp.Sync(ctx) == nil && ctx.Err() == nil
	})
	b.finish(&later)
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

// remove looks only at entries that have all of the flags. A nil match takes them all, and reads none.
// For a history or a room's log, the caller syncs.
func (q *Queue) remove(ctx context.Context, scope Scope, required entrylist.Flags, match Selector) (removed int64, err error) {
	// Offers stop meanwhile: a message could otherwise slip out before its turn is looked at.
	q.withLock(func(later *deferredWork) {
		q.purging++
		for _, k := range q.router.consumers {
			q.recallAllLocked(k, later)
		}
	})
	unreached := q.broker.topology.recall(q)
	defer func() { err = cmp.Or(err, q.endPurge(removed > 0 && !scope.DryRun), unreached) }()
	for page := range q.pages(0) {
		if removed == scope.Limit || page[0].ID > scope.UpTo {
			break
		}
		page = slices.DeleteFunc(page, func(en entrylist.Entry) bool { return en.Flags&required != required || en.ID > scope.UpTo })
		doomed := q.matching(page, match)
		q.withLock(func(later *deferredWork) {
			for _, id := range doomed {
				if removed < scope.Limit && (scope.DryRun || q.purgeOneLocked(id, later)) {
					removed++
				}
			}
		})
		q.broker.pace(ctx)
		if ctx.Err() != nil {
			return removed, context.Cause(ctx)
		}
	}
	return removed, nil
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
		removed, err := q.remove(ctx, scope.after(total), entrylist.Letter, func(m *Message) bool { return m.Death.Origin == origin })
		total += removed
		if err != nil {
			return total, err
		}
	}
	return total, b.Sync(ctx)
}
