//go:build unix

package transport

import (
	"io"
	"net"
	"os"
	"syscall"
)

// A socket reads a TCP connection's descriptor itself, so that it can hand
// the buffer back before it waits.
type socket struct {
	reader  *Reader
	raw     syscall.RawConn // nil if the connection is not plain TCP
	proxied *proxiedConn    // nil unless the connection is a proxy's
	attempt func(fd uintptr) bool
	err     error
}

func (s *socket) attach(r *Reader) {
	s.reader = r
	conn := r.conn
	if proxied, ok := conn.(*proxiedConn); ok {
		s.proxied, conn = proxied, proxied.TCPConn
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		s.raw, _ = tcp.SyscallConn() // without it, the connection is read as a stream
		s.attempt = s.tryRead
	}
}

func (s *socket) read() error {
	if s.raw == nil || s.proxied != nil && len(s.proxied.unread) > 0 {
		return s.reader.readStream()
	}
	if err := s.raw.Read(s.attempt); err != nil {
		return err
	}
	return s.err
}

// tryRead reports false to be called again when the descriptor is readable.
func (s *socket) tryRead(fd uintptr) bool {
	s.reader.release()
	for {
		n, err := syscall.Read(int(fd), s.reader.room())
		switch {
		case err == syscall.EINTR:
			continue
		case err == syscall.EAGAIN:
			s.reader.release()
			return false
		case err != nil:
			s.err = os.NewSyscallError("read", err)
		case n == 0:
			s.err = io.EOF
		default:
			s.reader.arrived(n)
		}
		return true
	}
}
