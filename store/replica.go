package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"bridge/core"
	"bridge/internal/binenc"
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

// A Replicator makes a leading Replica's writes last. What it is given is valid only during the call.
type Replicator interface {
	// Append adds a small batch to the log, or reports that this has no room for it.
	Append(entry []byte) (fits bool, err error)
	// Write takes changed records, with the Count that they lead to. If folds is set, they hold all that is in the log.
	Write(records []Record, count uint64, folds bool) error
}

// Lead returns the Replica as a partition, until that is closed. Each write first goes to the Replicator,
// and is undone if that fails. log has the entries that the last leader appended after its last fold.
func (r *Replica) Lead(to Replicator, log [][]byte) (core.Partition, error) {
	p := r.p
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	for _, entry := range log {
		batch, err := readBatch(binenc.NewReader(entry))
		if err != nil {
			p.recent.forget()
			return nil, fmt.Errorf("an entry of the replicated log is %w", err)
		}
		if n := len(batch.Messages); n > 0 {
			p.lastID = batch.Messages[n-1].Message.ID
		}
		p.recent.add(batch)
	}
	p.account()
	p.leader = &leaderPartition{partition: p, to: to}
	p.editor.replicate = p.leader.write
	return p.leader, nil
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
	to      Replicator
	entry   []byte
	refused bool // the partition's failure is not its file's
}

func (l *leaderPartition) append(batch *core.Batch) (fits bool, err error) {
	l.entry = appendBatch(l.entry[:0], batch)
	fits, err = l.to.Append(l.entry)
	l.refused = err != nil
	return fits, err
}

func (l *leaderPartition) write(records []Record, count uint64, folds bool) error {
	err := l.to.Write(records, count, folds)
	l.refused = err != nil
	return err
}

// Close folds the log if it can. It leaves the file open, with the last records that were replicated.
func (l *leaderPartition) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	_ = l.completeLocked() // it leaves l.failure
	l.recent.forget()
	l.account()
	l.leader, l.logged, l.editor.replicate = nil, nil, nil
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
