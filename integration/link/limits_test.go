package link_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// These hold a link to the limits of a remote, which is a fake.

func TestThrottlingRemoteGetsAllAndTheLinkSlowsDown(t *testing.T) {
	t.Parallel()
	const count = 600
	for name, test := range map[string]struct {
		dialect
		reaction
	}{"no ack": {mqtt311, ignore}, "0x97": {mqtt5, quotaExceeded}, "disconnect": {mqtt311, closeIt}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFake(t, profile{name: name, maxQoS: 2, bridgeBit: true, publishRate: 200, overRate5: test.reaction, overRate311: test.reaction})
			s := newSite(t, test.dialect, "ack_timeout: 1s, out: [{local: up}]", deadStore)
			at(t, s.Broker).publish(peer.Numbered(peer.Topic("up"), 0, count)...)
			s.line.connect(f.addr())
			s.awaitError("throttled", "")
			checkEachNumber(t, "out", f.received("up", count), count)
			s.await("all is well", func(st status) bool { return st.State == "connected" && st.Waiting == 0 && st.Refused == 0 })
		})
	}
}

func TestMaxRateKeepsALinkBelowTheRemotesLimit(t *testing.T) {
	t.Parallel()
	f := startFake(t, awsIoTCore)
	s := newSite(t, f.dialect(mqtt5), "max_rate: 50/s, out: [{local: up}]")
	at(t, s.Broker).publish(peer.Numbered(peer.Topic("up"), 0, 120)...)
	s.line.connect(f.addr())
	equal(t, len(f.received("up", 120)), 120)
	equal(t, statuses(t, s.Broker)[0].Retries, 0)
}

func TestLinkCarriesWhatARemoteWithoutRetainOrQoS1CanTake(t *testing.T) {
	t.Parallel()
	for d, keys := range map[*dialect]string{
		&mqtt5:   "state_topic: online, out: [{local: 'up/#'}], in: [{remote: down}]",
		&mqtt311: "out: [{local: 'up/#', qos: 0, retain: false}], in: [{remote: down, qos: 0}]",
	} {
		f := startFake(t, profile{name: "plain", bridgeBit: true, maxQoS: 0, noRetain: true}, "down")
		s := f.link(*d, keys)
		awaitUp(t, s.Broker)
		here := at(t, s.Broker)
		near := here.watch(peer.Topic("down"))
		here.publish(append(peer.Numbered(peer.Topic("up/a"), 0, 1000), retain("up/b", "state"))...)
		equal(t, f.received("up/b", 1)[0], "state")
		equal(t, len(f.received("up/a", 1000)), 1000)
		f.send([]peer.Message{say("down", "command")})
		near.Expect(t, say("down", "command"))
		equal(t, s.await("all are confirmed", func(st status) bool { return st.Sent == 1001 }).Connects, 1)
	}
}

func TestQoS0MessageThatTheLineSwallowedIsSentAgain(t *testing.T) {
	t.Parallel()
	f := startFake(t, profile{name: "plain", maxQoS: 0})
	s := f.link(mqtt5, "out: [{local: up}]")
	awaitUp(t, s.Broker)
	s.line.swallow()
	at(t, s.Broker).publish(say("up", "kept"))
	harness.Eventually(t, "it is on the wire", func() bool {
		stats, _ := peer.AdminOf(s.Broker).Queue("link:up")
		return stats.Unacked == 1
	})
	s.line.cut()
	s.line.connect(f.addr())
	equal(t, f.received("up", 1)[0], "kept")
}

func TestLinkPingsWithinTheRemotesKeepAlive(t *testing.T) {
	t.Parallel()
	f := startFake(t, profile{name: "impatient", maxQoS: 2, maxKeepAlive: 1})
	pinged := make(chan struct{}, 100)
	d := mqtt5
	d.censor = func(sent []byte) ([]byte, bool) {
		if string(sent) == "\xc0\x00" {
			pinged <- struct{}{}
		}
		return nil, false
	}
	f.link(d, "keepalive: 1h, out: [{local: up}]")
	harness.Eventually(t, "the link pings", func() bool { return len(pinged) > 0 })
}

func TestPayloadThatAWSDisconnectsOverIsDeadStoredAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	p := awsIoTCore
	p.connectInterval = 0 // it takes seven connections to be sure
	f := startFake(t, p)
	s := f.link(mqtt5, "out: [{local: up}]")
	here, large := at(t, s.Broker), say("up", strings.Repeat("x", 130<<10))
	here.publish(say("up", "0"), large, say("up", "1"), say("up", "2"))
	checkEachNumber(t, "out", f.received("up", 3), 3)
	letter := here.watch(peer.Queue("dead")).Take(t)
	equal(t, [2]any{len(letter.Body), letter.Headers["dead-reason"]}, [2]any{len(large.Body), "rejected"})
}

func TestRemoteThatIgnoresNoLocalCausesNoEcho(t *testing.T) {
	each(t, []dialect{mqtt5, plain311}, func(t *testing.T, d dialect) {
		f := startFake(t, profile{name: "echoing", maxQoS: 1, ignoresOptions: true}, "t/#")
		s := f.link(d, bothWays)
		awaitUp(t, s.Broker)
		near := at(t, s.Broker).watch(peer.Topic("t/#"))
		at(t, s.Broker).publish(say("t/a", "ours"))
		f.received("t/a", 1)
		f.send([]peer.Message{say("t/a", "fence")})
		near.Expect(t, say("", "ours"), say("", "fence"))
	})
}

