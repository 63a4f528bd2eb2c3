//go:build !linux

package transport

import "net"

// limitUnsent leaves the system's buffers as they are.
func limitUnsent(*net.TCPConn) {}
