package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/net/idna"
)

const (
	selfSignedBy   = "Bridge, self-signed"
	longestNotice  = 30 * 24 * time.Hour
	selfSignedLife = 10 * 365 * 24 * time.Hour
)

// LoadAuthorities reads the certificates that may vouch for clients.
func LoadAuthorities(file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", file)
	}
	return pool, nil
}

// SelfSigned returns the certificate kept in dir as cert.pem and key.pem. It makes
// one if there is none, or if the one that it made has expired or lacks one of hosts.
func SelfSigned(dir string, hosts []string) (*tls.Certificate, error) {
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	kept, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err == nil && !outdated(kept.Leaf, hosts) {
		if isSelfSigned(kept.Leaf) {
			kept.Certificate = kept.Certificate[:1] // what follows is the one for RSA, and no chain
		}
		return &kept, nil
	}
	// The key is written first and never again, so no crash leaves a pair that does not match.
	key, _ := kept.PrivateKey.(*ecdsa.PrivateKey)
	if _, statErr := os.Stat(certFile); errors.Is(statErr, fs.ErrNotExist) {
		key, err = writeKey(keyFile)
	}
	if err == nil {
		err = writeCertificate(certFile, key, hosts)
	}
	if err == nil {
		kept, err = tls.LoadX509KeyPair(certFile, keyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("the self-signed certificate: %w; without %s a new one is made", err, certFile)
	}
	return &kept, nil
}

func isSelfSigned(leaf *x509.Certificate) bool {
	return slices.Equal(leaf.Subject.Organization, []string{selfSignedBy})
}

// ExpiryWarning says that a certificate has expired or is in the last tenth of its life, or else returns "".
func ExpiryWarning(leaf *x509.Certificate) string {
	switch left, end := time.Until(leaf.NotAfter), leaf.NotAfter.UTC().Format(time.DateTime+" UTC"); {
	case left < 0:
		return "the certificate expired on " + end + ", and clients will refuse it"
	case left < min(leaf.NotAfter.Sub(leaf.NotBefore)/10, longestNotice):
		return "the certificate expires on " + end
	}
	return ""
}

func outdated(leaf *x509.Certificate, hosts []string) bool {
	lacks := func(host string) bool { return leaf.VerifyHostname(asciiHost(host)) != nil }
	return isSelfSigned(leaf) && (time.Now().After(leaf.NotAfter) || slices.ContainsFunc(hosts, lacks))
}

func asciiHost(host string) string {
	ascii, _ := idna.ToASCII(host) // returns the best that it can
	return ascii
}

func writeKey(file string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, writePEM(file, &pem.Block{Type: "PRIVATE KEY", Bytes: der}, 0o600)
}

func writeCertificate(file string, key *ecdsa.PrivateKey, hosts []string) error {
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: hosts[0], Organization: []string{selfSignedBy}},
		NotBefore:             now.Add(-24 * time.Hour), // for clients whose clock is behind
		NotAfter:              now.Add(selfSignedLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	machine, _ := os.Hostname() // a convenience, left out if it is unknown
	hosts = slices.Concat(hosts, []string{"localhost", "127.0.0.1", "::1", machine})
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, asciiHost(host))
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	return writePEM(file, &pem.Block{Type: "CERTIFICATE", Bytes: der}, 0o644)
}

func writePEM(file string, block *pem.Block, mode fs.FileMode) error {
	return replaceFile(file, pem.EncodeToMemory(block), mode)
}

// replaceFile replaces file whole or not at all.
func replaceFile(file string, content []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}
