package retained

import (
	"math"
	"slices"
	"strconv"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/replay"
)

func topic(level string, n int) string { return level + "/" + strconv.Itoa(n) }

func TestCursorGivesWhatIsStillRetainedOldestFirstHoweverWideItsFilter(t *testing.T) {
	for _, topics := range []int{2 * pageEntries, 2 * narrowMatches} {
		var x Index
		var want []uint64
		for n := 1; n <= topics; n++ {
			x.Put(topic("a", n), entrylist.Entry{ID: uint64(2 * n)})
			x.Put(topic("b", n), entrylist.Entry{ID: uint64(2*n + 1)})
			want = append(want, uint64(2*n))
		}
		x.Put("a/expired", entrylist.Entry{ID: 1 << 20, Deadline: 1})
		x.Put("a/denied", entrylist.Entry{ID: 1<<20 + 1})
		x.Put("a/late", entrylist.Entry{ID: 1<<20 + 2})
		c := replay.Cursor{Filter: "a/+", UpTo: 1<<20 + 1}
		var got []uint64
		for !c.Done {
			for _, en := range x.Next(&c, func(topic string) bool { return topic != "a/denied" }) {
				got = append(got, en.ID)
			}
			x.Remove(topic("a", topics))
		}
		if !slices.Equal(got, want[:topics-1]) || c.Wide != (topics > narrowMatches) {
			t.Errorf("of %d topics it read %d, with Wide %t", topics, len(got), c.Wide)
		}
	}
}

func TestReplacedMessagesDoNotPileUp(t *testing.T) {
	var x Index
	for id := range uint64(10 * pageEntries) {
		x.Remove("t")
		x.Put("t", entrylist.Entry{ID: id + 1})
	}
	if x.Len() != 1 || len(x.byID) > pageEntries+1 || !x.Any("#") || x.Any("u") {
		t.Errorf("it counts %d messages and keeps %d", x.Len(), len(x.byID))
	}
}

func BenchmarkNextOfOneTopicAmong100000(b *testing.B) {
	var x Index
	for n := range 100_000 {
		x.Put(topic("a", n), entrylist.Entry{ID: uint64(n + 1)})
	}
	for b.Loop() {
		x.Next(&replay.Cursor{Filter: "a/7", UpTo: math.MaxUint64}, func(string) bool { return true })
	}
}
