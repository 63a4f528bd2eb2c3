//go:build external

package link_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// strictMosquitto gives each user one client id, and the topics under its name.
type strictMosquitto struct {
	*server
	acl string
}

const site1Login = "username: site1, password: secret, client_id: edge-1, "

func startStrictMosquitto(t *testing.T, more string) strictMosquitto {
	dir := t.TempDir()
	m := strictMosquitto{acl: filepath.Join(dir, "acl")}
	passwords := filepath.Join(dir, "passwords")
	passwd := harness.Require(t, "mosquitto_passwd", "mosquitto")
	equal(t, harness.Run(t, exec.Command(passwd, "-c", "-b", passwords, "site1", "secret")).Status, 0)
	equal(t, harness.Run(t, exec.Command(passwd, "-b", passwords, "admin", "secret")).Status, 0)
	equal(t, harness.Run(t, exec.Command(passwd, "-b", passwords, "keeper", "secret")).Status, 0)
	m.server = newMosquitto(t, fmt.Sprintf("password_file %s\nacl_file %s\n%s", passwords, m.acl, more))
	m.user = "admin"
	m.writeACL("readwrite")
	m.start()
	return m
}

func (m strictMosquitto) writeACL(access string) {
	text := "user admin\ntopic #\nuser keeper\ntopic #\npattern " + access + " %u/#\n"
	peer.Check(m.t, os.WriteFile(m.acl, []byte(text), 0o600))
}

func (m strictMosquitto) permitWriting(permitted bool) {
	m.writeACL(map[bool]string{true: "readwrite", false: "read"}[permitted])
	m.reload()
}

func (m strictMosquitto) reload() {
	reloads := func() int {
		log, _ := os.ReadFile(filepath.Join(m.dir, "log"))
		return strings.Count(string(log), "Reloading config")
	}
	before := reloads()
	peer.Check(m.t, m.process.Process.Signal(syscall.SIGHUP))
	harness.Eventually(m.t, "Mosquitto reloads", func() bool { return reloads() > before })
}

const strictClientIDs = "use_username_as_clientid true\nallow_zero_length_clientid false\nclientid_prefixes edge-\n"

func TestMosquittoLedger(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startStrictMosquitto(t, strictClientIDs+"max_inflight_messages 1000")
		keeper := peer.Options{Name: "edge-keeper", Durable: true, User: "keeper", Password: "secret"}
		c := remote.connect(keeper)
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("site1/up")}))
		c.Close()
		permit := func(permitted bool) {
			// A reload takes the permissions from a session that has not logged in since Mosquitto started.
			remote.connect(keeper).Drop()
			remote.permitWriting(permitted)
		}
		far := realEnd{remote.server, permit, func() *peer.Client { return remote.connect(keeper) }, peer.Topic("site1/down")}
		// Under 3.1.1 Mosquitto acknowledges what it does not permit.
		checkNothingIsLost(t, newSite(t, d, site1Login+ledgerMappings), far, *drain, d.headers)
	})
}

func TestMosquittoWithPatternACLClearsNothingHereOnARestart(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startStrictMosquitto(t, strictClientIDs)
		messages := []peer.Message{retain("site1/a", "1"), retain("site1/b", "2"), retain("site1/c", "3")}
		remote.publish(messages...)
		local := remote.link(t, d, site1Login+"in: [{remote: 'site1/#'}]")
		local.await("all are here", func(st status) bool { return st.Received == len(messages) })
		local.Restart()
		st := local.await("the replay is over", func(st status) bool { return st.Echoes == len(messages) })
		equal(t, [2]int{st.Connects, st.Received}, [2]int{1, 0})
		for _, m := range messages {
			equal(t, at(t, local.Broker).retained(m.To.Name), string(m.Body))
		}
	})
}

func TestMosquittoWithoutRetainOrQoS1GetsWhatItCanTake(t *testing.T) {
	t.Parallel()
	remote := startMosquitto(t, "max_qos 0\nretain_available false")
	for d, keys := range map[*dialect]string{&mqtt5: "state_topic: online, out: [{local: up}]", &mqtt311: "out: [{local: up, qos: 0, retain: false}]"} {
		far, local := remote.watch(peer.Topic("up")), remote.link(t, *d, keys)
		messages := []peer.Message{say("up", "1"), retain("up", "2"), say("up", "3")}
		at(t, local.Broker).publish(messages...)
		far.Expect(t, messages...)
		equal(t, local.await("all are confirmed", func(st status) bool { return st.Sent == 3 }).Connects, 1)
	}
}

func TestMosquittoSharedSubscriptionAndStateTopic(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		local := remote.link(t, d, "state_topic: online, in: [{remote: '$share/g/job/#'}]")
		near := at(t, local.Broker).watch(peer.Topic("job/#"))
		remote.publish(say("job/a", "work"))
		near.Expect(t, say("job/a", "work"))
		equal(t, remote.retained("online"), "1")
		local.Kill()
		remote.awaitRetained("online", "0")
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

func TestMosquittoRetainedMessagesChangedInAnOutage(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		remote := startMosquitto(t, "")
		local := remote.link(t, d, bothWays)
		checkRetainedInAnOutage(t, local, remote.end, func() { remote.restore(local) })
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

func TestMosquittoForbiddenTopicWaitsAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	remote := startStrictMosquitto(t, "")
	permit := func(filter string) {
		peer.Check(t, os.WriteFile(remote.acl, []byte("user admin\ntopic #\nuser site1\ntopic "+filter+"\n"), 0o600))
		remote.reload()
	}
	permit("t/ok")
	checkForbiddenTopicWaits(t, remote.link(t, mqtt5, site1Login+"out: [{local: 't/#'}]"), remote.end, func() { permit("t/#") })
}

func TestMosquittoDisconnectsOverALargeMessageWhichIsDeadStored(t *testing.T) {
	t.Parallel()
	remote := startMosquitto(t, "max_packet_size 1000")
	local := remote.link(t, mqtt311, "out: [{local: 't/#'}]", deadStore)
	contains(t, checkRefusal(t, local, remote.end, say("t/ok", strings.Repeat("x", 2000)))["dead-detail"], "closed the connection")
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
		o.read += string(buffer[:n])
		if err != nil {
			o.t.Fatalf("waiting for %s after %s: %v", text, o.read, err)
		}
	}
	_, o.read, _ = strings.Cut(o.read, text)
}
