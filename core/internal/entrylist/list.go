package entrylist

import (
	"cmp"
	"encoding/binary"
	"slices"

	"bridge/core/internal/message"
)

const chunkEntries = 256

// A List holds entries in order of id. The chunks in its middle, if their
// messages are all on disk, are packed to a few bytes for each entry, which is
// how a backlog of millions stays small in memory. The zero List is empty. It has no lock of its own.
type List struct {
	chunks []*chunk // only a lone one may be empty
	opened *chunk   // the one last unpacked, to be packed when another is
	length int64
}

type chunk struct {
	entries []Entry // those before head are gone; nil while packed
	head    int
	packed  []byte
	last    uint64          // no id in the chunk is higher
	soonest message.Instant // no deadline in the chunk is earlier
}

// Len returns the number of entries.
func (l *List) Len() int64 { return l.length }

// Insert puts en in its place, which is nearly always the end.
func (l *List) Insert(en Entry) {
	l.length++
	n := len(l.chunks)
	if n > 0 && en.ID <= l.chunks[n-1].last {
		l.insertInside(en)
		return
	}
	if n == 0 || len(l.chunks[n-1].entries) >= chunkEntries || l.chunks[n-1].packed != nil {
		next := new(chunk)
		if n > 0 {
			next.entries = make([]Entry, 0, chunkEntries)
		}
		if n > 1 {
			l.chunks[n-1].pack()
		}
		l.chunks = append(l.chunks, next)
	}
	c := l.chunks[len(l.chunks)-1]
	c.entries = append(c.entries, en)
	c.last, c.soonest = en.ID, message.Earlier(c.soonest, en.Deadline)
}

func (l *List) insertInside(en Entry) {
	i, at := l.find(en.ID)
	c := l.chunks[i]
	c.soonest = message.Earlier(c.soonest, en.Deadline)
	if at == c.head && at > 0 {
		c.head--
		c.entries[c.head] = en
		return
	}
	c.entries = slices.Insert(c.entries, at, en)
	if live := c.entries[c.head:]; len(live) >= 2*chunkEntries {
		front := &chunk{entries: slices.Clone(live[:chunkEntries]), last: live[chunkEntries-1].ID, soonest: c.soonest}
		c.entries, c.head = slices.Clone(live[chunkEntries:]), 0
		l.chunks = slices.Insert(l.chunks, i, front)
	}
}

// find opens the chunk where id belongs and returns its index and the position
// of the first entry at or above id. The index is len(l.chunks) if there is none.
func (l *List) find(id uint64) (i, at int) {
	if len(l.chunks) > 0 && id > l.chunks[0].last {
		i, _ = slices.BinarySearchFunc(l.chunks, id, func(c *chunk, id uint64) int { return cmp.Compare(c.last, id) })
	}
	if i == len(l.chunks) {
		return i, 0
	}
	c := l.open(i)
	live := c.entries[c.head:]
	if len(live) > 0 && id > live[0].ID {
		at, _ = slices.BinarySearchFunc(live, id, func(en Entry, id uint64) int { return cmp.Compare(en.ID, id) })
	}
	return i, c.head + at
}

// After returns the first entry above id.
func (l *List) After(id uint64) (Entry, bool) {
	for i, at := l.find(id + 1); i < len(l.chunks); i, at = l.find(l.chunks[i].last + 1) {
		if c := l.chunks[i]; at < len(c.entries) {
			return c.entries[at], true
		}
	}
	return Entry{}, false
}

// Before returns the last entry below id.
func (l *List) Before(id uint64) (Entry, bool) {
	i, at := l.find(id)
	if i < len(l.chunks) && at > l.chunks[i].head {
		return l.chunks[i].entries[at-1], true
	}
	if i == 0 || l.length == 0 {
		return Entry{}, false
	}
	c := l.open(i - 1)
	return c.entries[len(c.entries)-1], true
}

