// Package unacked holds the one table in which every adapter keeps the deliveries that its client has yet to settle.
package unacked

import (
	"iter"

	"bridge/core"
)

// A Table holds one client's unsettled deliveries, by key and in order. K is
// what the protocol names a delivery by, and V is whatever else the adapter keeps with it.
// The zero value is an empty table. It allocates only when it is fuller than ever before.
//
// An Encoder adds on the writer's goroutine and acks arrive on the reader's, so the adapter guards it with a mutex.
type Table[K comparable, V any] struct {
	byKey  map[K]*Entry[K, V] // the newest with each key
	order  Order[K, V]
	length int
	spare  *Entry[K, V] // removed entries, linked by later

	unindexed *Entry[K, V] // the oldest that Append has left out of byKey, as it has all later ones
}

// An Entry is one delivery in a Table. It is valid until it is removed.
type Entry[K comparable, V any] struct {
	Delivery *core.Delivery
	Value    V

	key             K
	indexed         bool
	order           *Order[K, V]
	earlier, later  *Entry[K, V] // in order
	twin, newerTwin *Entry[K, V] // the next older and newer entries with the same key
}

// An Order is a run of entries, oldest first, that one cumulative ack can settle. A table
// has one of its own. A protocol whose acks count for each subscription adds one for each.
type Order[K comparable, V any] struct{ oldest, newest *Entry[K, V] }

// Add enters a delivery as the newest in the table's own order. Keys may repeat.
func (t *Table[K, V]) Add(key K, d *core.Delivery, value V) *Entry[K, V] {
	return t.AddTo(&t.order, key, d, value)
}

// AddTo is Add for another order.
func (t *Table[K, V]) AddTo(order *Order[K, V], key K, d *core.Delivery, value V) *Entry[K, V] {
	e := t.link(order, key, d, value)
	t.index(e)
	return e
}

// Append takes the place of Add in a table whose keys never repeat. It spares
// the index for as long as the client settles its deliveries in their order.
func (t *Table[K, V]) Append(key K, d *core.Delivery, value V) *Entry[K, V] {
	e := t.link(&t.order, key, d, value)
	if t.unindexed == nil {
		t.unindexed = e
	}
	return e
}

func (t *Table[K, V]) link(order *Order[K, V], key K, d *core.Delivery, value V) *Entry[K, V] {
	e := t.spare
	if e == nil {
		e = new(Entry[K, V])
	}
	t.spare = e.later
	*e = Entry[K, V]{Delivery: d, Value: value, key: key, order: order, earlier: order.newest}
	if e.earlier == nil {
		order.oldest = e
	} else {
		e.earlier.later = e
	}
	order.newest = e
	t.length++
	return e
}

func (t *Table[K, V]) index(e *Entry[K, V]) {
	if t.byKey == nil {
		t.byKey = make(map[K]*Entry[K, V])
	}
	e.twin, e.indexed = t.byKey[e.key], true
	if e.twin != nil {
		e.twin.newerTwin = e
	}
	t.byKey[e.key] = e
}

// Len returns the number of entries, in all orders.
func (t *Table[K, V]) Len() int { return t.length }

// Find returns the newest entry with a key, or nil.
func (t *Table[K, V]) Find(key K) *Entry[K, V] {
	if t.unindexed != nil && t.order.oldest.key == key {
		return t.order.oldest
	}
	for ; t.unindexed != nil; t.unindexed = t.unindexed.later {
		t.index(t.unindexed)
	}
	return t.byKey[key]
}

// Oldest returns the first entry in the table's own order, or nil.
func (t *Table[K, V]) Oldest() *Entry[K, V] { return t.order.oldest }

// All visits the table's own order. The visitor may remove the entry that it is given.
func (t *Table[K, V]) All() iter.Seq[*Entry[K, V]] { return t.order.All() }

// Take removes the newest entry with a key and returns its delivery, or nil if there is none.
func (t *Table[K, V]) Take(key K) *core.Delivery {
	e := t.Find(key)
	if e == nil {
		return nil
	}
	return t.Remove(e)
}

// RemoveThrough removes e and all before it in its order, and appends their deliveries to taken, oldest first.
func (t *Table[K, V]) RemoveThrough(taken []*core.Delivery, e *Entry[K, V]) []*core.Delivery {
	for e.earlier != nil {
		taken = append(taken, t.Remove(e.order.oldest))
	}
	return append(taken, t.Remove(e))
}

// Remove takes an entry out of the table, and returns its delivery.
func (t *Table[K, V]) Remove(e *Entry[K, V]) *core.Delivery {
	e.order.unlink(e)
	if e.twin != nil {
		e.twin.newerTwin = e.newerTwin
	}
	switch {
	case e == t.unindexed:
		t.unindexed = e.later
	case !e.indexed:
	case e.newerTwin != nil:
		e.newerTwin.twin = e.twin
	case e.twin != nil:
		t.byKey[e.key] = e.twin
	default:
		delete(t.byKey, e.key)
	}
	d := e.Delivery
	*e = Entry[K, V]{later: t.spare}
	t.spare = e
	t.length--
	return d
}

// Key returns the key that e was added with.
func (e *Entry[K, V]) Key() K { return e.key }

// Earlier returns the entry before e in its order, or nil.
func (e *Entry[K, V]) Earlier() *Entry[K, V] { return e.earlier }

// Twin returns the next older entry with the same key, or nil.
func (e *Entry[K, V]) Twin() *Entry[K, V] { return e.twin }

// Oldest returns the first entry, or nil.
func (o *Order[K, V]) Oldest() *Entry[K, V] { return o.oldest }

// All visits the entries, oldest first. The visitor may remove the entry that it is given.
func (o *Order[K, V]) All() iter.Seq[*Entry[K, V]] {
	return func(yield func(*Entry[K, V]) bool) {
		for e := o.oldest; e != nil; {
			next := e.later
			if !yield(e) {
				return
			}
			e = next
		}
	}
}

func (o *Order[K, V]) unlink(e *Entry[K, V]) {
	if e.earlier == nil {
		o.oldest = e.later
	} else {
		e.earlier.later = e.later
	}
	if e.later == nil {
		o.newest = e.earlier
	} else {
		e.later.earlier = e.earlier
	}
}
