package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

type purgeRequest struct{ Queue, User, Selector string }

type purgeResult struct {
	Purged, Unacked int64
	Unreached       string // why some partition may not know of it yet
}

// pack keeps the counts, which an error would not carry to another partition.
func (r purgeResult) pack(err error) (purgeResult, error) {
	if errors.Is(err, ErrUnavailable) {
		r.Unreached, err = err.Error(), nil
	}
	return r, err
}

func (r purgeResult) unpack(err error) (purged, unacked int64, _ error) {
	if err == nil && r.Unreached != "" {
		err = remoteError{ErrUnavailable, r.Unreached}
	}
	return r.Purged, r.Unacked, err
}

// Fence purges every message of a queue that is not on the wire, syncs that, and returns how
// many it was and how many remain unacked. Its cost does not grow with the backlog.
// In a cluster it has reached every node's buffers by then, or the error names the partition that it has not.
func (b *Broker) Fence(ctx context.Context, queue, user string) (purged, unacked int64, err error) {
	r, err := fencing.ask(ctx, b, b.home(queue), purgeRequest{Queue: queue, User: user})
	return r.unpack(err)
}

// fenceHere sets the fence at an id, because two messages can share a clock tick.
func (b *Broker) fenceHere(from caller, request purgeRequest) (r purgeResult, err error) {
	q, err := b.existing(request.Queue)
	if err != nil {
		return r, err
	}
	var dying *sync.WaitGroup
	var counted int64
	q.withLock(func(later *deferredWork) {
		q.purging++
		q.fence = max(q.fence, b.ids.Load())
		q.purge = PurgeRecord{Time: time.Now(), User: request.User}
		q.saveLocked()
		r = purgeResult{Purged: q.detachLocked(later), Unacked: q.usage.total.count + q.pendingAcks}
		dying, q.pendingLetters, counted = q.pendingLetters, nil, q.purged
	})
	if b.cluster != nil {
		err = q.recallElsewhere()
		recalled := min(q.Stats().Purged-counted, r.Unacked)
		r.Purged, r.Unacked = r.Purged+recalled, r.Unacked-recalled
	}
	err = cmp.Or(q.endPurge(true), err)
	if dying != nil {
		dying.Wait() // so that RemoveLetters finds the letters of all that died before the fence
	}
	return r.pack(cmp.Or(err, b.awaitAllPartitions(from)))
}

// awaitAllPartitions waits until each partition has a connection again. Until then one that was cut off may
// serve its remote queues, though their proxies are gone.
func (b *Broker) awaitAllPartitions(ctx context.Context) error {
	if _, err := hearing.askAll(ctx, b, b.everyPartition(), false); err != nil {
		return fmt.Errorf("a consumer may still get what waited for it: %w", err)
	}
	return nil
}

// endPurge lets the queue offer again, once what was removed cannot come back:
// after a crash it would otherwise be delivered behind later messages.
func (q *Queue) endPurge(removed bool) error {
	if removed && !q.isArchive() {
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
	if lanes := q.subqueues; q.ready+q.delayed+q.held.count > 0 {
		q.broker.spawn(func(ctx context.Context) {
			for _, l := range lanes {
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

// Remove is Fence for the messages that match a selector. It reads the whole queue, which offers nothing meanwhile.
func (b *Broker) Remove(ctx context.Context, queue, selector string) (purged, unacked int64, err error) {
	r, err := removing.ask(ctx, b, b.home(queue), purgeRequest{Queue: queue, Selector: selector})
	return r.unpack(err)
}

func (b *Broker) removeHere(from caller, request purgeRequest) (r purgeResult, err error) {
	match, err := b.Selector(request.Selector)
	if err == nil && match == nil {
		err = fmt.Errorf("%w selector: it is empty", ErrInvalid)
	}
	if err != nil {
		return r, err
	}
	q, err := b.existing(request.Queue)
	if err != nil {
		return r, err
	}
	r.Purged, err = q.remove(from, 0, match)
	r.Unacked = q.Stats().Unacked
	return r.pack(cmp.Or(err, b.awaitAllPartitions(from)))
}

// remove looks only at entries that have all of the flags. For an archive, the caller syncs.
func (q *Queue) remove(ctx context.Context, required entrylist.Flags, match Selector) (removed int64, err error) {
	// Offers stop meanwhile: a message could otherwise slip out before its turn is looked at.
	q.withLock(func(later *deferredWork) {
		q.purging++
		for _, k := range q.router.consumers {
			q.recallAllLocked(k, later)
		}
	})
	unreached := q.recallElsewhere()
	defer func() { err = cmp.Or(err, q.endPurge(removed > 0), unreached) }()
	for page := range q.pages(0) {
		var doomed []uint64
		for en, err := range q.broker.loaded(slices.DeleteFunc(page, func(en entrylist.Entry) bool { return en.Flags&required != required })) {
			if err != nil {
				q.broker.log.Error("a purge cannot read a message, and leaves it", "queue", q.name, "error", err)
			} else if match(en.Message) {
				doomed = append(doomed, en.ID)
			}
		}
		q.withLock(func(later *deferredWork) {
			for _, id := range doomed {
				if q.purgeOneLocked(id, later) {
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

// purgeOneLocked reports whether the entry was still waiting.
func (q *Queue) purgeOneLocked(id uint64, later *deferredWork) bool {
	c, en, ok := q.takeLocked(id)
	if ok {
		q.purged++
		q.discardLocked(c, &en, later)
	}
	return ok
}

// RemoveLetters purges the dead letters that came from origin, in whichever
// queue or history they wait, syncs that, and returns their number.
func (b *Broker) RemoveLetters(ctx context.Context, origin Address) (total int64, err error) {
	if b.cluster != nil {
		// Some may be on their way.
		if _, err := syncing.askWithRetry(ctx, b, b.home(origin.Name), nothing{}); err != nil {
			return 0, fmt.Errorf("its dead letters may be left: %w", err)
		}
	}
	counts, err := removingLetters.askAll(ctx, b, b.everyPartition(), origin)
	for _, n := range counts {
		total += n
	}
	if err != nil {
		err = fmt.Errorf("its dead letters may be left: %w", err)
	}
	return total, err
}

func (b *Broker) removeLettersHere(ctx caller, origin Address) (int64, error) {
	last := b.ids.Load()
	var total int64
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		letters := q.usage.letters
		q.mu.Unlock()
		if letters == 0 {
			continue
		}
		removed, err := q.remove(ctx, entrylist.Letter, func(m *Message) bool { return m.ID <= last && m.Death.Origin == origin })
		total += removed
		if err != nil {
			return total, err
		}
	}
	return total, b.Sync(ctx)
}
