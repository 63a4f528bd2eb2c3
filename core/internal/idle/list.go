// Package idle keeps things in the order in which they fell idle, so that the oldest can be ended without a search.
package idle

import (
	"container/list"
	"context"
	"sync"
	"time"

	"bridge/internal/clock"
)

// A List is safe for concurrent use. The zero List is empty.
type List[T any] struct {
	mu      sync.Mutex
	entries list.List // oldest first
	watched bool
}

// An Entry is one idle time of a value.
type Entry[T any] struct {
	Value   T
	since   time.Time
	element *list.Element
}

// Add enters a value that is idle from now on. If unwatched is true, the caller must have Watch called.
func (l *List[T]) Add(value T) (e *Entry[T], unwatched bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e = &Entry[T]{Value: value, since: time.Now()}
	e.element = l.entries.PushBack(e)
	unwatched, l.watched = !l.watched, true
	return e, unwatched
}

// Remove takes an entry out, if it is still there.
func (l *List[T]) Remove(e *Entry[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries.Remove(e.element)
}

// Len returns the number of entries.
func (l *List[T]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.Len()
}

// Pop takes out the oldest entry, or returns nil.
func (l *List[T]) Pop() *Entry[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.oldestLocked()
	if e != nil {
		l.entries.Remove(e.element)
	}
	return e
}

func (l *List[T]) oldestLocked() (e *Entry[T]) {
	if front := l.entries.Front(); front != nil {
		e, _ = front.Value.(*Entry[T])
	}
	return e
}

// Watch takes out each entry that reaches an age, and passes it to expire. It returns once the list is empty, or ctx has ended.
func (l *List[T]) Watch(ctx context.Context, age time.Duration, expire func(*Entry[T])) {
	for ctx.Err() == nil {
		switch e, wait := l.next(age); {
		case e == nil:
			return
		case wait > 0:
			clock.Sleep(ctx, wait)
		default:
			expire(e)
		}
	}
}

// next returns the oldest entry, and how long it has yet to wait. If that is over, it takes it out.
func (l *List[T]) next(age time.Duration) (e *Entry[T], wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e = l.oldestLocked()
	if e == nil {
		l.watched = false
		return nil, 0
	}
	wait = age - time.Since(e.since)
	if wait <= 0 {
		l.entries.Remove(e.element)
	}
	return e, wait
}
