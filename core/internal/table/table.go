// Package table holds small values by key: in memory, and written through to a journal.
package table

import (
	"bytes"
	"iter"
	"sync"

	"bridge/core/internal/journal"
	"bridge/core/internal/record"
	"bridge/core/internal/smallmap"
)

// A Table is safe for concurrent use. Adapters get its methods, and only the engine this package's functions.
type Table struct {
	journal *journal.Journal
	prefix  string // of its records' keys; empty if it is not stored

	mu     sync.Mutex
	values smallmap.Map[string, []byte] // none is nil
	closed bool
}

// Make returns an empty table whose records have a prefix. With none, it lives only in memory.
func Make(j *journal.Journal, prefix string) Table { return Table{journal: j, prefix: prefix} }

// Restore enters a value that was read from the store.
func Restore(t *Table, key string, value []byte) { t.set(key, value) }

// An Edit is one change to a table.
type Edit struct {
	Table *Table
	Key   string
	Value []byte // nil deletes
}

// Get returns a value, which the caller must not change.
func (t *Table) Get(key string) ([]byte, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value := t.values.Get(key)
	return value, value != nil
}

// All returns what the table holds now, in no order.
func (t *Table) All() iter.Seq2[string, []byte] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values.Snapshot()
}

// Put stores a copy of value.
func (t *Table) Put(key string, value []byte) { t.write(Edit{t, key, append([]byte{}, value...)}) }

// Update is Put, unless the value is there already.
func (t *Table) Update(key string, value []byte) {
	if old, ok := t.Get(key); !ok || !bytes.Equal(old, value) {
		t.Put(key, value)
	}
}

// Delete removes a key.
func (t *Table) Delete(key string) { t.write(Edit{Table: t, Key: key}) }

func (t *Table) write(e Edit) {
	t.journal.Lock()
	defer t.journal.Unlock()
	t.journal.AddLocked(nil, e.ApplyLocked(nil))
}

// ApplyLocked changes the table and appends the record for it. The store's journal is
// locked, so that memory and disk see changes in the same order.
func (e Edit) ApplyLocked(records []journal.State) []journal.State {
	if e.Table.set(e.Key, e.Value) && e.Table.prefix != "" {
		return append(records, journal.State{Key: e.Table.prefix + e.Key, Value: e.Value})
	}
	return records
}

// set reports whether there is anything to write.
func (t *Table) set(key string, value []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if value == nil {
		had := t.values.Get(key) != nil
		t.values.Delete(key)
		return had
	}
	if t.closed {
		return false
	}
	t.values.Put(key, value)
	return true
}

// Close deletes every value, for good.
func Close(t *Table) {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	for key := range t.All() {
		t.Delete(key)
	}
}

// A Set has a broker's tables, but for those of its queues. Set its Journal first.
type Set struct {
	Journal *journal.Journal

	mu     sync.Mutex
	tables map[string]*Table
}

// Get returns the table with a name, which has no slash.
func (s *Set) Get(name string) *Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables == nil {
		s.tables = make(map[string]*Table)
	}
	if s.tables[name] == nil {
		s.tables[name] = new(Make(s.Journal, record.TableKey(name, "")))
	}
	return s.tables[name]
}

// OfQueue returns the empty table of a new queue.
func (s *Set) OfQueue(id uint64, durable bool) Table {
	if !durable {
		return Make(s.Journal, "")
	}
	return Make(s.Journal, record.ItemKey(id, ""))
}