// Remove takes the entry with that id out of the list, if it is there.
func (l *List) Remove(id uint64) (Entry, bool) {
	i, at := l.find(id)
	if i == len(l.chunks) {
		return Entry{}, false
	}
	c := l.chunks[i]
	if at == len(c.entries) || c.entries[at].ID != id {
		return Entry{}, false
	}
	en := c.entries[at]
	if at == c.head {
		c.entries[at] = Entry{}
		c.head++
	} else {
		c.entries = slices.Delete(c.entries, at, at+1)
	}
	l.length--
	l.dropIfEmpty(i)
	return en, true
}

// dropIfEmpty keeps a lone chunk, so that a queue that keeps up allocates nothing.
func (l *List) dropIfEmpty(i int) bool {
	c := l.chunks[i]
	switch {
	case c.head < len(c.entries):
		return false
	case len(l.chunks) == 1:
		*c = chunk{entries: c.entries[:0]}
		return false
	case i == 0:
		l.chunks[0] = nil
		l.chunks = l.chunks[1:]
	default:
		l.chunks = slices.Delete(l.chunks, i, i+1)
	}
	return true
}

// Expire removes entries whose deadline has passed, chunk by chunk while the
// budget lasts, and returns the next deadline, which has passed if any are left.
func (l *List) Expire(now message.Instant, budget *int, expired func(Entry)) message.Instant {
	var next message.Instant
	for i := 0; i < len(l.chunks); i++ {
		c := l.chunks[i]
		if c.soonest.Passed(now) && *budget > 0 {
			l.open(i)
			c.soonest = 0
			kept := c.entries[:0]
			for _, en := range c.entries[c.head:] {
				if en.Deadline.Passed(now) {
					l.length--
					*budget--
					expired(en)
					continue
				}
				kept, c.soonest = append(kept, en), message.Earlier(c.soonest, en.Deadline)
			}
			clear(c.entries[len(kept):])
			c.entries, c.head = kept, 0
			if l.dropIfEmpty(i) {
				i--
			}
		}
		next = message.Earlier(next, c.soonest)
	}
	return next
}

// Drain empties the list, a chunk at a time, for as long as yield returns true.
func (l *List) Drain(yield func([]Entry) bool) {
	for i, c := range l.chunks {
		c.unpack()
		l.chunks[i] = nil
		if !yield(c.entries[c.head:]) {
			break
		}
	}
	*l = List{}
}

func (l *List) open(i int) *chunk {
	c := l.chunks[i]
	if c.packed != nil {
		if l.opened != nil && l.opened != l.chunks[0] {
			l.opened.pack()
		}
		c.unpack()
		l.opened = c
	}
	return c
}

func (c *chunk) pack() {
	live := c.entries[c.head:]
	if len(live) == 0 || slices.ContainsFunc(live, func(en Entry) bool { return en.Message != nil }) {
		return
	}
	var space [chunkEntries * 12]byte
	b, prev := space[:0], Entry{}
	for _, en := range live {
		b = binary.AppendUvarint(b, en.ID-prev.ID)
		b = binary.AppendVarint(b, int64(en.Deadline-prev.Deadline))
		b = binary.AppendVarint(b, int64(en.Size)-int64(prev.Size))
		b = binary.AppendUvarint(b, uint64(en.Failures)<<16|uint64(en.Flags^prev.Flags))
		prev = en
	}
	c.entries, c.head, c.packed = nil, 0, append([]byte(nil), b...)
}

func (c *chunk) unpack() {
	b := c.packed
	if b == nil {
		return
	}
	unsigned := func() uint64 { v, n := binary.Uvarint(b); b = b[n:]; return v }
	signed := func() int64 { v, n := binary.Varint(b); b = b[n:]; return v }
	c.entries, c.packed = make([]Entry, 0, chunkEntries), nil
	for en := (Entry{}); len(b) > 0; c.entries = append(c.entries, en) {
		en.ID += unsigned()
		en.Deadline += message.Instant(signed())
		en.Size = uint32(int64(en.Size) + signed())
		rest := unsigned()
		en.Failures, en.Flags = uint16(rest>>16), en.Flags^Flags(rest)
	}
}
