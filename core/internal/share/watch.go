// Package share keeps the backlogs within three quarters of a journal's file. Past
// that, those that may drop messages give up their oldest, and then the largest take no more.
package share

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

const (
	// crowding is how much faster than the excess the set of blocked backlogs grows. With 8,
	// all of them are blocked before they fill 86% of a file, which leaves the rest to named queues.
	crowding = 8

	checkInterval = time.Second
)

// A Queue is one backlog's part of the file.
type Queue interface {
	Name() string
	// Shed drops messages until it takes no more than level, and returns the bytes that it gave up.
	Shed(level int64) (freed int64)
}

// A Backlog is a queue with the bytes that it is expected to take of the file.
type Backlog struct {
	Queue  Queue
	Bytes  int64
	Yields bool // some of its messages may be dropped
	Keeps  bool // some may not
}

// Options tie a Watch to its broker.
type Options struct {
	File  *journal.Journal
	Limit func() int64 // of the file
	Rules func() *policy.Rules
	Spawn func(work func(context.Context))
	Log   *slog.Logger // if it is nil, the largest backlogs are not named

	// Weigh returns the backlogs that have messages in the file, and what the other queues are expected to take.
	Weigh func() (backlogs []Backlog, others int64)
}

// A Watch looks after one file. Set its Options before its first use.
type Watch struct {
	Options

	running     atomic.Bool
	exceeded    atomic.Bool
	ceiling     atomic.Int64
	largest     atomic.Pointer[[]LargeBacklog]
	weighedSize atomic.Int64 // of the file, when those were worked out
	weighed     wakeup.Signal

	// These belong to the goroutine that watches.
	warnedAt   time.Time
	warnedFull bool
}

// of returns how much of a file with that limit the backlogs may fill together.
func of(limit int64) int64 { return limit / 4 * 3 }

func (w *Watch) share() int64 { return of(w.Limit()) }

// Exceeded reports whether the backlogs were past their share when they were last weighed.
func (w *Watch) Exceeded() bool { return w.exceeded.Load() }

// Ceiling returns the bytes from which a backlog takes no more, or 0 if there is no such size.
func (w *Watch) Ceiling() int64 { return w.ceiling.Load() }

// Weighed returns a channel that the next weighing closes.
func (w *Watch) Weighed() <-chan struct{} { return w.weighed.Next() }

// Outgrown reports whether the file, which has that limit, is past the share and has grown much since the backlogs
// were weighed. Their publishers then wait for the next weighing, or a quick one could take the whole file.
func (w *Watch) Outgrown(limit int64) bool {
	used := w.File.Used()
	return policy.Exceeds(used, of(limit)) && used-w.weighedSize.Load() > limit/16
}

// Check starts to watch the backlogs once the file could hold half of their share.
func (w *Watch) Check() {
	if w.halfFull() && w.running.CompareAndSwap(false, true) {
		w.Spawn(w.run)
	}
}

func (w *Watch) halfFull() bool { return policy.Exceeds(w.File.Used(), w.share()/2) }

func (w *Watch) run(ctx context.Context) {
	for w.halfFull() && ctx.Err() == nil {
		seen, start := w.state(), time.Now()
		if w.balance() {
			_ = w.File.Sync(ctx) // a failure reaches everybody through the journal's Failure
			continue
		}
		// Looking again and again must not take more than a twentieth of a core.
		select {
		case <-time.After(max(time.Millisecond, 20*time.Since(start))):
		case <-ctx.Done():
		}
		w.awaitChange(ctx, seen)
	}
	w.exceeded.Store(false)
	w.ceiling.Store(0)
	w.largest.Store(nil)
	w.running.Store(false)
	w.Check()
}

// A state changes whenever the backlogs' share may have.
type state struct {
	commits int64
	used    int64
	rules   *policy.Rules
}

func (w *Watch) state() state { return state{w.File.Commits(), w.File.Used(), w.Rules()} }

// awaitChange returns at the next commit if the file is past the share, and otherwise within checkInterval of a change.
func (w *Watch) awaitChange(ctx context.Context, seen state) {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for due := false; ctx.Err() == nil; {
		advanced := w.File.Advanced()
		urgent := w.Exceeded() || policy.Exceeds(w.File.Used(), w.share())
		if (due || urgent) && w.state() != seen {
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

// weigh returns the backlogs, the bytes that they are expected to take together, and an estimate of those that they really take.
func (w *Watch) weigh() (backlogs []Backlog, expected, estimate int64) {
	backlogs, others := w.Weigh()
	for _, b := range backlogs {
		expected += b.Bytes
	}
	if expected == 0 {
		return nil, 0, 0
	}
	// The usage counts count a shared body once for each backlog, and know nothing of
	// half-empty pages. So take their part of the real bytes, but no more than the
	// others leave if their pages are wasteful, nor more than pages can waste: the
	// rest of the file is retained messages, state, or what a sweep has yet to reach.
	used := w.File.Used()
	return backlogs, expected, min(int64(float64(used)*float64(expected)/float64(expected+others)), used-others*4/3, expected*3/2)
}

// balance brings the backlogs back to their share, and reports whether any dropped messages for that.
func (w *Watch) balance() (dropped bool) {
	used := w.File.Used()
	backlogs, expected, estimate := w.weigh()
	var ceiling int64
	excess := estimate - w.share()
	if excess > 0 {
		asExpected := func(bytes int64) int64 { return int64(float64(bytes) * float64(expected) / float64(estimate)) }
		// A backlog whose consumer keeps up is far below the mean. It has nothing worth dropping, and blocks nobody.
		floor := expected/int64(16*len(backlogs)) + 1
		margin := w.Limit() / 64 // so that this does not run for every message
		freed := w.shed(backlogs, asExpected(excess+margin), floor)
		if left := asExpected(excess) - freed; left > 0 {
			ceiling = max(levelAfter(backlogs, crowding*left), floor)
		}
		dropped = freed > 0
	}
	w.ceiling.Store(ceiling)
	w.exceeded.Store(excess > 0)
	w.weighedSize.Store(used)
	w.weighed.Fire()
	if estimate <= w.share()/2 {
		backlogs = nil
	}
	if w.Log != nil {
		w.nameLargest(backlogs, ceiling)
	}
	return dropped
}

// shed makes the largest backlogs that may drop messages give up about so many bytes, and returns how many they did.
func (w *Watch) shed(backlogs []Backlog, bytes, floor int64) (freed int64) {
	yielding := slices.DeleteFunc(slices.Clone(backlogs), func(b Backlog) bool { return !b.Yields })
	level := max(levelAfter(yielding, bytes), floor)
	for _, b := range yielding {
		if b.Bytes > level {
			freed += b.Queue.Shed(level)
		}
	}
	return freed
}

// levelAfter returns the size to which the largest backlogs must shrink to give up that many bytes.
func levelAfter(backlogs []Backlog, bytes int64) int64 {
	slices.SortFunc(backlogs, largestFirst)
	var sum, level int64
	for i, b := range backlogs {
		sum += b.Bytes
		level = (sum - bytes) / int64(i+1)
		if i+1 == len(backlogs) || level >= backlogs[i+1].Bytes {
			break
		}
	}
	return max(level, 0)
}

func largestFirst(a, b Backlog) int { return cmp.Compare(b.Bytes, a.Bytes) }
