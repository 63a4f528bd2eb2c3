package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

const (
	// crowding is how much faster than the excess the set of blocked backlogs grows. With 8,
	// all of them are blocked before they fill 86% of a file, which leaves the rest to named queues.
	crowding = 8

	// largestNamed is how many backlogs the log and the statistics name.
	largestNamed = 5

	shareCheck    = time.Second
	shareReminder = 10 * time.Minute
)

// A backlogShare keeps the backlogs within three quarters of one journal's file.
// Past that, those that may drop messages give up their oldest, and then the largest take no more.
type backlogShare struct {
	watched  atomic.Bool
	exceeded atomic.Bool
	ceiling  atomic.Int64 // a backlog with this many bytes takes no more; 0 while there is none
	largest  atomic.Pointer[[]LargeBacklog]
	judged   atomic.Int64 // the size of the file when those were worked out
	rejudged wakeup.Signal

	// These belong to the goroutine that watches.
	warnedAt   time.Time
	warnedFull bool
}

// A LargeBacklog has no bound, while the backlogs fill over half of their share of the store.
type LargeBacklog struct {
	Name     string
	Bytes    int64
	Blocking bool   // publishes that would enter it wait or are refused
	Rule     string // one that would bound it, as the configuration writes it
}

// shareLimit returns how much of the file the backlogs may fill together.
func (v *volume) shareLimit() int64 { return v.limit() / 4 * 3 }

// outgrewJudgement reports whether the file is past the share, and has grown much since the backlogs
// were weighed. Their publishers then wait for the next weighing, or a quick one could take the whole file.
func (v *volume) outgrewJudgement() bool {
	used := v.Used()
	return policy.Exceeds(used, v.shareLimit()) && used-v.share.judged.Load() > v.limit()/16
}

// checkShares reports whether each backlog may grow. All of the plan's queues are locked.
func (p *plan) checkShares(mode admissionMode) error {
	b := p.broker
	if !b.store.share.exceeded.Load() && !b.temp.share.exceeded.Load() && !b.store.outgrewJudgement() {
		return nil
	}
	for _, s := range p.entries {
		q, v := s.queue, b.volumeOf(s.flags)
		if q == nil || v == nil || q.kind != backlogKind {
			continue
		}
		if rejudged := v.share.rejudged.Next(); mode == ordinary && v == b.store && v.outgrewJudgement() {
			return blocked{v.limitReached(v.limit()), rejudged}
		}
		if !v.share.exceeded.Load() {
			continue
		}
		ceiling := v.share.ceiling.Load()
		switch {
		case mode == moving && q.yieldsLocked(v, s.rule, s.flags):
		case q.yieldsLocked(v, s.rule, s.flags), ceiling == 0, q.bytesInLocked(v) < ceiling:
			continue
		case mode == credited && q.pendingAcks > 0:
			continue // the publisher is draining this very backlog
		}
		refusal := fmt.Errorf("%w: backlogs fill their three quarters of %s, and %.200q is among the largest", ErrFull, b.shareOf("limits."+v.key), q.name)
		b.reportLimit("limits."+v.key, q.name)
		return full(p.rules.Limits.WhenFull, refusal, q.left.Next())
	}
	return nil
}

// yieldsLocked reports whether a backlog's message may be dropped to make room in a journal's file.
func (q *Queue) yieldsLocked(v *volume, rule *policy.TopicRule, flags entrylist.Flags) bool {
	if q.policy.WhenFullFor(rule) == DropOldest {
		return true
	}
	chosen := q.policy.ChosenWhenFull || rule != nil && rule.WhenFull != nil
	return !chosen && v == q.broker.temp && flags.Guarantee() == AtMostOnce
}

// watchDisk starts to watch the backlogs once a journal's file could hold half of their share.
func (b *Broker) watchDisk(v *volume) {
	if policy.Exceeds(v.Used(), v.shareLimit()/2) && v.share.watched.CompareAndSwap(false, true) {
		b.spawn(func(ctx context.Context) { b.watchShare(ctx, v) })
	}
}

