package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"bridge/core"
)

// A wal is the write-ahead log of a partition. bbolt needs two syncs and
// several pages for the least change, so a small batch is synced here instead,
// and reaches bbolt with the next large one.
//
// The file is written whole when it is made or grows, so that a sync never has to grow it.
// It fills from the start in each generation.
type wal struct {
	file       *os.File
	generation walGeneration
	end        int64 // of the last entry
	unsynced   bool  // that entry is
	buffer     []byte
}

// A walGeneration ties the log's entries to the one state of the bbolt file that they follow.
// The meta record holds it. The zero generation says that the bbolt file is complete by itself.
type walGeneration struct {
	mark [markBytes]byte // random, so that neither an older entry nor a message's body can pass for an entry
	size int64           // of the log
}

// An entry is the generation's mark, the length of a record, and the record: a batch, sealed with the mark.
// If the entry before it was not synced yet, the last byte of its mark is inverted.
const (
	markBytes   = 8
	entryHeader = markBytes + 4
)

func walPath(path string) string { return strings.TrimSuffix(path, ".db") + ".wal" }

func (s *Store) createWAL(path string, size int64) (*wal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	w := &wal{file: file}
	if err = errors.Join(w.grow(size), s.SyncFolder()); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return w, nil
}

// grow lengthens the file. Call restart before the next append.
func (w *wal) grow(size int64) error {
	// Page by page: one large write would be cached in large pieces, which cost more to sync.
	page := make([]byte, pageSize)
	for at := w.generation.size; at < size; at += pageSize {
		if _, err := w.file.WriteAt(page[:min(pageSize, size-at)], at); err != nil {
			return err
		}
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.generation.size = size
	return nil
}

// resumeWAL opens the log of a generation that a crash has ended. It takes no more entries in that generation.
func resumeWAL(path string, t walGeneration) (*wal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &wal{file: file, generation: t, end: t.size}, nil
}

// restart begins a new generation, which the caller must commit to the meta record before the next append.
func (w *wal) restart() walGeneration {
	_, _ = rand.Read(w.generation.mark[:]) // it never fails
	w.end = 0
	return w.generation
}

// append writes a batch to the log, or reports that it has no room for it.
func (w *wal) append(batch *core.Batch) (fits bool, err error) {
	w.buffer = append(w.buffer[:0], w.generation.mark[:]...)
	b := appendBatch(reserveChecksum(append(w.buffer, 0, 0, 0, 0)), batch)
	w.buffer = b
	if w.end+int64(len(b)) > w.generation.size {
		return false, nil
	}
	binary.BigEndian.PutUint32(b[markBytes:], uint32(len(b)-entryHeader))
	if w.unsynced {
		b[markBytes-1] = ^b[markBytes-1]
	}
	seal(b[entryHeader:], b[:markBytes])
	if _, err := w.file.WriteAt(b, w.end); err != nil {
		return true, err
	}
	w.end += int64(len(b))
	w.unsynced = true
	return true, nil
}

func (w *wal) sync() error {
	if !w.unsynced {
		return nil
	}
	w.unsynced = false
	return syncData(w.file)
}

// errTorn is no proof of damage. A power failure can hit any entry that was written since the last sync.
var errTorn = errors.New("the log's last entry cannot be read")

// readWAL adds the generation's whole entries to r, and reports what is missing.
func readWAL(path string, t walGeneration, r *recent) error {
	if t == (walGeneration{}) {
		return nil
	}
	log, err := os.ReadFile(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%w: its latest commits are in %s, which is missing", errDamaged, path)
	case err != nil:
		return err
	}
	entries := readEntries(log, t)
	gap := slices.IndexFunc(entries, func(e walEntry) bool { return e.batch == nil })
	switch {
	case int64(len(log)) < t.size:
		err = fmt.Errorf("%w: its log %s is truncated to %d of %d bytes", errDamaged, path, len(log), t.size)
	case gap < 0:
	case slices.ContainsFunc(entries[gap+1:], func(e walEntry) bool { return e.followsSync }):
		err = fmt.Errorf("%w: its log %s has a commit that cannot be read", errDamaged, path)
	default:
		entries, err = entries[:gap], errTorn
	}
	for _, e := range entries {
		if e.batch != nil {
			r.add(e.batch)
		}
	}
	return err
}

// A walEntry with no batch stands for bytes that cannot be read.
type walEntry struct {
	batch       *core.Batch
	followsSync bool // all before it had been synced when it was written
}

func readEntries(log []byte, t walGeneration) (entries []walEntry) {
	for {
		at := bytes.Index(log, t.mark[:markBytes-1])
		if at < 0 {
			return entries
		} else if at > 0 {
			entries = append(entries, walEntry{})
		}
		log = log[at:]
		batch, length := readEntry(log)
		entries = append(entries, walEntry{batch, bytes.HasPrefix(log, t.mark[:])})
		log = log[length:]
	}
}

// readEntry returns the batch at the start of b, or nil, and how much of b to pass over.
func readEntry(b []byte) (batch *core.Batch, length int) {
	if len(b) < entryHeader || uint64(binary.BigEndian.Uint32(b[markBytes:])) > uint64(len(b)-entryHeader) {
		return nil, 1
	}
	length = entryHeader + int(binary.BigEndian.Uint32(b[markBytes:]))
	r, err := unseal(b[entryHeader:length], b[:markBytes])
	if err == nil {
		batch, err = readBatch(&r)
	}
	if err != nil {
		return nil, 1
	}
	return batch, length
}
