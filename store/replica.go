package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"bridge/core"
)

// A Record is the unit in which a partition is replicated: a state record, a
// block's index, or all of a block's bodies.
type Record struct {
	Key      []byte
	Value    []byte // nil deletes it
	Replaces int    // at least the length of the value that it had
}

// A Replica is a copy of a partition whose truth is kept elsewhere. It is
// synced only by Close, so it must be discarded after a crash.
type Replica struct{ p *partition }

// OpenReplica is Open for a Replica. With discard it starts empty.
func (s *Store) OpenReplica(number int, discard bool) (*Replica, error) {
	if discard {
		if err := os.Remove(s.path(number)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	p, err := s.open(number)
	if err != nil {
		return nil, err
	}
	p.db.NoSync = true
	p.startMaintenance()
	return &Replica{p}, nil
}

// Apply writes records that another Replica made while it led.
func (r *Replica) Apply(records []Record) error {
	r.p.writeMu.Lock()
	defer r.p.writeMu.Unlock()
	return r.p.writeLocked(func(e *editor) error {
		for _, record := range records {
			if err := e.applyRecord(record); err != nil {
				return err
			}
		}
		return nil
	})
}

// Count returns how many state records and blocks there are. It fails once a write has.
func (r *Replica) Count() (uint64, error) {
	r.p.writeMu.Lock()
	defer r.p.writeMu.Unlock()
	return r.p.meta.total(), r.p.failure
}

// Lead returns the Replica as a partition, until that is closed. Each write first
// goes to replicate, with the Count that it leads to, and is undone if that fails.
// The records are valid only during the call.
func (r *Replica) Lead(replicate func(records []Record, count uint64) error) core.Partition {
	r.p.writeMu.Lock()
	defer r.p.writeMu.Unlock()
	l := &leaderPartition{partition: r.p}
	r.p.editor.replicate = func(records []Record, count uint64) error {
		err := replicate(records, count)
		l.refused = err != nil
		return err
	}
	return l
}

// Backup is Store.Backup.
func (r *Replica) Backup(w io.Writer, size func(int64)) error { return r.p.backup(w, size) }

// Close syncs the file. After an error it cannot be trusted.
func (r *Replica) Close() error {
	if err := errors.Join(r.p.Close(), r.p.failure); err != nil {
		return err
	}
	file, err := os.OpenFile(r.p.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type leaderPartition struct {
	*partition
	refused bool // the partition's failure is not its file's
}

// Close leaves the file open, as it was after the last write that was replicated.
func (l *leaderPartition) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.editor.replicate = nil
	clear(l.editor.sparse) // only the one that leads may repack
	if l.refused {
		l.failure = nil
	}
	return l.failure
}

func (c metaRecord) total() uint64 { return c.states + c.blocks }

// record notes a change for replicate.
func (e *editor) record(bucket int, key, value []byte, replaces int) {
	if value != nil || replaces > 0 {
		e.records = append(e.records, Record{append([]byte{byte(bucket)}, key...), value, replaces})
	}
}

func (e *editor) applyRecord(r Record) error {
	if len(r.Key) <= idBytes || r.Key[0] >= bucketCount {
		return fmt.Errorf("the replicated record %x is %w", r.Key, errMalformed)
	}
	bucket, key := int(r.Key[0]), r.Key[1:]
	if bucket == bodyBucket {
		old, cursor := 0, e.buckets[bodyBucket].Cursor()
		for piece, _ := cursor.Seek(key); bytes.HasPrefix(piece, key); piece, _ = cursor.Next() {
			old++
		}
		e.block.id = binary.BigEndian.Uint64(key)
		return e.putBodies(r.Value, old)
	}
	count := &e.meta.states
	if bucket == indexBucket {
		count = &e.meta.blocks
	}
	if e.buckets[bucket].Get(key) != nil {
		*count--
	}
	if r.Value != nil {
		*count++
	}
	return e.set(bucket, key, r.Value)
}