func (b *Broker) watchShare(ctx context.Context, v *volume) {
	for policy.Exceeds(v.Used(), v.shareLimit()/2) && ctx.Err() == nil {
		seen, start := v.shareState(), time.Now()
		if b.balance(v) {
			_ = v.Sync(ctx) // a failure reaches everybody through Err
			continue
		}
		// Looking again and again must not take more than a twentieth of a core.
		select {
		case <-time.After(max(time.Millisecond, 20*time.Since(start))):
		case <-ctx.Done():
		}
		v.awaitChange(ctx, seen)
	}
	v.share.exceeded.Store(false)
	v.share.ceiling.Store(0)
	v.share.largest.Store(nil)
	v.share.watched.Store(false)
	b.watchDisk(v)
}

// A shareState changes whenever the backlogs' share may have.
type shareState struct {
	commits int64
	used    int64
	rules   *policy.Rules
}

func (v *volume) shareState() shareState {
	return shareState{v.Commits(), v.Used(), v.broker.rules.Load()}
}

// awaitChange returns at the next commit if the file is past the share, and otherwise within shareCheck of a change.
func (v *volume) awaitChange(ctx context.Context, seen shareState) {
	check := time.NewTicker(shareCheck)
	defer check.Stop()
	for due := false; ctx.Err() == nil; {
		advanced := v.Advanced()
		urgent := v.share.exceeded.Load() || policy.Exceeds(v.Used(), v.shareLimit())
		if (due || urgent) && v.shareState() != seen {
			return
		}
		select {
		case <-advanced:
		case <-check.C:
			due = true
		case <-ctx.Done():
		}
	}
}

// A weighed backlog is one with the bytes that it is expected to take of a file.
type weighed struct {
	queue  *Queue
	bytes  int64
	yields bool // some of its messages may be dropped
	keeps  bool // some may not
}

// weigh returns the backlogs that have messages in a journal's file, the bytes that they
// are expected to take together, and an estimate of those that they really take.
func (b *Broker) weigh(v *volume) (backlogs []weighed, expected, estimate int64) {
	var others int64
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		if bytes := q.bytesInLocked(v); bytes > 0 && (q.kind == backlogKind || q.kind == archiveKind) {
			w := weighed{queue: q, bytes: bytes}
			for _, l := range q.subqueues {
				if l.ready.Len()+l.delayed.Len() > 0 {
					w.yields = w.yields || q.yieldsLocked(v, l.rule, entrylist.Flags(AtMostOnce))
					w.keeps = w.keeps || !q.yieldsLocked(v, l.rule, entrylist.Flags(AtLeastOnce))
				}
			}
			backlogs, expected = append(backlogs, w), expected+bytes
		} else {
			others += bytes
		}
		q.mu.Unlock()
	}
	if expected == 0 {
		return nil, 0, 0
	}
	// The usage counts count a shared body once for each backlog, and know nothing of
	// half-empty pages. So take their part of the real bytes, but no more than the
	// others leave if their pages are wasteful, nor more than pages can waste: the
	// rest of the file is retained messages, state, or what a sweep has yet to reach.
	used := v.Used()
	return backlogs, expected, min(int64(float64(used)*float64(expected)/float64(expected+others)), used-others*4/3, expected*3/2)
}

// balance brings the backlogs back to their share, and reports whether any dropped messages for that.
func (b *Broker) balance(v *volume) (dropped bool) {
	used := v.Used()
	backlogs, expected, estimate := b.weigh(v)
	var ceiling int64
	excess := estimate - v.shareLimit()
	if excess > 0 {
		asExpected := func(bytes int64) int64 { return int64(float64(bytes) * float64(expected) / float64(estimate)) }
		// A backlog whose consumer keeps up is far below the mean. It has nothing worth dropping, and blocks nobody.
		floor := expected/int64(16*len(backlogs)) + 1
		margin := v.limit() / 64 // so that this does not run for every message
		freed := shed(v, backlogs, asExpected(excess+margin), floor)
		if left := asExpected(excess) - freed; left > 0 {
			ceiling = max(levelAfter(backlogs, crowding*left), floor)
		}
		dropped = freed > 0
	}
	v.share.ceiling.Store(ceiling)
	v.share.exceeded.Store(excess > 0)
	v.share.judged.Store(used)
	v.share.rejudged.Fire()
	if estimate <= v.shareLimit()/2 {
		backlogs = nil
	}
	b.nameLargest(v, backlogs, ceiling)
	return dropped
}

