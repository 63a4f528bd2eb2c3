package entrylist

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"

	"bridge/core/internal/message"
)

// The columns of a row.
const (
	idColumn = iota
	deadlineColumn
	dueColumn
	sizeColumn
	failuresColumn
	flagsColumn
	groupColumn
	columns
)

// A row is an entry without its message, and with the time at which it is due.
type row [columns]uint64

// wordBytes is what is read or written for a column of any width. So rows are followed by that much spare capacity.
const wordBytes = 8

// A layout says how rows are packed. A column holds each value's distance from a base, in a fixed number
// of bytes. So a packed row can be found, read, inserted and removed where it is.
type layout struct {
	base          row
	offset, width [columns]uint8
	rowBytes      int
}

// wide is the layout that any row fits.
var wide = newLayout(row{}, [columns]uint8{8, 8, 8, 4, 2, 2, 2})

const wideBytes = 34

// A wideRow spells the wide layout out, because every message of a queue that keeps up passes through it.
type wideRow []byte

func (w wideRow) entry() Entry {
	le, w := binary.LittleEndian, w[:wideBytes]
	return Entry{
		ID: le.Uint64(w), Deadline: message.Instant(le.Uint64(w[8:])), Size: le.Uint32(w[24:]),
		Failures: le.Uint16(w[28:]), Flags: Flags(le.Uint16(w[30:])), Group: le.Uint16(w[32:]),
	}
}

func (w wideRow) put(en *Entry, due message.Instant) {
	le, w := binary.LittleEndian, w[:wideBytes]
	le.PutUint64(w, en.ID)
	le.PutUint64(w[8:], uint64(en.Deadline))
	le.PutUint64(w[16:], uint64(due))
	le.PutUint32(w[24:], en.Size)
	le.PutUint16(w[28:], en.Failures)
	le.PutUint16(w[30:], uint16(en.Flags))
	le.PutUint16(w[32:], en.Group)
}

func newLayout(base row, width [columns]uint8) *layout {
	l := &layout{base: base, width: width}
	for column, bytes := range width {
		l.offset[column] = uint8(l.rowBytes)
		l.rowBytes += int(bytes)
	}
	return l
}

// narrowest returns a layout for the values between those of two rows. It leaves as much room below
// them as above, so that a run of inserts in either direction seldom needs another.
func narrowest(least, most row) *layout {
	var width [columns]uint8
	for column := range columns {
		span := most[column] - least[column]
		width[column] = uint8((bits.Len64(span) + 7) / 8)
		least[column] -= (largest(width[column]) - span) / 2 // It may wrap around, as the distances then do.
	}
	return newLayout(least, width)
}

func largest(width uint8) uint64 { return 1<<(8*uint(width)) - 1 }

func (l *layout) fits(r *row) bool {
	for column, value := range r {
		if value-l.base[column] > largest(l.width[column]) {
			return false
		}
	}
	return true
}

// put writes a row, and may overwrite the wordBytes after it.
func (l *layout) put(into []byte, r *row) {
	into = into[:l.rowBytes+wordBytes]
	for column, value := range r {
		binary.LittleEndian.PutUint64(into[l.offset[column]:], value-l.base[column])
	}
}

// A chunk is a run of a list's entries. They are numbered from head up to end.
type chunk struct {
	*layout
	rows      []byte
	messages  []*message.Message // one for each row, or nil if all are on disk
	head, end int
	last      uint64          // no id in the chunk is higher
	soonest   message.Instant // no deadline or due time in the chunk is earlier
}

func (c *chunk) length() int { return c.end - c.head }

func (c *chunk) value(at, column int) uint64 {
	start := at*c.rowBytes + int(c.offset[column])
	return c.base[column] + binary.LittleEndian.Uint64(c.rows[start:start+wordBytes])&largest(c.width[column])
}

func (c *chunk) row(at int) (r row) {
	for column := range r {
		r[column] = c.value(at, column)
	}
	return r
}

func (c *chunk) entry(at int) (en Entry) {
	if c.layout == wide {
		en = wideRow(c.rows[at*wideBytes:]).entry()
	} else {
		en = Entry{
			ID: c.value(at, idColumn), Deadline: message.Instant(c.value(at, deadlineColumn)), Size: uint32(c.value(at, sizeColumn)),
			Failures: uint16(c.value(at, failuresColumn)), Flags: Flags(c.value(at, flagsColumn)), Group: uint16(c.value(at, groupColumn)),
		}
	}
	if c.messages != nil {
		en.Message = c.messages[at]
	}
	return en
}

