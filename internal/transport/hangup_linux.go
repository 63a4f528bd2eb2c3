package transport

import (
	"net"

	"golang.org/x/sys/unix"
)

// hungUp reports whether the peer has closed its side, even if some of what it sent is unread.
func hungUp(socket *net.TCPConn) (closed bool) {
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			events, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0) // then it counts as open
			closed = events > 0
		})
	}
	return closed || err != nil
}
