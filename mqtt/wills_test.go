package mqtt_test

import (
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/purge"
)

const maxBlockedWills = 16

func TestWillIsPublishedUnlessTheClientLeavesNormally(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("w", 1|retainAsPublished)
		h := hello{will: &message{topic: "w", payload: "x", qos: 1, retain: true, properties: user("k", "v") + messageExpiry(9) + willDelay(60)}}
		r.connect(h).leave()
		watcher.expectQuiet()
		for _, last := range []string{"", "\xe0\x01\x04", "\xe0\x02\x80\x00", "\x00\x00"} {
			c := r.connect(h)
			time.Sleep(20 * time.Second)
			c.send(last)
			c.drop()
			expectEqual(r, "properties", watcher.expect("w=x q1 retain").Properties,
				packets.Properties{User: []packets.UserProperty{{Key: "k", Val: "v"}}, MessageExpiryInterval: 9})
		}
	})
}

func TestGoodbyeThatTheNextConnectionOvertookStillCounts(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("#", 0)
		old := r.connect(hello{id: "c", will: &message{topic: "will"}})
		next := r.try(hello{id: "c"})
		time.Sleep(10 * time.Millisecond)
		old.send(old.encode(message{topic: "last"}), goodbye)
		next.expect("CONNACK 00")
		watcher.expect("last=")
		watcher.expectQuiet()
	})
}

// A resetConn takes one write, as if the peer had then sent its last bytes and closed.
type resetConn struct {
	net.Conn
	written bool
}

func (c *resetConn) Write(p []byte) (int, error) {
	if c.written {
		return 0, &net.OpError{Op: "write", Err: syscall.EPIPE}
	}
	c.written = true
	return c.Conn.Write(p)
}

func TestGoodbyeThatIsReadAfterAFailedWriteStillCounts(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("#", 0)
		r.wrap = func(conn net.Conn) net.Conn { return &resetConn{Conn: conn} }
		c := r.connect(hello{will: &message{topic: "will"}})
		c.send(pingreq)
		synctest.Wait()
		c.leave()
		watcher.expectQuiet()
	})
}

func delayedWill(expiry uint32) hello {
	return hello{id: "c", resume: true, properties: sessionExpiry(expiry), will: &message{topic: "$queue/wills", qos: 1, properties: willDelay(30)}}
}

func (r *rig) expectWills(n int64) {
	r.Helper()
	r.publish(message{topic: "$queue/wills", qos: 1, properties: messageExpiry(0)}, "")
	s := r.stats("wills")
	_, err := purge.Queue(r.Context(), r.broker, "wills", purge.Options{})
	r.check(err)
	expectEqual(r, "wills", s.Ready-1, n)
}

func TestWillWaitsForItsDelayOrTheEndOfTheSession(t *testing.T) {
	for expiry, wait := range map[uint32]time.Duration{3600: 30 * time.Second, 20: 20 * time.Second} {
		run(t, func(r *rig) {
			r.connect(delayedWill(expiry)).drop()
			time.Sleep(10 * time.Second)
			r.crash()
			time.Sleep(wait - 11*time.Second)
			r.expectWills(0)
			time.Sleep(2 * time.Second)
			r.expectWills(1)
			r.crash()
			r.expectWills(0)
		})
	}
}

func TestResumingCallsOffADelayedWillAndACleanStartSendsIt(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(delayedWill(3600)).drop()
		r.resume(stored("c")).drop()
		time.Sleep(time.Minute)
		r.expectWills(0)
		r.resume(delayedWill(3600))
		r.connect(hello{id: "c"})
		r.expectWills(1)
	})
}

func TestWillOfAConnectionOutlivesTheBroker(t *testing.T) {
	for _, interrupt := range []func(*rig){(*rig).restart, (*rig).crash} {
		run(t, func(r *rig) {
			r.connect(hello{level: 4, will: &message{topic: "$queue/wills", qos: 1}})
			time.Sleep(time.Second)
			interrupt(r)
			r.expectWills(1)
		})
	}
}

func TestWillOutlastsALackOfConnections(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("w", 0)
		c := r.connect(hello{id: "c", properties: sessionExpiry(60), will: &message{topic: "w", properties: willDelay(5)}})
		c.drop()
		last := r.connect(hello{})
		time.Sleep(10 * time.Second)
		last.leave()
		watcher.expect("w=")
	}, func(r *rig) { r.settings.Limits.Connections = 2 })
}

