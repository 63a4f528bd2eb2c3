package core

import (
	"sync"
	"sync/atomic"
)

// A signal wakes all who wait for it. Firing it with nobody waiting costs one load.
type signal struct {
	armed atomic.Bool

	mu    sync.Mutex
	fired chan struct{}
}

// alreadyClosed stands for a wait that is over.
var alreadyClosed = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// next returns a channel that the next fire closes. Take it before checking
// the condition, or a fire in between is missed.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired == nil {
		s.fired = make(chan struct{})
		s.armed.Store(true)
	}
	return s.fired
}

func (s *signal) fire() {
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
