package smallmap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAMapBehavesLikeABuiltInOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m Map[int, int]
	model := make(map[int]int)
	for step := range 4000 {
		key := random.IntN(2 * mostListed)
		if growing := step/100%2 == 0; growing && random.IntN(4) > 0 {
			m.Put(key, step)
			model[key] = step
		} else {
			m.Delete(key)
			delete(model, key)
		}
		sameKeys := slices.Equal(slices.Sorted(slices.Values(m.Keys())), slices.Sorted(maps.Keys(model)))
		if got := maps.Collect(m.Snapshot()); !maps.Equal(got, model) || !sameKeys || m.Len() != len(model) || m.Get(key) != model[key] {
			t.Fatalf("step %d: it holds %v, want %v", step, got, model)
		}
		if len(model) == 0 && (m.listed != nil || m.hashed != nil) {
			t.Fatalf("step %d: it is empty, and still holds memory", step)
		}
	}
}
