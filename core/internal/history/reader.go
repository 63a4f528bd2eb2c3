// Package history reads what topics keep: their retained messages, and many histories as one, in publishing order. It holds
// no lock between two pages, and its memory grows with the topics and not with their messages.
package history

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/ids"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/replay"
	"bridge/core/internal/retained"
	"bridge/core/internal/subqueue"
)

const (
	// clockSkew is how far ahead of this one the clock that stamped a message may be.
	clockSkew = 10 * time.Second

	// While a replay reads it, a history may grow to twice its size, or by this many messages if that is more.
	leastOverrun = 10_000
)

// A History is a queue that is only ever read. Its lock guards what the Locked methods reach.
type History interface {
	sync.Locker
	Topic() string
	EntriesLocked() *subqueue.Set
	DisplacedLocked() Displacement
	// ProtectLocked makes it keep ProtectedSize messages, until each call has had its Unprotect.
	ProtectLocked()
	Unprotect()
}

// A Displacement is the last time that a full history let a message go.
type Displacement struct {
	ID uint64 // the message's
	At uint64 // the latest id then
}

// ProtectedSize returns how many messages a history holds while a replay reads it, if its rule says keep.
func ProtectedSize(keep int64) int64 {
	if keep == 0 {
		return 0
	}
	return max(keep, keep+max(keep, leastOverrun)) // the sum may overflow
}

// Options are what a Reader needs.
type Options struct {
	Loader *loader.Loader
	Slots  *retained.Slots
	Log    *slog.Logger
	IDs    *ids.Source
	Rules  func() *policy.Rules
	Spawn  func(func(context.Context))
	Under  func(filter string) []History
}

// A Reader reads the histories. Set its Options first. It is safe for concurrent use.
type Reader struct {
	Options
	Cut  Cut
	idle idleMerges
}

// Merge returns the messages of some histories with ids above from, oldest first. It ends with
// what was there when it began. Backwards it returns those below from, newest first.
func (r *Reader) Merge(histories func() []History, from uint64, backwards bool) iter.Seq2[*message.Message, error] {
	return func(yield func(*message.Message, error) bool) {
		c := &merge{backwards: backwards, last: r.IDs.Last()}
		c.open(histories(), from)
		for c.Len() > 0 {
			for m, err := range r.Loader.Messages(c.take(loader.MostBytes)) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// read is Merge for the histories under a filter.
func (r *Reader) read(filter string, from uint64, backwards bool) iter.Seq2[*message.Message, error] {
	return r.Merge(func() []History { return r.Under(filter) }, from, backwards)
}

// page returns the cursor's next page with its messages, of the topics that allowed accepts. It may be empty.
// It ends before the first message that is lost, and the cursor then says so. Close a cursor that is left before its end.
func (r *Reader) page(c *replay.Cursor, bytes int, allowed func(topic string) bool) (page []entrylist.Entry, err error) {
	m := r.idle.take(*c)
	if m == nil {
		m = r.open(c, allowed)
	}
	// The messages are loaded now, since a history that the merge has left may drop them.
	run := m.take(bytes)
	err = r.Loader.Load(run)
	m.release()
	c.After, c.Overtaken = m.passed, m.overtaken
	for _, en := range run {
		if en.Message == nil {
			c.After, c.Overtaken = en.ID, true
			break
		}
		if en.Message.Time >= c.Since && allowed(en.Message.To.Name) {
			page = append(page, en)
		}
	}
	c.Done = m.Len() == 0 && !c.Overtaken
	if at := *c; at.Done || at.Overtaken || !r.idle.put(at, m, r.Rules().Limits.Memory/16, func() { r.Close(at) }) {
		m.close()
	}
	return page, err
}

// open returns a merge that stands at c, and completes a new c.
func (r *Reader) open(c *replay.Cursor, allowed func(topic string) bool) *merge {
	if c.After == 0 {
		c.After = r.Start(c.Filter, c.Since)
	}
	if c.UpTo == 0 {
		c.UpTo = r.IDs.Last()
	}
	m := &merge{last: c.UpTo, protects: true, began: c.Began}
	m.open(slices.DeleteFunc(r.Under(c.Filter), func(h History) bool { return !allowed(h.Topic()) }), c.After)
	if c.Began == 0 { // what the histories have let go until now was never part of this replay
		c.Began = r.IDs.Next()
		m.began = c.Began
	}
	return m
}

// Close lets go of the histories that a cursor protects, if any. The caller may hold a history's lock.
func (r *Reader) Close(c replay.Cursor) {
	if c.Since == 0 || c.Done {
		return
	}
	r.Spawn(func(context.Context) {
		if m := r.idle.take(c); m != nil {
			m.close()
		}
	})
}

// A Cut lets a subscription begin between two commits to the
// histories, so that each of their messages is either replayed or delivered live.
type Cut struct {
	mu    sync.RWMutex
	count atomic.Uint64
}

// Between runs subscribe while no commit to a history does, and outdates those that were planned before.
func (c *Cut) Between(subscribe func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	subscribe()
	c.count.Add(1)
}

// Plan returns what a commit, whose receivers are yet to be looked up, later passes to Begin.
func (c *Cut) Plan() uint64 { return c.count.Load() }

// Begin reports whether a commit may go ahead as it was planned. Either way, End must follow.
func (c *Cut) Begin(planned uint64) bool {
	c.mu.RLock()
	return c.count.Load() == planned
}

// End follows Begin.
func (c *Cut) End() { c.mu.RUnlock() }
