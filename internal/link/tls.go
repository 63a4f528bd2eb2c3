package link

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
)

// loadTLS reads the certificate files.
func (s *settings) loadTLS(errs *keyErrors) {
	if !slices.ContainsFunc(s.endpoints, func(e endpoint) bool { return e.secure }) {
		for _, given := range [][2]string{{"ca", s.CA}, {"cert", s.Cert}, {"key", s.Key}, {"alpn", s.ALPN}} {
			if given[1] != "" {
				errs.add(given[0], errors.New("it has no effect without TLS: use mqtts://, wss://, stomps://, amqps:// or https://"))
			}
		}
		return
	}
	read := func(key, file string) []byte {
		if file == "" {
			return nil
		}
		text, err := os.ReadFile(file)
		errs.add(key, err)
		s.pem = append(s.pem, string(text))
		return text
	}
	ca, cert, key := read("ca", s.CA), read("cert", s.Cert), read("key", s.Key)
	s.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != nil {
		s.tls.RootCAs = x509.NewCertPool()
		if !s.tls.RootCAs.AppendCertsFromPEM(ca) {
			errs.add("ca", fmt.Errorf("%s holds no certificate in PEM form", s.CA))
		}
	}
	if (s.Cert == "") != (s.Key == "") {
		errs.add("cert", errors.New("cert and key must be given together"))
	} else if cert != nil && key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		errs.add("cert", err)
		s.tls.Certificates = []tls.Certificate{pair}
	}
	if len(s.ALPN) > 255 {
		errs.add("alpn", errors.New("it is longer than 255 bytes"))
	} else if s.ALPN != "" {
		s.tls.NextProtos = []string{s.ALPN}
	}
}

// startTLS runs the handshake with host on conn.
func startTLS(ctx context.Context, conn net.Conn, base *tls.Config, host string) (net.Conn, error) {
	config := base.Clone()
	config.ServerName = host
	if config.RootCAs != nil {
		config.InsecureSkipVerify = true // verifyRemote takes its place
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyRemote(state.PeerCertificates, config.RootCAs, host)
		}
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, explainTLS(err)
	}
	return secure, nil
}

// verifyRemote is the usual check, with one exception. Many guides to Mosquitto make
// a self-signed certificate with a common name alone. If that very certificate is
// in the link's ca, it identifies the remote better than any name could.
func verifyRemote(certificates []*x509.Certificate, roots *x509.CertPool, host string) error {
	leaf := certificates[0]
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, c := range certificates[1:] {
		options.Intermediates.AddCert(c)
	}
	chains, err := leaf.Verify(options)
	if err != nil {
		return err
	}
	pinned := len(chains[0]) == 1
	if pinned && !namesHosts(leaf) {
		return nil
	}
	return leaf.VerifyHostname(host)
}

func namesHosts(c *x509.Certificate) bool { return len(c.DNSNames)+len(c.IPAddresses) > 0 }
