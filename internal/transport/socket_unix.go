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
	raw     syscall.RawConn
	proxied *proxiedConn // nil unless the connection is a proxy's
	attempt func(fd uintptr) bool
	err     error
}

// newSocket returns nil if r's connection is not plain TCP.
func newSocket(r *Reader) *socket {
	conn := r.conn
	proxied, ok := conn.(*proxiedConn)
	if ok {
		conn = proxied.Conn
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	s := &socket{reader: r, raw: raw, proxied: proxied}
	s.attempt = s.tryRead
	return s
}

func (s *socket) read() error {
	if s.proxied != nil && len(s.proxied.unread) > 0 {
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
