package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// formatVersion is the newest format that this release reads, and the one that it writes.
const formatVersion = 1

const pageSize = 4096

// The buckets that hold records, in the order in which compaction copies them.
const (
	stateBucket = iota
	indexBucket
	bodyBucket
	bucketCount
)

var (
	bucketNames   = [bucketCount][]byte{[]byte("state"), []byte("index"), []byte("bodies")}
	metaBucket    = []byte("meta")
	formatKey     = []byte("format") // in decimal, so that every release can read it
	metaRecordKey = []byte("census")
)

// errDamaged marks bytes that are not what was written.
var errDamaged = errors.New("damaged")

// A metaRecord is written with each commit. bbolt has no checksum on its pages, so
// without one a damaged page could hide records and nobody would know.
type metaRecord struct {
	states, blocks  uint64
	freelistOmitted bool
	generation      walGeneration
}

func (c metaRecord) append(b []byte) []byte {
	start := len(b)
	b = binary.AppendUvarint(binary.AppendUvarint(reserveChecksum(b), c.states), c.blocks)
	b = append(append(b, flag(c.freelistOmitted)), c.generation.mark[:]...)
	b = binary.AppendVarint(b, c.generation.size)
	seal(b[start:], metaRecordKey)
	return b
}

func readMeta(tx *bolt.Tx) (metaRecord, error) {
	r, err := unseal(tx.Bucket(metaBucket).Get(metaRecordKey), metaRecordKey)
	if err != nil {
		return metaRecord{}, fmt.Errorf("the count of records is %w", err)
	}
	c := metaRecord{states: r.Uint(), blocks: r.Uint(), freelistOmitted: r.Byte() != 0}
	copy(c.generation.mark[:], r.Take(markBytes))
	c.generation.size = r.Int()
	return c, damage(&r)
}

// catchDamage turns the panics and faults with which bbolt meets a damaged file into errors.
func catchDamage(step func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w page (%v)", errDamaged, cause)
		}
	}()
	return step()
}

// openFile opens a file for writing, or makes an empty store of a new one.
func (s *Store) openFile(path string) (db *bolt.DB, err error) {
	o := &bolt.Options{
		Timeout: time.Second, PageSize: pageSize, FreelistType: bolt.FreelistArrayType,
		NoFreelistSync: true, // each commit decides that for itself
		NoSync:         s.scratch,
	}
	if info, err := os.Stat(path); err == nil {
		o.InitialMmapSize = s.mapSize(info.Size())
	} else {
		o.InitialMmapSize = s.mapSize(0)
	}
	err = catchDamage(func() (err error) {
		db, err = bolt.Open(path, 0o600, o)
		if errors.Is(err, syscall.ENOMEM) {
			o.InitialMmapSize = 0 // the address space is limited
			db, err = bolt.Open(path, 0o600, o)
		}
		return err
	})
	return db, err
}

// createFile makes an empty store that is not synced until the caller says so.
func (s *Store) createFile(path string) (*bolt.DB, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	db, err := s.openFile(path)
	if err != nil {
		return nil, err
	}
	db.NoSync, db.AllocSize = true, int(s.growthStep())
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range bucketNames {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		return errors.Join(meta.Put(formatKey, fmt.Append(nil, formatVersion)), meta.Put(metaRecordKey, metaRecord{}.append(nil)))
	})
	if err != nil {
		return nil, errors.Join(err, db.Close(), os.Remove(path))
	}
	return db, nil
}

// checkpoint writes the meta record and the list of free pages, twice: bbolt falls
// back to the commit before the last if the last one's page is damaged, and then that loses nothing.
func checkpoint(db *bolt.DB, c metaRecord) error {
	db.NoFreelistSync, c.freelistOmitted = false, false
	write := func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(metaRecordKey, c.append(nil)) }
	return catchDamage(func() error { return errors.Join(db.Update(write), db.Update(write)) })
}

// view opens a file that nobody is writing, and reads it in one transaction.
func view(path string, read func(tx *bolt.Tx, size int64) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() < 4*pageSize {
		return fmt.Errorf("%w: it is truncated to %d bytes", errDamaged, info.Size())
	}
	return catchDamage(func() error {
		db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
		if _, system := errors.AsType[*os.PathError](err); system {
			return err
		} else if err != nil {
			return fmt.Errorf("%w header (%w)", errDamaged, err)
		}
		defer db.Close()
		return db.View(func(tx *bolt.Tx) error { return read(tx, info.Size()) })
	})
}

// inspect reports why a file must not be opened for writing.
func inspect(path string) (c metaRecord, err error) {
	err = view(path, func(tx *bolt.Tx, size int64) error {
		if err := checkSize(tx, size); err != nil {
			return err
		}
		if err := checkPageLinks(tx, size); err != nil {
			return err
		}
		if err := checkFormat(tx); err != nil {
			return err
		}
		c, err = readMeta(tx)
		if err != nil || !c.freelistOmitted {
			return err
		}
		// bbolt will walk every page to find the free ones, on a goroutine where a panic cannot be caught.
		return checkPages(tx)
	})
	return c, err
}

func checkSize(tx *bolt.Tx, size int64) error {
	if size < tx.Size() {
		return fmt.Errorf("%w: it is truncated to %d of %d bytes", errDamaged, size, tx.Size())
	}
	return nil
}

func checkFormat(tx *bolt.Tx) error {
	var version int
	if meta := tx.Bucket(metaBucket); meta != nil {
		_, _ = fmt.Sscan(string(meta.Get(formatKey)), &version) // else it stays 0
	}
	switch {
	case version < 1:
		return fmt.Errorf("%w, or not a store: it has no format version", errDamaged)
	case version > formatVersion:
		return fmt.Errorf("it has format %d, and this release reads up to %d; run a newer release", version, formatVersion)
	}
	for _, name := range bucketNames {
		if tx.Bucket(name) == nil {
			return fmt.Errorf("%w: its %s bucket is missing", errDamaged, name)
		}
	}
	return nil
}

// checkPages reports whether the keys are in order, and a search finds each.
func checkPages(tx *bolt.Tx) error {
	for _, name := range bucketNames {
		walk, search := tx.Bucket(name).Cursor(), tx.Bucket(name).Cursor()
		var prev []byte
		for key, value := walk.First(); key != nil; key, value = walk.Next() {
			if found, _ := search.Seek(key); value == nil || bytes.Compare(prev, key) >= 0 || !bytes.Equal(found, key) {
				return fmt.Errorf("%w page in its %s bucket, at key %x", errDamaged, name, key[:min(len(key), 16)])
			}
			prev = key
		}
	}
	return nil
}
