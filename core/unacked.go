package core

import "iter"

// Unacked is an adapter's table of the deliveries that its client has yet to settle. K is
// what the protocol names a delivery by, and V is whatever else the adapter keeps with it.
// The zero value is an empty table. It allocates only when it is fuller than ever before.
//
// An Encoder adds on the writer's goroutine and acks arrive on the reader's, so the adapter guards it with a mutex.
type Unacked[K comparable, V any] struct {
	byKey  map[K]*InFlight[K, V] // the newest with each key
	order  AckOrder[K, V]
	length int
	spare  *InFlight[K, V] // removed entries, linked by later
}

// An InFlight is an entry of an Unacked table. It is valid until it is removed.
type InFlight[K comparable, V any] struct {
	Delivery *Delivery
	Value    V

	key             K
	order           *AckOrder[K, V]
	earlier, later  *InFlight[K, V] // in order
	twin, newerTwin *InFlight[K, V] // the next older and newer entries with the same key
}

// An AckOrder is a run of entries, oldest first, that one cumulative ack can settle. A table
// has one of its own. A protocol whose acks count for each subscription adds one for each.
type AckOrder[K comparable, V any] struct{ oldest, newest *InFlight[K, V] }

// Add enters a delivery as the newest in the table's own order. Keys may repeat.
func (u *Unacked[K, V]) Add(key K, d *Delivery, value V) *InFlight[K, V] {
	return u.AddTo(&u.order, key, d, value)
}

// AddTo is Add for another order.
func (u *Unacked[K, V]) AddTo(order *AckOrder[K, V], key K, d *Delivery, value V) *InFlight[K, V] {
	if u.byKey == nil {
		u.byKey = make(map[K]*InFlight[K, V])
	}
	f := u.spare
	if f == nil {
		f = new(InFlight[K, V])
	}
	u.spare = f.later
	*f = InFlight[K, V]{Delivery: d, Value: value, key: key, order: order, earlier: order.newest, twin: u.byKey[key]}
	if f.earlier == nil {
		order.oldest = f
	} else {
		f.earlier.later = f
	}
	order.newest = f
	if f.twin != nil {
		f.twin.newerTwin = f
	}
	u.byKey[key] = f
	u.length++
	return f
}

// Len returns the number of entries, in all orders.
func (u *Unacked[K, V]) Len() int { return u.length }

// Find returns the newest entry with a key, or nil.
func (u *Unacked[K, V]) Find(key K) *InFlight[K, V] { return u.byKey[key] }

// Oldest returns the first entry in the table's own order, or nil.
func (u *Unacked[K, V]) Oldest() *InFlight[K, V] { return u.order.oldest }

// All visits the table's own order. The visitor may remove the entry that it is given.
func (u *Unacked[K, V]) All() iter.Seq[*InFlight[K, V]] { return u.order.All() }

// Take removes the newest entry with a key and returns its delivery, or nil if there is none.
func (u *Unacked[K, V]) Take(key K) *Delivery {
	f := u.byKey[key]
	if f == nil {
		return nil
	}
	return u.Remove(f)
}

// RemoveThrough removes f and all before it in its order, and appends their deliveries to taken, oldest first.
func (u *Unacked[K, V]) RemoveThrough(taken []*Delivery, f *InFlight[K, V]) []*Delivery {
	for f.earlier != nil {
		taken = append(taken, u.Remove(f.order.oldest))
	}
	return append(taken, u.Remove(f))
}

// Remove takes an entry out of the table, and returns its delivery.
func (u *Unacked[K, V]) Remove(f *InFlight[K, V]) *Delivery {
	f.order.unlink(f)
	if f.twin != nil {
		f.twin.newerTwin = f.newerTwin
	}
	switch {
	case f.newerTwin != nil:
		f.newerTwin.twin = f.twin
	case f.twin != nil:
		u.byKey[f.key] = f.twin
	default:
		delete(u.byKey, f.key)
	}
	d := f.Delivery
	*f = InFlight[K, V]{later: u.spare}
	u.spare = f
	u.length--
	return d
}

// Key returns the key that f was added with.
func (f *InFlight[K, V]) Key() K { return f.key }

// Earlier returns the entry before f in its order, or nil.
func (f *InFlight[K, V]) Earlier() *InFlight[K, V] { return f.earlier }

// Twin returns the next older entry with the same key, or nil.
func (f *InFlight[K, V]) Twin() *InFlight[K, V] { return f.twin }

// Oldest returns the first entry, or nil.
func (o *AckOrder[K, V]) Oldest() *InFlight[K, V] { return o.oldest }

// All visits the entries, oldest first. The visitor may remove the entry that it is given.
func (o *AckOrder[K, V]) All() iter.Seq[*InFlight[K, V]] {
	return func(yield func(*InFlight[K, V]) bool) {
		for f := o.oldest; f != nil; {
			next := f.later
			if !yield(f) {
				return
			}
			f = next
		}
	}
}

func (o *AckOrder[K, V]) unlink(f *InFlight[K, V]) {
	if f.earlier == nil {
		o.oldest = f.later
	} else {
		f.earlier.later = f.later
	}
	if f.later == nil {
		o.newest = f.earlier
	} else {
		f.later.earlier = f.earlier
	}
}
