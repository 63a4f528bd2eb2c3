package store

import (
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
)

// thinning releases one message in every four, beginning with first.
func thinning(first, to uint64) *core.Batch {
	b := new(core.Batch)
	for id := first; id < to; id += 4 {
		b.Changes = append(b.Changes, releasing(id, id+1).Changes...)
	}
	return b
}

func storedBodyBytes(t *testing.T, p *partition) (sum int) {
	t.Helper()
	must(t, p.read(func(tx *bolt.Tx) error {
		return tx.Bucket(bucketNames[bodyBucket]).ForEach(func(_, piece []byte) error { sum += len(piece); return nil })
	}))
	return sum
}

func TestSmallGapsAreClosedOnceNoMoreOpenOrTheyAreOld(t *testing.T) {
	const end = 4001
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		p.started.Do(func() {}) // this test takes each step itself
		maintain := func() int {
			p.folded = time.Time{} // so that the log is emptied
			p.foldRecent()
			p.closeGapsIfDue()
			return storedBodyBytes(t, p)
		}
		must(t, p.Commit(adding(1, end)))
		whole := maintain()

		must(t, p.Commit(thinning(1, end)))
		if got := maintain(); got != whole {
			t.Errorf("while gaps were opening, the bodies went from %d to %d bytes", whole, got)
		}
		if got := maintain(); got > whole*8/10 {
			t.Errorf("at rest, %d of %d bytes are left for three quarters of the messages", got, whole)
		}

		must(t, p.Commit(thinning(2, end)))
		p.gapsClosed = p.gapsClosed.Add(-time.Minute)
		if got := maintain(); got > whole*6/10 {
			t.Errorf("after a minute, %d of %d bytes are left for half of the messages", got, whole)
		}
		return nil
	}))
	holds(t, dir, 2000+1)
}
