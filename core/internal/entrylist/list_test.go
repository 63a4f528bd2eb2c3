package entrylist

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"bridge/core/internal/message"
)

func TestListKeepsEntriesInOrderThroughPacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l List
		want := make(map[uint64]Entry)
		run := func(t *rapid.T, do func(id uint64)) {
			from, n, step := rapid.Uint64Range(1, 3000).Draw(t, "from"), rapid.Uint64Range(1, 700).Draw(t, "n"), rapid.Uint64Range(1, 3).Draw(t, "step")
			for i := range n {
				do(from + i*step)
			}
		}
		insert := func(id uint64) {
			if _, there := want[id]; !there {
				want[id] = Entry{ID: id, Deadline: message.Instant(id * 7 % 50), Size: uint32(id % 300), Failures: uint16(id % 3), Flags: Flags(id % 2048)}
				l.Insert(want[id])
			}
		}
		remove := func(id uint64) {
			if got, _ := l.Remove(id); got != want[id] {
				t.Fatalf("removed %v, want %v", got, want[id])
			}
			delete(want, id)
		}
		for range 8 {
			switch rapid.IntRange(0, 3).Draw(t, "kind") {
			case 0:
				run(t, remove)
			case 1:
				now := message.Instant(rapid.IntRange(1, 20).Draw(t, "now"))
				l.Expire(now, new(1<<20), func(Entry) {})
				maps.DeleteFunc(want, func(_ uint64, en Entry) bool { return en.Deadline.Passed(now) })
			default:
				run(t, insert)
			}
		}
		var got []Entry
		for en, ok := l.After(0); ok; en, ok = l.After(en.ID) {
			got = append(got, en)
		}
		if !slices.Equal(got, slices.SortedFunc(maps.Values(want), ByID)) || l.length != int64(len(got)) {
			t.Fatalf("the list has %d entries and counts %d, want %d", len(got), l.length, len(want))
		}
	})
}

func filled(n uint64) *List {
	l := new(List)
	for id := range n {
		l.Insert(Entry{ID: id + 1, Size: 256, Flags: Stored})
	}
	return l
}

func TestListWalksBackwardsThroughPackedChunks(t *testing.T) {
	l, want := filled(2000), uint64(2000)
	for en, ok := l.Before(math.MaxUint64); ok; en, ok = l.Before(en.ID) {
		if en.ID != want {
			t.Fatalf("got %d, want %d", en.ID, want)
		}
		want--
	}
	if want != 0 {
		t.Fatalf("the walk ended above %d", want)
	}
}

func TestEntriesOfStoredMessagesPackToAFewBytes(t *testing.T) {
	const entries = 100 * chunkEntries
	var bytes int
	for _, c := range filled(entries).chunks {
		bytes += len(c.packed) + len(c.entries)*int(unsafe.Sizeof(Entry{}))
	}
	if bytes > 5*entries {
		t.Fatalf("%d entries take %d bytes", entries, bytes)
	}
}

func TestFailureFlagsKeepTheirReason(t *testing.T) {
	for _, why := range []message.Reason{message.Rejected, message.Undeliverable, message.MaxDeliveries} {
		if f := FailureFlag(why); f.Failure() != why || f&PersistentFlags != f {
			t.Errorf("%s became %016b", why, f)
		}
	}
}

func BenchmarkInsertAndRemove(b *testing.B) {
	for _, depth := range []uint64{0, 100_000} {
		b.Run(fmt.Sprint("depth ", depth), func(b *testing.B) {
			l := filled(depth)
			for id := uint64(1); b.Loop(); id++ {
				l.Insert(Entry{ID: id + depth, Size: 256, Flags: Stored})
				l.Remove(id)
			}
		})
	}
}
