package ids

import "testing"

func TestIDsRiseAndKeepTheirRemainder(t *testing.T) {
	var s Source
	s.Init(2, 3)
	for _, floor := range []uint64{0, 100, 7, 101, 102} {
		before := s.Last()
		s.Raise(floor)
		if id := s.Next(); id <= max(before, floor) || id%3 != 2 || s.Last() != id {
			t.Errorf("after %d and a raise to %d comes %d", before, floor, id)
		}
	}
}
