//go:build amd64 || arm64

package prefetch

import "unsafe"

// lines asks for each line of the cache that holds one of n bytes from p on.
//
//go:noescape
func lines(p unsafe.Pointer, n uintptr)
