package server

import (
	"crypto/tls"
	"net"
	"time"

	"bridge/internal/auth"
	"bridge/internal/config"
)

func loadTLS(c *config.Config) (*tls.Config, error) {
	certificate := c.TLS.Certificate
	if certificate == nil {
		var err error
		if certificate, err = auth.SelfSigned(c.DataDir, hostNames(c)); err != nil {
			return nil, err
		}
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*certificate}}
	if c.TLS.Authorities != nil {
		secure.ClientCAs, secure.ClientAuth = c.TLS.Authorities, tls.VerifyClientCertIfGiven
	}
	return secure, nil
}

// hostNames returns the names by which the configuration says that clients reach TLS.
func hostNames(c *config.Config) []string {
	names := []string{c.XMPP.Domain}
	for _, l := range c.Listeners() {
		for _, e := range *l.Endpoints {
			if host, _, _ := net.SplitHostPort(e.Address); e.TLS && host != "" && !net.ParseIP(host).IsUnspecified() {
				names = append(names, host)
			}
		}
	}
	return names
}

func (s *Server) certificateExpiry() time.Time { return s.tls.Load().Certificates[0].Leaf.NotAfter }
