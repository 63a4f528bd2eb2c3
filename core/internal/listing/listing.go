// Package listing takes pages and rankings from collections that are too large to copy or to sort for each.
package listing

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"github.com/tidwall/btree"
)

// batch is how many values Ascend takes under one hold of the lock.
const batch = 256

// Ascend visits the values of m in order of key, from one key on. The visitor runs without the lock
// that guards m, so m may change meanwhile. A value that stays throughout is visited exactly once.
func Ascend[K cmp.Ordered, V any](lock sync.Locker, m *btree.Map[K, V], from K) iter.Seq[V] {
	return func(yield func(V) bool) {
		var values []V
		for next, more := from, true; more; {
			values, more = values[:0], false
			lock.Lock()
			m.Ascend(next, func(key K, value V) bool {
				next, more = key, len(values) == batch
				if !more {
					values = append(values, value)
				}
				return !more
			})
			lock.Unlock()
			for _, value := range values {
				if !yield(value) {
					return
				}
			}
		}
	}
}

// A Page is the start of a list.
type Page[T any] struct {
	Items []T
	More  bool // the list goes on
	Total int  // of the whole list, if it was counted
}

// A Cursor says which page is wanted.
type Cursor[K cmp.Ordered] struct {
	After K
	Limit int
	Count bool // fill in Total, which takes a look at the whole list
}

// Take returns a page of the list that from yields in order of key.
func Take[K cmp.Ordered, T any](c Cursor[K], from func(K) iter.Seq[T], key func(T) K) (p Page[T]) {
	var start K
	if !c.Count {
		start = c.After
	}
	for item := range from(start) {
		switch {
		case p.More || key(item) <= c.After:
		case len(p.Items) < c.Limit:
			p.Items = append(p.Items, item)
		default:
			p.More = true
		}
		if c.Count {
			p.Total++
		} else if p.More {
			break
		}
	}
	return p
}

// Map returns p with each item converted.
func Map[T, U any](p Page[T], convert func(T) U) Page[U] {
	items := make([]U, len(p.Items))
	for i, item := range p.Items {
		items[i] = convert(item)
	}
	return Page[U]{items, p.More, p.Total}
}

// Merge makes one page of the same page of several lists.
func Merge[T any](pages []Page[T], limit int, compare func(a, b T) int) (all Page[T]) {
	for _, p := range pages {
		all = Page[T]{append(all.Items, p.Items...), all.More || p.More, all.Total + p.Total}
	}
	slices.SortFunc(all.Items, compare)
	if len(all.Items) > limit {
		all.Items, all.More = all.Items[:limit], true
	}
	return all
}
