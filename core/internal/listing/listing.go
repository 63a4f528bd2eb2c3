// Package listing takes pages and rankings from collections that are too large to copy or to sort for each.
package listing

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/tidwall/btree"
)

// batch is how many values Ascend takes under one hold of the lock.
const batch = 256

// An Entry is a value with its key.
type Entry[K, V any] struct {
	Key   K
	Value V
}

// Ascend visits the entries of m in order of key, from one key on, a batch at a time. The visitor may change the batch, but
// not keep it. It runs without the lock that guards m, so m may change meanwhile. A value that stays throughout is visited exactly once.
func Ascend[K cmp.Ordered, V any](lock sync.Locker, m *btree.Map[K, V], from K) iter.Seq[[]Entry[K, V]] {
	return func(yield func([]Entry[K, V]) bool) {
		var entries []Entry[K, V]
		for next, more := from, true; more; {
			entries, more = entries[:0], false
			lock.Lock()
			m.Ascend(next, func(key K, value V) bool {
				next, more = key, len(entries) == batch
				if !more {
					entries = append(entries, Entry[K, V]{key, value})
				}
				return !more
			})
			lock.Unlock()
			more = yield(entries) && more
		}
	}
}

// Ahead visits items, and calls warm for each a few turns before its own, so that warm can prefetch what the visitor will read.
func Ahead[T any](items []T, warm func(T)) iter.Seq[T] {
	const turns = 8
	return func(yield func(T) bool) {
		for _, item := range items[:min(turns, len(items))] {
			warm(item)
		}
		for i, item := range items {
			if i+turns < len(items) {
				warm(items[i+turns])
			}
			if !yield(item) {
				return
			}
		}
	}
}

// Select visits the items that are wanted, up to the first that is not within the range. None after that one may be. warm is for Ahead.
func Select[T any](batches iter.Seq[[]T], warm func(T), within, wanted func(T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for items := range batches {
			end := sort.Search(len(items), func(i int) bool { return !within(items[i]) })
			for item := range Ahead(items[:end], warm) {
				if wanted(item) && !yield(item) {
					return
				}
			}
			if end < len(items) {
				return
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

// ContainsLower reports whether text, in lower case, contains part. It allocates nothing for a short text in ASCII.
func ContainsLower(text, part string) bool {
	var room [128]byte
	lower := room[:0]
	for _, c := range []byte(text) {
		switch {
		case c >= utf8.RuneSelf:
			return strings.Contains(strings.ToLower(text), part)
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		}
		lower = append(lower, c)
	}
	return bytes.Contains(lower, []byte(part))
}
