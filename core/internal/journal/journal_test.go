package journal

import (
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/message"
)

// A disk keeps the keys of each batch. Its commits wait while it is held.
type disk struct {
	Partition
	held    chan struct{}
	failure error

	mu      sync.Mutex
	batches []string
}

func (d *disk) Commit(b *Batch) error {
	if d.held != nil {
		<-d.held
	}
	var keys string
	for _, s := range b.State {
		keys += s.Key
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.batches = append(d.batches, keys)
	return d.failure
}

func (*disk) Load([]uint64, []*message.Message) error { return nil }
func (*disk) Used() int64                             { return 0 }
func (*disk) Close() error                            { return nil }

func open(tb testing.TB, d Partition, f *Failure) *Journal {
	if f == nil {
		f = NewFailure(func(error) {})
	}
	j := New(Options{Partition: d, Memory: new(message.Memory), Failure: f, Owned: func() error { return nil }, Committed: func() {}})
	tb.Cleanup(func() { _ = j.Close() })
	return j
}

func (d *disk) expect(t *testing.T, batches ...string) {
	t.Helper()
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.batches, batches) {
		t.Fatalf("the batches are %q, want %q", d.batches, batches)
	}
}

func TestAllThatArrivesDuringASyncIsTheNextBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{held: make(chan struct{})}
		j := open(t, d, nil)
		first := j.Write(nil, State{Key: "a"})
		j.Demand(first)
		synctest.Wait()
		j.Write(nil, State{Key: "b"})
		second := j.Write(nil, State{Key: "c"})
		if j.IsSynced(first) || second != first+1 {
			t.Fatalf("commit %d counts as synced, or %d does not follow it", first, second)
		}
		close(d.held)
		if err := j.Wait(t.Context(), second); err != nil {
			t.Fatal(err)
		}
		d.expect(t, "a", "bc")
	})
}

func TestWhatNobodyWaitsForIsCommittedSoonAllTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		open(t, d, nil).Write(nil, State{Key: "a"})
		d.expect(t)
		time.Sleep(LazyCommit)
		d.expect(t, "a")
	})
}

func TestMessageIsCountedAndCanBeLoadedUntilThePartitionHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, m := open(t, new(disk), nil), &message.Message{ID: 7, Body: []byte("body")}
		message.Seal(m)
		j.Lock()
		j.AddMessageLocked(m, []Hold{{Queue: 2}})
		j.Unlock()
		loaded := make([]*message.Message, 2)
		if err := j.Load([]uint64{6, 7}, loaded); err != nil || loaded[0] != nil || loaded[1] != m || j.options.Memory.Used() == 0 {
			t.Fatalf("loaded %v (%v)", loaded, err)
		}
		err := j.Sync(t.Context())
		synctest.Wait()
		if used := j.options.Memory.Used() + j.Pending(); err != nil || used != 0 {
			t.Fatalf("%d bytes are left (%v)", used, err)
		}
	})
}

func TestFailedCommitEndsEveryJournalThatSharesTheFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, bad, good := NewFailure(func(error) {}), &disk{failure: io.ErrShortWrite}, new(disk)
		for _, j := range []*Journal{open(t, bad, f), open(t, good, f)} {
			j.Write(nil, State{Key: "a"})
			if err := j.Sync(t.Context()); !errors.Is(err, io.ErrShortWrite) {
				t.Fatalf("got %v", err)
			}
		}
		good.expect(t)
	})
}

func TestFrozenJournalCommitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, thaw := new(disk), make(chan struct{})
		j := open(t, d, nil)
		j.Freeze(t.Context(), thaw)
		j.Demand(j.Write(nil, State{Key: "a"}))
		d.expect(t)
		close(thaw)
		d.expect(t, "a")
	})
}

type nullDisk struct{ disk }

func (*nullDisk) Commit(*Batch) error { return nil }

func BenchmarkAddMessage(b *testing.B) {
	j, m, holds := open(b, new(nullDisk), nil), new(message.Message), []Hold{{Queue: 2}}
	for n := 1; b.Loop(); n++ {
		j.Lock()
		j.AddMessageLocked(m, holds)
		j.Unlock()
		if n%1024 == 0 {
			_ = j.Sync(b.Context())
		}
	}
}
