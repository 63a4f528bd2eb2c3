package mqtt_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"bridge/integration/internal/harness"
)

// A client3 is paho.mqtt.golang, which speaks MQTT 3.1 and 3.1.1.
type client3 struct {
	paho.Client
	messages chan paho.Message
}

func options(url string) *paho.ClientOptions {
	return paho.NewClientOptions().AddBroker(url).SetProtocolVersion(4).SetAutoReconnect(false)
}

func outcome(t *testing.T, token paho.Token) error {
	t.Helper()
	receive(t, token.Done())
	return token.Error()
}

func try3(t *testing.T, o *paho.ClientOptions) (*client3, error) {
	t.Helper()
	c := &client3{messages: make(chan paho.Message, 10_000)}
	c.Client = paho.NewClient(o.SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) { c.messages <- m }))
	t.Cleanup(func() { c.Disconnect(0) })
	return c, outcome(t, c.Connect())
}

func connect3(t *testing.T, o *paho.ClientOptions) *client3 {
	t.Helper()
	c, err := try3(t, o)
	check(t, err)
	return c
}

func (c *client3) roundTrip(t *testing.T, topic string) {
	t.Helper()
	check(t, outcome(t, c.Subscribe(topic, 2, nil)))
	for qos := range byte(3) {
		check(t, outcome(t, c.Publish(topic, qos, false, []byte{0, qos, 0xff})))
		if m := receive(t, c.messages); m.Qos() != qos || string(m.Payload()) != string([]byte{0, qos, 0xff}) {
			t.Fatalf("at QoS %d: %+v", qos, m)
		}
	}
}

func TestTenThousandConfirmedMessagesOutliveAKill(t *testing.T) {
	t.Parallel()
	const count = 10_000
	b := harness.Start(t, "")
	url := "tcp://" + b.Addr("mqtt")
	session := func() *paho.ClientOptions { return options(url).SetClientID("absent").SetCleanSession(false) }
	absent := connect3(t, session())
	check(t, outcome(t, absent.Subscribe("t", 1, nil)))
	absent.Disconnect(uint(harness.Patience.Milliseconds()))

	publisher, tokens := connect3(t, options(url)), make([]paho.Token, count)
	for i := range tokens {
		tokens[i] = publisher.Publish("t", 1, false, strconv.Itoa(i))
	}
	for _, token := range tokens {
		check(t, outcome(t, token))
	}
	b.Kill()
	b.Restart()

	back := connect3(t, session())
	for i := range count {
		if got := string(receive(t, back.messages).Payload()); got != strconv.Itoa(i) {
			t.Fatalf("message %d is %s", i, got)
		}
	}
}

func TestEveryListenerCarriesMQTT(t *testing.T) {
	t.Parallel()
	b, certified := securedBroker(t, "anonymous: {allow: [{actions: [publish, subscribe], topic: '#'}]}")
	for i, url := range []string{"tcp://" + b.Addr("mqtt"), "tls://" + b.TLSAddr("mqtt"), "ws://" + b.Addr("http") + "/mqtt", "wss://" + b.TLSAddr("http") + "/mqtt"} {
		o := options(url).SetTLSConfig(&tls.Config{RootCAs: certified.RootCAs}).SetClientID("c" + strconv.Itoa(i))
		connect3(t, o.SetProtocolVersion(uint(3+i%2))).roundTrip(t, "via/"+strconv.Itoa(i))
	}
	foreign := options("ws://" + b.Addr("http") + "/mqtt").SetHTTPHeaders(http.Header{"Origin": {"https://example.org"}})
	if _, err := try3(t, foreign); err == nil {
		t.Fatal("a foreign page got in")
	}
}

func TestClientCertificateStandsForItsUser(t *testing.T) {
	t.Parallel()
	b, certified := securedBroker(t, "users: [{name: dev1, allow: [{actions: [publish, subscribe], topic: 'devices/{user}/#'}]}]")
	for i, url := range []string{"tls://" + b.TLSAddr("mqtt"), "wss://" + b.TLSAddr("http") + "/mqtt"} {
		c := connect3(t, options(url).SetTLSConfig(certified))
		c.roundTrip(t, "devices/dev1/"+strconv.Itoa(i))
		token, _ := c.Subscribe("devices/dev2/#", 0, nil).(*paho.SubscribeToken)
		check(t, outcome(t, token))
		if token.Result()["devices/dev2/#"] != 0x80 {
			t.Fatal("it may read another's topics")
		}
		if _, err := try3(t, options(url).SetTLSConfig(&tls.Config{RootCAs: certified.RootCAs})); !errors.Is(err, packets.ErrorRefusedNotAuthorised) {
			t.Fatalf("with no certificate: %v", err)
		}
	}
}

// securedBroker starts a broker that also listens with TLS, and returns what a client with dev1's certificate needs.
func securedBroker(t *testing.T, access string) (*harness.Broker, *tls.Config) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "dev1"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	b := harness.New(t, `
tls: {client_ca: ca.pem}
mqtt: {listen: ["127.0.0.1:0", "tls://127.0.0.1:0"]}
http: {listen: ["127.0.0.1:0", "tls://127.0.0.1:0"]}
`+access)
	b.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	b.Start()
	root, err := os.ReadFile(b.CertFile())
	check(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	config.RootCAs.AppendCertsFromPEM(root)
	return b, config
}
