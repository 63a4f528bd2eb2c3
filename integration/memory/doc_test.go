// Package memory shows that limits.memory bounds the broker's process, whatever its clients do.
// The tests need Linux, and do not run under the race detector, which multiplies the memory.
package memory
