package server

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"time"

	"bridge/internal/auth"
	"bridge/internal/config"
	"bridge/internal/transport"
)

const (
	certificateCheck = 5 * time.Second
	expiryReminder   = 24 * time.Hour
)

// tlsSettings are what a handshake gets, as of the latest reload or renewal.
type tlsSettings struct {
	optional, required *tls.Config // of a client certificate
	requiredAt         auth.Listeners
}

// loadTLS makes or reads the self-signed certificates if own is nil.
func loadTLS(c *config.Config, own *tls.Certificate) (*tlsSettings, error) {
	base := &tls.Config{MinVersion: tls.VersionTLS12}
	if own != nil {
		base.Certificates = []tls.Certificate{*own}
	} else if err := addSelfSigned(base, c); err != nil {
		return nil, err
	}
	if c.TLS.RecordSize > 0 {
		base.MaxVersion = tls.VersionTLS12 // see transport.ServeTLS
	}
	if c.TLS.Authorities != nil {
		base.ClientCAs, base.ClientAuth = c.TLS.Authorities, tls.VerifyClientCertIfGiven
	}
	settings := &tlsSettings{optional: base, required: base.Clone(), requiredAt: auth.Listeners{}}
	if c.TLS.RequireClientCert {
		settings.required.ClientAuth = tls.RequireAndVerifyClientCert
		settings.requiredAt = config.ListenersAt(c.TLS.RequireAt)
	}
	return settings, nil
}

// addSelfSigned adds an RSA certificate only for a tls:// address, since its key takes a while to make.
func addSelfSigned(to *tls.Config, c *config.Config) error {
	certificate, err := auth.SelfSigned(c.DataDir, hostNames(c))
	if err != nil {
		return err
	}
	to.Certificates = []tls.Certificate{*certificate}
	if !c.ListensOnTLS() {
		return nil
	}
	fallback, err := auth.SelfSignedRSA(c.DataDir, certificate)
	if err != nil {
		return err
	}
	to.Certificates = append(to.Certificates, *fallback)
	// Go ranks the suites without forward secrecy last, so only a device that knows no other gets one.
	for _, suite := range tls.CipherSuites() {
		to.CipherSuites = append(to.CipherSuites, suite.ID)
	}
	to.CipherSuites = append(to.CipherSuites,
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA)
	return nil
}

func (s *Server) serverTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		settings := s.tls.Load()
		if settings.requiredAt.Has(transport.ListenerOf(hello.Conn)) {
			return s.certified.watch(hello.Conn, settings.required), nil
		}
		return s.certified.watch(hello.Conn, settings.optional), nil
	}}
}

func (s *Server) recordSize() int { return int(s.config.Load().TLS.RecordSize) }

func (s *Server) certificate() *tls.Certificate { return &s.tls.Load().optional.Certificates[0] }

func (s *Server) certificateExpiry() time.Time { return s.certificate().Leaf.NotAfter }

// watchCertificate serves a renewed certificate without a reload, and reminds of one that is about to expire.
func (s *Server) watchCertificate() {
	check, remind := time.NewTicker(certificateCheck), time.NewTicker(expiryReminder)
	defer check.Stop()
	defer remind.Stop()
	for failures := 0; ; {
		select {
		case <-s.stopping.Done():
			return
		case <-remind.C:
			if warning := auth.ExpiryWarning(s.certificate().Leaf); warning != "" {
				s.log.Warn("the TLS certificate needs renewing", "reason", warning)
			}
		case <-check.C:
			err := s.renewCertificate()
			if err == nil {
				failures = 0
				continue
			}
			// The first failure may have met a renewal between its two files.
			failures++
			if failures == 2 {
				s.log.Warn("the certificate's files are unusable; the old certificate is still served", "error", err)
			}
		}
	}
}

func (s *Server) renewCertificate() error {
	if !s.mu.TryLock() {
		return nil // a reload reads the files too, and the next round catches up
	}
	defer s.mu.Unlock()
	c := s.config.Load()
	if c.TLS.Certificate == nil {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.TLS.Cert, c.TLS.Key)
	if err != nil || slices.EqualFunc(pair.Certificate, s.certificate().Certificate, bytes.Equal) {
		return err
	}
	settings, err := loadTLS(c, &pair)
	if err != nil {
		return err
	}
	s.tls.Store(settings)
	s.log.Info("serving a renewed certificate", "file", c.TLS.Cert, "expires", pair.Leaf.NotAfter)
	return nil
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
