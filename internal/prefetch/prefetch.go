// Package prefetch asks the processor for memory that is about to be read.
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
