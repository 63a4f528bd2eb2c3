package journal

import (
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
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

// A lazyDisk puts each batch that it has not synced in brackets.
type lazyDisk struct{ disk }

func (d *lazyDisk) CommitLazily(b *Batch) (bool, error) {
	return false, d.Commit(&Batch{State: []State{{Key: "(" + b.State[0].Key + ")"}}})
}

func TestLazyCommitIsSyncedOnlyWhenSomebodyWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(lazyDisk)
		j := open(t, d, nil)
		seq := j.Write(nil, State{Key: "a"})
		time.Sleep(time.Minute)
		d.expect(t, "(a)")
		if j.IsSynced(seq) || j.Pending() != 0 {
			t.Fatalf("it counts as synced, or %d bytes as unwritten", j.Pending())
		}
		for range 2 {
			if err := j.Sync(t.Context()); err != nil {
				t.Fatal(err)
			}
			d.expect(t, "(a)", "")
		}
	})
}

func TestSyncsAreSpacedOnlyAsFarAsTheLeastPatientAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		j := open(t, d, nil)
		demand := func(key string, spacing time.Duration) { j.DemandSpaced(j.Write(nil, State{Key: key}), spacing) }
		demand("a", time.Hour)
		d.expect(t, "a") // The last sync is long ago.
		demand("b", time.Hour)
		demand("c", time.Hour)
		d.expect(t, "a")
		time.Sleep(LongestSpacing)
		d.expect(t, "a", "bc")
		demand("d", time.Hour)
		demand("e", 2*time.Millisecond)
		time.Sleep(2 * time.Millisecond)
		d.expect(t, "a", "bc", "de")
		demand("f", time.Hour)
		demand("g", 0)
		d.expect(t, "a", "bc", "de", "fg")
	})
}

type countingWaiter struct{ calls atomic.Int32 }

func (w *countingWaiter) Synced() { w.calls.Add(1) }

func TestWaiterIsToldOfItsSyncOrOfTheFailure(t *testing.T) {
	for _, failure := range []error{nil, io.ErrShortWrite} {
		synctest.Test(t, func(t *testing.T) {
			d, w := &disk{held: make(chan struct{}), failure: failure}, new(countingWaiter)
			j := open(t, d, nil)
			seq := j.Write(nil, State{Key: "a"})
			waits := j.Notify(seq, w)
			synctest.Wait()
			if !waits || w.calls.Load() != 0 {
				t.Fatal("it was told before the sync")
			}
			close(d.held)
			synctest.Wait()
			if w.calls.Load() != 1 || j.IsSynced(seq) != (failure == nil) || j.Notify(seq, w) {
				t.Fatalf("after %v it was told %d times, or can wait again", failure, w.calls.Load())
			}
		})
	}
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
