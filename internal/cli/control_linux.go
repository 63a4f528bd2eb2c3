package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
)

// controlAddress is abstract, so it needs no folder and goes with its process.
// Anybody can connect to such an address or take it, so each end checks the other.
func controlAddress(pid int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@msgbridge/" + strconv.Itoa(pid)}
}

func listenControl() (*net.UnixListener, error) {
	return net.ListenUnix("unix", controlAddress(os.Getpid()))
}

// admitControl lets in those who could send SIGHUP, and returns the caller's name for the log.
func admitControl(conn *net.UnixConn) (string, error) {
	caller, err := peerOf(conn)
	if err != nil {
		return "", err
	}
	if caller.Uid != 0 && int(caller.Uid) != os.Getuid() {
		return "", errors.New("only root and the broker's own user may reload it")
	}
	return fmt.Sprintf("uid %d", caller.Uid), nil
}

func dialControl(ctx context.Context, pid int) (net.Conn, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, controlAddress(pid))
	if err != nil {
		return nil, err
	}
	server, err := peerOf(conn)
	if err == nil && int(server.Pid) != pid {
		err = errors.New("another process has its control socket")
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func peerOf(conn *net.UnixConn) (peer *syscall.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	return peer, errors.Join(closed, err)
}
