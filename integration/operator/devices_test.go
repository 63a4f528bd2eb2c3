package operator

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestDeviceWithOnlyRSASuitesConnectsToTheSelfSignedCertificate(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, secureListeners)
	trust := trusting(t, b.CertFile())
	b.Restart()
	for _, suite := range []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_128_CBC_SHA} {
		trust.MaxVersion, trust.CipherSuites = tls.VersionTLS12, []uint16{suite}
		secureTalk(t, b, "stomp", trust).say("CONNECT\n\n\x00").await("CONNECTED")
	}
}

func TestNodesOfAClusterShareTheRSACertificateToo(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, `mqtt: {listen: "tls://127.0.0.1:0"}`)
	harness.Eventually(t, "one cert.pem serves for all nodes", func() bool {
		trust := trusting(t, c.Nodes[0].CertFile())
		trust.MaxVersion, trust.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
		for _, b := range c.Nodes {
			conn, err := tls.Dial("tcp", b.TLSAddr("mqtt"), trust)
			if err != nil {
				return false
			}
			peer.Check(t, conn.Close())
		}
		return true
	})
}

// A recorder keeps all that is read from a connection.
type recorder struct {
	net.Conn
	read bytes.Buffer
}

func (r *recorder) Read(p []byte) (int, error) { return io.TeeReader(r.Conn, &r.read).Read(p) }

func (r *recorder) largestRecord() (largest int) {
	for rest := r.read.Bytes(); len(rest) >= 5; {
		size := 5 + int(binary.BigEndian.Uint16(rest[3:]))
		largest, rest = max(largest, size), rest[min(size, len(rest)):]
	}
	return largest
}

func TestRecordSizeBoundsEveryRecordFromTheHandshakeOn(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, secureListeners+"tls: {record_size: 512}")
	large := strings.Repeat("x", 100_000) + "end"
	for listener, exchange := range map[string][2]string{
		"stomp": {"CONNECT\n\n\x00SUBSCRIBE\ndestination:/topic/a\nid:1\n\n\x00SEND\ndestination:/topic/a\n\n" + large + "\x00", "xend"},
		"admin": {"GET /api/v1/openapi.yaml HTTP/1.0\r\n\r\n", "UserChange:"},
		"xmpp":  {peer.XMPPStream, "</stream:features>"},
	} {
		conn, err := net.Dial("tcp", b.TLSAddr(listener))
		peer.Check(t, err)
		wire := &recorder{Conn: conn}
		(&talk{t: t, conn: tls.Client(wire, trusting(t, b.CertFile()))}).say("%s", exchange[0]).await(exchange[1])
		if size := wire.largestRecord(); size > 512 {
			t.Errorf("%s sent a record of %d bytes", listener, size)
		}
		peer.Check(t, conn.Close())
	}
	_, err := pahoClient(t, paho.NewClientOptions().AddBroker("wss://"+b.TLSAddr("http")+"/mqtt").SetTLSConfig(trusting(t, b.CertFile())))
	peer.Check(t, err)
}

func TestRequiredCertificateLetsInUnlistedDevicesDespiteTheirFactoryLogin(t *testing.T) {
	t.Parallel()
	strict := harness.FreeAddr(t)
	b := harness.New(t, fleet+fmt.Sprintf(`
mqtt: {listen: "tls://%s"}
admin: {listen: "tls://127.0.0.1:0"}
tls: {client_ca: ca.pem, require_client_cert: true, require_client_cert_at: %[1]q, record_size: 1kb}
auth: {certificates: {roles: [device]}}`, strict))
	own := issue(t, b, "unlisted", issue(t, b, "ca", nil))
	b.Start()
	known := trusting(t, b.CertFile())
	known.Certificates = []tls.Certificate{*own}
	options := func(config *tls.Config, user, secret string) *paho.ClientOptions {
		return paho.NewClientOptions().AddBroker("tls://" + strict).SetClientID("d1").SetUsername(user).SetPassword(secret).SetTLSConfig(config)
	}
	if _, err := pahoClient(t, options(trusting(t, b.CertFile()), "dev", password)); err == nil {
		t.Error("a client without a certificate got in")
	}
	for _, factory := range []string{"admin", "ops"} {
		client, err := pahoClient(t, options(known, factory, "1234"))
		peer.Check(t, err)
		peer.Check(t, outcome(client.Publish("devices/d1/t", 1, false, "x")))
		mustExit(t, operate(t, b, "", "clients", "--json", "--ca", b.CertFile()), 0, `"user":"unlisted"`)
	}
	secureTalk(t, b, "admin", known).say("GET /api/v1/me HTTP/1.0\r\n\r\n").await(`"user":"unlisted"`)
}

func TestRenewedCertificateIsServedWithoutAReloadAndAnExpiringOneIsNamed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, `{stomp: {listen: "tls://127.0.0.1:0"}, tls: {cert: localhost.pem, key: localhost.key}}`)
	issue(t, b, "localhost", issue(t, b, "old-ca", nil)) // it ends in an hour
	if r := b.Run("check"); !strings.Contains(r.Stderr, "tls.cert: the certificate expires on") {
		t.Errorf("check says %+v", r)
	}
	b.Start()
	renewed := issue(t, b, "localhost", issue(t, b, "new-ca", nil))
	b.AwaitLog("serving a renewed certificate")
	secureTalk(t, b, "stomp", trusting(t, b.Dir+"/new-ca.pem")).say("CONNECT\n\n\x00").await("CONNECTED")
	end, err := peer.AdminOf(b).Metric("bridge_tls_certificate_expiry_timestamp_seconds")
	if err != nil || int64(end) != renewed.Leaf.NotAfter.Unix() {
		t.Errorf("the metric is %v, %v", end, err)
	}
	mustExit(t, b.Run("status"), 0, "the certificate expires on")
}
