package operator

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
	"io"
	"os"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const secureListeners = `
mqtt:  {listen: ["127.0.0.1:0", "tls://127.0.0.1:0"]}
stomp: {listen: "tls://127.0.0.1:0"}
xmpp:  {listen: ["127.0.0.1:0", "tls://127.0.0.1:0"]}
http:  {listen: "tls://127.0.0.1:0"}
admin: {listen: "tls://127.0.0.1:0"}
`

// issue writes NAME.pem and NAME.key into the broker's folder. Without an issuer it makes an authority.
func issue(t *testing.T, b *harness.Broker, name string, issuer *tls.Certificate) *tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	peer.Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotAfter: time.Now().Add(time.Hour), IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	peer.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	peer.Check(t, err)
	pair, err := tls.LoadX509KeyPair(
		b.Write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))),
		b.Write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))))
	peer.Check(t, err)
	return &pair
}

func secureTalk(t *testing.T, b *harness.Broker, listener string, config *tls.Config) *talk {
	t.Helper()
	conn, err := tls.Dial("tcp", b.TLSAddr(listener), config)
	peer.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &talk{t: t, conn: conn}
}

func TestEveryListenerServesTLSWithOneKeptCertificate(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, secureListeners)
	trust := trusting(t, b.CertFile())
	b.Restart()

	for _, url := range []string{"tls://" + b.TLSAddr("mqtt"), "wss://" + b.TLSAddr("http") + "/mqtt"} {
		client, err := pahoClient(t, paho.NewClientOptions().AddBroker(url).SetTLSConfig(trust))
		peer.Check(t, err)
		peer.Check(t, outcome(client.Publish("$queue/jobs", 1, false, "x")))
	}
	secureTalk(t, b, "stomp", trust).say("CONNECT\n\n\x00").await("CONNECTED")
	secureTalk(t, b, "xmpp", trust).say(peer.XMPPStream).await("</stream:features>").neverHeard("starttls")
	mustExit(t, b.Run("queues", "--json", "--ca", b.CertFile()), 0, `"ready":2`)
}

func TestClientCertificateStandsForAUser(t *testing.T) {
	t.Parallel()
	b := harness.New(t, secureListeners+`
tls: {client_ca: ca.pem}
users: [{name: dev, allow: [{actions: [publish, browse], queue: "in.{user}"}]}]`)
	forged := issue(t, b, "dev", issue(t, b, "another-ca", nil))
	own := issue(t, b, "dev", issue(t, b, "ca", nil))
	b.Start()
	showing := func(c *tls.Certificate) *tls.Config {
		config := trusting(t, b.CertFile())
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c, nil }
		return config
	}

	for _, url := range []string{"tls://" + b.TLSAddr("mqtt"), "wss://" + b.TLSAddr("http") + "/mqtt"} {
		for _, other := range []*tls.Certificate{forged, {}} {
			if _, err := pahoClient(t, paho.NewClientOptions().AddBroker(url).SetUsername("dev").SetTLSConfig(showing(other))); err == nil {
				t.Errorf("%s let in a client without the user's certificate", url)
			}
		}
		client, err := pahoClient(t, paho.NewClientOptions().AddBroker(url).SetTLSConfig(showing(own)))
		peer.Check(t, err)
		peer.Check(t, outcome(client.Publish("$queue/in.dev", 1, false, "x")))
	}
	secureTalk(t, b, "stomp", showing(own)).say("CONNECT\n\n\x00SEND\ndestination:/queue/in.dev\nreceipt:r\n\n\x00").await("RECEIPT").
		say("SEND\ndestination:/queue/in.other\n\n\x00").await("not permitted")
	secureXMPP(t, b, showing(own)).sasl("auth", "mechanism='EXTERNAL'", []byte("dev@localhost")).bind()
	secureTalk(t, b, "http", showing(own)).say("POST /queues/in.dev HTTP/1.0\r\nContent-Length: 0\r\n\r\n").await("HTTP/1.0 2")
	secureTalk(t, b, "admin", showing(own)).say("GET /api/v1/queues/in.dev HTTP/1.0\r\n\r\n").await(`"ready":4`)
	mustExit(t, b.Run("queues", "--json", "--ca", b.CertFile(), "--cert", "dev.pem", "--key", "dev.key"), 0, `"ready":4`)
}

