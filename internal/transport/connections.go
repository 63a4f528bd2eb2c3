package transport

import (
	"maps"
	"slices"
	"sync"
)

// A Stopper is a connection that can be told to end, from any goroutine.
type Stopper interface {
	comparable
	Stop()
}

// Connections are those that a server has open. The zero value is empty.
type Connections[C Stopper] struct {
	serving sync.WaitGroup

	mu     sync.Mutex
	open   map[C]struct{}
	closed bool
}

// Add reports false after Close. Otherwise call Remove when c has ended.
func (s *Connections[C]) Add(c C) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.open == nil {
		s.open = make(map[C]struct{})
	}
	s.open[c] = struct{}{}
	s.serving.Add(1)
	return true
}

// Remove does nothing for a connection that was not added.
func (s *Connections[C]) Remove(c C) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, added := s.open[c]; added {
		delete(s.open, c)
		s.serving.Done()
	}
}

// All returns those that are open now.
func (s *Connections[C]) All() []C {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

// Close stops every connection, and waits until all are removed.
func (s *Connections[C]) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, c := range s.All() {
		c.Stop()
	}
	s.serving.Wait()
}
