// Package timetable keeps a time for each of many names, in less memory than a timer for each would take.
package timetable

import (
	"cmp"

	"github.com/tidwall/btree"

	"bridge/core"
)

// A Table has no lock of its own.
type Table struct {
	times map[string]core.Instant
	order *btree.BTreeG[entry]
}

type entry struct {
	at   core.Instant
	name string
}

// New returns an empty table.
func New() *Table {
	earlier := func(a, b entry) bool { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.name, b.name)) < 0 }
	return &Table{make(map[string]core.Instant), btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

// Has reports whether a name has a time.
func (t *Table) Has(name string) bool {
	_, ok := t.times[name]
	return ok
}

// Set replaces a name's time.
func (t *Table) Set(name string, at core.Instant) {
	t.Delete(name)
	t.times[name] = at
	t.order.Set(entry{at, name})
}

// Delete takes a name out, if it is there.
func (t *Table) Delete(name string) {
	if at, ok := t.times[name]; ok {
		delete(t.times, name)
		t.order.Delete(entry{at, name})
	}
}

// First returns the name with the earliest time, if there is any.
func (t *Table) First() (name string, at core.Instant, ok bool) {
	e, ok := t.order.Min()
	return e.name, e.at, ok
}