// shed makes the largest backlogs that may drop messages give up about so many bytes, and returns how many they did.
func shed(v *volume, backlogs []weighed, bytes, floor int64) (freed int64) {
	yielding := slices.DeleteFunc(slices.Clone(backlogs), func(w weighed) bool { return !w.yields })
	level := max(levelAfter(yielding, bytes), floor)
	for _, w := range yielding {
		for at, more := new(walkPosition), w.bytes > level; more; {
			w.queue.withLock(func(later *deferredWork) {
				before := w.queue.bytesInLocked(v)
				more = w.queue.shedStepLocked(v, level, at, later)
				freed += before - w.queue.bytesInLocked(v)
			})
		}
	}
	return freed
}

// levelAfter returns the size to which the largest backlogs must shrink to give up that many bytes.
func levelAfter(backlogs []weighed, bytes int64) int64 {
	slices.SortFunc(backlogs, func(a, b weighed) int { return cmp.Compare(b.bytes, a.bytes) })
	var sum, level int64
	for i, w := range backlogs {
		sum += w.bytes
		level = (sum - bytes) / int64(i+1)
		if i+1 == len(backlogs) || level >= backlogs[i+1].bytes {
			break
		}
	}
	return max(level, 0)
}

// bytesInLocked returns what the queue is expected to take of a journal's file.
func (q *Queue) bytesInLocked(v *volume) int64 {
	if v == q.broker.store {
		return q.usage.stored
	}
	return q.usage.spooled
}

// shedStepLocked drops some of the oldest messages in a journal's file, and reports whether it should go on.
func (q *Queue) shedStepLocked(v *volume, level int64, at *walkPosition, later *deferredWork) (more bool) {
	mayYield := func(rule *policy.TopicRule) bool { return q.yieldsLocked(v, rule, entrylist.Flags(AtMostOnce)) }
	for range workStep {
		en, ok := q.nextOldestLocked(mayYield, at)
		if !ok || q.bytesInLocked(v) <= level {
			return false
		}
		if c, _, _ := q.findLocked(en.ID); q.broker.volumeOf(en.Flags) == v && q.yieldsLocked(v, c.rule, en.Flags) {
			q.overflowLocked(en.ID, later)
		}
	}
	return true
}

// nameLargest tells the statistics and the log which backlogs with no bound fill the share.
func (b *Broker) nameLargest(v *volume, backlogs []weighed, ceiling int64) {
	if v != b.store {
		return
	}
	backlogs = slices.DeleteFunc(backlogs, func(w weighed) bool { return !w.keeps })
	slices.SortFunc(backlogs, func(a, b weighed) int { return cmp.Compare(b.bytes, a.bytes) })
	var largest []LargeBacklog
	var names []string
	for _, w := range backlogs[:min(len(backlogs), largestNamed)] {
		name := w.queue.name
		largest = append(largest, LargeBacklog{name, w.bytes, ceiling > 0 && w.bytes >= ceiling, boundingRule(name, v.limit())})
		names = append(names, name)
	}
	share := &v.share
	share.largest.Store(&largest)
	blocking := ceiling > 0
	if len(largest) == 0 || time.Since(share.warnedAt) < shareReminder && (share.warnedFull || !blocking) {
		return
	}
	share.warnedAt, share.warnedFull = time.Now(), blocking
	details := []any{"largest", strings.Join(names, ", "), "bytes", largest[0].Bytes, "share", v.shareLimit(), "bound_it_with", largest[0].Rule}
	if blocking {
		b.log.Warn("backlogs fill their share of limits.store; publishes to the largest wait or are refused", details...)
	} else {
		b.log.Warn("backlogs fill over half of their share of limits.store", details...)
	}
}

// boundingRule returns a rule that keeps a backlog to a tenth of the store.
func boundingRule(backlog string, store int64) string {
	size := fmt.Sprint(store/10>>20, " mb")
	if store < 10<<20 {
		size = fmt.Sprint(max(store/10>>10, 1), " kb")
	}
	return fmt.Sprintf("queues: [{match: %q, max_bytes: %s}]", strings.ReplaceAll(backlog, "*", "?"), size)
}

// largeBacklogs returns those of this partition, largest first.
func (b *Broker) largeBacklogs() []LargeBacklog {
	if largest := b.store.share.largest.Load(); largest != nil {
		return slices.Clone(*largest)
	}
	return nil
}
