package poll

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An epoll reports each change in its descriptors once.
type epoll struct {
	fd     int
	wakeup int // an eventfd
	raw    [roundEvents]unix.EpollEvent
	events [roundEvents]event
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	wakeup, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("eventfd", err), unix.Close(fd))
	}
	e := &epoll{fd: fd, wakeup: wakeup}
	if err := e.add(descriptor(wakeup), wakeKey); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

func (e *epoll) add(fd descriptor, k key) error {
	interest := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(k)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.fd, unix.EPOLL_CTL_ADD, int(fd), &interest))
}

// wait returns the events so far. With block, it waits for one, or for wake.
func (e *epoll) wait(block bool) []event {
	timeout := 0
	if block {
		timeout = -1
	}
	n, _ := unix.EpollWait(e.fd, e.raw[:], timeout) // only a signal can make it fail
	events := e.events[:max(n, 0)]
	for i := range events {
		has := func(bits uint32) bool { return e.raw[i].Events&(bits|unix.EPOLLHUP|unix.EPOLLERR) != 0 }
		events[i] = event{
			key: key(e.raw[i].Fd), readable: has(unix.EPOLLIN | unix.EPOLLRDHUP), writable: has(unix.EPOLLOUT), hungUp: has(unix.EPOLLRDHUP),
		}
	}
	return events
}

// wake never has to be undone: each write is an event, and the counter has 64 bits.
func (e *epoll) wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(e.wakeup, one[:]) // it fails only if that counter is full
}

func (e *epoll) close() error { return errors.Join(unix.Close(e.wakeup), unix.Close(e.fd)) }

// A descriptor is a socket's, in non-blocking mode.
type descriptor int32

func duplicate(tcp *net.TCPConn) (descriptor, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	var failure error
	err = raw.Control(func(old uintptr) { fd, failure = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	return descriptor(fd), errors.Join(err, os.NewSyscallError("fcntl", failure))
}

func (fd descriptor) receive(p []byte) (int, syscall.Errno) {
	return fd.transfer(unix.SYS_RECVFROM, p, 0)
}

func (fd descriptor) send(p []byte) (int, syscall.Errno) {
	return fd.transfer(unix.SYS_SENDTO, p, unix.MSG_NOSIGNAL)
}

// transfer does not tell the scheduler of its system call, which never waits. Otherwise the scheduler
// would hand this thread's work to another whenever the call takes over 20 µs, and that costs more than the call.
func (fd descriptor) transfer(call uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0) //nolint:gosec // the call's own form
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (fd descriptor) closeWrite() error {
	return os.NewSyscallError("shutdown", unix.Shutdown(int(fd), unix.SHUT_WR))
}

func (fd descriptor) close() error { return os.NewSyscallError("close", unix.Close(int(fd))) }
