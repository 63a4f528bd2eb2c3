package entrylist

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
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
				want[id] = Entry{ID: id, Deadline: message.Instant(id * 7 % 50), Size: uint32(id % 300), Failures: uint16(id % 3), Flags: Flags(id % 2048), Group: uint16(id / 400)}
				if id%500 < 3 {
					en := want[id]
					en.Message, en.Deadline = new(message.Message), 0
					want[id] = en
				}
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
				for l.TakeDue(now, new(100), func(Entry) {}).Passed(now) {
					continue
				}
				maps.DeleteFunc(want, func(_ uint64, en Entry) bool { return en.Deadline.Passed(now) })
			default:
				run(t, insert)
			}
		}
		var got []Entry
		for en, ok := l.After(0); ok; en, ok = l.After(en.ID) {
			got = append(got, en)
		}
		if !slices.Equal(got, slices.Collect(l.Above(0))) || !slices.Equal(got, slices.SortedFunc(maps.Values(want), ByID)) || l.length != int64(len(got)) {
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

func TestEntriesOfStoredMessagesPackToAFewBytesInWhateverOrderTheyCome(t *testing.T) {
	const entries = 100 * chunkEntries
	shuffled := new(List)
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(entries) {
		shuffled.Insert(Entry{ID: uint64(i + 1), Size: 256, Flags: Stored})
	}
	for _, l := range []*List{filled(entries), shuffled} {
		var bytes int
		for _, c := range l.chunks {
			bytes += cap(c.rows) + int(unsafe.Sizeof(*c)+unsafe.Sizeof(*c.layout))
		}
		if bytes > 5*entries {
			t.Fatalf("%d entries take %d bytes", entries, bytes)
		}
	}
}

func TestEntriesThatAreDueTogetherAreTakenInOrderThoughTimePasses(t *testing.T) {
	var l List
	for id := uint64(1); id <= 4000; id++ {
		l.InsertUntil(Entry{ID: id}, message.Instant(1+id%3))
	}
	var last [3]uint64
	for now := message.Instant(1); l.Len() > 0; now++ {
		l.TakeDue(now, new(100), func(en Entry) {
			if due := en.ID % 3; en.ID < last[due] || message.Instant(1+due) > now {
				t.Fatalf("%d was taken at %d, after %d", en.ID, now, last[due])
			}
			last[en.ID%3] = en.ID
		})
	}
}

func TestSkipTakesAChunkOfOneGroupInOneStep(t *testing.T) {
	const entries = 100 * chunkEntries
	l, looks := filled(entries), 0
	l.Insert(Entry{ID: entries + 5, Group: 1})
	reached := l.Skip(0, new(1000), func(group uint16, _ Flags) bool {
		looks++
		return group == 0
	})
	if reached != entries+4 || looks > 2*chunkEntries {
		t.Fatalf("it reached %d with %d looks", reached, looks)
	}
}

func TestListsAreReadAndCountedAsOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := Lists{new(List), new(List), new(List)}
		var want []Entry
		for _, list := range rapid.SliceOfN(rapid.IntRange(0, 2), 0, 20).Draw(t, "runs") {
			for range 1 + 40*list*list {
				want = append(want, Entry{ID: uint64(2*len(want) + 2)})
				all[list].Insert(want[len(want)-1])
			}
		}
		skipped, n := rapid.IntRange(0, len(want)).Draw(t, "skipped"), rapid.IntRange(0, 600).Draw(t, "n")
		want = want[skipped:min(skipped+n, len(want))]
		r := Range{After: uint64(2 * skipped), UpTo: 1 << 60}
		if got := all.Above(r.After, n); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		all.Shorten(&r, int64(n))
		got := slices.DeleteFunc(all.Above(0, math.MaxInt), func(en Entry) bool {
			_, in := r.Run(en.ID)
			return !in
		})
		if !slices.Equal(got, want) {
			t.Fatalf("the range has %v, want %v", got, want)
		}
	})
}

func TestRunOfARangeEndsBeforeAnException(t *testing.T) {
	r := Range{After: 2, UpTo: 9, Except: []uint64{5, 12}}
	for id, want := range map[uint64]uint64{2: 0, 3: 4, 5: 0, 6: 9, 9: 9, 10: 0} {
		if last, in := r.Run(id); last != want || in != (want != 0) {
			t.Errorf("the run from %d ends at %d, want %d", id, last, want)
		}
	}
}

func TestCursorMissesNothingAndRepeatsOnlyPastItsBound(t *testing.T) {
	const entries = 4 * maxSpans
	l := filled(entries)
	rapid.Check(t, func(t *rapid.T) {
		var c Cursor
		c.Pass(entries)
		want := make(map[uint64]bool)
		revisits := rapid.IntRange(0, 2*maxSpans).Draw(t, "revisits")
		for _, i := range rand.New(rand.NewPCG(uint64(revisits), 0)).Perm(entries)[:revisits] {
			c.Revisit(uint64(i + 1))
			want[uint64(i+1)] = true
		}
		from := rapid.Uint64Range(1, entries+1).Draw(t, "from")
		c.Rewind(from)
		for id := from; id <= entries; id++ {
			want[id] = true
		}
		for en, ok := c.Next(l); ok; en, ok = c.Next(l) {
			if !want[en.ID] && revisits <= maxSpans {
				t.Fatalf("%d came again", en.ID)
			}
			delete(want, en.ID)
			c.Pass(en.ID)
		}
		if len(want) > 0 {
			t.Fatalf("it missed %v", want)
		}
	})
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

func BenchmarkRemoveAndInsertAnywhere(b *testing.B) {
	for _, depth := range []uint64{100_000, 1_000_000} {
		b.Run(fmt.Sprint("depth ", depth), func(b *testing.B) {
			l := filled(depth)
			for b.Loop() {
				en, _ := l.Remove(1 + rand.Uint64N(depth))
				l.Insert(en)
			}
		})
	}
}
