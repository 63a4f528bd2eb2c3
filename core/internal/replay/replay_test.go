package replay

import (
	"maps"
	"slices"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal/journaltest"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/subscription"
	"bridge/core/internal/table"
)

func subscribed(key string) *subscription.Compiled {
	return &subscription.Compiled{Subscription: subscription.Subscription{Key: key, Filter: key, Guarantee: message.AtLeastOnce}}
}

// begin adds a replay whose only page has these ids.
func begin(s *Set, key string, position uint64, since message.Instant, ids ...uint64) *Replay {
	r := s.Begin(subscribed(key), position, Cursor{Since: since})
	var page []entrylist.Entry
	for _, id := range ids {
		page = append(page, entrylist.Entry{ID: id})
	}
	r.Accept(Cursor{Since: since, After: slices.Max(ids), Done: true}, page)
	return r
}

// drain takes and settles all that the set offers.
func drain(s *Set) (ids []uint64) {
	for s.Owing() != nil {
		r := s.Next(nil)
		if r.Ready() == 0 {
			r.PassTurn()
			continue
		}
		it := r.Take()
		ids = append(ids, it.Entry.ID)
		it.Settle()
	}
	return ids
}

func TestRetainedMessagesComeInTurnAndHistoriesMerged(t *testing.T) {
	for since, want := range map[message.Instant][]uint64{0: {2, 4, 1, 4, 5}, 1: {1, 2, 4, 5}} {
		s := NewSet(new(memory.Account), nil)
		begin(s, "a", 10, since, 2, 4)
		begin(s, "b", 11, since, 1, 4, 5)
		if got := drain(s); !slices.Equal(got, want) || !s.TakeChanges().Empty {
			t.Errorf("since %d: got %v, want %v", since, got, want)
		}
	}
}

func TestGateStandsAtTheFirstReplayThatOwes(t *testing.T) {
	s := NewSet(new(memory.Account), nil)
	expect := func(gate uint64) {
		t.Helper()
		if c := s.TakeChanges(); c.Gate != gate || !c.GateMoved || s.TakeChanges().GateMoved {
			t.Fatalf("got %+v, want the gate moved to %d, once", c, gate)
		}
	}
	first, second := begin(s, "a", 10, 0, 1), begin(s, "b", 20, 0, 2)
	expect(10)
	it := first.Take()
	first.PassTurn()
	expect(20)
	it.Return()
	expect(10)
	second.End()
	first.Take().Settle()
	expect(0)
}

func TestRestartGoesOnFromTheOldestThatIsNotSettled(t *testing.T) {
	progress := table.Make(journaltest.NewDisk().Open(t), "")
	s := NewSet(new(memory.Account), &progress)
	r := begin(s, "a", 10, 0, 1, 2, 3)
	begin(s, "unsubscribed", 11, 0, 4)
	begin(s, "purged", 5, 0, 4)
	first, _, third := r.Take(), r.Take(), r.Take()
	first.Settle()
	third.Settle()
	s.Save()

	s, highest, err := Restore(new(memory.Account), &progress, 5, func(key string) *subscription.Compiled {
		if key == "unsubscribed" {
			return nil
		}
		return subscribed(key)
	})
	if err != nil || highest != 10 || len(maps.Collect(progress.All())) != 1 {
		t.Fatalf("it restores up to %d, with %v", highest, err)
	}
	r = s.Get("a")
	after := r.Cursor.After
	r.Accept(Cursor{After: 3, Done: true}, []entrylist.Entry{{ID: 2}})
	if after != 1 || !r.Peek().Flags.Has(entrylist.Delivered) {
		t.Errorf("it goes on after %d, with flags %b", after, r.Peek().Flags)
	}
}

func TestEndReleasesEveryMessage(t *testing.T) {
	mem := new(memory.Account)
	s := NewSet(mem, nil)
	r := s.Begin(subscribed("a"), 10, Cursor{})
	r.Superseded = map[string]bool{"live": true}
	var page []entrylist.Entry
	for i, topic := range []string{"t", "live", "t"} {
		m := message.New(message.TopicAddress(topic), []byte("x"))
		message.Seal(m)
		page = append(page, entrylist.Entry{ID: uint64(i + 1), Message: m})
	}
	r.Accept(Cursor{}, page)
	ready, it := r.Ready(), r.Take()
	s.EndAll()
	held := mem.Used()
	it.Return()
	if ready != 2 || held == 0 || mem.Used() != 0 {
		t.Errorf("%d were ready; it held %d bytes for the wire, and then %d", ready, held, mem.Used())
	}
}
