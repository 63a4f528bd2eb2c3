package core

import (
	"iter"
	"slices"

	"bridge/core/internal/entrylist"
)

// Messages are loaded in runs of this many, or this large.
const (
	loadEntries = 256
	loadBytes   = 128 << 10
)

func (q *Queue) browse(after uint64) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for run := range q.pages(after) {
			now := Now()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Deadline.Passed(now) })
			for m, err := range q.broker.messages(run) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// pages returns the entries that were waiting when it was called, a few at a time, holding no lock in between.
func (q *Queue) pages(after uint64) iter.Seq[[]entrylist.Entry] {
	return func(yield func([]entrylist.Entry) bool) {
		last := q.broker.ids.Load()
		for {
			q.mu.Lock()
			run := q.waitingLocked(after, loadEntries)
			q.mu.Unlock()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.ID > last })
			if len(run) == 0 {
				return
			}
			after = run[len(run)-1].ID
			if !yield(run) {
				return
			}
		}
	}
}

// waitingLocked returns the first n ready or delayed entries above an id.
func (q *Queue) waitingLocked(after uint64, n int) []entrylist.Entry {
	var run []entrylist.Entry
	for _, l := range q.subqueues {
		for _, list := range l.lists() {
			en, ok := list.After(after)
			for taken := 0; ok && taken < n; taken++ {
				run = append(run, en)
				en, ok = list.After(en.ID)
			}
		}
	}
	slices.SortFunc(run, entrylist.ByID)
	return run[:min(n, len(run))]
}

func (b *Broker) messages(entries []entrylist.Entry) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for en, err := range b.loaded(entries) {
			if !yield(en.Message, err) {
				return
			}
		}
	}
}

// runLength returns how many of entries are loaded at once.
func runLength(entries []entrylist.Entry) (n int) {
	for size := uint32(0); n < min(len(entries), loadEntries) && size < loadBytes; n++ {
		size += entries[n].Size
	}
	return n
}

// loaded returns entries with their messages, and skips those that have gone meanwhile.
func (b *Broker) loaded(entries []entrylist.Entry) iter.Seq2[entrylist.Entry, error] {
	return func(yield func(entrylist.Entry, error) bool) {
		for len(entries) > 0 {
			n := runLength(entries)
			run := slices.Clone(entries[:n])
			if err := b.load(run); err != nil && !yield(entrylist.Entry{}, err) {
				return
			}
			for _, en := range run {
				if en.Message != nil && !yield(en, nil) {
					return
				}
			}
			entries = entries[n:]
		}
	}
}
