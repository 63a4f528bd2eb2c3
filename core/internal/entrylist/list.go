package entrylist

import (
	"cmp"
	"iter"
	"slices"

	"bridge/core/internal/message"
)

const (
	chunkEntries = 256

	// chunkCost is what a look at each row of a chunk takes from a budget, in which the work on one entry costs 1.
	chunkCost = 16
)

// A List holds entries in order of id. The chunks in its middle are packed to a few bytes for each entry,
// which is how a backlog of millions stays small in memory. The zero List is empty. It has no lock of its own.
type List struct {
	chunks  []*chunk // only a lone one may be empty
	length  int64
	soonest message.Instant // no deadline or due time in the list is earlier

	// TakeDue has begun to take what was due at this time, and has reached this id.
	passAt  message.Instant
	reached uint64
}

// Len returns the number of entries.
func (l *List) Len() int64 { return l.length }

// Insert puts en in its place, which is nearly always the end.
func (l *List) Insert(en Entry) { l.InsertUntil(en, 0) }

// InsertUntil is Insert for an entry that TakeDue takes at that time, if not at its deadline.
func (l *List) InsertUntil(en Entry, due message.Instant) {
	l.length++
	l.soonest = message.Earlier(l.soonest, message.Earlier(en.Deadline, due))
	if n := len(l.chunks); n == 0 || en.ID > l.chunks[n-1].last {
		c := l.tail()
		c.insert(c.end, en, due)
		return
	}
	i, at := l.find(en.ID)
	c := l.chunks[i]
	c.insert(at, en, due)
	if c.length() >= 2*chunkEntries {
		middle := c.head + chunkEntries
		front := c.packed(c.head, middle, c.row(c.head))
		front.last = c.value(middle-1, idColumn)
		*c = c.packed(middle, c.end, c.row(middle))
		l.chunks = slices.Insert(l.chunks, i, &front)
	}
}

// tail returns the last chunk, after it has made sure that this has room.
func (l *List) tail() *chunk {
	next := chunk{layout: wide}
	if n := len(l.chunks); n > 0 {
		c := l.chunks[n-1]
		if c.end < chunkEntries {
			return c
		}
		if n > 1 && c.layout == wide { // The first chunk is about to be consumed.
			next.rows = c.rows[:0]
			*c = c.packed(c.head, c.end, c.row(c.head))
		}
	}
	l.chunks = append(l.chunks, new(next))
	return l.chunks[len(l.chunks)-1]
}

// chunkOf returns the index of the chunk where id belongs, or len(l.chunks).
func (l *List) chunkOf(id uint64) (i int) {
	if len(l.chunks) > 0 && id > l.chunks[0].last {
		i, _ = slices.BinarySearchFunc(l.chunks, id, func(c *chunk, id uint64) int { return cmp.Compare(c.last, id) })
	}
	return i
}

// find is chunkOf, and also returns the number in that chunk of the first entry at or above id.
func (l *List) find(id uint64) (i, at int) {
	i = l.chunkOf(id)
	if i == len(l.chunks) {
		return i, 0
	}
	return i, l.chunks[i].search(id)
}

// After returns the first entry above id.
func (l *List) After(id uint64) (Entry, bool) {
	for _, c := range l.chunks[l.chunkOf(id+1):] {
		if at := c.search(id + 1); at < c.end {
			return c.entry(at), true
		}
	}
	return Entry{}, false
}

// Above visits the entries above id. The list must not change meanwhile.
func (l *List) Above(id uint64) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, c := range l.chunks[l.chunkOf(id+1):] {
			for at := c.search(id + 1); at < c.end; at++ {
				if !yield(c.entry(at)) {
					return
				}
			}
		}
	}
}

// Before returns the last entry below id.
func (l *List) Before(id uint64) (Entry, bool) {
	i, at := l.find(id)
	if i < len(l.chunks) && at > l.chunks[i].head {
		return l.chunks[i].entry(at - 1), true
	}
	if i == 0 || l.length == 0 {
		return Entry{}, false
	}
	c := l.chunks[i-1]
	return c.entry(c.end - 1), true
}

