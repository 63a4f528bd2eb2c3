package core

import (
	"runtime"
	"sync"
	"weak"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

// largeBytes is the size from which a message is loaded by itself, and shared by all who load it.
const largeBytes = 32 << 10

// largeLoads gives all who need a large message from disk the same copy, and bounds how many are loaded at once.
type largeLoads struct {
	finished wakeup.Signal

	mu      sync.Mutex
	copies  map[uint64]weak.Pointer[Message] // by id, for as long as anybody uses them
	loading map[uint64]struct{}
	bytes   int64 // of those that are loading
}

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

// loadLarge waits only for other loads, so a queue's lock may be held.
func (b *Broker) loadLarge(v *volume, en *entrylist.Entry) (*Message, error) {
	loads, size := &b.memory.loads, int64(en.Size)
	for {
		finished := loads.finished.Next()
		m, begun := loads.begin(en.ID, size, b.Limits().Memory/16)
		if m != nil {
			return m, nil
		}
		if begun {
			break
		}
		<-finished
	}
	b.memory.Add(size)
	defer b.memory.Free(size)
	var one [1]*Message
	err := v.Load([]uint64{en.ID}, one[:])
	if m := one[0]; m != nil {
		message.Seal(m)
	}
	loads.end(en.ID, size, one[0])
	return one[0], err
}

// begin returns the copy that is in memory, or else reports whether the caller may load one now.
func (l *largeLoads) begin(id uint64, size, most int64) (m *Message, begun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m := l.copies[id].Value(); m != nil {
		return m, false
	}
	if _, underWay := l.loading[id]; underWay || l.bytes > 0 && policy.Exceeds(l.bytes+size, most) {
		return nil, false
	}
	if l.loading == nil {
		l.loading, l.copies = make(map[uint64]struct{}), make(map[uint64]weak.Pointer[Message])
	}
	l.loading[id] = struct{}{}
	l.bytes += size
	return nil, true
}

func (l *largeLoads) end(id uint64, size int64, m *Message) {
	defer l.finished.Fire()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.loading, id)
	l.bytes -= size
	if m != nil {
		l.copies[id] = weak.Make(m)
		runtime.AddCleanup(m, l.forget, id)
	}
}

// forget drops a copy that has been collected, unless a new one has taken its place.
func (l *largeLoads) forget(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copies[id].Value() == nil {
		delete(l.copies, id)
	}
}
