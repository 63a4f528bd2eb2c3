// Package stack prepares a new goroutine for deep calls.
package stack

// Grow makes the caller's stack as large as a write to a socket needs. Growing it later, deep in
// the write and in several steps, would copy many frames, and cost a tenth of a QoS 1 delivery.
func Grow() { touch(0) }

//go:noinline
func touch(i int) byte {
	var frame [5 << 10]byte
	return frame[i]
}
