package cluster

import (
	"fmt"
	"slices"
	"testing"
)

func owning(counts ...int) (loads []load) {
	for i, n := range counts {
		loads = append(loads, load{heartbeat{Name: fmt.Sprint("n", i+1)}, n})
	}
	return loads
}

func TestPartitionsThatAreFreeTogetherHaveDifferentFirstClaimants(t *testing.T) {
	for partition, want := range []string{"n1", "n2", "n3", "n1"} {
		if got := claimants(owning(0, 0, 0), partition, "")[0].Name; got != want {
			t.Errorf("partition %d goes to %s, want %s", partition, got, want)
		}
	}
}

func TestFreePartitionGoesToItsSuccessorAndThenToWhoOwnsLeast(t *testing.T) {
	var got []string
	for _, l := range claimants(owning(2, 1, 0, 3), 0, "n4") {
		got = append(got, l.Name)
	}
	if want := []string{"n4", "n3", "n2", "n1"}; !slices.Equal(got, want) {
		t.Errorf("the order is %s, want %s", got, want)
	}
}

func TestMovesEndInAnEvenSpreadAndNoneIsWasted(t *testing.T) {
	for _, c := range []struct {
		counts []int
		moves  int
	}{{[]int{1, 1, 1}, 0}, {[]int{2, 1}, 0}, {[]int{1, 1, 1, 0}, 0}, {[]int{2, 1, 0}, 1}, {[]int{3, 0, 0}, 2}, {[]int{8, 8, 0, 0}, 8}} {
		loads, moves := owning(c.counts...), 0
		for from, to, ok := move(loads); ok; from, to, ok = move(loads) {
			loads[slices.IndexFunc(loads, func(l load) bool { return l.Name == from.Name })].owns--
			loads[slices.IndexFunc(loads, func(l load) bool { return l.Name == to.Name })].owns++
			moves++
		}
		if moves != c.moves {
			t.Errorf("%d took %d moves, want %d", c.counts, moves, c.moves)
		}
	}
}
