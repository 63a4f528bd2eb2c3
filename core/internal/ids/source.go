// Package ids gives out the rising numbers by which messages, queues and clients are told apart and put in order.
package ids

import (
	"sync/atomic"
	"time"
)

// A Source gives out the ids that leave one remainder when they are divided by its step. So
// several sources with one step never give out the same id, and an id says which it came from.
type Source struct {
	step, remainder uint64
	last            atomic.Uint64
}

// Init must come before any other call.
func (s *Source) Init(remainder, step int) {
	s.step, s.remainder = uint64(step), uint64(remainder)
	s.last.Store(s.remainder)
}

// Next returns a new id.
func (s *Source) Next() uint64 { return s.last.Add(s.step) }

// Last returns a number that no id exceeds yet, and that every later one will.
func (s *Source) Last() uint64 { return s.last.Load() }

// Raise makes every later id higher than id.
func (s *Source) Raise(id uint64) {
	id += (s.remainder + s.step - id%s.step) % s.step
	for old := s.last.Load(); old < id && !s.last.CompareAndSwap(old, id); {
		old = s.last.Load()
	}
}

// At returns the id that stands for a time's second. If each of some messages
// gets an id above that of its own time, a time can be found among them with no index.
func At(t time.Time) uint64 { return uint64(max(t.Unix(), 0)) * 1e6 << 4 }
