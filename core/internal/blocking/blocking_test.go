package blocking

import (
	"slices"
	"testing"

	"bridge/core/internal/fault"
)

func TestSummaryNamesTheCausesOfThoseStillBlocked(t *testing.T) {
	var all Publishers
	states := make([]State, 3)
	for i := range states {
		states[i].SetCause(fault.LimitReached("limits.store", 5))
		all.Set(&states[i], true)
	}
	all.Set(&states[0], false)
	n, causes := all.Summary()
	if want := []fault.Blockage{{Cause: "limits.store is 5", Publishers: 2}}; n != 2 || !slices.Equal(causes, want) {
		t.Errorf("%d are blocked by %v", n, causes)
	}
}

func TestWatcherHearsOnceOfABlockAndOnceOfItsEnd(t *testing.T) {
	var all Publishers
	var s State
	var told []error
	s.Watch(func(cause error) { told = append(told, cause) })
	all.Set(&s, true)
	for _, cause := range []error{fault.ErrFull, nil, fault.ErrFull} {
		s.Report(cause)
	}
	all.Set(&s, false)
	s.Report(nil)
	s.Report(nil)
	if want := []error{fault.ErrFull, nil}; !slices.Equal(told, want) {
		t.Errorf("it heard %v, want %v", told, want)
	}
}