// Skip passes over the unwanted entries that follow an id, while the budget lasts, and returns the id
// that it has reached. A chunk whose entries all have the same group and flags takes one step.
func (l *List) Skip(id uint64, budget *int, unwanted func(group uint16, flags Flags) bool) uint64 {
	for _, c := range l.chunks[l.chunkOf(id+1):] {
		if *budget <= 0 {
			break
		}
		from, to := c.search(id+1), c.end
		if c.width[groupColumn] == 0 && c.width[flagsColumn] == 0 {
			to = min(from+1, to)
		}
		at := from
		for at < to && unwanted(uint16(c.value(at, groupColumn)), Flags(c.value(at, flagsColumn))) {
			at++
		}
		*budget -= 1 + (at-from)*chunkCost/chunkEntries
		if at < to {
			return c.value(at, idColumn) - 1
		}
		id = c.last
	}
	return id
}

// Remove takes the entry with that id out of the list, if it is there.
func (l *List) Remove(id uint64) (Entry, bool) {
	i, at := l.find(id)
	if i == len(l.chunks) {
		return Entry{}, false
	}
	c := l.chunks[i]
	if at == c.end || c.value(at, idColumn) != id {
		return Entry{}, false
	}
	en := c.entry(at)
	c.remove(at)
	l.length--
	l.dropIfEmpty(i)
	return en, true
}

// SetGroup changes the Group of the entry with that id, if it is there. The entry must have no due time.
func (l *List) SetGroup(id uint64, group uint16) {
	if en, ok := l.Remove(id); ok {
		en.Group = group
		l.Insert(en)
	}
}

// dropIfEmpty keeps a lone chunk, so that a queue that keeps up allocates nothing.
func (l *List) dropIfEmpty(i int) bool {
	c := l.chunks[i]
	switch {
	case c.length() > 0:
		return false
	case len(l.chunks) == 1:
		*c = chunk{layout: wide, rows: c.rows[:0], messages: c.messages[:0]}
		l.soonest = 0
		return false
	case i == 0:
		l.chunks[0] = nil
		l.chunks = l.chunks[1:]
	default:
		l.chunks = slices.Delete(l.chunks, i, i+1)
	}
	return true
}

// TakeDue removes the entries whose deadline or due time has passed, in order of id and while the budget
// lasts. It returns when to call it again. That has passed if the budget ran out, and the next call
// then goes on with what was due at the first, so that no entry overtakes an older one with the same time.
func (l *List) TakeDue(now message.Instant, budget *int, take func(Entry)) message.Instant {
	if !l.passAt.Passed(now) {
		if !l.soonest.Passed(now) {
			return l.soonest
		}
		l.passAt, l.reached = now, 0
	}
	counted := func(en Entry) {
		l.length--
		*budget--
		take(en)
	}
	for i := l.chunkOf(l.reached + 1); i < len(l.chunks); i++ {
		c := l.chunks[i]
		if !c.soonest.Passed(l.passAt) {
			continue
		}
		if *budget <= 0 {
			return now
		}
		*budget -= chunkCost
		c.takeDue(l.passAt, counted)
		l.reached = c.last
		if l.dropIfEmpty(i) {
			i--
		}
	}
	l.passAt, l.soonest = 0, 0
	for _, c := range l.chunks {
		l.soonest = message.Earlier(l.soonest, c.soonest)
	}
	return l.soonest
}

// Drain empties the list. It visits the entries for as long as yield returns true.
func (l *List) Drain(yield func(Entry) bool) {
	chunks := l.chunks
	*l = List{}
	for i, c := range chunks {
		chunks[i] = nil
		for at := c.head; at < c.end; at++ {
			if !yield(c.entry(at)) {
				return
			}
		}
	}
}

// countUpTo returns the number of entries up to an id.
func (l *List) countUpTo(id uint64) (n int64) {
	i, at := l.find(id + 1)
	if i == len(l.chunks) {
		return l.length
	}
	for _, c := range l.chunks[:i] {
		n += int64(c.length())
	}
	return n + int64(at-l.chunks[i].head)
}
