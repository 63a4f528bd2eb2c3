package transport

import (
	"net"

	"golang.org/x/sys/unix"
)

// mostUnsent is what the kernel takes for a connection beyond what is in flight. It would take 4 MB. A few thousand
// clients that stop reading would then use up the memory for all of TCP, and every connection would lose packets.
const mostUnsent = 128 << 10

// limitUnsent is unlike a smaller send buffer, which would also slow a distant peer that does read.
func limitUnsent(socket *net.TCPConn) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // If either fails, the connection merely takes more.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, mostUnsent)
		})
	}
}
