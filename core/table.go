package core

import (
	"bytes"
	"iter"
	"maps"
	"net/url"
	"sync"

	"bridge/core/internal/smallmap"
)

// A Table holds an adapter's own state: all of it in memory, and written through
// the same journal as the messages. A change is on disk within 100 ms. To confirm
// one, put it in a Tx, or pass OnceStored to Client.Reply.
type Table struct {
	broker  *Broker
	name    string // of one of the broker's tables
	queue   uint64 // or the id of the queue that it belongs to
	durable bool

	closed bool // mu guards it too
	mu     sync.Mutex
	values smallmap.Map[string, []byte] // none is nil
}

// Table returns the table with that name.
func (b *Broker) Table(name string) *Table { return b.table(url.PathEscape(name)) }

func (b *Broker) table(name string) *Table {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tables[name] == nil {
		b.tables[name] = &Table{broker: b, name: name, durable: true}
	}
	return b.tables[name]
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
	return maps.All(maps.Collect(t.values.All))
}

// Put stores a copy of value.
func (t *Table) Put(key string, value []byte) { t.write(edit{t, key, append([]byte{}, value...)}) }

// change is Put, unless the value is there already.
func (t *Table) change(key string, value []byte) {
	if old, ok := t.Get(key); !ok || !bytes.Equal(old, value) {
		t.Put(key, value)
	}
}

// Delete removes a key.
func (t *Table) Delete(key string) { t.write(edit{table: t, key: key}) }

func (t *Table) write(e edit) {
	v := t.broker.store
	v.Lock()
	defer v.Unlock()
	v.AddLocked(nil, e.apply(nil))
}

// apply changes the table and appends the record for it. The store's journal is
// locked, so that memory and disk see changes in the same order.
func (e edit) apply(records []State) []State {
	if e.table.set(e.key, e.value) && e.table.durable {
		return append(records, State{Key: e.table.recordKey(e.key), Value: e.value})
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

// close deletes every value, for good.
func (t *Table) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	for key := range t.All() {
		t.Delete(key)
	}
}