func TestBlockedWillWaitsForRoom(t *testing.T) {
	run(t, func(r *rig) {
		r.publish(message{topic: "$queue/small"}, "first")
		r.connect(hello{will: &message{topic: "$queue/small", payload: "will"}}).drop()
		r.subscriber("$queue/small", 0).expect("$queue/small=first", "$queue/small=will")
	}, capacity("block"))
}

func TestBlockedWillWaitsOnWhenItsClientIsBack(t *testing.T) {
	for _, resume := range []bool{false, true} {
		run(t, func(r *rig) {
			r.publish(message{topic: "$queue/small", qos: 1}, "first")
			h := hello{id: "c", resume: resume, properties: sessionExpiry(60), will: &message{topic: "$queue/small", payload: "will", qos: 1}}
			for range 2 {
				c := r.try(h)
				c.next()
				c.drop()
			}
			h.will = nil
			r.try(h).next()
			time.Sleep(time.Second)
			r.crash()
			c := r.subscriber("$queue/small", 0)
			c.expect("$queue/small=first", "$queue/small=will", "$queue/small=will")
			time.Sleep(time.Minute)
			c.expectQuiet()
		}, capacity("block"))
	}
}

func TestBlockedWillsBeyondSixteenOfAClientAreDeadStored(t *testing.T) {
	run(t, func(r *rig) {
		r.publish(message{topic: "$queue/small", qos: 1}, "first")
		for range maxBlockedWills + 3 {
			r.connect(hello{id: "c", will: &message{topic: "$queue/small", payload: "will", qos: 1}}).drop()
		}
		r.connect(hello{id: "c"})
		expectEqual(r, "dead letters", r.stats("dead").Ready, 3)
		c := r.subscriber("$queue/small", 0)
		time.Sleep(time.Minute)
		c.expect("$queue/small=first")
		for range maxBlockedWills {
			c.expect("$queue/small=will")
		}
		c.expectQuiet()
	}, capacity("block"))
}

func TestLargeAndBlockedWillsStayWithinAnEighthOfTheMemory(t *testing.T) {
	run(t, func(r *rig) {
		used := func() int64 { synctest.Wait(); return r.broker.Usage().Memory.Used }
		large := hello{will: &message{topic: "w", payload: strings.Repeat("x", 8000)}}
		c := r.connect(large)
		expectEqual(r, "the will counts as memory", used() > 8000, true)
		r.try(large).expect("CONNACK 97", "closed")
		c.leave()
		r.connect(large).drop()
		expectEqual(r, "the memory is free again", used() < 4000, true)

		r.publish(message{topic: "$queue/small", qos: 1}, "first")
		const devices = 50
		for range devices {
			r.connect(hello{will: &message{topic: "$queue/small", payload: "will", qos: 1}}).drop()
		}
		synctest.Wait()
		letters := r.stats("dead").Ready
		expectEqual(r, "some wills are dead letters", letters > 0, true)
		c = r.subscriber("$queue/small", 0)
		c.expect("$queue/small=first")
		for range devices - letters {
			c.expect("$queue/small=will")
		}
	}, capacity("block"), func(r *rig) { r.settings.Limits.Memory = 128 << 10 })
}

func TestWillThatWouldBeRefusedIsRefusedAtConnect(t *testing.T) {
	run(t, func(r *rig) {
		present := r.connect(as("ann", hello{id: "c"}))
		for will, want := range map[message]string{
			{topic: "secret"}:                   "CONNACK 87",
			{topic: "$SYS/x"}:                   "CONNACK 87",
			{topic: "$share/g/t"}:               "CONNACK 90",
			{topic: "$queue/mqtt:c"}:            "CONNACK 90",
			{topic: "a\x01"}:                    "CONNACK 90",
			{topic: strings.Repeat("a/", 5000)}: "CONNACK 95",
			{topic: "open", properties: "\x08" + field("secret")}: "CONNACK 87",
		} {
			r.try(as("ann", hello{id: "c", will: &will})).expect(want, "closed")
		}
		r.try(as("ann", hello{level: 4, id: "c", will: &message{topic: "secret"}})).expect("CONNACK 05", "closed")
		present.expectQuiet()
	}, policy{{"ann", core.ActionPublish, "secret"}, {"ann", core.ActionSubscribe, "secret"}}.install)
}
