package core

import (
	"bridge/core/internal/entrylist"
)

// largeBytes is the size from which a message is loaded by itself, and shared by all who load it.
const largeBytes = 32 << 10

// load fills in the messages of entries that are on disk. One that is gone or damaged stays nil.
func (b *Broker) load(entries []entrylist.Entry) error {
	var failure error
	for _, v := range [...]*volume{b.store, b.temp} {
		var small []*entrylist.Entry
		var ids []uint64
		for i := range entries {
			var err error
			switch en := &entries[i]; {
			case en.Message != nil || b.volumeOf(en.Flags) != v:
			case en.Size >= largeBytes:
				en.Message, err = b.loadLarge(v, en)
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
		loaded := make([]*Message, len(ids))
		if err := v.Load(ids, loaded); err != nil {
			failure = err
		}
		for i, en := range small {
			en.Message = loaded[i]
		}
	}
	return failure
}

// loadOne returns en's message, or nil if it is gone or damaged.
func (b *Broker) loadOne(en entrylist.Entry) (*Message, error) {
	one := [1]entrylist.Entry{en}
	err := b.load(one[:])
	return one[0].Message, err
}

func (b *Broker) loadLarge(v *volume, en *entrylist.Entry) (*Message, error) {
	return b.memory.LoadOnce(en.ID, int64(en.Size), func() (*Message, error) {
		var one [1]*Message
		err := v.Load([]uint64{en.ID}, one[:])
		return one[0], err
	})
}
