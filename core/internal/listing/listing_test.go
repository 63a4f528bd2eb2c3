package listing

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/btree"
)

func numbers(upTo int) *btree.Map[int, int] {
	m := new(btree.Map[int, int])
	for n := 1; n <= upTo; n++ {
		m.Set(n, n)
	}
	return m
}

func TestAVisitorMayChangeTheMapAndSeesWhatStaysOnce(t *testing.T) {
	var mu sync.Mutex
	m := numbers(3*batch + 1)
	var seen []int
	type entry = Entry[int, int]
	warmed := make(map[int]bool)
	warm, within := func(e entry) { warmed[e.Key] = true }, func(e entry) bool { return e.Key <= 3*batch }
	for e := range Select(Ascend(&mu, m, 2), warm, within, func(e entry) bool { return e.Key > 2 && warmed[e.Key] }) {
		n := e.Value
		mu.Lock()
		m.Delete(n)
		m.Set(-n, -n)
		mu.Unlock()
		seen = append(seen, n)
	}
	if want := numbers(3 * batch).Values()[2:]; !slices.Equal(seen, want) {
		t.Errorf("it visited %v", seen)
	}
}

func TestPagesCoverTheListAndOnlyACountLooksAtAllOfIt(t *testing.T) {
	const length, limit = 1000, 30
	m, looked := numbers(length), 0
	from := func(start int) iter.Seq[int] {
		return func(yield func(int) bool) {
			m.Ascend(start, func(_, n int) bool { looked++; return yield(n) })
		}
	}
	var all []int
	for c := (Cursor[int]{Limit: limit, Count: true}); ; c = (Cursor[int]{After: all[len(all)-1], Limit: limit}) {
		p := Take(c, from, func(n int) int { return n })
		if c.Count && p.Total != length {
			t.Errorf("the total is %d", p.Total)
		}
		all = append(all, p.Items...)
		if !p.More {
			break
		}
	}
	if !slices.Equal(all, m.Values()) || looked > 2*length+2*length/limit {
		t.Errorf("it looked at %d to list %v", looked, all)
	}
}

func TestMergedPageSaysThatMoreFollow(t *testing.T) {
	p := Merge([]Page[int]{{Items: []int{1, 4}, Total: 2}, {}, {Items: []int{2, 3}, Total: 2}}, 3, cmp.Compare)
	if !slices.Equal(p.Items, []int{1, 2, 3}) || !p.More || p.Total != 4 {
		t.Errorf("got %+v", p)
	}
}

func TestTopIsTheStartOfAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		top := Top[[2]int64]{Limit: random.IntN(10)}
		all := make([][2]int64, random.IntN(100))
		for i := range all {
			all[i] = [2]int64{random.Int64N(20), int64(i)}
			top.Add(all[i], all[i][0])
		}
		slices.SortStableFunc(all, func(a, b [2]int64) int { return cmp.Compare(b[0], a[0]) })
		if p := top.Page(); !slices.Equal(p.Items, all[:min(top.Limit, len(all))]) || p.Total != len(all) {
			t.Fatalf("the top %d of %v is %+v", top.Limit, all, p)
		}
	}
}

func TestATextIsSearchedInLowerCase(t *testing.T) {
	for text, want := range map[string]bool{"Jobs-AZ": true, "ÄAZ": true, "a-z": false, strings.Repeat("x", 200) + "aZ": true} {
		if ContainsLower(text, "az") != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}
