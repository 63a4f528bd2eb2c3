package entrylist

import "slices"

// Lists are read as if they were one. No id is in two of them.
type Lists []*List

// Above returns the first n entries above an id.
func (all Lists) Above(id uint64, n int) []Entry {
	type head struct {
		Entry
		list *List
	}
	var heads []head // the next entry of each list, by falling id
	var length int64
	advance := func(l *List, id uint64) {
		if en, ok := l.After(id); ok {
			at, _ := slices.BinarySearchFunc(heads, en, func(h head, en Entry) int { return ByID(en, h.Entry) })
			heads = slices.Insert(heads, at, head{en, l})
		}
	}
	for _, l := range all {
		advance(l, id)
		length += l.length
	}
	run := make([]Entry, 0, min(int64(n), length))
	for len(heads) > 0 && len(run) < n {
		next := heads[len(heads)-1]
		heads = heads[:len(heads)-1]
		for en := range next.list.Above(next.ID - 1) {
			if len(run) == n || len(heads) > 0 && en.ID > heads[len(heads)-1].ID {
				break
			}
			run = append(run, en)
		}
		advance(next.list, run[len(run)-1].ID)
	}
	return run
}

// Shorten lowers the end of a range until it has at most n entries, its exceptions included.
func (all Lists) Shorten(r *Range, n int64) {
	count := func(upTo uint64) (sum int64) {
		for _, l := range all {
			sum += l.countUpTo(upTo)
		}
		return sum
	}
	before := count(r.After)
	if count(r.UpTo)-before <= n {
		return
	}
	fits, tooFar := r.After, r.UpTo
	for tooFar-fits > 1 {
		if middle := fits + (tooFar-fits)/2; count(middle)-before <= n {
			fits = middle
		} else {
			tooFar = middle
		}
	}
	r.UpTo = fits
}

// A Range is the ids above After and up to UpTo, with some exceptions. It is stored: never rename a field.
type Range struct {
	After  uint64   `json:"after"`
	UpTo   uint64   `json:"up_to"`
	Except []uint64 `json:"except,omitempty"` // in order
}

// Run reports whether id is in the range, and if so how far the range goes on from there without an exception.
func (r *Range) Run(id uint64) (last uint64, in bool) {
	at, excepted := slices.BinarySearch(r.Except, id)
	switch {
	case id <= r.After || id > r.UpTo || excepted:
		return 0, false
	case at < len(r.Except):
		return min(r.Except[at]-1, r.UpTo), true
	default:
		return r.UpTo, true
	}
}
