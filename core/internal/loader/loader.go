// Package loader reads the messages of queues' entries back from disk, in runs that take little memory.
package loader

import (
	"iter"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
)

// Messages are loaded in runs of this many, or this large.
const (
	MostEntries = 256
	MostBytes   = 128 << 10
)

// A Loader reads from the store and from temp. It is safe for concurrent use, and needs no queue's lock.
type Loader struct {
	Store, Temp *journal.Journal
	Memory      *memory.Account
}

// JournalOf returns the journal that has a message with these flags, or nil.
func (l *Loader) JournalOf(flags entrylist.Flags) *journal.Journal {
	switch {
	case flags.Has(entrylist.Stored):
		return l.Store
	case flags.Has(entrylist.Spooled):
		return l.Temp
	}
	return nil
}

// LargeBytes is the size from which a message is loaded by itself, and shared by all who load it.
const LargeBytes = 32 << 10

// Load fills in the messages of entries that are on disk. One that is gone or damaged stays nil.
func (l *Loader) Load(entries []entrylist.Entry) error {
	var failure error
	for _, j := range [...]*journal.Journal{l.Store, l.Temp} {
		var small []*entrylist.Entry
		var ids []uint64
		for i := range entries {
			var err error
			switch en := &entries[i]; {
			case en.Message != nil || l.JournalOf(en.Flags) != j:
			case en.Size >= LargeBytes:
				en.Message, err = l.loadLarge(j, en)
			default:
				small, ids = append(small, en), append(ids, en.ID)
			}
			if err != nil {
				failure = err
			}
		}
		if len(ids) == 0 {
			continue
		}
		loaded := make([]*message.Message, len(ids))
		if err := j.Load(ids, loaded); err != nil {
			failure = err
		}
		for i, en := range small {
			en.Message = loaded[i]
		}
	}
	return failure
}

// One returns en's message, or nil if it is gone or damaged.
func (l *Loader) One(en entrylist.Entry) (*message.Message, error) {
	one := [1]entrylist.Entry{en}
	err := l.Load(one[:])
	return one[0].Message, err
}

func (l *Loader) loadLarge(j *journal.Journal, en *entrylist.Entry) (*message.Message, error) {
	return l.Memory.LoadOnce(en.ID, int64(en.Size), func() (*message.Message, error) {
		var one [1]*message.Message
		err := j.Load([]uint64{en.ID}, one[:])
		return one[0], err
	})
}

// Messages is Each for a caller who needs only the messages.
func (l *Loader) Messages(entries []entrylist.Entry) iter.Seq2[*message.Message, error] {
	return func(yield func(*message.Message, error) bool) {
		for en, err := range l.Each(entries) {
			if !yield(en.Message, err) {
				return
			}
		}
	}
}

// RunLength returns how many of entries are loaded at once.
func RunLength(entries []entrylist.Entry) (n int) {
	for size := uint32(0); n < min(len(entries), MostEntries) && size < MostBytes; n++ {
		size += entries[n].Size
	}
	return n
}

// Each returns entries with their messages, and skips those that have gone meanwhile.
func (l *Loader) Each(entries []entrylist.Entry) iter.Seq2[entrylist.Entry, error] {
	return func(yield func(entrylist.Entry, error) bool) {
		for len(entries) > 0 {
			n := RunLength(entries)
			run := slices.Clone(entries[:n])
			if err := l.Load(run); err != nil && !yield(entrylist.Entry{}, err) {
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
