package config

import (
	"crypto/tls"
	"os"

	"bridge/internal/auth"
)

// loadTLS reads the files, so that a reload takes them or is refused like any other mistake.
func (d *decoder) loadTLS(t *TLS) {
	if t.ClientCA != "" {
		var err error
		t.Authorities, err = auth.LoadAuthorities(t.ClientCA)
		d.refuseIf("tls.client_ca", err)
		t.authorities, _ = os.ReadFile(t.ClientCA) // its failure has just been reported
	}
	if !d.given("tls.cert") && !d.given("tls.key") {
		return
	}
	read := func(path, file string) []byte {
		if file == "" {
			d.refuse(path, "is missing; give both cert and key, or neither for a self-signed certificate")
		}
		text, err := os.ReadFile(file)
		d.refuseIf(path, err)
		return text
	}
	cert, key := read("tls.cert", t.Cert), read("tls.key", t.Key)
	if cert != nil && key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		d.refuseIf("tls.cert", err)
		t.Certificate = &pair
	}
}
