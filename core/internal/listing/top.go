package listing

import (
	"cmp"
	"slices"
)

// A Top keeps the items with the highest scores, and among equals the earliest.
type Top[T any] struct {
	Limit int

	kept  []scored[T] // up to twice Limit, so that they are seldom sorted
	floor int64       // once some were dropped, the score to beat
	full  bool
	total int
}

type scored[T any] struct {
	item  T
	score int64
	order int
}

// Add offers an item.
func (t *Top[T]) Add(item T, score int64) {
	t.total++
	if t.Limit == 0 || t.full && score <= t.floor {
		return
	}
	t.kept = append(t.kept, scored[T]{item, score, t.total})
	if len(t.kept) == 2*t.Limit {
		t.trim()
		t.floor, t.full = t.kept[t.Limit-1].score, true
	}
}

func (t *Top[T]) trim() {
	slices.SortFunc(t.kept, func(a, b scored[T]) int { return cmp.Or(cmp.Compare(b.score, a.score), a.order-b.order) })
	t.kept = t.kept[:min(len(t.kept), t.Limit)]
}

// Page returns the highest first. Its Total counts all that were offered.
func (t *Top[T]) Page() Page[T] {
	t.trim()
	return Map(Page[scored[T]]{t.kept, t.total > len(t.kept), t.total}, func(s scored[T]) T { return s.item })
}
