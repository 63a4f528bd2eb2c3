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

// The bounds of tls.record_size. The largest is that of TLS itself.
const (
	minRecordSize = 256
	maxRecordSize = 16 << 10
)

func (d *decoder) checkTLS(c *Config) {
	t := c.TLS
	if t.RequireClientCert && t.ClientCA == "" {
		d.refuse("tls.require_client_cert", "needs tls.client_ca, the authority whose certificates count")
	}
	if t.RequireAt != nil && !t.RequireClientCert {
		d.refuse("tls.require_client_cert_at", "needs tls.require_client_cert: true")
	}
	d.checkListenerNames("tls.require_client_cert_at", t.RequireAt, c.accessScope())
	d.atLeast("tls.record_size", t.RecordSize, minRecordSize, FormatSize)
	if t.RecordSize > maxRecordSize {
		d.refuse("tls.record_size", "no TLS record is larger than %s; write less, or none", FormatSize(maxRecordSize))
	}
	if t.Certificate != nil && t.Certificate.Leaf != nil {
		if warning := auth.ExpiryWarning(t.Certificate.Leaf); warning != "" {
			d.warn(d.placeOf("tls.cert"), "tls.cert", "%s", warning)
		}
	}
}
