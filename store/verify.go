package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
)

// A Report says what a store that is not running holds.
type Report struct {
	File     string
	Messages int64    // whole ones
	Bytes    int64    // their size
	Records  int64    // whole state records: queues, subscriptions, sessions and rules
	Damage   []string // empty if all is whole
}

const (
	maxDamage    = 100
	salvageBytes = 4 << 20 // in one commit
)

// Verify reads every record in a store's folder and changes nothing.
// It fails only if it cannot look; damage is in the Report.
func Verify(dir string) (Report, error) {
	return runVerifier(dir, func(*core.Batch) error { return nil })
}

// Salvage is Verify, and copies what is whole to a new store in another folder.
func Salvage(dir, to string) (r Report, err error) {
	if _, err := os.Stat(filepath.Join(to, FileName)); !errors.Is(err, os.ErrNotExist) {
		return r, fmt.Errorf("salvaging into %s: it holds a store already; name a new folder", to)
	}
	s, err := Open(to, Options{})
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	p, err := s.Open(0)
	if err != nil {
		return r, err
	}
	r, err = runVerifier(dir, p.Commit)
	return r, errors.Join(err, p.Close())
}

type verifier struct {
	Report
	keep    func(*core.Batch) error
	overlay *overlay
	batch   core.Batch
	bytes   int
	last    uint64 // the highest id kept
	failure error  // of keep
}

func runVerifier(dir string, keep func(*core.Batch) error) (Report, error) {
	x := &verifier{Report: Report{File: filepath.Join(dir, FileName)}, keep: keep}
	if _, err := os.Stat(x.File); err != nil {
		return x.Report, fmt.Errorf("no store in %s: %w", dir, err)
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return x.Report, err
	}
	defer lock.Close()
	if err := view(x.File, x.read); errors.Is(err, errDamaged) {
		x.note(err)
	} else if err != nil {
		return x.Report, fmt.Errorf("%s: %w", x.File, err)
	}
	x.flush()
	return x.Report, x.failure
}

func (x *verifier) note(err error) {
	if err != nil && len(x.Damage) < maxDamage && !slices.Contains(x.Damage, err.Error()) {
		x.Damage = append(x.Damage, err.Error())
	}
}

func (x *verifier) read(tx *bolt.Tx, size int64) error {
	x.note(checkSize(tx, size))
	if err := checkPageLinks(tx, size); errors.Is(err, errDamaged) && !errors.Is(err, errLoop) {
		x.note(err)
	} else if err != nil {
		return err
	}
	if err := checkFormat(tx); errors.Is(err, errDamaged) {
		x.note(err)
	} else if err != nil {
		return err
	}
	var c metaRecord
	var r recent
	uncounted := catchDamage(func() (err error) { c, err = readMeta(tx); return err })
	if err := readWAL(walPath(x.File), c.generation, &r); errors.Is(err, errDamaged) {
		x.note(err)
	} else if err != nil && !errors.Is(err, errTorn) {
		return err
	}
	x.overlay = r.overlay()
	states := x.walk(tx, stateBucket, x.readState)
	for s := range x.overlay.states() {
		x.keepState(s)
	}
	blocks := x.walk(tx, indexBucket, func(key, record []byte) error { return x.readBlock(tx, key, record) })
	for s := range x.overlay.added() {
		x.keepMessage(s)
	}
	if uncounted != nil {
		return uncounted
	}
	x.note(checkCount("state records", states, c.states))
	x.note(checkCount("blocks of messages", blocks, c.blocks))
	return checkPages(tx)
}

// walk visits all records of a bucket that can be reached, and returns their
// number. A cursor steps over a damaged page once it has failed on it.
func (x *verifier) walk(tx *bolt.Tx, bucket int, visit func(key, record []byte) error) (n uint64) {
	const mostFaults = 1 << 20
	var cursor *bolt.Cursor
	var last []byte
	for done, faults := false, 0; !done && faults < mostFaults; {
		err := catchDamage(func() error {
			var key, record []byte
			if cursor == nil {
				done = true // in case there is no bucket
				cursor, done = tx.Bucket(bucketNames[bucket]).Cursor(), false
				key, record = cursor.First()
			} else {
				key, record = cursor.Next()
			}
			done = key == nil
			if done {
				return nil
			}
			if bytes.Equal(key, last) {
				return fmt.Errorf("%w page in the %s bucket", errDamaged, bucketNames[bucket])
			}
			last = key
			n++
			return visit(key, record)
		})
		if err != nil {
			x.note(err)
			faults++
		}
	}
	return n
}

func (x *verifier) readState(key, record []byte) error {
	s, err := readState(key, record)
	if err == nil && !x.overlay.replaces(s) {
		x.keepState(s)
	}
	return err
}

func (x *verifier) keepState(s core.State) {
	x.Records++
	x.batch.State = append(x.batch.State, s)
	x.grow(len(s.Key) + len(s.Value))
}

func (x *verifier) readBlock(tx *bolt.Tx, key, index []byte) error {
	var b block
	if err := b.read(key, index); err != nil {
		return err
	}
	bodies := bodyReader{bodies: tx.Bucket(bucketNames[bodyBucket]).Cursor()}
	for i := range b.members {
		m := &b.members[i]
		m.holds = x.overlay.current(m.id, m.holds)
		if len(m.holds) > 0 && m.id > x.last {
			x.note(catchDamage(func() error { return x.readMessage(&bodies, b.id, m) }))
		}
	}
	return nil
}

func (x *verifier) readMessage(bodies *bodyReader, block uint64, member *member) error {
	record, err := bodies.append(nil, block, member)
	if err != nil {
		return err
	}
	m, err := readMessage(record, member.id)
	if err == nil {
		x.keepMessage(core.Stored{Message: m, Holds: member.holds})
	}
	return err
}

func (x *verifier) keepMessage(s core.Stored) {
	x.Messages, x.Bytes, x.last = x.Messages+1, x.Bytes+int64(s.Message.Size()), s.Message.ID
	x.batch.Messages = append(x.batch.Messages, s)
	x.grow(s.Message.Size())
}

func (x *verifier) grow(bytes int) {
	x.bytes += bytes
	if x.bytes >= salvageBytes {
		x.flush()
	}
}

func (x *verifier) flush() {
	if x.bytes > 0 && x.failure == nil {
		x.failure = x.keep(&x.batch)
	}
	x.batch, x.bytes = core.Batch{}, 0
}
