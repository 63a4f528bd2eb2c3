package store

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// What a pageCheck needs to know of bbolt's pages, which are in the machine's byte order.
const (
	pageHeaderBytes = 16
	pageFlagsAt     = 8
	pageCountAt     = 10
	leafFlag        = 2
	freelistFlag    = 16
	branchBytes     = 16 // of each element after the header
	branchChildAt   = 8
	metaPages       = 2
	metaFreelistAt  = pageHeaderBytes + 32
)

// errLoop is the damage that bbolt must not be let near. It would go round until memory runs out, which guard cannot catch.
var errLoop = fmt.Errorf("%w page: it leads back to itself", errDamaged)

// A pageCheck checks the links between a file's pages, which bbolt trusts blindly:
// each page must have one use. It reads the branches, and hardly a leaf.
type pageCheck struct {
	file    *os.File
	claimed []bool // by page id
	blind   bool   // there is no list of free pages, so any page may be stale
	height  int    // of the tree in hand, once a leaf has shown it
	fault   error
}

func checkPageLinks(tx *bolt.Tx, size int64) error {
	file, err := os.Open(tx.DB().Path())
	if err != nil {
		return err
	}
	defer file.Close()
	s := pageCheck{file: file, claimed: make([]bool, min(tx.Size(), size)/pageSize)}
	s.claimFree(uint64(tx.ID()) % metaPages)
	s.claim(uint64(tx.Cursor().Bucket().Root()))
	for _, name := range append(bucketNames[:], metaBucket) {
		switch bucket := tx.Bucket(name); {
		case bucket == nil:
		case bucket.Root() == 0: // its one page lies within its parent's, and must be a leaf
			if bucket.Stats().InlineBucketInuse == 0 {
				return errLoop
			}
		default:
			s.height = 0
			if s.loops([]uint64{uint64(bucket.Root())}) {
				return errLoop
			}
		}
	}
	return s.fault
}

// read returns part of the file, with zeros for what lies outside it.
func (s *pageCheck) read(page uint64, at, length int) []byte {
	b := make([]byte, length)
	_, _ = s.file.ReadAt(b, int64(page*pageSize)+int64(at)) // bbolt meets the same failure, and reports it
	return b
}

// claim reports whether a page exists and had no use yet.
func (s *pageCheck) claim(page uint64) bool {
	if page >= uint64(len(s.claimed)) || s.claimed[page] {
		s.fault = fmt.Errorf("%w link to page %d", errDamaged, page)
		return false
	}
	s.claimed[page] = true
	return true
}

func (s *pageCheck) claimFree(meta uint64) {
	for page := range uint64(metaPages) {
		s.claim(page)
	}
	list := binary.NativeEndian.Uint64(s.read(meta, metaFreelistAt, idBytes))
	s.blind = list == math.MaxUint64
	if s.blind || !s.claim(list) {
		return
	}
	at, count := pageHeaderBytes, uint64(binary.NativeEndian.Uint16(s.read(list, pageCountAt, 2)))
	if count == math.MaxUint16 { // the true count comes first
		at, count = at+idBytes, binary.NativeEndian.Uint64(s.read(list, at, idBytes))
	}
	if count > uint64(len(s.claimed)) || binary.NativeEndian.Uint16(s.read(list, pageFlagsAt, 2)) != freelistFlag {
		s.blind, s.fault = true, fmt.Errorf("%w list of free pages", errDamaged)
		return
	}
	for id := range slices.Chunk(s.read(list, at, int(count)*idBytes), idBytes) {
		s.claim(binary.NativeEndian.Uint64(id))
	}
}

// loops goes down from the last page of path as bbolt would, which takes every page but a leaf for a branch.
func (s *pageCheck) loops(path []uint64) bool {
	const tallest = 16 // far more than any real tree
	page := path[len(path)-1]
	if len(path) > tallest {
		return true
	}
	sound := s.claim(page)
	if sound && len(path) == s.height && !s.blind {
		return false
	}
	header := s.read(page, 0, pageHeaderBytes)
	if binary.NativeEndian.Uint64(header) != page {
		return false // bbolt stops here
	}
	if binary.NativeEndian.Uint16(header[pageFlagsAt:]) == leafFlag {
		s.height = max(s.height, len(path))
		return false
	}
	count := max(int(binary.NativeEndian.Uint16(header[pageCountAt:])), 1)
	for element := range slices.Chunk(s.read(page, pageHeaderBytes, count*branchBytes), branchBytes) {
		if s.loops(append(path, binary.NativeEndian.Uint64(element[branchChildAt:]))) {
			return true
		}
	}
	return false
}
