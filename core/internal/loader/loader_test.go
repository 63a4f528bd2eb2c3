package loader

import (
	"slices"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/journal/journaltest"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
)

func TestEachReadsFromTheRightFileAndSkipsWhatHasGone(t *testing.T) {
	store, temp := journaltest.NewDisk(), journaltest.NewDisk()
	store.Stored = []journal.Stored{{Message: &message.Message{ID: 1}}, {Message: &message.Message{ID: 5}}}
	temp.Stored = []journal.Stored{{Message: &message.Message{ID: 2}}, {Message: &message.Message{ID: 3}}}
	l := Loader{Store: store.Open(t), Temp: temp.Open(t), Memory: new(memory.Account)}
	entries := []entrylist.Entry{
		{ID: 1, Flags: entrylist.Stored}, {ID: 2, Flags: entrylist.Spooled}, {ID: 3, Flags: entrylist.Stored},
		{ID: 4, Message: &message.Message{ID: 4}}, {ID: 5, Flags: entrylist.Stored},
	}
	var got []uint64
	for m, err := range l.Messages(entries) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, m.ID)
	}
	if !slices.Equal(got, []uint64{1, 2, 4, 5}) || entries[0].Message != nil {
		t.Errorf("it read %v, and left a message in the caller's entries: %t", got, entries[0].Message != nil)
	}
}

func TestRunEndsAtItsCountOrItsBytes(t *testing.T) {
	for size, want := range map[uint32]int{1: MostEntries, MostBytes / 4: 4, 2 * MostBytes: 1} {
		if got := RunLength(slices.Repeat([]entrylist.Entry{{Size: size}}, 1000)); got != want {
			t.Errorf("a run has %d entries of %d bytes, want %d", got, size, want)
		}
	}
}
