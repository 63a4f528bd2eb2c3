// Package prefetch asks the processor for memory that is about to be used.
//
// With many thousands of connections or queues, each is out of the cache when its turn comes, and code that follows
// their pointers waits for one line after another. Asking ahead lets those waits overlap. It reads nothing itself,
// so it needs no lock, and a nil pointer does no harm. BenchmarkWalk shows the gain.
package prefetch

import "unsafe"

// Value asks for all of *p.
func Value[T any](p *T) { Head(p, unsafe.Sizeof(*p)) }

// Head asks for the first bytes of *p.
func Head[T any](p *T, bytes uintptr) { lines(unsafe.Pointer(p), bytes) } //nolint:gosec // nothing is read

// Text asks for the start of s.
func Text(s string) { Value(unsafe.StringData(s)) } //nolint:gosec // likewise

// Levels is how far a Chain is followed.
const Levels = 3

// A Chain is a value that leads to others, which will be read with it.
type Chain interface {
	// Prefetch asks for the value itself at level 0, for those that it points to at level 1, and so on.
	Prefetch(level int)
}
