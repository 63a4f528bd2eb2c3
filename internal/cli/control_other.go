//go:build !linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
)

var errNoControl = fmt.Errorf("%w: only Linux has the control socket", errors.ErrUnsupported)

func listenControl() (*net.UnixListener, error) { return nil, errNoControl }

func admitControl(*net.UnixConn) (string, error) { return "", errNoControl }

func dialControl(context.Context, int) (net.Conn, error) { return nil, errNoControl }
