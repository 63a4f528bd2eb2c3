package entrylist

import (
	"cmp"
	"iter"
	"slices"
)

// maxSpans bounds a cursor's memory. Past it, some entries are looked at again for nothing.
const maxSpans = 256

// A Cursor remembers which entries of a list a reader has passed over. An entry that enters the list behind
// the cursor is revisited by itself, without those that follow it. The zero Cursor has passed none.
type Cursor struct {
	passed uint64 // every id up to this one,
	behind []span // except for these, which are in order
}

type span struct{ first, last uint64 }

// Next returns the first entry that has not been passed.
func (c *Cursor) Next(l *List) (Entry, bool) {
	for len(c.behind) > 0 {
		if en, ok := l.After(c.behind[0].first - 1); ok && en.ID <= c.behind[0].last {
			return en, true
		}
		c.behind = c.behind[1:]
	}
	return l.After(c.passed)
}

// Revisiting reports whether the entry that Next has returned is behind the cursor.
func (c *Cursor) Revisiting() bool { return len(c.behind) > 0 }

// Upcoming visits the entries that are to be revisited or, if the cursor is not Revisiting, those ahead of it.
func (c *Cursor) Upcoming(l *List) iter.Seq[Entry] {
	if !c.Revisiting() {
		return l.Above(c.passed)
	}
	return func(yield func(Entry) bool) {
		for _, s := range c.behind {
			for en := range l.Above(s.first - 1) {
				if en.ID > s.last {
					break
				}
				if !yield(en) {
					return
				}
			}
		}
	}
}

// Pass passes over every id up to this one.
func (c *Cursor) Pass(id uint64) {
	c.passed = max(c.passed, id)
	for len(c.behind) > 0 && c.behind[0].last <= id {
		c.behind = c.behind[1:]
	}
	if len(c.behind) > 0 {
		c.behind[0].first = max(c.behind[0].first, id+1)
	}
}

// Revisit takes back the passing of one id.
func (c *Cursor) Revisit(id uint64) {
	at := c.spanOf(id)
	switch {
	case id > c.passed || at < len(c.behind) && c.behind[at].first <= id:
	case len(c.behind) < maxSpans:
		c.behind = slices.Insert(c.behind, at, span{id, id})
	case at == len(c.behind) || at > 0 && id-c.behind[at-1].last < c.behind[at].first-id:
		c.behind[at-1].last = id
	default:
		c.behind[at].first = id
	}
}

// Rewind takes back the passing of an id and of all that follow it.
func (c *Cursor) Rewind(id uint64) {
	at := c.spanOf(id)
	if at < len(c.behind) {
		id = min(id, c.behind[at].first)
	}
	c.passed, c.behind = min(c.passed, id-1), c.behind[:at]
}

// spanOf returns the index of the first span that does not end below id.
func (c *Cursor) spanOf(id uint64) int {
	at, _ := slices.BinarySearchFunc(c.behind, id, func(s span, id uint64) int { return cmp.Compare(s.last, id) })
	return at
}
