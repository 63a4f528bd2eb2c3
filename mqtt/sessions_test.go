package mqtt_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/purge"
)

func TestStoredSessionKeepsItsSubscriptionsAndAllButQoS0(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		c.subscribe("t", 1, identifier(5))
		c.subscribe("dropped", 1)
		c.unsubscribe("dropped")
		c.expect("UNSUBACK 00")
		r.crash()
		r.publish(message{topic: "t"}, "0")
		r.publish(message{topic: "dropped", qos: 1}, "0")
		r.publish(message{topic: "t", qos: 1}, "1", "2")
		c = r.resume(stored("c"))
		expectEqual(r, "identifiers", c.expect("t=1 q1", "t=2 q1").Properties.SubscriptionIdentifier, []int{5})
		c.expectQuiet()
	})
}

func TestUnackedMessagesAreSentAgainUnderTheirIdentifiers(t *testing.T) {
	eachInterruption(t, func(r *rig, interrupt func(*client)) {
		c := r.connect(stored("c"))
		c.subscribe("t", 1)
		r.publish(message{topic: "t", qos: 1}, "1", "2", "3")
		first, second, third := c.next(), c.next(), c.next()
		c.ack(packets.Puback, second.PacketID)
		time.Sleep(time.Second)
		interrupt(c)
		c = r.resume(stored("c"))
		for _, sent := range []packets.Packet{first, third} {
			again := c.next()
			expectEqual(r, "message", string(again.Payload), string(sent.Payload))
			expectEqual(r, "id", again.PacketID, sent.PacketID)
			expectEqual(r, "DUP", again.FixedHeader.Dup, true)
		}
		r.publish(message{topic: "t", qos: 1}, "4")
		c.expect("t=4 q1")
		c.expectQuiet()
	})
}

func TestCrashMakesNoDuplicateOfWhatWaitsForAnAbsentClient(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		c.subscribe("t", 1)
		c.leave()
		r.publish(message{topic: "t", qos: 1}, "1")
		time.Sleep(time.Second)
		r.crash()
		expectEqual(r, "DUP", r.resume(stored("c")).next().FixedHeader.Dup, false)
	})
}

func TestMessageKeepsItsIdentifierWhenTheUsualOneWasTaken(t *testing.T) {
	run(t, func(r *rig) {
		publish := func() *core.Message {
			m := core.NewMessage(core.TopicAddress("t"), nil)
			m.Guarantee = core.AtLeastOnce
			r.check(r.broker.Publish(r.Context(), core.ClientInfo{}, m))
			return m
		}
		c := r.connect(stored("c"))
		c.subscribe("t", 1)
		filler := r.subscriber("filler", noLocal)
		first := publish()
		filler.send(strings.Repeat(c.encode(message{topic: "filler"}), math.MaxUint16-1)) // each takes an id
		filler.expectQuiet()
		expectEqual(r, "the distance of their ids", publish().ID-first.ID, math.MaxUint16)
		taken, moved := c.next().PacketID, c.next().PacketID
		c.ack(packets.Puback, taken)
		time.Sleep(time.Second)
		r.crash()
		expectEqual(r, "id", r.resume(stored("c")).next().PacketID, moved)
	})
}

func TestInboundQoS2CountsOnce(t *testing.T) {
	eachInterruption(t, func(r *rig, interrupt func(*client)) {
		m := message{topic: "$queue/q", qos: 2, id: 7}
		c := r.connect(stored("c"))
		c.publish(m)
		c.expect("PUBREC 00")
		interrupt(c)

		c, m.dup = r.resume(stored("c")), true
		c.publish(m)
		c.ack(packets.Pubrel, 7)
		c.expect("PUBREC 00", "PUBCOMP 00")
		interrupt(c)
		expectEqual(r, "messages", r.stats("q").Ready, 1)

		c = r.resume(stored("c"))
		c.publish(m)
		c.expect("PUBREC 00")
		expectEqual(r, "messages once the id is used anew", r.stats("q").Ready, 2)
	})
}

func TestOutboundQoS2GoesOnFromWhereItStopped(t *testing.T) {
	for filter, topic := range map[string]string{"t": "t", "$share/g/t": "t", "$queue/q": "$queue/q"} {
		t.Run(filter, func(t *testing.T) {
			eachInterruption(t, func(r *rig, interrupt func(*client)) {
				c := r.connect(stored("c"))
				c.subscribe(filter, 2)
				r.publish(message{topic: topic, qos: 2, properties: messageExpiry(1)}, "x")
				id := c.expect(topic + "=x q2").PacketID
				time.Sleep(2 * time.Second)
				_, err := purge.Queue(r.Context(), r.broker, "mqtt:c", purge.Options{})
				r.check(err)
				interrupt(c)

				c = r.resume(stored("c"))
				expectEqual(r, "id", c.expect(topic+"=x q2 dup").PacketID, id)
				c.ack(packets.Pubrec, id)
				c.expect("PUBREL 00")
				interrupt(c)

				c = r.resume(stored("c"))
				expectEqual(r, "id", c.expect("PUBREL 00").PacketID, id)
				c.ack(packets.Pubcomp, id)
				time.Sleep(time.Second)
				interrupt(c)
				r.resume(stored("c")).expectQuiet()
			})
		})
	}
}

