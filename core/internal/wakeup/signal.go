// Package wakeup tells others that something has happened: by a condition variable that can be used in a select, or by a call.
package wakeup

import (
	"sync"
	"sync/atomic"
)

// A Signal wakes all who wait for it. Firing it with nobody waiting costs one load.
type Signal struct {
	armed atomic.Bool

	mu    sync.Mutex
	fired chan struct{}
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired == nil {
		s.fired = make(chan struct{})
		s.armed.Store(true)
	}
	return s.fired
}

// Fire wakes all who hold a channel from Next.
func (s *Signal) Fire() {
	if !s.armed.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
		s.armed.Store(false)
	}
}
