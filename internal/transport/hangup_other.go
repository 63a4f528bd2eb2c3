//go:build !linux

package transport

import "net"

// hungUp cannot tell without reading, so only the bound on a login's wait applies.
func hungUp(*net.TCPConn) bool { return false }
