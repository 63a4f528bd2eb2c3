package core

import (
	"cmp"
	"encoding/binary"
	"slices"

	"bridge/core/internal/message"
)

const chunkEntries = 256

// A line holds entries in order of id. The chunks in its middle, if their
// messages are all on disk, are packed to a few bytes for each entry, which is
// how a backlog of millions stays small in memory.
type line struct {
	chunks []*chunk // only a lone one may be empty
	opened *chunk   // the one last unpacked, to be packed when another is
	length int64
}

type chunk struct {
	entries []entry // those before head are gone; nil while packed
	head    int
	packed  []byte
	last    uint64  // no id in the chunk is higher
	soonest Instant // no deadline in the chunk is earlier
}

// insert puts en in its place, which is nearly always the end.
func (l *line) insert(en entry) {
	l.length++
	n := len(l.chunks)
	if n > 0 && en.id <= l.chunks[n-1].last {
		l.insertInside(en)
		return
	}
	if n == 0 || len(l.chunks[n-1].entries) >= chunkEntries || l.chunks[n-1].packed != nil {
		next := new(chunk)
		if n > 0 {
			next.entries = make([]entry, 0, chunkEntries)
		}
		if n > 1 {
			l.chunks[n-1].pack()
		}
		l.chunks = append(l.chunks, next)
	}
	c := l.chunks[len(l.chunks)-1]
	c.entries = append(c.entries, en)
	c.last, c.soonest = en.id, message.Earlier(c.soonest, en.deadline)
}

func (l *line) insertInside(en entry) {
	i, at := l.find(en.id)
	c := l.chunks[i]
	c.soonest = message.Earlier(c.soonest, en.deadline)
	if at == c.head && at > 0 {
		c.head--
		c.entries[c.head] = en
		return
	}
	c.entries = slices.Insert(c.entries, at, en)
	if live := c.entries[c.head:]; len(live) >= 2*chunkEntries {
		front := &chunk{entries: slices.Clone(live[:chunkEntries]), last: live[chunkEntries-1].id, soonest: c.soonest}
		c.entries, c.head = slices.Clone(live[chunkEntries:]), 0
		l.chunks = slices.Insert(l.chunks, i, front)
	}
}

// find opens the chunk where id belongs and returns its index and the position
// of the first entry at or above id. The index is len(l.chunks) if there is none.
func (l *line) find(id uint64) (i, at int) {
	if len(l.chunks) > 0 && id > l.chunks[0].last {
		i, _ = slices.BinarySearchFunc(l.chunks, id, func(c *chunk, id uint64) int { return cmp.Compare(c.last, id) })
	}
	if i == len(l.chunks) {
		return i, 0
	}
	c := l.open(i)
	live := c.entries[c.head:]
	if len(live) > 0 && id > live[0].id {
		at, _ = slices.BinarySearchFunc(live, id, func(en entry, id uint64) int { return cmp.Compare(en.id, id) })
	}
	return i, c.head + at
}

// after returns the first entry above id.
func (l *line) after(id uint64) (entry, bool) {
	for i, at := l.find(id + 1); i < len(l.chunks); i, at = l.find(l.chunks[i].last + 1) {
		if c := l.chunks[i]; at < len(c.entries) {
			return c.entries[at], true
		}
	}
	return entry{}, false
}

// before returns the last entry below id.
func (l *line) before(id uint64) (entry, bool) {
	i, at := l.find(id)
	if i < len(l.chunks) && at > l.chunks[i].head {
		return l.chunks[i].entries[at-1], true
	}
	if i == 0 || l.length == 0 {
		return entry{}, false
	}
	c := l.open(i - 1)
	return c.entries[len(c.entries)-1], true
}

func (l *line) remove(id uint64) (entry, bool) {
	i, at := l.find(id)
	if i == len(l.chunks) {
		return entry{}, false
	}
	c := l.chunks[i]
	if at == len(c.entries) || c.entries[at].id != id {
		return entry{}, false
	}
	en := c.entries[at]
	if at == c.head {
		c.entries[at] = entry{}
		c.head++
	} else {
		c.entries = slices.Delete(c.entries, at, at+1)
	}
	l.length--
	l.dropIfEmpty(i)
	return en, true
}

// dropIfEmpty keeps a lone chunk, so that a queue that keeps up allocates nothing.
func (l *line) dropIfEmpty(i int) bool {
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

// expire removes entries whose deadline has passed, chunk by chunk while the
// budget lasts, and returns the next deadline, which has passed if any are left.
func (l *line) expire(now Instant, budget *int, expired func(entry)) Instant {
	var next Instant
	for i := 0; i < len(l.chunks); i++ {
		c := l.chunks[i]
		if c.soonest.Passed(now) && *budget > 0 {
			l.open(i)
			c.soonest = 0
			kept := c.entries[:0]
			for _, en := range c.entries[c.head:] {
				if en.deadline.Passed(now) {
					l.length--
					*budget--
					expired(en)
					continue
				}
				kept, c.soonest = append(kept, en), message.Earlier(c.soonest, en.deadline)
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

// drain empties the line, a chunk at a time, for as long as yield returns true.
func (l *line) drain(yield func([]entry) bool) {
	for i, c := range l.chunks {
		c.unpack()
		l.chunks[i] = nil
		if !yield(c.entries[c.head:]) {
			break
		}
	}
	*l = line{}
}

func (l *line) open(i int) *chunk {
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
	if len(live) == 0 || slices.ContainsFunc(live, func(en entry) bool { return en.msg != nil }) {
		return
	}
	var space [chunkEntries * 12]byte
	b, prev := space[:0], entry{}
	for _, en := range live {
		b = binary.AppendUvarint(b, en.id-prev.id)
		b = binary.AppendVarint(b, int64(en.deadline-prev.deadline))
		b = binary.AppendVarint(b, int64(en.size)-int64(prev.size))
		b = binary.AppendUvarint(b, uint64(en.failures)<<16|uint64(en.marks^prev.marks))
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
	c.entries, c.packed = make([]entry, 0, chunkEntries), nil
	for en := (entry{}); len(b) > 0; c.entries = append(c.entries, en) {
		en.id += unsigned()
		en.deadline += Instant(signed())
		en.size = uint32(int64(en.size) + signed())
		rest := unsigned()
		en.failures, en.marks = uint16(rest>>16), en.marks^marks(rest)
	}
}
