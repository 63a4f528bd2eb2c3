//go:build !linux

package poll

import (
	"errors"
	"net"
	"syscall"
)

// There is no epoll here, so New fails, and the rest of this file only lets the package compile.

type (
	epoll      struct{}
	descriptor int32
)

func newEpoll() (*epoll, error)                        { return nil, errors.ErrUnsupported }
func (*epoll) add(descriptor, key) error               { return errors.ErrUnsupported }
func (*epoll) wait(bool) []event                       { return nil }
func (*epoll) wake()                                   {}
func (*epoll) close() error                            { return errors.ErrUnsupported }
func duplicate(*net.TCPConn) (descriptor, error)       { return 0, errors.ErrUnsupported }
func (descriptor) receive([]byte) (int, syscall.Errno) { return 0, syscall.ENOSYS }
func (descriptor) send([]byte) (int, syscall.Errno)    { return 0, syscall.ENOSYS }
func (descriptor) closeWrite() error                   { return errors.ErrUnsupported }
func (descriptor) close() error                        { return errors.ErrUnsupported }
