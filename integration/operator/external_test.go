//go:build external

package operator

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestHashesFromMosquittoPasswdWork(t *testing.T) {
	t.Parallel()
	program, b := harness.Require(t, "mosquitto_passwd", "mosquitto"), harness.New(t, "")
	const secret = "cafe\u0301 au lait" // Mosquitto hashes the bytes as they are, so this accent must not be normalized
	file := b.Write("passwords", "")
	for user, flags := range map[string][]string{"six": {"-H", "sha512"}, "seven": nil, "slow": {"-I", "5000"}} {
		mustExit(t, harness.Run(t, exec.Command(program, append(flags, "-b", file, user, secret)...)), 0)
	}
	text, err := os.ReadFile(file)
	peer.Check(t, err)
	config := "users:\n  - {name: scram, password: x, admin: true}\n"
	for line := range strings.Lines(string(text)) {
		user, hash, _ := strings.Cut(strings.TrimSpace(line), ":")
		config += fmt.Sprintf("  - {name: %s, password_hash: %q, admin: true}\n", user, hash)
	}
	if !strings.Contains(config, `"$6$`) || !strings.Contains(config, `"$7$5000$`) {
		t.Fatalf("a kind of hash is missing from:\n%s", config)
	}
	b.Write("bridge.yaml", config)
	b.Start()
	for _, user := range []string{"six", "seven", "slow"} {
		for _, p := range []peer.Protocol{peer.MQTT5, peer.STOMP} {
			peer.Check(t, attempt(b, p, peer.Options{Name: "c", User: user, Password: secret}, publishing(note("a"))))
		}
		mustRefuse(t, "other bytes", attempt(b, peer.MQTT5, peer.Options{Name: "c", User: user, Password: "caf\u00e9 au lait"}, connecting))
		secureXMPP(t, b, trusting(t, b.CertFile())).sasl("auth", "mechanism='SCRAM-SHA-1'", []byte("n,,n="+user+",r=nonce")).await("</challenge>").
			sasl("response", "", []byte("c=biws,r=nonce,p=AAAA")).await("not-authorized").
			sasl("auth", "mechanism='PLAIN'", []byte("\x00"+user+"\x00"+secret)).bind()
	}
	b.AwaitLog("cannot serve SCRAM")
}

func TestDevicesBehindHAProxyAreKnownByTheirOwnAddresses(t *testing.T) {
	t.Parallel()
	program, b := harness.Require(t, "haproxy", "haproxy"), harness.Start(t, behindProxy)
	config, fronts := "defaults\n mode tcp\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n", map[string]string{}
	for _, header := range []string{"send-proxy", "send-proxy-v2"} {
		fronts[header] = harness.FreeAddr(t)
		config += fmt.Sprintf("listen %s\n bind %s\n server b %s %[1]s check inter 50ms\n", header, fronts[header], b.Addr("stomp"))
	}
	proxy := exec.Command(program, "-db", "-f", b.Write("haproxy.cfg", config))
	peer.Check(t, proxy.Start())
	t.Cleanup(func() {
		_ = proxy.Process.Kill()
		_ = proxy.Wait()
	})
	for _, front := range fronts {
		var conn net.Conn
		harness.Eventually(t, "HAProxy listens", func() bool {
			conn, _ = net.Dial("tcp", front)
			return conn != nil
		})
		(&talk{t: t, conn: conn}).say("CONNECT\nlogin:dev\npasscode:%s\n\n\x00", password).await("CONNECTED")
		mustExit(t, operate(t, b, "", "clients", "--json"), 0, fmt.Sprintf(`"remote":%q`, conn.LocalAddr()))
		peer.Check(t, conn.Close())
	}
	if strings.Contains(b.Logs(), "refused") {
		t.Error("the health checks are logged")
	}
}
