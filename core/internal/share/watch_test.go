package share

import (
	"log/slog"
	"slices"
	"testing"

	"bridge/core/internal/journal"
)

const mb = 1 << 20

type backlog struct {
	name   string
	bytes  int64
	yields bool
}

func (b *backlog) Name() string { return b.name }

func (b *backlog) Shed(level int64) (freed int64) {
	freed, b.bytes = b.bytes-level, level
	return freed
}

// A disk holds only backlogs, and wastes nothing.
type disk struct {
	journal.Partition
	backlogs []*backlog
}

func (*disk) Close() error { return nil }

func (d *disk) Used() (bytes int64) {
	for _, b := range d.backlogs {
		bytes += b.bytes
	}
	return bytes
}

func (d *disk) weigh() (all []Backlog, others int64) {
	for _, b := range d.backlogs {
		all = append(all, Backlog{b, b.bytes, b.yields, !b.yields})
	}
	return all, 0
}

// watch has a file of 128 MB, so the share is 96 MB and the margin 2 MB.
func watch(t *testing.T, backlogs ...*backlog) *Watch {
	d := &disk{backlogs: backlogs}
	file := journal.New(journal.Options{Partition: d, Failure: journal.NewFailure(func(error) {})})
	t.Cleanup(func() { _ = file.Close() })
	return &Watch{Options: Options{
		File: file, Limit: func() int64 { return 128 * mb }, Log: slog.New(slog.DiscardHandler), Weigh: d.weigh,
	}}
}

func TestLargestBacklogsThatMayDropShrinkToOneLevel(t *testing.T) {
	a, b, small, kept := &backlog{"a", 30 * mb, true}, &backlog{"b", 26 * mb, true}, &backlog{"small", 4 * mb, true}, &backlog{"kept", 44 * mb, false}
	w := watch(t, a, b, small, kept)
	if !w.balance() || w.Ceiling() != 0 {
		t.Errorf("it should drop, and block nobody; the ceiling is %d", w.Ceiling())
	}
	if got := []int64{a.bytes / mb, b.bytes / mb, small.bytes / mb, kept.bytes / mb}; !slices.Equal(got, []int64{23, 23, 4, 44}) {
		t.Errorf("they are left with %v MB", got)
	}
}

func TestLargestBacklogIsBlockedAndNamedIfNoneMayDrop(t *testing.T) {
	w := watch(t, &backlog{"mqtt:b", 17 * mb, false}, &backlog{"mqtt:a*", 80 * mb, false})
	if !w.Outgrown(w.Limit()) {
		t.Error("before the first weighing, publishers should wait for it")
	}
	if w.balance() || !w.Exceeded() || w.Outgrown(w.Limit()) {
		t.Error("it should drop nothing, and know that the share is exceeded")
	}
	want := []LargeBacklog{
		{"mqtt:a*", 80 * mb, true, `queues: [{match: "mqtt:a?", max_bytes: 12 mb}]`},
		{"mqtt:b", 17 * mb, false, `queues: [{match: "mqtt:b", max_bytes: 12 mb}]`},
	}
	if got := w.Largest(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
