// Package journaltest gives the tests of other leaves a journal with no file.
package journaltest

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
)

// A Disk is a journal.Partition in memory. Read its fields only while nothing commits.
type Disk struct {
	journal.Partition // The methods that it lacks are not for these tests.

	mu      sync.Mutex
	Records map[string][]byte
	Stored  []journal.Stored // in order of id
	Changes []journal.Change
	Bytes   int64 // what Used returns
}

// NewDisk returns an empty disk.
func NewDisk() *Disk { return &Disk{Records: make(map[string][]byte)} }

// Open returns a journal for the disk, which is closed with the test.
func (d *Disk) Open(t testing.TB) *journal.Journal {
	j := journal.New(journal.Options{
		Partition: d, Memory: new(message.Memory), Failure: journal.NewFailure(func(err error) { t.Error(err) }),
		Owned: func() error { return nil }, Committed: func() {},
	})
	t.Cleanup(func() {
		if err := j.Close(); err != nil {
			t.Error(err)
		}
	})
	return j
}

// Commit only lists a batch's changes, and does not apply them.
func (d *Disk) Commit(b *journal.Batch) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range b.State {
		d.Records[s.Key] = s.Value
		if s.Value == nil {
			delete(d.Records, s.Key)
		}
	}
	for _, s := range b.Messages {
		d.Stored = append(d.Stored, journal.Stored{Message: s.Message, Holds: slices.Clone(s.Holds)})
	}
	d.Changes = append(d.Changes, b.Changes...)
	return nil
}

// State implements journal.Partition.
func (d *Disk) State() (all []journal.State, err error) {
	for _, key := range slices.Sorted(maps.Keys(d.Records)) {
		all = append(all, journal.State{Key: key, Value: d.Records[key]})
	}
	return all, nil
}

// Messages implements journal.Partition.
func (d *Disk) Messages(visit func(*journal.Summary)) error {
	for _, s := range d.Stored {
		visit(&journal.Summary{ID: s.Message.ID, Holds: s.Holds})
	}
	return nil
}

// Load implements journal.Partition.
func (d *Disk) Load(ids []uint64, into []*message.Message) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.Stored {
		if i := slices.Index(ids, s.Message.ID); i >= 0 {
			into[i] = s.Message
		}
	}
	return nil
}

// Used implements journal.Partition.
func (d *Disk) Used() int64 { return d.Bytes }

// Close implements journal.Partition.
func (*Disk) Close() error { return nil }
