package transport

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

const lingerTime = time.Second

// Certificate returns the verified certificate that the peer of a TLS connection,
// or of a WebSocket over TLS, has shown, or nil. Call it after the first read.
func Certificate(conn net.Conn) *x509.Certificate {
	if relayed, ok := conn.(interface{ Certificate() *x509.Certificate }); ok {
		return relayed.Certificate()
	}
	if secure := tlsOf(conn); secure != nil {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0]
		}
	}
	return nil
}

// Encrypted reports whether conn runs over TLS.
func Encrypted(conn net.Conn) bool { return tlsOf(conn) != nil }

func tlsOf(conn net.Conn) *tls.Conn {
	if ws, ok := conn.(*webSocketConn); ok {
		conn = ws.Conn
	}
	if small, ok := conn.(smallRecords); ok {
		return small.Conn
	}
	secure, _ := conn.(*tls.Conn)
	return secure
}

// PeerLeft reports whether err says only that the peer has closed or reset the
// connection. Before a login, that is what a load balancer's probe does.
func PeerLeft(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// socketOf returns the S that conn is or lies over, or else the zero S.
func socketOf[S net.Conn](conn net.Conn) (socket S) {
	for {
		switch c := conn.(type) {
		case S:
			return c
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return socket
		}
	}
}

// Linger closes conn so that the peer can still read all that was written:
// closing with input unread would reset the connection and take the last error
// with it. It waits for the peer to close, for a second at most.
// Nothing else may be reading conn.
func Linger(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lingerTime)) // on a closed connection the rest fails at once
	if small, ok := conn.(smallRecords); ok {
		conn = small.Conn
	}
	if secure, ok := conn.(*tls.Conn); ok {
		// CloseWrite sets a longer deadline of its own.
		defer time.AfterFunc(lingerTime, func() { _ = secure.NetConn().Close() }).Stop()
		_ = secure.CloseWrite()
		conn = secure.NetConn()
	}
	if closeWrite(conn) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
