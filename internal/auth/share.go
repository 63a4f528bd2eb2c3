package auth

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// ShareSelfSigned is SelfSigned for the nodes of a cluster. It adopts shared, which is in PEM a certificate,
// its key, and perhaps the same for RSA. It returns the same, renewed if it lacked one of this node's names.
// It leaves alone a certificate that somebody put into dir, and then returns nil.
func ShareSelfSigned(dir string, hosts []string, shared []byte) ([]byte, error) {
	own, err := SelfSigned(dir, hosts)
	if err != nil || !isSelfSigned(own.Leaf) {
		return nil, err
	}
	if shared != nil {
		if own, err = adoptShared(dir, hosts, own, shared); err != nil {
			return nil, err
		}
	}
	key, err := os.ReadFile(filepath.Join(dir, "key.pem"))
	if err != nil {
		return nil, err
	}
	shared = slices.Concat(certificateText(own.Leaf.Raw), key)
	if _, err := os.Stat(filepath.Join(dir, rsaFile)); errors.Is(err, fs.ErrNotExist) {
		return shared, nil
	}
	if _, err := SelfSignedRSA(dir, own); err != nil {
		return nil, err
	}
	forRSA, err := os.ReadFile(filepath.Join(dir, rsaFile))
	return append(shared, forRSA...), err
}

// adoptShared puts shared into dir in place of own, and returns what is there then.
func adoptShared(dir string, hosts []string, own *tls.Certificate, shared []byte) (*tls.Certificate, error) {
	theirs, err := tls.X509KeyPair(shared, shared)
	if err != nil {
		return nil, fmt.Errorf("the cluster's certificate: %w", err)
	}
	cert, rest := pem.Decode(shared)
	key, forRSA := pem.Decode(rest)
	if old, _ := os.ReadFile(filepath.Join(dir, rsaFile)); len(forRSA) > 0 && !bytes.Equal(old, forRSA) { // there may be none yet
		if err := replaceFile(filepath.Join(dir, rsaFile), forRSA, 0o600); err != nil {
			return nil, err
		}
	}
	if theirs.Leaf.Equal(own.Leaf) {
		return own, nil
	}
	// Without a certificate the next start makes a new pair, so no crash leaves one that does not match.
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	if err := errors.Join(os.Remove(certFile), writePEM(keyFile, key, 0o600), writePEM(certFile, cert, 0o644)); err != nil {
		return nil, err
	}
	return SelfSigned(dir, slices.Concat(hosts, namesOf(own), namesOf(&theirs)))
}

func namesOf(c *tls.Certificate) []string {
	names := slices.Clone(c.Leaf.DNSNames)
	for _, ip := range c.Leaf.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}
