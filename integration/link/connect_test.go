package link_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestLinkTriesItsAddressesInTurn(t *testing.T) {
	t.Parallel()
	first, second := newLine(t), newLine(t)
	remote := harness.Start(t, "")
	second.connect(remote.Addr("mqtt"))
	local := harness.Start(t, fmt.Sprintf("links: [{name: up, url: ['mqtt://%s', 'mqtt://%s'], out: [{local: up}]}]", first.addr(), second.addr()))
	equal(t, awaitUp(t, local).URL, "mqtt://"+second.addr())

	far := at(t, remote).watch(peer.Topic("up"))
	first.connect(remote.Addr("mqtt"))
	second.cut()
	at(t, local).publish(say("up", "by the other way"))
	far.Expect(t, say("up", "by the other way"))
	equal(t, awaitUp(t, local).URL, "mqtt://"+first.addr())
}

// startTLSRemote returns a broker whose certificate has only a common name.
func startTLSRemote(t *testing.T) (remote *harness.Broker, certFile string) {
	cert, key := selfSigned(t, "mosquitto")
	remote = harness.New(t, "tls: {cert: server.pem, key: server.key}\nmqtt: {listen: ['127.0.0.1:0', 'tls://127.0.0.1:0']}")
	certFile = remote.Write("server.pem", cert)
	remote.Write("server.key", key)
	remote.Start()
	return remote, certFile
}

func TestLinkGoesThroughTheProxyInTheEnvironment(t *testing.T) {
	t.Parallel()
	remote, ca := startTLSRemote(t)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "remote.test:8883" || r.Header.Get("Proxy-Authorization") != "Basic bWU6c2VjcmV0" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far, err := net.Dial("tcp", remote.TLSAddr("mqtt"))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(proxy.Close)

	local := harness.New(t, fmt.Sprintf(`links:
  - {name: up, url: 'mqtts://remote.test', ca: %q, out: [{local: up}]}
  - {name: other, url: 'mqtts://other.test', out: [{local: other}]}`, ca))
	local.Env = append(local.Env, "HTTPS_PROXY=http://me:secret@"+proxy.Listener.Addr().String(), "NO_PROXY=", "no_proxy=")
	local.Start()
	far := at(t, remote).watch(peer.Topic("up"))
	at(t, local).publish(say("up", "tunnelled"))
	far.Expect(t, say("up", "tunnelled"))
	harness.Eventually(t, "the other link names the proxy's refusal", func() bool {
		return strings.Contains(statuses(t, local)[1].LastError, "refuses to connect to other.test:8883: 403")
	})
	equal(t, strings.Contains(local.Logs(), "secret"), false)
}

func TestFailureNamesItsCause(t *testing.T) {
	t.Parallel()
	remote, ca := startTLSRemote(t)
	other, _ := selfSigned(t, "mosquitto")
	otherCA := remote.Write("other.pem", other)
	aws := startFake(t, awsIoTCore)
	awsCA, _, _ := strings.Cut(aws.tlsFiles, ", ")
	web := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(web.Close)

	// This one's certificate is trusted, but for another host.
	cert, key := selfSigned(t, "elsewhere", net.IPv4(127, 0, 0, 2))
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	peer.Check(t, err)
	misnamed := httptest.NewUnstartedServer(http.NotFoundHandler())
	misnamed.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	misnamed.StartTLS()
	t.Cleanup(misnamed.Close)

	causes := [][2]string{
		{"url: 'mqtts://" + remote.Addr("mqtt") + "'", "the remote does not speak TLS"},
		{"url: 'mqtts://" + web.Listener.Addr().String() + "'", "the remote does not speak TLS"},
		{"url: 'mqtt://" + remote.TLSAddr("mqtt") + "'", "TLS"},
		{"url: 'stomp://" + web.Listener.Addr().String() + "'", "the remote speaks HTTP"},
		{"url: 'ws://" + web.Listener.Addr().String() + "/wrong'", "404 Not Found and opens no WebSocket"},
		{"url: 'mqtts://" + remote.TLSAddr("mqtt") + "', ca: " + otherCA, "an authority that the link does not trust"},
		{"url: 'mqtts://" + misnamed.Listener.Addr().String() + "', ca: " + remote.Write("elsewhere.pem", cert), "valid for 127.0.0.2, not 127.0.0.1"},
		{"url: 'mqtts://" + aws.addr() + "', " + awsCA, "check cert, key and alpn"},
		{"url: 'mqtts://" + aws.addr() + "', alpn: wrong, " + awsCA, "no application protocol"},
	}
	config := fmt.Sprintf("links:\n  - {name: pinned, url: 'mqtts://%s', ca: %q, out: [{local: up}]}\n", remote.TLSAddr("mqtt"), ca)
	for i, cause := range causes {
		config += fmt.Sprintf("  - {name: l%d, %s, out: [{local: up}]}\n", i, cause[0])
	}
	local := harness.Start(t, config)
	awaitUp(t, local)
	for i, cause := range causes {
		harness.Eventually(t, cause[0]+" says "+cause[1], func() bool {
			return strings.Contains(statuses(t, local)[i+1].LastError, cause[1])
		})
	}
	equal(t, strings.Contains(local.Logs(), "EOF"), false)
}
