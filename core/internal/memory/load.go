package memory

import (
	"runtime"
	"sync"
	"weak"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

// loads gives all who need a large message from disk the same copy, and bounds how many are loaded at once.
type loads struct {
	finished wakeup.Signal

	mu      sync.Mutex
	copies  map[uint64]weak.Pointer[message.Message] // by id, for as long as anybody uses them
	loading map[uint64]struct{}
	bytes   int64 // of those that are loading
}

// LoadOnce returns the large message with that id: the copy that is in memory, or else what load
// returns, which may be nil. It waits only for other loads, so a queue's lock may be held.
func (mem *Account) LoadOnce(id uint64, size int64, load func() (*message.Message, error)) (*message.Message, error) {
	for {
		finished := mem.loads.finished.Next()
		m, begun := mem.loads.begin(id, size, mem.limit()/16)
		if m != nil {
			return m, nil
		}
		if begun {
			break
		}
		<-finished
	}
	mem.Add(size)
	defer mem.Free(size)
	m, err := load()
	if m != nil {
		message.Seal(m)
	}
	mem.loads.end(id, size, m)
	return m, err
}

// begin returns the copy that is in memory, or else reports whether the caller may load one now.
func (l *loads) begin(id uint64, size, most int64) (m *message.Message, begun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m := l.copies[id].Value(); m != nil {
		return m, false
	}
	if _, underWay := l.loading[id]; underWay || l.bytes > 0 && policy.Exceeds(l.bytes+size, most) {
		return nil, false
	}
	if l.loading == nil {
		l.loading, l.copies = make(map[uint64]struct{}), make(map[uint64]weak.Pointer[message.Message])
	}
	l.loading[id] = struct{}{}
	l.bytes += size
	return nil, true
}

func (l *loads) end(id uint64, size int64, m *message.Message) {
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
func (l *loads) forget(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copies[id].Value() == nil {
		delete(l.copies, id)
	}
}
