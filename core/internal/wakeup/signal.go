// Package wakeup tells others that something has happened: by a condition variable that can be used in a select, or by a call.
package wakeup

import "sync/atomic"

// A Signal wakes all who wait for it. Firing it with nobody waiting costs one load.
type Signal struct {
	next atomic.Pointer[chan struct{}] // nil while nobody waits
}

// Fired stands for a wait that is over.
var Fired = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Next returns a channel that the next fire closes. Take it before checking
// the condition, or a fire in between is missed.
func (s *Signal) Next() <-chan struct{} {
	for {
		if next := s.next.Load(); next != nil {
			return *next
		}
		s.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// Fire wakes all who hold a channel from Next.
func (s *Signal) Fire() {
	if s.next.Load() == nil {
		return
	}
	if next := s.next.Swap(nil); next != nil {
		close(*next)
	}
}
