package message

import "sync/atomic"

// Overhead is the memory that a message takes besides its Size.
const Overhead = 320

// Memory counts the bytes of sealed messages in RAM, each once however many hold it.
type Memory struct{ used atomic.Int64 }

// Used returns the count.
func (mem *Memory) Used() int64 { return mem.used.Load() }

// Fits reports whether so many more bytes stay within limit, where 0 is no limit.
func (mem *Memory) Fits(bytes, limit int64) bool { return limit == 0 || mem.used.Load()+bytes <= limit }

// Hold adds a holder of m. The first one makes it count.
func (mem *Memory) Hold(m *Message) {
	if m.holders.Add(1) == 1 {
		mem.used.Add(Footprint(m))
	}
}

// Release reverses Hold.
func (mem *Memory) Release(m *Message) { mem.Free(Unhold(m)) }

// Add counts bytes that belong to no held message, such as a buffer's.
func (mem *Memory) Add(bytes int64) { mem.used.Add(bytes) }

// Free reverses Add, and takes what Unhold returned.
func (mem *Memory) Free(bytes int64) {
	if bytes != 0 {
		mem.used.Add(-bytes)
	}
}

// Unhold is Release, but returns the bytes for Free, so that many releases can share one update.
func Unhold(m *Message) int64 {
	if m.holders.Add(-1) == 0 {
		return Footprint(m)
	}
	return 0
}

// Footprint returns the memory that a sealed message takes.
func Footprint(m *Message) int64 { return int64(m.cost) + Overhead }
