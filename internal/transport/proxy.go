package transport

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pires/go-proxyproto"
)

// Proxies are the peers that may say who their client is, by a PROXY header or
// by X-Forwarded-For. The zero Proxies trust nobody.
type Proxies struct{ terms atomic.Pointer[proxyTerms] }

type proxyTerms struct {
	trusted []netip.Prefix
	timeout time.Duration
}

// Set replaces the list. A proxy's connection that stays silent for timeout is closed; zero is never.
func (p *Proxies) Set(trusted []netip.Prefix, timeout time.Duration) {
	p.terms.Store(&proxyTerms{trusted, timeout})
}

func (p *Proxies) trusts(peer netip.Addr) bool {
	terms, peer := p.terms.Load(), peer.Unmap().WithZone("")
	return terms != nil && slices.ContainsFunc(terms.trusted, func(network netip.Prefix) bool { return network.Contains(peer) })
}

// Forwarded gives each request from a trusted proxy the address of that proxy's client.
func (p *Proxies) Forwarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil && p.trusts(peer.Addr()) {
			r = r.WithContext(r.Context())
			r.RemoteAddr = p.client(peer, r.Header.Values("X-Forwarded-For")).String()
		}
		next.ServeHTTP(w, r)
	})
}

// client follows X-Forwarded-For from its end, because all before the first untrusted address may be made up.
func (p *Proxies) client(peer netip.AddrPort, headers []string) netip.AddrPort {
	for _, hop := range slices.Backward(strings.Split(strings.Join(headers, ","), ",")) {
		earlier, ok := parseHop(strings.TrimSpace(hop))
		if !ok || !p.trusts(peer.Addr()) {
			break
		}
		peer = earlier
	}
	return peer
}

// parseHop reads an address with or without a port.
func parseHop(text string) (netip.AddrPort, bool) {
	hop, err := netip.ParseAddrPort(text)
	ip := hop.Addr()
	if err != nil {
		ip, err = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return netip.AddrPortFrom(ip.Unmap().WithZone(""), hop.Port()), err == nil
}

// wrap returns conn as it is, unless it comes from a trusted proxy.
func (p *Proxies) wrap(conn net.Conn, refused func(error)) net.Conn {
	if !p.trusts(addrPort(conn.RemoteAddr()).Addr()) {
		return conn
	}
	return &proxiedConn{Conn: conn, remote: conn.RemoteAddr(), timeout: p.terms.Load().timeout, refused: refused}
}

// A proxiedConn may start with a PROXY header, which it reads at its first use. Unlike the library's own
// connection it keeps no buffer afterwards, and lets a Reader get at the socket.
// Its LocalAddr stays the listener's, since permissions depend on that.
type proxiedConn struct {
	net.Conn
	timeout time.Duration
	refused func(error) // is told of a header that is malformed

	once   sync.Once
	err    error
	remote net.Addr
	unread []byte // what came with the header
}

// awaitHeader returns once the header has been read, or is known to be absent.
func (c *proxiedConn) awaitHeader() error {
	c.once.Do(func() { c.err = c.readHeader() })
	return c.err
}

func (c *proxiedConn) readHeader() error {
	if c.timeout > 0 { // not a deadline, which would replace the handler's
		defer time.AfterFunc(c.timeout, func() { _ = c.Close() }).Stop()
	}
	reader := bufio.NewReader(c.Conn)
	if _, err := reader.Peek(1); err != nil {
		return err
	}
	switch header, err := proxyproto.Read(reader); {
	case errors.Is(err, proxyproto.ErrNoProxyProtocol):
	case err != nil:
		c.refused(err)
		return fmt.Errorf("%w: its PROXY header is unreadable", io.EOF)
	default:
		// A proxy's own connection, such as a health check, names no client.
		if source, ok := header.SourceAddr.(*net.TCPAddr); ok && header.Command.IsProxy() {
			c.remote = source
		}
	}
	if rest, _ := reader.Peek(reader.Buffered()); len(rest) > 0 { // it cannot fail for what is buffered
		c.unread = bytes.Clone(rest)
	}
	return nil
}

func (c *proxiedConn) RemoteAddr() net.Addr {
	_ = c.awaitHeader() // then the proxy's own address is all that is known
	return c.remote
}

func (c *proxiedConn) Read(p []byte) (int, error) {
	if err := c.awaitHeader(); err != nil {
		return 0, err
	}
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *proxiedConn) CloseWrite() error { return closeWrite(c.Conn) }

// NetConn returns the socket.
func (c *proxiedConn) NetConn() net.Conn { return c.Conn }
