package operator

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/pires/go-proxyproto"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const behindProxy = fleet + "trusted_proxies: [127.0.0.1]\n"

func proxyHeader(t *testing.T, version byte, client string) string {
	t.Helper()
	to := &net.TCPAddr{IP: net.ParseIP("192.0.2.99"), Port: 1}
	header, err := proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP(client), Port: 7}, to).Format()
	peer.Check(t, err)
	return string(header)
}

// wrongLogins are a first packet for each listener, with a password that is refused and logged.
var wrongLogins = map[string]string{
	"mqtt":  "\x10\x17\x00\x04MQTT\x04\xc2\x00\x00\x00\x01c\x00\x03dev\x00\x03old",
	"stomp": "CONNECT\nlogin:dev\npasscode:old\n\n\x00",
	"xmpp":  peer.XMPPStream + "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='NONE'/></stream:stream>",
	"http":  "POST /topics/a HTTP/1.0\r\nAuthorization: Basic ZGV2Om9sZA==\r\nContent-Length: 0\r\n\r\n",
	"admin": "GET /api/v1/me HTTP/1.0\r\nAuthorization: Basic ZGV2Om9sZA==\r\n\r\n",
}

func TestTrustedProxyNamesItsClientOnEveryListener(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) []*harness.Broker{
		"single":  func(t *testing.T) []*harness.Broker { return []*harness.Broker{harness.Start(t, behindProxy)} },
		"cluster": func(t *testing.T) []*harness.Broker { return harness.StartCluster(t, behindProxy).Nodes },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes, n := start(t), 0
			for listener, opening := range wrongLogins {
				for _, version := range []byte{1, 2} {
					n++
					b, client := nodes[n%len(nodes)], fmt.Sprint("192.0.2.", n)
					peer.Say(t, b, listener, proxyHeader(t, version, client)+opening)
					harness.Eventually(t, listener+" logs the client's address", func() bool {
						return slices.ContainsFunc(nodes, func(b *harness.Broker) bool { return strings.Contains(b.Logs(), "remote="+client+":7") })
					})
				}
			}
			for _, p := range peer.Protocols {
				peer.Check(t, attempt(nodes[0], p, login("dev"), publishing(note("fleet/all")))) // the header is optional
			}
		})
	}
}

func TestProxyHeaderComesAheadOfTLS(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, behindProxy+secureListeners)
	conn, err := net.Dial("tcp", b.TLSAddr("stomp"))
	peer.Check(t, err)
	defer conn.Close()
	c := (&talk{t: t, conn: conn}).say("%s", proxyHeader(t, 2, "192.0.2.1"))
	c.conn = tls.Client(conn, trusting(t, b.CertFile()))
	c.say("%s", wrongLogins["stomp"]).await("ERROR")
	b.AwaitLog("remote=192.0.2.1:7")
}

func TestForwardedForCountsOnlyFromATrustedProxyAndOnlyItsOwnEntry(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, behindProxy)
	forwarded := http.Header{"X-Forwarded-For": {"198.51.100.1, 192.0.2.1", "127.0.0.1"}}
	socket, _, err := websocket.Dial(t.Context(), b.URL("http")+"/stomp", &websocket.DialOptions{HTTPHeader: forwarded})
	peer.Check(t, err)
	defer socket.CloseNow() //nolint:errcheck // the test is over
	peer.Check(t, socket.Write(t.Context(), websocket.MessageText, []byte(wrongLogins["stomp"])))
	b.AwaitLog("remote=192.0.2.1:0")

	b.Reload(fleet + "trusted_proxies: 10.0.0.0/8")
	request(t, "GET", b.URL("admin")+"/api/v1/me", "Authorization", basic("nobody"), "X-Forwarded-For", "198.51.100.2")
	b.AwaitLog("admin login failed")
	peer.Say(t, b, "mqtt", proxyHeader(t, 1, "198.51.100.3")+wrongLogins["mqtt"]).AwaitEnd(t)
	b.AwaitLog("is not CONNECT")
	if strings.Contains(b.Logs(), "198.51.100.") {
		t.Error("an address that a client made up is believed")
	}
}

func TestProbesLeaveNoLineInTheLog(t *testing.T) {
	t.Parallel()
	for _, config := range []string{fleet, behindProxy} {
		b := harness.Start(t, config+strings.ReplaceAll(secureListeners, `"tls://127.0.0.1:0"}`, `["127.0.0.1:0", "tls://127.0.0.1:0"]}`))
		b.AwaitLog("started")
		before := b.Logs()
		for listener := range wrongLogins {
			for _, addr := range []string{b.Addr(listener), b.TLSAddr(listener)} {
				for _, linger := range []int{-1, 0} { // zero resets the connection, as HAProxy does
					conn, err := net.Dial("tcp", addr)
					peer.Check(t, err)
					if config == behindProxy {
						fmt.Fprint(conn, "PROXY UNKNOWN\r\n")
					}
					peer.Check(t, conn.(*net.TCPConn).SetLinger(linger))
					peer.Check(t, conn.Close())
				}
			}
			peer.Say(t, b, listener, "") // once this is accepted, so are those before it
		}
		request(t, "GET", b.URL("admin")+"/healthz")
		b.Stop()
		for line := range strings.Lines(strings.TrimPrefix(b.Logs(), before)) {
			if strings.Contains(line, "EOF") || strings.Contains(line, "reset") || strings.Contains(line, "PROXY") {
				t.Errorf("logged: %s", line)
			}
		}
	}
}

func TestWebSocketAtAnyPathGoesByItsSubprotocol(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	for _, path := range []string{"/", "/ws"} {
		_, err := pahoClient(t, paho.NewClientOptions().AddBroker("ws://"+b.Addr("http")+path))
		peer.Check(t, err)
	}
}

func TestPortAloneListensOnBothLoopbacks(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(harness.FreeAddr(t))
	b, hosts := harness.Start(t, "mqtt: {listen: "+port+"}"), []string{"127.0.0.1"}
	if probe, err := net.Listen("tcp", "[::1]:0"); err == nil {
		hosts = append(hosts, "::1")
		peer.Check(t, probe.Close())
	}
	for _, host := range hosts {
		client, err := peer.Dial(peer.MQTT5, net.JoinHostPort(host, port), peer.Options{Name: "c"})
		peer.Check(t, err)
		client.Close()
	}
	if addrs := b.Addrs("mqtt"); len(addrs) != 1 {
		t.Errorf("the ready line names %q", addrs)
	}
}
