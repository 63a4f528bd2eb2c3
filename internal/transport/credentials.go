package transport

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"bridge/core"
	"bridge/internal/transport/poll"
)

// Credentials returns what a connection itself tells of its client. Call it after the first read.
func Credentials(protocol string, conn net.Conn) core.Credentials {
	return core.Credentials{
		Protocol: protocol, Certificate: Certificate(conn),
		Remote: addrPort(conn.RemoteAddr()), Listener: ListenerOf(conn),
		HungUp: func() bool {
			if polled := socketOf[*poll.Conn](conn); polled != nil {
				return polled.HungUp()
			}
			socket := socketOf[*net.TCPConn](conn)
			return socket != nil && hungUp(socket)
		},
	}
}

// RequestCredentials returns what a request tells of its sender. A bearer token counts as a password
// with no user name. It returns false if the Authorization header is of another scheme.
func RequestCredentials(protocol string, r *http.Request) (c core.Credentials, ok bool) {
	c = core.Credentials{Protocol: protocol, HungUp: func() bool { return r.Context().Err() != nil }}
	c.Remote, _ = netip.ParseAddrPort(r.RemoteAddr) // one that is no IP address stays zero
	if listener, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		c.Listener = addrPort(listener)
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		c.Certificate = r.TLS.VerifiedChains[0][0]
	}
	header := r.Header.Get("Authorization")
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		c.Password, c.Bearer = strings.TrimSpace(token), true
		return c, true
	}
	c.User, c.Password, ok = r.BasicAuth()
	return c, ok || header == ""
}

// ListenerOf returns the address that conn was made to.
func ListenerOf(conn net.Conn) netip.AddrPort { return addrPort(conn.LocalAddr()) }

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// Excerpt shortens a text from a client that has not logged in, for the log.
func Excerpt(text string) string { return fmt.Sprintf("%.200s", text) }
