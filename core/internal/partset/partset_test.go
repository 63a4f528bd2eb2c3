package partset

import (
	"slices"
	"testing"
)

func TestSetHoldsTheFirstAndTheLastPartition(t *testing.T) {
	s := Only(Max-1) | Only(0) | Only(5)
	if got := slices.Collect(s.All); !slices.Equal(got, []int{0, 5, Max - 1}) {
		t.Errorf("the set holds %v", got)
	}
	if s.Len() != 3 || !s.Has(5) || s.Has(4) {
		t.Errorf("the set is %b", s)
	}
	if got := Every(Max).Len(); got != Max {
		t.Errorf("the largest cluster has %d partitions, want %d", got, Max)
	}
}
