// Package replay keeps track of what new subscriptions are still owed: their retained messages, or else their topics' history.
//
// A replay's messages come a page at a time, as its consumer takes them. They go out through the
// subscriber's queue, but are not in it: they count against no capacity, and are not written again.
// What entered the queue before the subscription goes first. What enters later waits until the
// replay has offered all, so no live message overtakes an older one.
//
// The package reads no page itself. The lock of its queue guards all that belongs to one Set.
package replay

import (
	"fmt"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/subscription"
	"bridge/core/internal/wakeup"
)

// A Cursor walks the retained messages or the history under a filter, oldest first, a page at a time. It
// holds none of them, so one that is replaced or cleared before the cursor gets there is passed over.
type Cursor struct {
	Filter string
	Since  message.Instant // if set, it walks the history from this time on
	After  uint64          // the last id that it has passed
	UpTo   uint64          // the last that it takes; the first page sets it if it is 0
	Wide   bool            // the filter matches too many retained messages to look it up for each page
	Done   bool

	Began     uint64 // an id from when it first read the history; the first page sets it
	Overtaken bool   // the history has lost what comes next, and the subscriber has yet to be told
}

// A GapError tells a subscriber that a full history has moved past its replay. It is a fault.ErrSlow.
type GapError struct{ Filter string }

// Is implements errors.Is.
func (e GapError) Is(target error) bool { return target == fault.ErrSlow }

func (e GapError) Error() string {
	return fmt.Sprintf("the history of %.80q has moved past this replay, which has missed messages", e.Filter)
}

// A Replay is what one subscription is owed.
type Replay struct {
	Subscription *subscription.Compiled
	Position     uint64 // The queue's entries with higher ids wait for it.
	Cursor       Cursor
	Fetching     bool // Its next page is being read.

	// Superseded has the topics whose retained messages it leaves out, because a newer one has come live.
	Superseded map[string]bool

	Fetched wakeup.Signal // fires with each page
	Over    wakeup.Signal // fires when it ends

	set     *Set
	ready   []*Item // oldest first
	unacked map[*Item]struct{}
	sent    uint64 // Its messages up to this id may have gone out before a restart.
	loaded  bool   // Its pages come with their messages.
	ended   bool
}

// An Item is one message on its way. Its entry is the retained slot's, or else has the message.
type Item struct {
	Entry  entrylist.Entry
	replay *Replay
}

// Ended reports whether the replay is over, complete or not.
func (r *Replay) Ended() bool { return r.ended }

// Ready returns the number of messages that are left on its page.
func (r *Replay) Ready() int { return len(r.ready) }

// Unacked returns the number of messages that are taken and not yet settled.
func (r *Replay) Unacked() int { return len(r.unacked) }

// HoldsMemory reports whether some message that is not yet settled may be in memory.
func (r *Replay) HoldsMemory() bool { return r.loaded && len(r.unacked) > 0 }

// Accept takes a page that was read up to cursor. It reports false if the replay has ended meanwhile.
func (r *Replay) Accept(cursor Cursor, page []entrylist.Entry) bool {
	r.Fetching = false
	r.Fetched.Fire()
	if r.ended {
		return false
	}
	items := make([]Item, len(page))
	for i, en := range page {
		if en.Message != nil && r.Superseded[en.Message.To.Name] {
			continue
		}
		en.Flags = en.Flags&entrylist.Stored | entrylist.Flags(min(r.Subscription.Guarantee, en.Flags.Guarantee()))
		if cursor.Since == 0 {
			en.Flags |= entrylist.Replayed
		}
		if en.ID <= r.sent {
			en.Flags |= entrylist.Delivered
		}
		if en.Message != nil {
			r.set.memory.Hold(en.Message)
			r.loaded = true
		}
		items[i] = Item{en, r}
		r.ready = append(r.ready, &items[i])
	}
	r.Cursor = cursor
	r.save()
	return true
}

// Peek returns the next message. One must be Ready.
func (r *Replay) Peek() entrylist.Entry { return r.ready[0].Entry }

// Take returns the next message, which the caller settles or returns. Like a live one, it comes once however many filters match it.
func (r *Replay) Take() *Item {
	next := r.ready[0]
	r.ready = r.ready[1:]
	r.unacked[next] = struct{}{}
	for _, other := range r.set.Turn() {
		if len(other.ready) > 0 && other.Peek().ID == next.Entry.ID {
			other.dropNext()
			other.saveSoon()
		}
	}
	return next
}

func (r *Replay) dropNext() {
	r.ready[0].release()
	r.ready = r.ready[1:]
}

// Outdated reports whether the item's replay has ended.
func (it *Item) Outdated() bool { return it.replay.ended }

// Return puts an item that was taken back in its place.
func (it *Item) Return() {
	r := it.replay
	delete(r.unacked, it)
	if r.ended {
		it.release()
		return
	}
	at, _ := slices.BinarySearchFunc(r.ready, it, func(a, b *Item) int { return entrylist.ByID(a.Entry, b.Entry) })
	r.ready = slices.Insert(r.ready, at, it)
	r.set.owe(r)
}

// Settle ends an item that was taken, and with the last one its replay.
func (it *Item) Settle() {
	r := it.replay
	delete(r.unacked, it)
	it.release()
	switch {
	case r.ended:
	case len(r.unacked) == 0 && len(r.ready) == 0 && r.Cursor.Done:
		r.End()
	default:
		r.saveSoon()
	}
}

func (it *Item) release() {
	if it.Entry.Message != nil {
		it.replay.set.memory.Release(it.Entry.Message)
		it.Entry.Message = nil
	}
}

// PassTurn is for a replay that has offered all. It ends once that is settled.
func (r *Replay) PassTurn() {
	r.set.stopOwing(r)
	if len(r.unacked) == 0 {
		r.End()
	}
}

// PassGap returns what the subscriber must be told once the cursor is Overtaken. If it comes back, it gets what the history has left.
func (r *Replay) PassGap() error {
	r.Cursor.Overtaken, r.Cursor.Began = false, 0
	r.save()
	return GapError{r.Cursor.Filter}
}

// End ends the replay, whether it is complete or not. What was taken can still be settled.
func (r *Replay) End() {
	r.ended = true
	r.Over.Fire()
	for _, it := range r.ready {
		it.release()
	}
	r.ready = nil
	r.set.remove(r)
}
