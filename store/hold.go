package store

import (
	"cmp"
	"encoding/binary"
	"slices"

	"bridge/core"
	"bridge/internal/binenc"
)

// appendHold writes h as it differs from the hold before it.
func appendHold(b []byte, h, prev core.Hold) []byte {
	b = binary.AppendVarint(b, int64(h.Queue-prev.Queue))
	b = binary.AppendVarint(b, int64(h.Deadline-prev.Deadline))
	b = binary.AppendVarint(b, int64(h.Due-prev.Due))
	// The high byte of the marks is mostly zero, so it comes last, where a varint leaves it out.
	return binary.AppendUvarint(b, uint64(h.Marks>>8)<<40|uint64(h.Pin)<<24|uint64(h.Failures)<<8|uint64(h.Marks&0xff))
}

func readHold(r *binenc.Reader, prev core.Hold) core.Hold {
	h := core.Hold{
		Queue:    prev.Queue + uint64(r.Int()),
		Deadline: prev.Deadline + core.Instant(r.Int()),
		Due:      prev.Due + core.Instant(r.Int()),
	}
	rest := r.Uint()
	h.Pin, h.Failures, h.Marks = uint16(rest>>24), uint16(rest>>8), uint16(rest>>40)<<8|uint16(rest&0xff)
	return h
}

func sortHolds(holds []core.Hold) {
	slices.SortFunc(holds, func(a, b core.Hold) int { return cmp.Compare(a.Queue, b.Queue) })
}

// sortChanges sorts by message and then by queue. Changes to one hold keep their order. They come as a few
// sorted runs, one for each read of a consumer's acks, and merging those takes a quarter of a general sort's time.
func sortChanges(changes []core.Change) {
	var ends []int // of the runs
	for i := 1; i < len(changes); i++ {
		if precedes(&changes[i], &changes[i-1]) {
			ends = append(ends, i)
		}
	}
	if len(ends) > 0 {
		mergeRuns(changes, 0, append(ends, len(changes)), make([]core.Change, len(changes)))
	}
}

func precedes(a, b *core.Change) bool {
	return a.ID < b.ID || a.ID == b.ID && a.Hold.Queue < b.Hold.Queue
}

// mergeRuns sorts the runs from start to the last of their ends.
func mergeRuns(changes []core.Change, start int, ends []int, scratch []core.Change) {
	if len(ends) < 2 {
		return
	}
	half := len(ends) / 2
	middle, end := ends[half-1], ends[len(ends)-1]
	mergeRuns(changes, start, ends[:half], scratch)
	mergeRuns(changes, middle, ends[half:], scratch)
	left, right := scratch[:copy(scratch, changes[start:middle])], changes[middle:end]
	for at := start; len(left) > 0; at++ {
		if len(right) > 0 && precedes(&right[0], &left[0]) {
			changes[at], right = right[0], right[1:]
		} else {
			changes[at], left = left[0], left[1:]
		}
	}
}

// below returns how many of the sorted changes are for messages below id.
func below(changes []core.Change, id uint64) int {
	n, _ := slices.BinarySearchFunc(changes, id, func(c core.Change, id uint64) int { return cmp.Compare(c.ID, id) })
	return n
}

// cut splits the changes for one message off the front of sorted changes, skipping those for lower ids.
func cut(changes []core.Change, id uint64) (own, rest []core.Change) {
	for len(changes) > 0 && changes[0].ID < id {
		changes = changes[1:]
	}
	n := 0
	for n < len(changes) && changes[n].ID == id {
		n++
	}
	return changes[:n], changes[n:]
}

// changed applies changes that are sorted by queue to holds that are too, in place.
func changed(holds []core.Hold, changes []core.Change) []core.Hold {
	kept := holds[:0]
	for _, h := range holds {
		released := false
		for ; len(changes) > 0 && changes[0].Hold.Queue <= h.Queue; changes = changes[1:] {
			if c := &changes[0]; c.Hold.Queue == h.Queue {
				h, released = c.Hold, released || c.Release
			}
		}
		if !released {
			kept = append(kept, h)
		}
	}
	return kept
}
