package store

import (
	"math"
	"math/bits"
	"runtime"
	"strings"
)

// LargestLimits returns the most that a process's store and its scratch store can hold on this platform, or 0 for no bound.
//
// bbolt maps a whole file in one piece: a power of two up to 1 GB, and then 2 GB, for which no
// 32-bit process has room. A file may pass its limit by a tenth, and the copy that compaction
// makes and the heap need addresses too. Windows and MIPS give a process 2 GB in place of 3.
func LargestLimits() (store, scratch int64) {
	return largestLimits(bits.UintSize, runtime.GOOS, runtime.GOARCH)
}

func largestLimits(wordBits int, system, arch string) (store, scratch int64) {
	switch {
	case wordBits == 64:
		return 0, 0
	case system == "windows" || strings.HasPrefix(arch, "mips"):
		return 450 << 20, 100 << 20
	default:
		return 900 << 20, 200 << 20
	}
}

// mapSize returns how much to map at first of a file of that size. Enlarging the map stalls every reader and
// ends a backup, so where addresses are plenty it is far larger than the file. Windows would make the file that large.
func (s *Store) mapSize(fileSize int64) int {
	const usual, largest = 64 << 30, 1 << 40
	limit := s.limit.Load()
	switch {
	case bits.UintSize < 64 || runtime.GOOS == "windows" || s.smallMaps:
		return 0
	case s.scratch: // it has no backups
		return int(min(max(limit/4*5, 1<<30), usual, math.MaxInt))
	default:
		return int(min(max(limit/4*5, 2*fileSize, usual), largest, math.MaxInt))
	}
}
