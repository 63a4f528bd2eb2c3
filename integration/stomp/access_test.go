package stomp_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/stomptest"
)

const users = `
users:
  - {name: root, password: root-secret, admin: true}
  - name: ada
    password: ada-secret
    allow:
      - {actions: [publish, subscribe], topic: "home/#"}
      - {actions: [publish, subscribe], queue: "ada*"}
      - {actions: [publish], queue: ask}
      - {actions: [subscribe], queue: "Consumer.*"}
    deny:
      - {actions: [publish, subscribe], topic: "home/safe"}
  - name: bob
    password: bob-secret
    allow:
      - {actions: [subscribe], topic: "home/#"}
      - {actions: [subscribe], queue: ask}
`

func logIn(t *testing.T, b *harness.Broker, user string, headers ...string) *stomptest.Client {
	t.Helper()
	return connect(t, b, append(headers, "login:"+user, "passcode:"+user+"-secret")...)
}

func TestWrongLoginIsRefusedAndNoPasswordIsLogged(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	for login, reason := range map[string]string{
		"login:ada\npasscode:wrong-secret": "not permitted",
		"host:anonymous":                   "not permitted",
		"login:ada\npasscode ada-secret":   "not NAME:VALUE",
	} {
		c := stomptest.Dial(t, b.Addr("stomp"))
		c.Write("CONNECT", login)
		c.Refused(reason)
	}
	b.AwaitLog("not NAME:VALUE")
	if strings.Contains(b.Logs(), "-secret") {
		t.Error("a password is in the log")
	}
}

func TestPermissionsHoldOnEveryPath(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	for _, frame := range []string{
		"SEND\ndestination:/queue/ada-1,/queue/other",
		"SEND\ndestination:/queue/ada-1,/topic/home.safe",
		"SEND\ndestination:/queue/ada-1,/queue/other\ntransaction:t",
		"SEND\ndestination:/queue/ada-1\nx-max-length:1",
		"SEND\ndestination:/queue/ada-1\nreply-to:/queue/other",
		"SUBSCRIBE\ndestination:/queue/ada-1,/queue/ask",
		"SUBSCRIBE\ndestination:/topic/home.a,/topic/work",
		"SUBSCRIBE\ndestination:/topic/work\nactivemq.subscriptionName:n",
		"SUBSCRIBE\ndestination:/topic/work\ndurable:true\nx-queue-name:ada-1",
		"SUBSCRIBE\ndestination:/topic/home.a\ndurable:true\nx-queue-name:Consumer.x",
		"UNSUBSCRIBE\ndurable:true\nx-queue-name:ask",
		"SUBSCRIBE\ndestination:/queue/Consumer.ada.VirtualTopic.payroll",
		"SUBSCRIBE\ndestination:/queue/ada-1\nbrowser:true",
	} {
		c := logIn(t, b, "ada")
		c.Do("BEGIN", "transaction:t")
		c.Write(frame, "id:0", "receipt:r")
		c.Refused("not permitted")
	}
	if got := drain(logIn(t, b, "ada"), "/queue/ada-1"); len(got) > 0 {
		t.Errorf("%d messages of refused frames arrived", len(got))
	}
}

func TestVirtualTopicsWorkersNeedOnlyItsQueue(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	const queue = "/queue/Consumer.billing.VirtualTopic.orders"
	root := logIn(t, b, "root").Subscribe(queue)
	root.Do("UNSUBSCRIBE", "id:0")
	root.Send("/topic/VirtualTopic.orders", "order")
	logIn(t, b, "ada").Subscribe(queue).Expect("order")
}

func TestDenyHoldsInsideAnAllowedWildcard(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	root := logIn(t, b, "root")
	root.Send("/topic/home.safe", "retained", "retain:true")
	subscribers := []*stomptest.Client{
		logIn(t, b, "ada").Subscribe("/topic/home.>"),
		logIn(t, b, "ada").Subscribe("/topic/home.>", "activemq.subscriptionName:n"),
		logIn(t, b, "ada").Subscribe("/topic/home.>", "durable:true", "x-queue-name:ada-inbox"),
	}
	root.Send("/topic/home.safe", "combination")
	root.Send("/topic/home.door", "open")
	for _, c := range subscribers {
		c.Expect("open")
	}
}

func TestDurableSubscriptionBelongsToItsUser(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	const durable = "activemq.subscriptionName:n"
	logIn(t, b, "ada", "client-id:app").Subscribe("/topic/home.a", durable).Disconnect()
	logIn(t, b, "root").Send("/topic/home.a", "for ada")
	for _, command := range []string{"SUBSCRIBE", "UNSUBSCRIBE"} {
		bob := logIn(t, b, "bob", "client-id:app")
		bob.Write(command, "id:0", "destination:/topic/home.a", durable)
		bob.Refused("not permitted")
	}
	logIn(t, b, "ada", "client-id:app").Subscribe("/topic/home.a", durable).Expect("for ada")
}

func TestOnlyATemporaryReplyToNeedsNoPermission(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	ada, bob := logIn(t, b, "ada"), logIn(t, b, "bob").Subscribe("/queue/ask")
	ada.Send("/queue/ask", "", "reply-to:/temp-queue/r")
	bob.Send(bob.Next().Get("reply-to"), "reply")
	ada.Expect("reply")
	ada.Send("/queue/ask", "", "reply-to:/queue/ada-replies")
	bob.Write("SEND", "destination:"+bob.Next().Get("reply-to"))
	bob.Refused("not permitted")
}

func TestReloadDropsOnlyWhoIsNoLongerAllowed(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	ada, bob := logIn(t, b, "ada").Subscribe("/queue/ada-1", "ack:client"), logIn(t, b, "bob").Subscribe("/queue/ask")
	withoutBob, _, _ := strings.Cut(users, "  - name: bob")
	b.Reload(withoutBob + "stomp: {nack: dead}\n")
	bob.Refused("not permitted")
	ada.Send("/queue/ada-1", "bad job")
	ada.Do("NACK", ada.Next().ID())
	logIn(t, b, "root").Subscribe("/queue/dead").Expect("bad job")
}

// certify returns a certificate for name, signed by issuer, or an authority if issuer is nil.
func certify(t *testing.T, name string, issuer *tls.Certificate) *tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func TestClientCertificateStandsForItsUser(t *testing.T) {
	t.Parallel()
	authority := certify(t, "authority", nil)
	b := harness.New(t, users+"stomp: {listen: \"tls://127.0.0.1:0\"}\ntls: {client_ca: ca.pem}\n")
	b.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})))
	b.Start()
	serverCertificate, err := os.ReadFile(b.CertFile())
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(serverCertificate)
	dial := func(certificate *tls.Certificate) *stomptest.Client {
		conn, err := tls.Dial("tcp", b.TLSAddr("stomp"), &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*certificate}})
		must(t, err)
		return stomptest.New(t, conn)
	}

	ada := dial(certify(t, "ada", authority)).Connect().Subscribe("/queue/ada-1")
	ada.Send("/queue/ada-1", "mine")
	ada.Expect("mine")
	ada.Write("SEND", "destination:/queue/other")
	ada.Refused(`user "ada" may not`)

	stranger := dial(certify(t, "root", certify(t, "another authority", nil)))
	stranger.Write("CONNECT")
	stranger.Refused("not permitted")
}