// The node that an MQTT client comes to ends its TLS, and must pass the certificate on to the session's partition.
func TestClientCertificateStandsForAUserInEveryPartitionOfACluster(t *testing.T) {
	t.Parallel()
	files := harness.New(t, "")
	authority := issue(t, files, "ca", nil)
	own := issue(t, files, "dev", authority)
	issue(t, files, "localhost", authority)
	c := harness.StartCluster(t, fmt.Sprintf(`
mqtt: {listen: "tls://127.0.0.1:0"}
http: {listen: "tls://127.0.0.1:0"}
tls: {client_ca: "%[1]s/ca.pem", cert: "%[1]s/localhost.pem", key: "%[1]s/localhost.key"}
users: [{name: dev, allow: [{actions: [publish], queue: "in.{user}"}]}]`, files.Dir))
	b, stranger, known := c.Nodes[1], trusting(t, files.Dir+"/ca.pem"), trusting(t, files.Dir+"/ca.pem")
	known.Certificates = []tls.Certificate{*own}
	for _, url := range []string{"tls://" + b.TLSAddr("mqtt"), "wss://" + b.TLSAddr("http") + "/mqtt"} {
		if _, err := pahoClient(t, paho.NewClientOptions().AddBroker(url).SetUsername("dev").SetTLSConfig(stranger)); err == nil {
			t.Errorf("%s let in a client without the user's certificate", url)
		}
		for _, id := range []string{"", "a", "b", "c", "d", "e", "f", "g"} {
			client, err := pahoClient(t, paho.NewClientOptions().AddBroker(url).SetClientID(id).SetTLSConfig(known))
			peer.Check(t, err)
			peer.Check(t, outcome(client.Publish("$queue/in.dev", 1, false, "x")))
			client.Disconnect(100)
		}
	}
}

func TestReloadTakesARenewedCertificateAndKeepsConnections(t *testing.T) {
	t.Parallel()
	const config = secureListeners + "tls: {cert: localhost.pem, key: localhost.key}"
	b := harness.New(t, config)
	issue(t, b, "localhost", issue(t, b, "old-ca", nil))
	b.Start()
	early := secureTalk(t, b, "stomp", trusting(t, b.Dir+"/old-ca.pem")).say("CONNECT\n\n\x00").await("CONNECTED")

	issue(t, b, "localhost", issue(t, b, "new-ca", nil))
	b.Reload(config)
	b.AwaitLog("changed=[tls.cert]")
	renewed := trusting(t, b.Dir+"/new-ca.pem")
	secureTalk(t, b, "stomp", renewed).say("CONNECT\n\n\x00").await("CONNECTED")
	secureXMPP(t, b, renewed)
	early.say("DISCONNECT\nreceipt:r\n\n\x00").await("RECEIPT")
}

func TestReloadEndsTheConnectionsOfAnAuthorityThatItRemoves(t *testing.T) {
	t.Parallel()
	config := func(authorities string) string {
		return secureListeners + "tls: {client_ca: " + authorities + "}\nauth: {certificates: {}}\neveryone: {allow: [{actions: [publish], queue: in}]}"
	}
	b := harness.New(t, config("both.pem"))
	var both []byte
	devices := map[string]*tls.Certificate{}
	for _, name := range []string{"old", "new"} {
		authority := issue(t, b, name+"-ca", nil)
		both = append(both, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})...)
		devices[name] = issue(t, b, name, authority)
	}
	b.Write("both.pem", string(both))
	b.Start()
	login := func(name string) *talk {
		showing := trusting(t, b.CertFile())
		showing.Certificates = []tls.Certificate{*devices[name]}
		return secureTalk(t, b, "stomp", showing).say("CONNECT\n\n\x00").await("CONNECTED")
	}
	removed, kept := login("old"), login("new")

	b.Reload(config("new-ca.pem"))
	peer.Check(t, removed.conn.SetReadDeadline(time.Now().Add(peer.Patience)))
	if _, err := io.ReadAll(removed.conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the client of the removed authority is still connected")
	}
	b.AwaitLog("user=old")
	kept.say("SEND\ndestination:/queue/in\nreceipt:r\n\n\x00").await("RECEIPT")
}
