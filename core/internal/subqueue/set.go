// Package subqueue keeps the entries that wait in one queue. Each is ready, delayed or held, and stands
// with those of its own priority and topic rule. The package has no lock, and never reads a message.
package subqueue

import (
	"iter"
	"math"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A Class is what entries must share to stand in one subqueue.
type Class struct {
	Rule     *policy.TopicRule
	Priority int8
}

// A Subqueue is the part of a queue that is of one class. Most queues have one.
type Subqueue struct {
	Class
	Ready  entrylist.List // Only its Set adds and removes entries.
	Passed uint64         // No search has passed over a higher id.

	delayed entrylist.List
	held    entrylist.List // They have failed, and their letters have found no room.
}

// Len returns the number of its entries.
func (l *Subqueue) Len() int64 { return l.Ready.Len() + l.delayed.Len() + l.held.Len() }

// Deliverable reports whether it has an entry that is ready or delayed.
func (l *Subqueue) Deliverable() bool { return l.Ready.Len()+l.delayed.Len() > 0 }

// A Set is all the subqueues of one queue. The zero Set is empty.
type Set struct {
	all                  []*Subqueue
	ready, delayed, held int64
}

// All returns the subqueues by falling priority.
func (s *Set) All() []*Subqueue { return s.all }

// Ready returns the number of entries that a consumer may have now.
func (s *Set) Ready() int64 { return s.ready }

// Delayed returns the number of entries that are not yet due.
func (s *Set) Delayed() int64 { return s.delayed }

// Held returns the number of entries that no consumer, TTL or capacity reaches.
func (s *Set) Held() int64 { return s.held }

// Len returns the number of all entries.
func (s *Set) Len() int64 { return s.ready + s.delayed + s.held }

// of returns the subqueue of a class. Making one removes those that are empty.
func (s *Set) of(c Class) *Subqueue {
	for _, l := range s.all {
		if l.Class == c {
			return l
		}
	}
	s.all = slices.DeleteFunc(s.all, func(l *Subqueue) bool { return l.Len() == 0 })
	at := 0
	for at < len(s.all) && s.all[at].Priority >= c.Priority {
		at++
	}
	s.all = slices.Insert(s.all, at, &Subqueue{Class: c})
	return s.all[at]
}

// PutReady adds a ready entry, and returns its subqueue.
func (s *Set) PutReady(c Class, en entrylist.Entry) *Subqueue {
	l := s.of(c)
	l.Ready.Insert(en)
	s.ready++
	return l
}

// PutDelayed adds an entry that TakeDue gives back at that time.
func (s *Set) PutDelayed(c Class, en entrylist.Entry, due message.Instant) {
	s.of(c).delayed.InsertUntil(en, due)
	s.delayed++
}

// PutHeld adds a held entry, which has no deadline from now on.
func (s *Set) PutHeld(c Class, en entrylist.Entry) {
	en.Deadline = 0
	s.of(c).held.Insert(en)
	s.held++
}

// TakeReady removes a ready entry that l has.
func (s *Set) TakeReady(l *Subqueue, id uint64) entrylist.Entry {
	en, _ := l.Ready.Remove(id)
	s.ready--
	return en
}

// Take removes the entry with that id, in whichever state it is.
func (s *Set) Take(id uint64) (Class, entrylist.Entry, bool) {
	for _, l := range s.all {
		if en, ok := l.Ready.Remove(id); ok {
			s.ready--
			return l.Class, en, true
		}
		if en, ok := l.delayed.Remove(id); ok {
			s.delayed--
			return l.Class, en, true
		}
		if en, ok := l.held.Remove(id); ok {
			s.held--
			return l.Class, en, true
		}
	}
	return Class{}, entrylist.Entry{}, false
}

// TakeAllReady removes each ready entry just before it yields it, but for those whose flags are spared.
func (s *Set) TakeAllReady(spared func(entrylist.Flags) bool) iter.Seq2[Class, entrylist.Entry] {
	skipped := func(_ uint16, flags entrylist.Flags) bool { return spared(flags) }
	return func(yield func(Class, entrylist.Entry) bool) {
		for _, l := range s.all {
			for id := uint64(0); ; {
				en, ok := l.Ready.After(l.Ready.Skip(id, new(math.MaxInt), skipped))
				if !ok {
					break
				}
				id = en.ID
				if !yield(l.Class, s.TakeReady(l, id)) {
					return
				}
			}
		}
	}
}

// TakeExpired removes the ready entries whose deadlines have passed, and looks at no more than
// budget. It returns when to call it again, which is 0 for never and has passed if the budget ran out.
func (s *Set) TakeExpired(now message.Instant, budget int, take func(Class, entrylist.Entry)) (next message.Instant) {
	for _, l := range s.all {
		next = message.Earlier(next, l.Ready.TakeDue(now, &budget, func(en entrylist.Entry) {
			s.ready--
			take(l.Class, en)
		}))
	}
	return next
}

// TakeDue is TakeExpired for the delayed entries that are due or have expired. take may put an entry back in its class.
func (s *Set) TakeDue(now message.Instant, budget int, take func(Class, entrylist.Entry)) (next message.Instant) {
	for _, l := range s.all {
		next = message.Earlier(next, l.delayed.TakeDue(now, &budget, func(en entrylist.Entry) {
			s.delayed--
			take(l.Class, en)
		}))
	}
	return next
}
