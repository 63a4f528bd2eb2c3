package xmpp_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"mellium.im/sasl"

	"bridge/integration/internal/harness"
)

// scram reports whether the server and the client accept each other.
func (w *wire) scram(mechanism sasl.Mechanism, name, password string) bool {
	w.t.Helper()
	login := sasl.NewClient(mechanism, sasl.Credentials(func() (_, _, _ []byte) { return []byte(name), []byte(password), nil }))
	step := func(e *element) []byte {
		data, err := base64.StdEncoding.DecodeString(e.text())
		check(w.t, err)
		_, response, err := login.Step(data)
		check(w.t, err)
		return response
	}
	challenge := w.auth(mechanism.Name, string(step(nil)))
	equal(w.t, challenge.XMLName.Local, "challenge")
	w.send("<response xmlns='urn:ietf:params:xml:ns:xmpp-sasl'>%s</response>", base64.StdEncoding.EncodeToString(step(challenge)))
	outcome := w.read()
	if outcome.is("success") {
		step(outcome)
	}
	return outcome.is("success")
}

func TestUsersLogInOnlyOverTLS(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "xmpp: {listen: ['127.0.0.1:0', 'tls://127.0.0.1:0']}\n"+users+"  - {name: Eve Smith, password: secret}\n")
	w := dial(t, s.addr())
	features := w.open()
	equal(t, features.find("required") != nil && features.find("mechanism") == nil, true)
	equal(t, w.auth("PLAIN", "\x00bob\x00bob").find("encryption-required") != nil, true)
	same(t, w.startTLS(s.trust(t)).each("mechanism", ""), "SCRAM-SHA-256", "SCRAM-SHA-1", "PLAIN")
	equal(t, w.auth("ANONYMOUS", "").find("invalid-mechanism") != nil, true)
	equal(t, w.auth("PLAIN", "alice@localhost\x00bob\x00bob").find("invalid-authzid") != nil, true)
	equal(t, w.auth("PLAIN", "\x00bob\x00wrong").find("not-authorized") != nil, true)
	equal(t, w.auth("PLAIN", "\x00BOB\x00bob").is("success"), true)
	equal(t, w.bind("desk").jid, "bob@localhost/desk")

	for _, mechanism := range []sasl.Mechanism{sasl.ScramSha256, sasl.ScramSha1} {
		w := dial(t, s.TLSAddr("xmpp"))
		w.conn = tls.Client(w.conn, s.trust(t))
		equal(t, w.open().find("starttls"), nil)
		equal(t, w.scram(mechanism, "bob", "wrong"), false)
		equal(t, w.scram(mechanism, "nobody", "bob"), false)
		equal(t, w.scram(mechanism, `eve\20smith`, "secret"), true)
		equal(t, w.bind("desk").jid, `eve\20smith@localhost/desk`)
	}
}

func TestCertificateStandsForAUser(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "bob"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	check(t, err)
	s := &site{Broker: harness.New(t, "tls: {client_ca: ca.pem}\n"+users)}
	s.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	s.Start()

	w, config := dial(t, s.addr()), s.trust(t)
	config.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	w.open()
	equal(t, w.startTLS(config).find("mechanism").text(), "EXTERNAL")
	equal(t, w.auth("EXTERNAL", "bob@localhost").is("success"), true)
	equal(t, w.bind("desk").jid, "bob@localhost/desk")
}

const webSocketOpen = "<open xmlns='urn:ietf:params:xml:ns:xmpp-framing' to='localhost' version='1.0'/>"

// dialWebSocket returns a function that sends a request, checks the names of the answers, and returns the last.
func (s *site) dialWebSocket(t *testing.T) func(request string, answers ...string) *element {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	socket, _, err := websocket.Dial(ctx, "ws://"+s.Addr("http")+"/xmpp", &websocket.DialOptions{Subprotocols: []string{"xmpp"}})
	check(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	return func(request string, answers ...string) (last *element) {
		t.Helper()
		if request != "" {
			check(t, socket.Write(ctx, websocket.MessageText, []byte(request)))
		}
		for _, want := range answers {
			_, message, err := socket.Read(ctx)
			check(t, err)
			last = new(element)
			check(t, xml.Unmarshal(message, last))
			holds(t, last.XMLName.Space+" "+last.XMLName.Local, want)
		}
		return last
	}
}

func TestWebSocketCarriesOneDocumentInEachMessage(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	exchange := s.dialWebSocket(t)
	exchange(webSocketOpen, "framing open", "streams features")
	exchange("<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='ANONYMOUS'/>", "sasl success")
	exchange(webSocketOpen, "framing open", "streams features")
	jid := exchange("<iq xmlns='jabber:client' type='set' id='1'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'/></iq>", "jabber:client iq").find("jid").text()
	exchange("<iq xmlns='jabber:client' type='set' id='2' to='"+nodes+"'>"+subscription("subscribe", "a", jid)+"</iq>", "jabber:client iq")
	s.publish(t, "a", numbers(1, 50)...)
	for _, want := range numbers(1, 50) {
		equal(t, exchange("", "jabber:client message").find("content").text(), want)
	}
	exchange("<close xmlns='urn:ietf:params:xml:ns:xmpp-framing'/>", "framing close")
}

func TestBadInputEndsOnlyItsOwnStream(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "limits: {stanza_size: 64 kb, xml_depth: 20, message_size: 20 kb}")
	bystander := s.newcomer(t)
	for input, want := range map[string]string{
		"<!DOCTYPE a [<!ENTITY b 'c'>]>":                "restricted-xml",
		"<message><body>&b;</body></message>":           "restricted-xml",
		"<!-- comment -->":                              "restricted-xml",
		"<?instruction?>":                               "restricted-xml",
		"<message><body></message></body>":              "not-well-formed",
		"<message><body>\xff</body></message>":          "not-well-formed",
		"<message><p:body/></message>":                  "not-well-formed",
		"text":                                          "not-well-formed",
		"<message>" + strings.Repeat("<a>", 20):         "policy-violation",
		"<message><body>" + strings.Repeat("x", 65<<10): "policy-violation",
		"<other/>": "unsupported-stanza-type",
		"<enable xmlns='urn:xmpp:sm:3'/><a xmlns='urn:xmpp:sm:3' h='99'/>": "undefined-condition",
	} {
		c := s.newcomer(t)
		c.send("%s", input)
		if got := c.await(func(e *element) bool { return e.is("error") }).condition(); got != want {
			t.Errorf("%.60q got %s, want %s", input, got, want)
		}
	}
	refusal := bystander.try("set", nodes, publication("a", "", entry(strings.Repeat("x", 21<<10))))
	equal(t, refusal.find("payload-too-big") != nil, true)
	bystander.ask("get", "localhost", ping)
}

func TestStreamThatDoesNotLogInIsEnded(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "limits: {login_timeout: 2s}")
	for input, want := range map[string]string{
		"":                   "connection-timeout",
		"GET / HTTP/1.1\r\n": "not-well-formed",
		"<stream>":           "invalid-namespace",
		strings.Replace(streamHeader, "localhost", "example.org", 1): "host-unknown",
		streamHeader + "<message/>":                                  "not-authorized",
		streamHeader + "<auth>" + strings.Repeat("x", 17<<10):        "policy-violation",
	} {
		w := dial(t, s.addr())
		w.send("%s", input)
		w.decoder = xml.NewDecoder(w.conn)
		e := w.read()
		if e.is("features") {
			e = w.read()
		}
		equal(t, e.condition(), want)
	}
}
