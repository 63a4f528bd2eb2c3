package turns

import (
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestMembersTakeTurnsAndKeepThemWhileAway(t *testing.T) {
	var l Line[string]
	a, b, c, low := &Seat[string]{Member: "a"}, &Seat[string]{Member: "b"}, &Seat[string]{Member: "c"}, &Seat[string]{Member: "-", Priority: -1}
	for _, s := range []*Seat[string]{low, a, b, c} {
		l.Join(s)
	}
	expect := func(want string) {
		t.Helper()
		var got string
		for range want {
			got += l.First().Member
			l.Served(l.First())
		}
		if got != want {
			t.Fatalf("the turns went to %s, want %s", got, want)
		}
	}
	expect("abca")
	l.Park(b)
	l.Idle(c)
	expect("aa")
	l.Leave(a)
	l.Wake(a)
	expect("--")
	l.WakeIdle()
	expect("cc")
	l.Wake(b)
	expect("bcb")
}

func TestFirstIsAheadOfEveryReadySeat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l Line[int]
		seats := make([]*Seat[int], 20)
		for i := range seats {
			seats[i] = &Seat[int]{Member: i, Priority: i % 2}
			l.Join(seats[i])
		}
		steps := []func(*Seat[int]){l.Park, l.Idle, l.Wake, l.Leave, func(*Seat[int]) { l.WakeIdle() }}
		for range 50 {
			rapid.SampledFrom(steps).Draw(t, "step")(rapid.SampledFrom(seats).Draw(t, "seat"))
			first := l.First()
			if slices.ContainsFunc(seats, func(s *Seat[int]) bool { return s.state == ready && (first == nil || s.before(first)) }) {
				t.Fatalf("%+v is first", first)
			}
			if first != nil {
				l.Served(first)
			}
		}
	})
}

// BenchmarkTurn has all members busy but the one that has just acked.
func BenchmarkTurn(b *testing.B) {
	for _, members := range []int{1, 1000, 10_000} {
		b.Run(strconv.Itoa(members), func(b *testing.B) {
			var l Line[int]
			seats := make([]Seat[int], members)
			for i := range seats {
				l.Join(&seats[i])
				l.Park(&seats[i])
			}
			for i := 0; b.Loop(); i++ {
				l.Wake(&seats[i%members])
				l.Served(l.First())
				l.Park(l.First())
			}
		})
	}
}
