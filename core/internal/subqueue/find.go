package subqueue

import (
	"math"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// This file looks at entries, and changes nothing.

// Lists returns the lists of all the entries.
func (s *Set) Lists() (all entrylist.Lists) {
	for _, l := range s.all {
		all = append(all, &l.Ready, &l.delayed, &l.held)
	}
	return all
}

// Above returns the first n entries with a higher id.
func (s *Set) Above(id uint64, n int) []entrylist.Entry { return s.Lists().Above(id, n) }

// Find returns the entry with that id.
func (s *Set) Find(id uint64) (Class, entrylist.Entry, bool) {
	for _, l := range s.all {
		for _, list := range [...]*entrylist.List{&l.Ready, &l.delayed, &l.held} {
			if en, ok := list.After(id - 1); ok && en.ID == id {
				return l.Class, en, true
			}
		}
	}
	return Class{}, entrylist.Entry{}, false
}

// LastID returns the highest id, or 0.
func (s *Set) LastID() (id uint64) {
	for _, list := range s.Lists() {
		if en, ok := list.Before(math.MaxUint64); ok {
			id = max(id, en.ID)
		}
	}
	return id
}

// Next returns the nearest id above another, or backwards below it, of the entries that are not held.
func (s *Set) Next(id uint64, backwards bool) (nearest uint64, found bool) {
	step := (*entrylist.List).After
	if backwards {
		step = (*entrylist.List).Before
	}
	for _, l := range s.all {
		for _, list := range [...]*entrylist.List{&l.Ready, &l.delayed} {
			if en, ok := step(list, id); ok && (!found || en.ID < nearest != backwards) {
				nearest, found = en.ID, true
			}
		}
	}
	return nearest, found
}

// NextHeld returns the held entry that follows an id, or after the last one the first. There must be one.
func (s *Set) NextHeld(id uint64) (c Class, next entrylist.Entry) {
	for _, l := range s.all {
		if en, ok := l.held.After(id); ok && (next.ID == 0 || en.ID < next.ID) {
			c, next = l.Class, en
		}
	}
	if next.ID == 0 && id != 0 {
		return s.NextHeld(0)
	}
	return c, next
}

// A Walk goes through the ready entries and then the delayed ones, oldest first, which is the
// order in which they give way. It keeps its place while entries come and go. The zero Walk is at the start.
type Walk struct {
	delayed bool
	id      uint64
}

// Next moves on to the next entry whose topic rule is covered. A nil covers takes every rule.
func (w *Walk) Next(s *Set, covers func(*policy.TopicRule) bool) (oldest entrylist.Entry, found bool) {
	for _, l := range s.all {
		from := &l.Ready
		if w.delayed {
			from = &l.delayed
		}
		if en, ok := from.After(w.id); ok && (!found || en.ID < oldest.ID) && (covers == nil || covers(l.Rule)) {
			oldest, found = en, true
		}
	}
	w.id = oldest.ID
	if !found && !w.delayed {
		w.delayed = true
		return w.Next(s, covers)
	}
	return oldest, found
}
