package subqueue

import (
	"slices"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

var urgent, ruled = Class{Priority: 1}, Class{Rule: new(policy.TopicRule)}

// mixed has the ready entries 2, 3 and 5, the delayed 1 and the held 4.
func mixed() *Set {
	s := new(Set)
	s.PutDelayed(Class{}, entrylist.Entry{ID: 1}, 100)
	s.PutReady(ruled, entrylist.Entry{ID: 2, Deadline: 50})
	s.PutReady(Class{}, entrylist.Entry{ID: 3, Flags: entrylist.Flags(message.AtLeastOnce)})
	s.PutHeld(Class{}, entrylist.Entry{ID: 4, Deadline: 50})
	s.PutReady(urgent, entrylist.Entry{ID: 5})
	return s
}

func TestEntriesAreFoundAndTakenInEveryState(t *testing.T) {
	s := mixed()
	if s.Ready() != 3 || s.Delayed() != 1 || s.Held() != 1 || s.LastID() != 5 || s.All()[0].Class != urgent {
		t.Fatalf("it holds %+v", s)
	}
	for id := uint64(1); id <= 5; id++ {
		found, _, ok := s.Find(id)
		taken, en, _ := s.Take(id)
		if _, _, again := s.Find(id); !ok || again || en.ID != id || found != taken || s.Len() != int64(5-id) {
			t.Errorf("entry %d: found %t, taken as %d, and %d are left", id, ok, en.ID, s.Len())
		}
	}
	if s.PutReady(Class{Priority: 7}, entrylist.Entry{ID: 6}); len(s.All()) != 1 {
		t.Errorf("%d subqueues are left", len(s.All()))
	}
}

func TestReadyEntriesGiveWayBeforeDelayedOnesAndHeldOnesNever(t *testing.T) {
	for name, c := range map[string]struct {
		covers func(*policy.TopicRule) bool
		want   []uint64
	}{
		"all":          {nil, []uint64{2, 3, 5, 1}},
		"with no rule": {func(r *policy.TopicRule) bool { return r == nil }, []uint64{3, 5, 1}},
	} {
		var walk Walk
		var got []uint64
		s := mixed()
		for en, ok := walk.Next(s, c.covers); ok; en, ok = walk.Next(s, c.covers) {
			got = append(got, en.ID)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestNextStepsOverHeldEntriesInBothDirections(t *testing.T) {
	s := mixed()
	above, _ := s.Next(3, false)
	below, _ := s.Next(5, true)
	if _, more := s.Next(5, false); above != 5 || below != 3 || more {
		t.Errorf("above 3 is %d, below 5 is %d, and something is above 5: %t", above, below, more)
	}
	if _, en := s.NextHeld(4); en.ID != 4 {
		t.Errorf("after the last held entry comes %d", en.ID)
	}
}

func TestTimeTakesOnlyWhatIsExpiredOrDue(t *testing.T) {
	s := mixed()
	var got []uint64
	note := func(_ Class, en entrylist.Entry) { got = append(got, en.ID) }
	s.TakeExpired(60, 100, note)
	next := s.TakeDue(60, 100, note)
	s.TakeDue(next, 100, note)
	if !slices.Equal(got, []uint64{2, 1}) || next != 100 || s.Len() != 3 {
		t.Errorf("it took %v, asked again for %d, and has %d left", got, next, s.Len())
	}
}

func TestTakeAllReadySparesWhatItIsToldTo(t *testing.T) {
	s := mixed()
	var got []uint64
	for _, en := range s.TakeAllReady(func(f entrylist.Flags) bool { return f.Guarantee() > message.AtMostOnce }) {
		got = append(got, en.ID)
	}
	if !slices.Equal(got, []uint64{5, 2}) || s.Ready() != 1 {
		t.Errorf("it took %v, and %d are ready", got, s.Ready())
	}
}

func BenchmarkPutAndTake(b *testing.B) {
	var s Set
	for id := uint64(1); b.Loop(); id++ {
		s.TakeReady(s.PutReady(Class{}, entrylist.Entry{ID: id}), id)
	}
}
