//go:build !unix

package transport

import "errors"

// Here every connection is read as a stream.
type socket struct{}

func newSocket(*Reader) *socket { return nil }

func (*socket) read() error { return errors.ErrUnsupported }
