//go:build external

package link_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestMosquittoTenThousandCrossThroughRestartAndKill(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "max_inflight_messages 1000")
		keeper := peer.Options{Name: "keeper", Durable: true}
		c := remote.connect(keeper)
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("up")}))
		c.Close()
		local := remote.link(t, d, "out: [{local: up}], in: [{remote: down, local: 'queue:down'}]")
		checkTenThousandCross(t, local, remote, peer.Topic("down"), func() *peer.Client { return remote.connect(keeper) })
	})
}

func TestMosquittoLinkedBothWaysGivesOneCopyEach(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, plain311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		checkOneCopyEach(t, at(t, remote.link(t, d, bothWays).Broker), remote.end)
	})
}

func TestMosquittoNamesFlagsAndFieldsCross(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		here := at(t, remote.link(t, d, prefixed).Broker)
		if d.headers {
			checkFieldsCross(t, here, remote.end)
		}
		checkParentLevelAndRetainCross(t, here, remote.end)
	})
}

func TestMosquittoRetainedMessageClearedInAnOutage(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		local := remote.link(t, d, bothWays)
		checkClearingInAnOutage(t, local, remote.end, func() { remote.restore(local) })
	})
}

func TestMosquittoRetainedMessageChangedOnBothSidesInAnOutage(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		local := remote.link(t, d, bothWays)
		checkOursWinsAfterAnOutage(t, local, remote.end, func() { remote.restore(local) })
	})
}

// Mosquitto refuses what exceeds its Receive Maximum.
func TestMosquittoWithReceiveMaximumFiveGetsAllInOrder(t *testing.T) {
	t.Parallel()
	remote, local := startMosquitto(t, "max_inflight_messages 5"), newSite(t, mqtt5, "out: [{local: up}]")
	far, messages := remote.watch(peer.Topic("up")), peer.Numbered(peer.Topic("up"), 0, 50)
	at(t, local.Broker).publish(messages...)
	remote.restore(local)
	far.Expect(t, messages...)
	equal(t, statuses(t, local.Broker)[0].Connects, 1)
}

func TestMosquittoRefusalIsDeadStored(t *testing.T) {
	t.Parallel()
	acl := filepath.Join(t.TempDir(), "acl")
	peer.Check(t, os.WriteFile(acl, []byte("topic t/ok\n"), 0o600))
	remote := startMosquitto(t, "max_packet_size 1000\nacl_file "+acl)
	const keys = "out: [{local: 't/#'}]"
	denied := checkRefusal(t, remote.link(t, mqtt5, keys, deadStore), remote.end, say("t/forbidden", "bad"))
	contains(t, denied["dead-detail"], "not authorized")
	large := checkRefusal(t, remote.link(t, mqtt311, keys, deadStore), remote.end, say("t/ok", strings.Repeat("x", 2000)))
	contains(t, large["dead-detail"], "times in a row")
}

func bridgeTo(b *harness.Broker, version string) string {
	return fmt.Sprintf("connection back\naddress %s\nbridge_protocol_version %s\ntopic t/# both 1\n", b.Addr("mqtt"), version)
}

func TestMosquittosOwnBridgeGivesOneCopyEach(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"mqttv311", "mqttv50"} {
		local := harness.Start(t, "")
		here, remote := at(t, local), newMosquitto(t, bridgeTo(local, version))
		here.publish(retain("t/ready", "yes"))
		remote.start()
		remote.awaitRetained("t/ready", "yes")
		here.publish(retain("t/ready", ""))
		remote.awaitRetained("t/ready", "")
		checkOneCopyEach(t, here, remote.end)
	}
}

func TestMosquittosBridgeAndALinkTogetherComeToRest(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		local := newSite(t, d, bothWays)
		remote := startMosquitto(t, bridgeTo(local.Broker, "mqttv311"))
		remote.restore(local)
		local.await("it has found the bridge", func(st status) bool { return len(st.Twins) == 1 })
		here := at(t, local.Broker)
		near := here.watch(peer.Topic("t/#"))
		here.publish(say("t/a", "ours"))
		remote.publish(say("t/a", "theirs"))
		copies := 0
		for _, err := near.Next(); err == nil && copies < 100; _, err = near.NextWithin(time.Second) {
			copies++
		}
		equal(t, copies >= 2 && copies <= 5, true)
	})
}

func TestMessagePublishedOnMosquittoAppearsInARoom(t *testing.T) {
	t.Parallel()
	remote := startMosquitto(t, "")
	local := remote.link(t, mqtt5, "in: [{remote: 'plant/#', local: 'alerts/#'}]")
	occupant := joinRoom(t, local.Addr("xmpp"), "alerts")
	host, port, _ := net.SplitHostPort(remote.addr)
	pub := harness.Require(t, "mosquitto_pub", "mosquitto-clients")
	equal(t, harness.Run(t, exec.Command(pub, "-h", host, "-p", port, "-t", "plant/boiler", "-m", "too hot")).Status, 0)
	occupant.await("too hot</body>")
}

// An occupant is an XMPP client that reads its stream as text.
type occupant struct {
	t    *testing.T
	conn net.Conn
	read string
}

func joinRoom(t *testing.T, addr, room string) *occupant {
	conn, err := net.Dial("tcp", addr)
	peer.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	peer.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	o := &occupant{t: t, conn: conn}
	const open = `<stream:stream xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' to='localhost' version='1.0'>`
	for _, step := range [][2]string{
		{open, "features>"},
		{`<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='ANONYMOUS'>=</auth>`, "<success"},
		{open, "xmpp-bind"},
		{`<iq type='set' id='1'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'/></iq>`, "</iq>"},
		{`<presence to='` + room + `@rooms.localhost/me'><x xmlns='http://jabber.org/protocol/muc'/></presence>`, "<subject"},
	} {
		_, err := conn.Write([]byte(step[0]))
		peer.Check(t, err)
		o.await(step[1])
	}
	return o
}

func (o *occupant) await(text string) {
	o.t.Helper()
	for buffer := make([]byte, 4096); !strings.Contains(o.read, text); {
		n, err := o.conn.Read(buffer)
		if o.read += string(buffer[:n]); err != nil {
			o.t.Fatalf("waiting for %s after %s: %v", text, o.read, err)
		}
	}
	_, o.read, _ = strings.Cut(o.read, text)
}
