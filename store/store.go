// Package store keeps the core's records in bbolt, one file for each partition.
// docs/storage.md describes the format.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"

	"bridge/core"
)

// FileName is the file of partition 0, which is all that a single node has.
const FileName = "bridge.db"

const lockName = "lock"

// Options say how a Store keeps its folder.
type Options struct {
	// Limit is what the broker lets the files grow to, or 0. The store grows in
	// steps that suit it, and compacts only when the copy fits.
	Limit int64
	// LogMemory is the memory that the batches in the write-ahead log may take. Only above 1 MB can a busy log grow.
	LogMemory int64
	// Scratch is for what need not survive a restart: a partition's
	// file lasts only while it is open, and nothing is synced.
	Scratch bool
	Log     *slog.Logger
}

// A Store is a locked folder of partitions.
type Store struct {
	dir       string
	folder    *os.File // kept open, so that syncing it needs no new descriptor
	lock      *flock.Flock
	scratch   bool
	log       *slog.Logger
	limit     atomic.Int64
	logMemory int64

	smallMaps bool // for tests: maps grow with their files, as on Windows

	mu         sync.Mutex
	partitions map[int]*partition
}

// Open locks a folder, and makes it if need be.
func Open(dir string, o Options) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the data folder: %w", err)
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return nil, err
	}
	if o.Scratch {
		if err := removePartitions(dir); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	folder, err := os.Open(filepath.Clean(dir))
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s := &Store{
		dir: dir, folder: folder, lock: lock, scratch: o.Scratch, logMemory: o.LogMemory,
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), partitions: make(map[int]*partition),
	}
	s.limit.Store(o.Limit)
	return s, nil
}

// removePartitions removes what a crash has left, also of partitions that will not be opened again.
func removePartitions(dir string) error {
	files, err := fs.Glob(os.DirFS(dir), "bridge*.db*")
	for _, file := range files {
		err = errors.Join(err, os.Remove(filepath.Join(dir, file)))
	}
	return err
}

func lockFolder(dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, lockName))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("locking the data folder: %w", err)
	case !locked:
		return nil, fmt.Errorf("the data folder %s is locked by another process; stop that one, or choose another data_dir", dir)
	}
	return lock, nil
}

// SetLimit changes Options.Limit.
func (s *Store) SetLimit(limit int64) { s.limit.Store(limit) }

// Open opens a partition, and makes it if it does not exist.
func (s *Store) Open(number int) (core.Partition, error) {
	p, err := s.open(number)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (s *Store) open(number int) (*partition, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitions[number] != nil {
		return nil, fmt.Errorf("partition %d in %s is open already", number, s.dir)
	}
	p, err := openPartition(s, number, s.path(number))
	if err != nil {
		return nil, err
	}
	s.partitions[number] = p
	return p, nil
}

func (s *Store) path(number int) string {
	if number == 0 {
		return filepath.Join(s.dir, FileName)
	}
	return filepath.Join(s.dir, fmt.Sprintf("bridge-%d.db", number))
}

// Backup writes a consistent copy of FileName while commits go on. It calls size first.
func (s *Store) Backup(w io.Writer, size func(int64)) error {
	s.mu.Lock()
	p := s.partitions[0]
	s.mu.Unlock()
	if p == nil {
		return fmt.Errorf("backing up %s: it is not open", s.dir)
	}
	return p.backup(w, size)
}

// Close unlocks the folder. Close its partitions first.
func (s *Store) Close() error { return errors.Join(s.folder.Close(), s.lock.Close()) }

// SyncFolder makes the names in the folder durable: the new ones, and the absence of those removed.
func (s *Store) SyncFolder() error {
	if s.scratch || runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	return s.folder.Sync()
}

// growthStep is how much a file grows at once. Each step costs a sync.
func (s *Store) growthStep() int64 {
	const most = 1 << 20
	if limit := s.limit.Load(); limit > 0 {
		return min(max(limit/128, pageSize), most)
	}
	return most
}

// largestLog bounds the growth of the write-ahead log.
func (s *Store) largestLog() int64 {
	most := min(s.logMemory, 8<<20)
	if limit := s.limit.Load(); limit > 0 {
		most = min(most, limit/128)
	}
	return most
}
