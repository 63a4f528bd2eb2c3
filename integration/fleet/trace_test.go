package fleet

import (
	"encoding/base64"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestTraceFollowsOneClientFromBeforeItsLoginAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "s3cret"
	b := harness.Start(t, users)
	bystander := peer.Connect(t, b, peer.MQTT5, login("other", "bystander"))
	mqtt := []string{
		"in   CONNECT", "out  CONNACK", "refused: ", "in   CONNECT", "out  CONNACK code=0x00",
		`SUBSCRIBE id=1 filter="devices/a"`, `in   PUBLISH topic="devices/a"`, `out  PUBLISH topic="devices/a"`, "disconnected: ",
	}
	for p, want := range map[peer.Protocol][]string{
		peer.MQTT3: mqtt, peer.MQTT5: mqtt,
		peer.STOMP: {"in   CONNECT", "out  ERROR", "refused: ", "in   CONNECT", "out  CONNECTED", "in   SEND", "out  MESSAGE", "disconnected: "},
		peer.XMPP:  {"in   <stream", "in   <auth", "refused: ", "in   <auth", "out  <success", `<publish node="devices/a">`, "out  <message", "disconnected: "},
		peer.HTTP:  {`in   POST path="/topics/devices/a"`, "refused: ", "out  401", `in   POST path="/topics/devices/a"`, "out  done"},
	} {
		t.Run(string(p), func(t *testing.T) {
			name := map[peer.Protocol]string{peer.XMPP: "dev@localhost", peer.HTTP: "dev"}[p]
			if name == "" {
				name = string(p)
			}
			tr := startTrace(t, b, name)
			m := peer.Message{To: peer.Topic("devices/a"), Body: []byte(strings.Repeat(secret, 20_000)), Headers: map[string]string{"token": secret}}
			if c, err := peer.Dial(p, b.Addr(p.Listener()), wrongLogin(string(p), secret)); err == nil {
				_ = c.Publish(m) // HTTP logs in only now
				c.Close()
			}
			tr.await(t, "refused: ")
			o := login("dev", string(p))
			o.Durable = p == peer.STOMP
			c := peer.Listen(t, b, p, o, peer.Subscription{From: m.To})
			peer.Check(t, bystander.Publish(peer.Message{To: peer.Topic("devices/elsewhere")}))
			peer.Check(t, c.Publish(m))
			c.Expect(t, m)
			c.Close()
			tr.await(t, want...)
			for _, hidden := range []string{secret, password, base64.StdEncoding.EncodeToString([]byte("\x00dev\x00" + password)), "elsewhere"} {
				if strings.Contains(tr.String(), hidden) {
					t.Errorf("the trace shows %s:\n%s", hidden, tr)
				}
			}
		})
	}
}

func TestTraceIsForAdminsAndKeepsAClientsTextOffTheTerminal(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	if result := harness.Run(t, command(b, "dev", "trace", "other")); result.Status != 1 || !strings.Contains(result.Stderr, "only an admin") {
		t.Errorf("a user who is no admin got %+v", result)
	}
	tr := startTrace(t, b, "dev")
	peer.Say(t, b, "stomp", "CONNECT\nlogin:dev\npasscode:"+password+"\n\x1b[2J:x\n\n\x00SEND\ntoken "+password+"\n\n\x00").AwaitEnd(t)
	tr.await(t, "CONNECTED", "disconnected: ")
	if strings.Contains(tr.String(), "\x1b") || strings.Contains(tr.String(), password) {
		t.Errorf("the trace shows %q", tr)
	}
}
