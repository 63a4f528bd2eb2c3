package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	rsaFile = "rsa.pem" // the certificate, and then its key
	rsaBits = 2048
)

// SelfSignedRSA returns the counterpart of SelfSigned's certificate for clients that know only RSA. It keeps
// that in dir, and as the second certificate in cert.pem, so that one file serves all clients.
// For a certificate that somebody put into dir it returns that again.
func SelfSignedRSA(dir string, main *tls.Certificate) (*tls.Certificate, error) {
	if !isSelfSigned(main.Leaf) {
		return main, nil
	}
	file := filepath.Join(dir, rsaFile)
	kept, err := tls.LoadX509KeyPair(file, file)
	if err != nil || outdated(kept.Leaf, namesOf(main)) {
		key, _ := kept.PrivateKey.(*rsa.PrivateKey)
		if err = writeRSA(file, key, main.Leaf); err == nil {
			kept, err = tls.LoadX509KeyPair(file, file)
		}
	}
	if err == nil {
		err = publishBoth(filepath.Join(dir, "cert.pem"), main.Leaf, kept.Leaf)
	}
	if err != nil {
		return nil, fmt.Errorf("the self-signed RSA certificate: %w", err)
	}
	return &kept, nil
}

// writeRSA makes a key if key is nil.
func writeRSA(file string, key *rsa.PrivateKey, like *x509.Certificate) (err error) {
	if key == nil {
		if key, err = rsa.GenerateKey(rand.Reader, rsaBits); err != nil {
			return err
		}
	}
	template := &x509.Certificate{
		// Its subject differs, because clients find a trusted certificate by that.
		Subject:   pkix.Name{CommonName: like.Subject.CommonName, Organization: []string{selfSignedBy}, OrganizationalUnit: []string{"RSA"}},
		NotBefore: like.NotBefore, NotAfter: like.NotAfter, DNSNames: like.DNSNames, IPAddresses: like.IPAddresses,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment, ExtKeyUsage: like.ExtKeyUsage, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyText := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	return replaceFile(file, slices.Concat(certificateText(der), keyText), 0o600)
}

func publishBoth(file string, main, second *x509.Certificate) error {
	both := slices.Concat(certificateText(main.Raw), certificateText(second.Raw))
	if old, err := os.ReadFile(file); err != nil || bytes.Equal(old, both) {
		return err
	}
	return replaceFile(file, both, 0o644)
}

func certificateText(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
