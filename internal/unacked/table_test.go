package unacked_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"bridge/core"
	"bridge/internal/unacked"
)

// A tableModel is a Table beside a plain list of its entries, oldest first. Each entry's value is its order's index.
type tableModel struct {
	table   unacked.Table[int, int]
	orders  [2]unacked.Order[int, int]
	entries []*unacked.Entry[int, int]
}

const tableKeys = 4

func (m *tableModel) add(t *rapid.T) {
	order := rapid.IntRange(0, len(m.orders)-1).Draw(t, "order")
	key := rapid.IntRange(0, tableKeys-1).Draw(t, "key")
	m.entries = append(m.entries, m.table.AddTo(&m.orders[order], key, new(core.Delivery), order))
}

func (m *tableModel) remove(t *rapid.T) {
	if len(m.entries) == 0 {
		return
	}
	last := rapid.IntRange(0, len(m.entries)-1).Draw(t, "entry")
	cumulative := rapid.Bool().Draw(t, "cumulative")
	chosen := m.entries[last]
	var want, got []*core.Delivery
	var left []*unacked.Entry[int, int]
	for i, f := range m.entries {
		if i == last || cumulative && i < last && f.Value == chosen.Value {
			want = append(want, f.Delivery)
		} else {
			left = append(left, f)
		}
	}
	m.entries = left
	if cumulative {
		got = m.table.RemoveThrough(nil, chosen)
	} else {
		got = append(got, m.table.Remove(chosen))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("removed %v, want %v", got, want)
	}
}

func (m *tableModel) check(t *rapid.T) {
	if m.table.Len() != len(m.entries) {
		t.Fatalf("the table has %d entries, want %d", m.table.Len(), len(m.entries))
	}
	for order := range m.orders {
		want := slices.DeleteFunc(slices.Clone(m.entries), func(f *unacked.Entry[int, int]) bool { return f.Value != order })
		if !slices.Equal(slices.Collect(m.orders[order].All()), want) {
			t.Fatalf("order %d is not that of the additions", order)
		}
	}
	for key := range tableKeys {
		var got []*unacked.Entry[int, int]
		for f := m.table.Find(key); f != nil; f = f.Twin() {
			got = slices.Insert(got, 0, f)
		}
		want := slices.DeleteFunc(slices.Clone(m.entries), func(f *unacked.Entry[int, int]) bool { return f.Key() != key })
		if !slices.Equal(got, want) {
			t.Fatalf("key %d finds %d entries, want %d, newest first", key, len(got), len(want))
		}
	}
}

func TestTableAgreesWithAList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := new(tableModel)
		t.Repeat(map[string]func(*rapid.T){"add": m.add, "remove": m.remove, "": m.check})
	})
}

func TestTableAllocatesNothingOnceItHasGrown(t *testing.T) {
	var table unacked.Table[int, struct{}]
	d := new(core.Delivery)
	allocations := testing.AllocsPerRun(10, func() {
		for key := range 100 {
			table.Add(key, d, struct{}{})
		}
		for key := range 100 {
			table.Take(key)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

func BenchmarkAddAndTake(b *testing.B) {
	const window = 100
	var table unacked.Table[uint64, struct{}]
	d := new(core.Delivery)
	for key := uint64(window); b.Loop(); key++ {
		table.Add(key, d, struct{}{})
		table.Take(key - window)
	}
}

func TestAppendedEntriesAreFoundInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table unacked.Table[int, struct{}]
		model, next := map[int]*core.Delivery{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"append": func(*rapid.T) {
				next++
				model[next] = new(core.Delivery)
				table.Append(next, model[next], struct{}{})
			},
			"take": func(t *rapid.T) {
				key := rapid.IntRange(0, next).Draw(t, "key")
				if table.Take(key) != model[key] {
					t.Fatalf("key %d gives another delivery", key)
				}
				delete(model, key)
			},
			"remove the oldest": func(*rapid.T) {
				if e := table.Oldest(); e != nil {
					delete(model, e.Key())
					table.Remove(e)
				}
			},
		})
	})
}
