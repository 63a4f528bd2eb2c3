package core

import (
	"cmp"
	"context"
	"slices"
	"time"
)

func (j *journal) limit() int64 {
	if j == j.broker.store {
		return j.broker.Limits().Store
	}
	return j.broker.Limits().Temp
}

// backlogShare returns how much of a limit the backlogs that drop their oldest may fill together.
func backlogShare(limit int64) int64 { return limit / 4 * 3 }

// watchDisk starts shedding once a journal's file could hold too much of them.
func (b *Broker) watchDisk(j *journal) {
	if !exceeds(j.used(), backlogShare(j.limit())) || !j.shedding.CompareAndSwap(false, true) {
		return
	}
	b.spawn(func(ctx context.Context) {
		seen, start := j.synced.Load(), time.Now()
		if b.shed(j) {
			_ = j.sync(ctx) // a failure reaches everybody through Err
		} else {
			// Others fill the file. Looking again and again must not take more than a twentieth of a core.
			select {
			case <-time.After(max(time.Millisecond, 20*time.Since(start))):
			case <-ctx.Done():
			}
		}
		j.shedding.Store(false)
		if j.synced.Load() != seen {
			b.watchDisk(j)
		}
	})
}

type weighed struct {
	queue *Queue
	bytes int64
}

// shed makes the largest backlogs give up their oldest messages if together
// they exceed their share, and reports whether any did.
func (b *Broker) shed(j *journal) bool {
	var backlogs []weighed
	var theirs, others int64
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		if bytes := q.bytesIn(j); bytes > 0 && q.kind == backlogKind && q.policy.WhenFull == DropOldest {
			backlogs, theirs = append(backlogs, weighed{q, bytes}), theirs+bytes
		} else {
			others += bytes
		}
		q.mu.Unlock()
	}
	if theirs == 0 {
		return false
	}
	// The ledgers count a shared body once for each backlog, and know nothing of
	// half-empty pages. So take their part of the real bytes, but no more than the
	// others leave if their pages are wasteful, nor more than pages can waste: the
	// rest of the file is retained messages, state, or what a sweep has yet to reach.
	used := j.used()
	share := min(int64(float64(used)*float64(theirs)/float64(theirs+others)), used-others*4/3, theirs*3/2)
	excess := share - backlogShare(j.limit())
	if excess <= 0 {
		return false
	}
	excess += j.limit() / 64 // a little extra, so that this does not run for every message
	level := levelAfter(backlogs, int64(float64(excess)*float64(theirs)/float64(share)))
	shed := false
	for _, w := range backlogs {
		for at, more := new(spot), w.bytes > level; more; {
			w.queue.locked(func(e *errands) {
				before := w.queue.bytesIn(j)
				more = w.queue.shedStep(j, level, at, e)
				shed = shed || w.queue.bytesIn(j) < before
			})
		}
	}
	return shed
}

// levelAfter returns the size to which the largest backlogs must shrink to give up that many bytes.
func levelAfter(backlogs []weighed, bytes int64) int64 {
	slices.SortFunc(backlogs, func(a, b weighed) int { return cmp.Compare(b.bytes, a.bytes) })
	var sum, level int64
	for i, w := range backlogs {
		sum += w.bytes
		if level = (sum - bytes) / int64(i+1); i+1 == len(backlogs) || level >= backlogs[i+1].bytes {
			break
		}
	}
	return max(level, 0)
}

// bytesIn returns what the queue is expected to take of a journal's file. q.mu is held.
func (q *Queue) bytesIn(j *journal) int64 {
	if j == q.broker.store {
		return q.ledger.stored
	}
	return q.ledger.spooled
}

// shedStep drops some of the oldest messages in a journal's file, and reports whether it should go on. q.mu is held.
func (q *Queue) shedStep(j *journal, level int64, at *spot, e *errands) (more bool) {
	yields := func(rule *topicRule) bool { return rule == nil || or(rule.WhenFull, DropOldest) == DropOldest }
	for range workStep {
		en, ok := q.nextOldest(yields, at)
		if !ok || q.bytesIn(j) <= level {
			return false
		}
		if q.broker.journalOf(en.marks) == j {
			q.overflow(en.id, e)
		}
	}
	return true
}