// search returns the number of the first entry at or above id.
func (c *chunk) search(id uint64) int {
	if c.head == c.end || id <= c.value(c.head, idColumn) {
		return c.head
	}
	// The ids of a burst follow one another.
	if ahead := id - c.value(c.head, idColumn); ahead < uint64(c.length()) && c.value(c.head+int(ahead), idColumn) == id {
		return c.head + int(ahead)
	}
	return c.head + sort.Search(c.length(), func(i int) bool { return c.value(c.head+i, idColumn) >= id })
}

// insert puts an entry in front of the one with that number, or at the end.
func (c *chunk) insert(at int, en Entry, due message.Instant) {
	r := row{en.ID, uint64(en.Deadline), uint64(due), uint64(en.Size), uint64(en.Failures), uint64(en.Flags), uint64(en.Group)}
	if c.layout != wide && !c.fits(&r) {
		at -= c.head
		*c = c.packed(c.head, c.end, r)
	}
	if en.Message != nil && c.messages == nil {
		c.messages = make([]*message.Message, c.end, c.end+1)
	}
	if at == c.head && at > 0 {
		at--
		c.head--
	} else {
		c.grow()
		c.move(at+1, at, c.end-1-at)
	}
	if c.layout == wide {
		wideRow(c.rows[at*wideBytes:]).put(&en, due)
	} else {
		var packed [(columns + 1) * wordBytes]byte
		c.put(packed[:], &r)
		copy(c.rows[at*c.rowBytes:], packed[:c.rowBytes])
	}
	if c.messages != nil {
		c.messages[at] = en.Message
	}
	c.last = max(c.last, en.ID)
	c.soonest = message.Earlier(c.soonest, message.Earlier(en.Deadline, due))
}

// grow adds an unset row at the end.
func (c *chunk) grow() {
	c.end++
	c.rows = slices.Grow(c.rows, c.rowBytes+wordBytes)[:c.end*c.rowBytes]
	if c.messages != nil {
		c.messages = append(c.messages, nil)
	}
}

// move copies n entries.
func (c *chunk) move(to, from, n int) {
	if n == 0 || to == from {
		return
	}
	copy(c.rows[to*c.rowBytes:], c.rows[from*c.rowBytes:(from+n)*c.rowBytes])
	if c.messages != nil {
		copy(c.messages[to:], c.messages[from:from+n])
	}
}

func (c *chunk) remove(at int) {
	if at > c.head {
		c.move(at, at+1, c.end-at-1)
		c.truncate(c.end - 1)
		return
	}
	if c.messages != nil {
		c.messages[at] = nil
	}
	c.head++
}

func (c *chunk) truncate(end int) {
	c.end, c.rows = end, c.rows[:end*c.rowBytes]
	if c.messages != nil {
		clear(c.messages[end:])
		c.messages = c.messages[:end]
	}
}

// takeDue removes the entries whose deadline or due time has passed.
func (c *chunk) takeDue(now message.Instant, take func(Entry)) {
	kept, run := c.head, c.head // The entries from run on have yet to be moved behind those that are kept.
	c.soonest = 0
	for at := c.head; at < c.end; at++ {
		when := message.Earlier(message.Instant(c.value(at, deadlineColumn)), message.Instant(c.value(at, dueColumn)))
		if !when.Passed(now) {
			c.soonest = message.Earlier(c.soonest, when)
			continue
		}
		take(c.entry(at))
		c.move(kept, run, at-run)
		kept, run = kept+at-run, at+1
	}
	c.move(kept, run, c.end-run)
	c.truncate(kept + c.end - run)
}

// packed returns a copy of some entries, in the narrowest layout that fits them and one more row.
func (c *chunk) packed(from, to int, more row) chunk {
	least, most := more, more
	for column := range columns {
		for at := from; at < to; at++ {
			value := c.value(at, column)
			least[column], most[column] = min(least[column], value), max(most[column], value)
		}
	}
	p := chunk{layout: narrowest(least, most), end: to - from, last: c.last, soonest: c.soonest}
	p.rows = make([]byte, p.end*p.rowBytes, p.end*p.rowBytes+wordBytes)
	for at := from; at < to; at++ {
		r := c.row(at)
		p.put(p.rows[(at-from)*p.rowBytes:], &r)
	}
	if c.messages != nil && slices.ContainsFunc(c.messages[from:to], func(m *message.Message) bool { return m != nil }) {
		p.messages = slices.Clone(c.messages[from:to])
	}
	return p
}
