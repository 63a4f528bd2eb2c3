package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
)

// This file puts the failures of a connection in an operator's words.

var errClosed = errors.New("the remote closed the connection")

// isClosed reports whether the remote, or something on the way to it, has closed the connection.
func isClosed(err error) bool {
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, syscall.ETIMEDOUT) || isTLSAlert(err) {
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	_, system := errors.AsType[syscall.Errno](err)
	return network || system || errors.Is(err, errClosed) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// explain is for a read or a write that failed.
func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return errors.New("the remote has not answered within the keepalive")
	case isTLSAlert(err): // under TLS 1.3 the verdict on our certificate follows the handshake
		return fmt.Errorf("the remote refuses the TLS connection (%w); check cert, key and alpn", errors.Unwrap(err))
	case errors.Is(err, errClosed):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return errClosed
	case isClosed(err):
		return fmt.Errorf("the connection broke: %w", err)
	}
	return err
}

// explainTLS is for a handshake that failed.
func explainTLS(err error) error {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("the remote does not speak TLS on this port")
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return errors.New("the remote's certificate is signed by an authority that the link does not trust; give that authority as ca")
	}
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok && !namesHosts(wrong.Certificate) {
		return fmt.Errorf("the remote's certificate has only a common name; reissue it with %s as a subject alternative name, "+
			"or give the certificate itself as ca", wrong.Host)
	}
	if isClosed(err) {
		return errors.New("the remote does not speak TLS on this port, or turns this client away: it closed the connection in the handshake")
	}
	return explain(err)
}

// checkProtocol reports what the remote speaks instead, if its first two bytes give that away.
func checkProtocol(first []byte) error {
	switch {
	case bytes.Equal(first, []byte{0x15, 0x03}):
		return errors.New("the remote expects TLS on this port: use mqtts://, wss://, stomps:// or amqps://")
	case bytes.Equal(first, []byte("HT")):
		return errors.New("the remote speaks HTTP on this port; for MQTT over WebSocket use ws:// or wss://")
	}
	return nil
}
