package wakeup

import (
	"slices"
	"sync"
)

// Watchers are the functions that want to hear of something. The zero value has none.
type Watchers[T any] struct {
	mu  sync.Mutex
	all []*func(T) // replaced, and never changed
}

// Add makes f one of them until stop is called. A Tell that has begun by then may still call it.
func (w *Watchers[T]) Add(f func(T)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(slices.Clip(w.all), &f)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.all = slices.DeleteFunc(slices.Clone(w.all), func(other *func(T)) bool { return other == &f })
	}
}

// Tell calls each of them, holding no lock.
func (w *Watchers[T]) Tell(news T) {
	w.mu.Lock()
	all := w.all
	w.mu.Unlock()
	for _, f := range all {
		(*f)(news)
	}
}