func TestSessionThatCannotBeResumedWholeIsLeftAsItIs(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		for _, filter := range []string{"$share/a/t", "$share/b/t"} {
			c.subscribe(filter, 1)
		}
		c.leave()
		r.publish(message{topic: "t", qos: 1}, "x")
		r.settings.Limits.Subscriptions = 1
		r.restart()
		r.try(stored("c")).expect("CONNACK 97", "closed")
		r.settings.Limits.Subscriptions = 2
		r.restart()
		r.resume(stored("c")).expect("t=x q1", "t=x q1")
	})
}

func TestRefusedQoS2IsNotSentAgain(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		c.subscribe("t", 2)
		r.publish(message{topic: "t", qos: 2}, "x")
		c.ack(packets.Pubrec, c.next().PacketID, 0x80)
		c.expectQuiet()
		r.restart()
		r.resume(stored("c")).expectQuiet()
	})
}

func TestCleanStartDiscardsTheSessionForGood(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(stored("c")).subscribe("t", 1)
		r.publish(message{topic: "t", qos: 1}, "x")
		r.connect(hello{id: "c"}).expectQuiet()
		r.crash()
		r.connect(stored("c")).expectQuiet()
	})
}

func TestTakeoverEndsTheOlderConnection(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("state", 0)
		old := r.connect(hello{id: "c", will: &message{topic: "state", payload: "offline"}})
		r.connect(hello{id: "c", resume: true}).publish(message{topic: "state", payload: "online"})
		old.expect("DISCONNECT 8e", "closed")
		watcher.expect("state=offline", "state=online")
	})
}

func TestOfManyRivalsOneKeepsTheSession(t *testing.T) {
	run(t, func(r *rig) {
		for range 10 {
			r.try(stored("c"))
		}
		time.Sleep(5 * time.Second)
		expectEqual(r, "clients", len(r.broker.Operator().Clients()), 1)
		expectEqual(r, "consumers", r.stats("mqtt:c").Consumers, 1)
	})
}

func TestSessionExpiresOnTime(t *testing.T) {
	for name, interrupt := range interruptions {
		if name == "takeover" {
			continue
		}
		run(t, func(r *rig) {
			c := r.connect(hello{id: "c", properties: sessionExpiry(60)})
			time.Sleep(90 * time.Second)
			interrupt(r, c)
			time.Sleep(30 * time.Second)
			r.restart()
			time.Sleep(29 * time.Second)
			r.expectQueue("mqtt:c", true)
			time.Sleep(2 * time.Second)
			r.expectQueue("mqtt:c", false)
		})
	}
}

func TestSessionExpiresWhileTheBrokerIsDown(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(stored("c"))
		r.connect(hello{level: 4, id: "endless", resume: true})
		r.stop()
		time.Sleep(time.Hour)
		r.start()
		r.connect(stored("c"))
		r.resume(stored("endless"))
	})
}

func TestResumingStopsTheClockAndMayShortenTheSession(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(hello{id: "c", properties: sessionExpiry(10)}).leave()
		c := r.resume(hello{id: "c", resume: true})
		time.Sleep(20 * time.Second)
		r.expectQueue("mqtt:c", true)
		c.leave()
		r.expectQueue("mqtt:c", false)
	})
}

func TestDisconnectMayChangeTheExpiry(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(stored("c")).send(packet(0xe0, "\x00", sized(sessionExpiry(5))))
		r.expectQueue("mqtt:c", true)
		time.Sleep(6 * time.Second)
		r.expectQueue("mqtt:c", false)
	})
}

func TestSessionExpiryOptionEndsMQTT311Sessions(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(hello{level: 4, id: "c", resume: true}).leave()
		time.Sleep(59 * time.Second)
		r.expectQueue("mqtt:c", true)
		time.Sleep(2 * time.Second)
		r.expectQueue("mqtt:c", false)
	}, func(r *rig) { r.options.SessionExpiry = time.Minute })
}

func TestSessionMayBecomeEndless(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(stored("c")).leave()
		r.resume(hello{level: 4, id: "c", resume: true}).leave()
		time.Sleep(2 * time.Hour)
		r.expectQueue("mqtt:c", true)
	})
}
