// Package smallmap holds a map for places that are many, and that mostly have one entry each.
package smallmap

import (
	"iter"
	"slices"
)

// mostListed is the size of the smallest built-in map, which costs as much with one entry.
const mostListed = 8

// A Map keeps a few entries in a list, and more in a built-in map.
// The zero Map is empty. It has no lock of its own.
type Map[K comparable, V any] struct {
	listed []entry[K, V]
	hashed map[K]V // in place of listed, until it is empty again
}

type entry[K comparable, V any] struct {
	value V // first, because a last field of no size is padded
	key   K
}

func (m *Map[K, V]) index(key K) int {
	return slices.IndexFunc(m.listed, func(e entry[K, V]) bool { return e.key == key })
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.listed) + len(m.hashed) }

// Get returns the value under a key, or the zero value.
func (m *Map[K, V]) Get(key K) V {
	if i := m.index(key); i >= 0 {
		return m.listed[i].value
	}
	return m.hashed[key]
}

// Put sets the value under a key.
func (m *Map[K, V]) Put(key K, value V) {
	switch i := m.index(key); {
	case i >= 0:
		m.listed[i].value = value
	case m.hashed != nil:
		m.hashed[key] = value
	case len(m.listed) < mostListed:
		m.listed = append(m.listed, entry[K, V]{value, key})
	default:
		m.hashed = map[K]V{key: value}
		for _, e := range m.listed {
			m.hashed[e.key] = e.value
		}
		m.listed = nil
	}
}

// Delete removes a key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	if i := m.index(key); i >= 0 {
		m.listed = slices.Delete(m.listed, i, i+1)
	}
	delete(m.hashed, key)
	if m.Len() == 0 {
		*m = Map[K, V]{}
	}
}

// All visits the entries in no order. The visitor must not change the map.
func (m *Map[K, V]) All(yield func(K, V) bool) {
	for _, e := range m.listed {
		if !yield(e.key, e.value) {
			return
		}
	}
	for key, value := range m.hashed {
		if !yield(key, value) {
			return
		}
	}
}

// Keys returns the keys in no order.
func (m *Map[K, V]) Keys() []K {
	keys := make([]K, 0, m.Len())
	for key := range m.All {
		keys = append(keys, key)
	}
	return keys
}

// Snapshot returns the entries as they are now, in no order.
func (m *Map[K, V]) Snapshot() iter.Seq2[K, V] {
	copied := Map[K, V]{listed: make([]entry[K, V], 0, m.Len())}
	for key, value := range m.All {
		copied.listed = append(copied.listed, entry[K, V]{value, key})
	}
	return copied.All
}
