package store

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"bridge/core"
)

func TestChangesAreSortedAsAStableSortWould(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for length := range 300 {
		changes := make([]core.Change, length)
		for i := range changes {
			changes[i] = core.Change{ID: dice.Uint64N(20), Hold: core.Hold{Queue: dice.Uint64N(3), Failures: uint16(i)}}
		}
		want := slices.Clone(changes)
		slices.SortStableFunc(want, func(a, b core.Change) int {
			return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Hold.Queue, b.Hold.Queue))
		})
		sortChanges(changes)
		if !slices.Equal(changes, want) {
			t.Fatalf("got %v, want %v", changes, want)
		}
	}
}
