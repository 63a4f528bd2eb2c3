package link_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// selfSigned returns a certificate and its key, as PEM.
func selfSigned(t *testing.T, name string, hosts ...net.IP) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	peer.Check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: hosts, NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private)
	peer.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	peer.Check(t, err)
	text := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return text("CERTIFICATE", certDER), text("PRIVATE KEY", keyDER)
}

func TestCertificateStandsForAUserAndIsReloaded(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t, "site")
	remote := harness.New(t, `
tls: {client_ca: clients.pem}
mqtt: {listen: "tls://127.0.0.1:0"}
http: {listen: "tls://127.0.0.1:0"}
users: [{name: site, allow: [{actions: [publish, subscribe], topic: "t/#"}]}]`)
	remote.Write("clients.pem", cert)
	remote.Start()

	config := fmt.Sprintf("links: [{name: up, url: 'mqtts://%s', ca: %q, cert: site.pem, key: site.key, %s}]",
		remote.TLSAddr("mqtt"), remote.CertFile(), bothWays)
	local := harness.New(t, config)
	unknownCert, unknownKey := selfSigned(t, "site")
	local.Write("site.pem", unknownCert)
	local.Write("site.key", unknownKey)
	local.Start()
	awaitLink(t, local, "it is refused", func(st status) bool { return st.State == "disconnected" })
	local.Write("site.pem", cert)
	local.Write("site.key", key)
	local.Reload(config)
	awaitUp(t, local)

	near := at(t, local).watch(peer.Topic("t/#"))
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	peer.Check(t, err)
	trusted, err := os.ReadFile(remote.CertFile())
	peer.Check(t, err)
	secure := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	secure.RootCAs.AppendCertsFromPEM(trusted)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}
	response, err := web.Post("https://"+remote.TLSAddr("http")+"/topics/t/a", "text/plain", strings.NewReader("signed"))
	peer.Check(t, err)
	response.Body.Close()
	equal(t, response.StatusCode, http.StatusOK)
	near.Expect(t, say("t/a", "signed"))
}
