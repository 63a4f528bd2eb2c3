package core

import (
	"cmp"
	"context"
	"sync"
	"time"

	"bridge/core/internal/capacity"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/subqueue"
	"bridge/core/operator"
)

// sweepStep is how many holds a sweep releases in one commit, so that it delays no confirmation for long.
const sweepStep = 8192

// Fence sets the fence at an id, because two messages can share a clock tick.
func (o localOperator) Fence(ctx context.Context, name, user string) (purged, unacked int64, err error) {
	b := o.broker
	q, err := b.existing(name)
	if err != nil {
		return 0, 0, err
	}
	if err := q.purgeArchived(ctx, operator.Unbounded(), nil); err != nil {
		return 0, 0, err
	}
	var letters *sync.WaitGroup
	var counted int64
	q.withLock(func(later *deferredWork) {
		q.suspended++
		q.fence = max(q.fence, b.ids.Last())
		q.purge = &operator.PurgeRecord{Time: time.Now(), User: user}
		q.saveLocked()
		purged = q.detachLocked(later)
		unacked, counted = q.usage.Count+q.pendingAcks, q.purged
		letters, q.pendingLetters = q.pendingLetters, nil
	})
	err = b.topology.recall(q)
	recalled := min(q.Stats().Purged-counted, unacked)
	err = cmp.Or(q.endFence(), err)
	if letters != nil {
		letters.Wait() // so that RemoveLetters finds the letters of all that died before the fence
	}
	return purged + recalled, unacked - recalled, err
}

// endFence lets the queue offer again, once what was removed cannot come back:
// after a crash it would otherwise be delivered behind later messages.
func (q *Queue) endFence() error {
	if q.kind.IsListed() {
		if err := q.broker.Sync(context.Background()); err != nil {
			return err
		}
	}
	q.withLock(q.resumeLocked)
	return nil
}

// detachLocked hands every waiting entry to a background sweep, and recalls those
// that wait in a send queue. It returns their number.
func (q *Queue) detachLocked(later *deferredWork) int64 {
	before := q.usage.Count
	q.usage = capacity.Usage{}
	if q.replays != nil {
		q.replays.EndAll()
		q.followReplaysLocked(later)
	}
	for d := range q.deliveriesLocked {
		recalled := d.pin == 0 && q.recallLocked(d, later)
		switch {
		case d.replayed != nil && recalled:
			d.replayed.Return()
		case d.replayed != nil:
		case recalled:
			en := d.takeEntry()
			q.broker.forget(q.id, &en, later)
		default:
			q.usage.AddEntry(d.class.Rule, &d.entry, +1)
			if d.ackPending {
				q.usage.AddSize(d.class.Rule, d.entry.Size, -1)
			}
		}
	}
	for _, d := range q.pinned {
		q.usage.AddEntry(d.class.Rule, &d.entry, +1)
	}
	if q.waiting.Len() > 0 {
		lists := q.waiting.Lists()
		q.broker.spawn(func(ctx context.Context) {
			for _, list := range lists {
				q.broker.sweep(ctx, q.id, list)
			}
		})
	}
	q.waiting = subqueue.Set{}
	q.held = heldMessages{}
	q.router.Rewind()
	purged := before - q.usage.Count
	q.purged += purged
	q.left.Fire()
	return purged
}

// sweep releases a list's entries. If it is cut short, the next start finds the rest behind the fence.
func (b *Broker) sweep(ctx context.Context, queue uint64, l *entrylist.List) {
	var later deferredWork
	for en := range l.Drain {
		b.forget(queue, &en, &later)
		if len(later.changes)+len(later.spooled) < sweepStep {
			continue
		}
		b.finish(&later)
		if b.disk.Sync(ctx) != nil {
			break
		}
	}
	b.finish(&later)
}
