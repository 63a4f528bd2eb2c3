package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"weak"
)

var errAuthorityRemoved = errors.New("the client certificate's authority is no longer in tls.client_ca")

// certified knows the connections that have shown a client certificate, so that a reload
// can end those whose authority it removes. It keeps none of them from being collected.
type certified struct {
	mu          sync.Mutex
	authorities *x509.CertPool
	conns       map[weak.Pointer[certifiedConn]]struct{}
}

type certifiedConn struct {
	conn  net.Conn
	chain []*x509.Certificate // from the client's certificate to its authority
}

// watch returns config for one handshake on conn. The TLS connection keeps that, and so its entry.
func (c *certified) watch(conn net.Conn, config *tls.Config) *tls.Config {
	if config.ClientCAs == nil {
		return config
	}
	entry := &certifiedConn{conn: conn}
	config = config.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.VerifiedChains) == 0 {
			return nil
		}
		entry.chain = state.VerifiedChains[0]
		return c.add(entry)
	}
	return config
}

// add looks at the authorities again, because a reload may have come during the handshake.
func (c *certified) add(entry *certifiedConn) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !entry.trustedBy(c.authorities) {
		return errAuthorityRemoved
	}
	if c.conns == nil {
		c.conns = make(map[weak.Pointer[certifiedConn]]struct{})
	}
	key := weak.Make(entry)
	c.conns[key] = struct{}{}
	runtime.AddCleanup(entry, c.forget, key)
	return nil
}

func (c *certified) forget(key weak.Pointer[certifiedConn]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.conns, key)
}

// trust sets the authorities, which may be nil. It closes the connections that none of them vouches for, and counts those.
func (c *certified) trust(authorities *x509.CertPool) (closed int) {
	var keys []weak.Pointer[certifiedConn]
	c.mu.Lock()
	if !authorities.Equal(c.authorities) {
		keys = slices.Collect(maps.Keys(c.conns))
	}
	c.authorities = authorities
	c.mu.Unlock()
	for _, key := range keys {
		entry := key.Value()
		if entry == nil || entry.trustedBy(authorities) {
			continue
		}
		if entry.conn.Close() == nil { // It may have ended long ago.
			closed++
		}
	}
	return closed
}

func (e *certifiedConn) trustedBy(authorities *x509.CertPool) bool {
	if authorities == nil {
		return false
	}
	options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	// From the authority down: while that is still listed, no signature needs checking.
	for _, certificate := range slices.Backward(e.chain) {
		if _, err := certificate.Verify(options); err == nil {
			return true
		}
		options.Intermediates.AddCert(certificate)
	}
	return false
}