func TestAzureGrantsManySubscriptionsInTheEndAndSeesNoOthers(t *testing.T) {
	t.Parallel()
	var filters, mappings []string
	for i := range 8 {
		filters, mappings = append(filters, fmt.Sprint("cmd/", i)), append(mappings, fmt.Sprintf("{remote: cmd/%d}", i))
	}
	f := startFake(t, azureEventGrid, filters...)
	s := f.link(mqtt5, "in: ["+strings.Join(mappings, ", ")+"]", "limits: {message_size: 1kb}")
	here := at(t, s.Broker)
	here.connect(peer.Options{Name: "bridge-another-site"})
	awaitUp(t, s.Broker)
	near := here.watch(peer.Topic("cmd/#"))
	f.send([]peer.Message{say("cmd/0", strings.Repeat("x", 2000)), say("cmd/7", "fits")})
	near.Expect(t, say("cmd/7", "fits"))
	equal(t, statuses(t, s.Broker)[0].Connects, 1)
}

func TestRemoteThatReplaysNothingClearsNothingHere(t *testing.T) {
	t.Parallel()
	f := startFake(t, profile{name: "silent", maxQoS: 1, exactReplayOnly: true}, "t/#", "last")
	s := f.link(mqtt5, "in: [{remote: 't/#'}, {remote: last}]")
	awaitUp(t, s.Broker)
	f.send([]peer.Message{retain("t/a", "stays"), retain("last", "x")})
	at(t, s.Broker).awaitRetained("last", "x")
	s.Restart()
	s.await("the replay is over", func(st status) bool { return st.Echoes == 1 })
	equal(t, at(t, s.Broker).retained("t/a"), "stays")
}

type event struct {
	Time                         time.Time
	Link, Reason, Change, Expiry string
}

func nextEvent(t *testing.T, c *peer.Client, topic string) (e event) {
	t.Helper()
	d := c.Take(t)
	equal(t, d.To.Name, "$SYS/events/"+topic)
	peer.Check(t, json.Unmarshal(d.Body, &e))
	equal(t, e.Link == "up" && !e.Time.IsZero(), true)
	return e
}

func TestSessionThatTheRemoteShortensOrForgetsIsWarnedOf(t *testing.T) {
	t.Parallel()
	f := startFake(t, profile{name: "forgetful", maxQoS: 1, maxSessionExpiry: 3600}, "down")
	s := newSite(t, mqtt5, "in: [{remote: down}]")
	s.awaitError("disconnected", "")
	events, admin := at(t, s.Broker).watch(peer.Topic("$SYS/events/link/session")), peer.AdminOf(s.Broker)
	s.line.connect(f.addr())
	e := nextEvent(t, events, "link/session")
	equal(t, e.Change+" "+e.Expiry, "shortened 3600s")
	awaitUp(t, s.Broker)

	s.cut()
	f.change(func() { f.session, f.current = nil, nil })
	s.line.connect(f.addr())
	equal(t, nextEvent(t, events, "link/session").Change, "forgotten")
	for metric, want := range map[string]float64{"bridge_link_sessions_lost_total": 1, "bridge_link_session_expiry_seconds": 3600} {
		got, err := admin.Metric(metric)
		peer.Check(t, err)
		equal(t, got, want)
	}
	s.AwaitLog("limits the link's session expiry")
	s.AwaitLog("has forgotten the link's session")

	awaitUp(t, s.Broker)
	s.Restart()
	equal(t, awaitUp(t, s.Broker).SessionsLost, 0)
}

func TestStateShowsOnBothSidesAndInEvents(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		s, remote := newSite(t, d, "state_topic: t/online, "+bothWays), harness.Start(t, "")
		s.awaitError("disconnected", "")
		here, there := at(t, s.Broker), at(t, remote)
		near, far := here.watch(peer.Topic("t/online")), there.watch(peer.Topic("t/online"))
		events := here.watch(peer.Topic("$SYS/events/link/+"))
		s.restore(remote)
		nextEvent(t, events, "link/up")
		s.cut()
		contains(t, nextEvent(t, events, "link/down").Reason, "closed the connection")
		there.awaitRetained("t/online", "0")
		s.restore(remote)
		states := []peer.Message{say("", "0"), say("", "1"), say("", "0"), say("", "1"), say("", "0")}
		near.Expect(t, states[:4]...)
		s.Stop()
		far.Expect(t, slices.Delete(states, 0, 1)...)
		equal(t, there.retained("t/online"), "0")
	})
}

func TestSharedSubscriptionDividesTheRemotesMessages(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		const keys = "in: [{remote: '$share/g/job/#', local: 'work/#'}]"
		a, remote := linked(t, d, keys)
		b := newSite(t, d, keys)
		b.restore(remote)
		near := at(t, a.Broker).watch(peer.Topic("work/#"))
		at(t, remote).publish(peer.Numbered(peer.Topic("job/x"), 0, 20)...)
		equal(t, near.Take(t).To.Name, "work/x")
		harness.Eventually(t, "each has its part", func() bool {
			x, y := statuses(t, a.Broker)[0].Received, statuses(t, b.Broker)[0].Received
			return x > 0 && y > 0 && x+y == 20
		})
	})
}
