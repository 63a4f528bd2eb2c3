package mqtt_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mqtt/internal/codec"
)

func TestDeliveryHasTheLowerOfTheTwoQoS(t *testing.T) {
	run(t, func(r *rig) {
		for _, h := range []hello{{level: 3, id: "a"}, {level: 4}, {}, stored("b")} {
			for granted := range byte(3) {
				c := r.connect(h)
				c.subscribe("t", granted)
				for sent := range byte(3) {
					r.publish(message{topic: "t", qos: sent}, "x")
					c.expect([]string{"t=x", "t=x q1", "t=x q2"}[min(sent, granted)])
				}
				c.send(packet(0xe0, strings.Repeat("\x00"+sized(sessionExpiry(0)), int(bit(h.resume, 1)))))
				c.expect("closed")
			}
		}
	})
}

func TestPropertiesArriveUnaltered(t *testing.T) {
	run(t, func(r *rig) {
		c, old := r.subscriber("t", 0), r.connect(hello{level: 4})
		old.subscribe("t", 0)
		properties := user("b", "1") + "\x01\x01\x03" + field("text/plain") + user("a", "") + "\x08" + field("$queue/replies") + "\x09" + field("\x00\xff") + user("b", "\ufeff2")
		r.publish(message{topic: "t", properties: properties}, "x")
		expectEqual(r, "properties", c.expect("t=x").Properties, packets.Properties{
			PayloadFormat: 1, PayloadFormatFlag: true, ContentType: "text/plain", ResponseTopic: "$queue/replies", CorrelationData: []byte{0, 0xff},
			User: []packets.UserProperty{{Key: "b", Val: "1"}, {Key: "a"}, {Key: "b", Val: "\ufeff2"}},
		})
		old.expect("t=x")
	})
}

func TestBlankPropertiesArriveAsSentAfterARestartToo(t *testing.T) {
	run(t, func(r *rig) {
		all := []string{"", "\x01\x00", "\x03" + field(""), "\x09" + field(""), "\x01\x00\x03" + field("") + "\x09" + field("")}
		for _, properties := range all {
			r.publish(message{topic: "$queue/q", qos: 1, properties: properties}, "x")
		}
		r.restart()
		var got []string
		for m, err := range r.broker.Operator().Browse(r.Context(), "q", 0) {
			r.check(err)
			got = append(got, string(codec.AppendProperties(nil, m, m.To, 0)))
		}
		expectEqual(r, "properties", got, all)
	})
}

func TestPublishToASharedSubscriptionsNameIsRefused(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(hello{})
		c.publish(message{topic: "$share/g/t", qos: 1, id: 1})
		c.expect("PUBACK 90")
	})
}

func TestOverlappingSubscriptionsGiveOneCopyWithAllIdentifiers(t *testing.T) {
	run(t, func(r *rig) {
		for _, h := range []hello{{}, stored("c")} {
			c := r.connect(h)
			identifiers := func(want string) []int {
				r.publish(message{topic: "a/b", qos: 1}, "x")
				return slices.Sorted(slices.Values(c.expect(want).Properties.SubscriptionIdentifier))
			}
			c.subscribe("a/#", 0, identifier(1))
			c.subscribe("a/+", 1, identifier(2))
			c.subscribe("+/b", 0)
			expectEqual(r, "at first", identifiers("a/b=x q1"), []int{1, 2})
			c.subscribe("a/+", 0)
			expectEqual(r, "once one is replaced", identifiers("a/b=x"), []int{1})
			c.unsubscribe("a/#")
			c.expect("UNSUBACK 00")
			expectEqual(r, "once the other is gone", identifiers("a/b=x"), nil)
			c.expectQuiet()
		}
	})
}

func TestEachFilterGetsItsOwnCode(t *testing.T) {
	run(t, func(r *rig) {
		filters := field("a") + "\x02" + field("$queue/#") + "\x00" + field("$share/g") + "\x00" + field("$share/+/a") + "\x00" + field("b") + "\x01" + field("c") + "\x00"
		c := r.connect(hello{})
		c.send(packet(0x82, u16(7), sized(), filters))
		expectEqual(r, "id", c.expect("SUBACK 02 8f 8f 8f 01 97").PacketID, 7)
		c.send(packet(0xa2, u16(8), sized(), field("c"), field("a"), field("+")))
		expectEqual(r, "id", c.expect("UNSUBACK 11 00 11").PacketID, 8)
		r.publish(message{topic: "a"}, "x")
		c.expectQuiet()

		old := r.connect(hello{level: 4})
		old.send(packet(0x82, u16(7), filters))
		old.expect("SUBACK 02 80 80 80 01 80")
		old.unsubscribe("a")
		old.expect("UNSUBACK")
	}, func(r *rig) { r.settings.Limits.Subscriptions = 2 })
}

func TestRetainedMessagesFollowTheSubscriptionsOptions(t *testing.T) {
	run(t, func(r *rig) {
		retained := message{topic: "t", retain: true}
		r.publish(retained, "old", "kept")
		r.publish(message{topic: "t"}, "passing")
		r.restart()

		c := r.subscriber("t", retainIfNew)
		c.expect("t=kept retain")
		c.subscribe("t", retainIfNew)
		c.subscribe("t", retainNever)
		c.subscribe("t", 0)
		c.expect("t=kept retain")
		asPublished := r.subscriber("t", retainNever|retainAsPublished)
		r.publish(retained, "new", "")
		c.expect("t=new", "t=")
		asPublished.expect("t=new retain", "t= retain")
		r.subscriber("t", 0).expectQuiet()
	})
}

func TestExpiryIsCountedDown(t *testing.T) {
	run(t, func(r *rig) {
		absent := r.connect(stored("c"))
		absent.subscribe("t", 1)
		absent.leave()
		r.publish(message{topic: "t", qos: 1, properties: messageExpiry(60)}, "long")
		r.publish(message{topic: "t", qos: 1, retain: true, properties: messageExpiry(10)}, "short")
		time.Sleep(5 * time.Second)
		expectEqual(r, "seconds left", r.subscriber("t", 0).expect("t=short retain").Properties.MessageExpiryInterval, 5)
		r.restart()
		time.Sleep(6 * time.Second)
		r.subscriber("t", 0).expectQuiet()
		back := r.resume(stored("c"))
		expectEqual(r, "seconds left", back.expect("t=long q1").Properties.MessageExpiryInterval, 49)
		back.expectQuiet()
	})
}

func TestNoLocalAndBridgesGetNoEchoes(t *testing.T) {
	run(t, func(r *rig) {
		for level, options := range map[byte]byte{5: noLocal | retainAsPublished, 0x84: 0, 0x83: 0} {
			c, topic := r.connect(hello{level: level, id: "bridge"}), strconv.Itoa(int(level))
			c.subscribe(topic, options)
			c.publish(message{topic: topic, payload: "own"})
			c.expectQuiet()
			r.publish(message{topic: topic, retain: true}, "foreign")
			c.expect(topic + "=foreign retain")
		}
	})
}

func TestTopicAliasesWorkBothWays(t *testing.T) {
	run(t, func(r *rig) {
		plain, c := r.subscriber("#", 0), r.connect(hello{properties: "\x22" + u16(1)})
		c.subscribe("#", 0)
		for _, m := range []message{
			{topic: "a", properties: alias(256)}, {topic: "b"}, {properties: alias(256)},
			{topic: "b", properties: alias(256)}, {topic: "a"}, {properties: alias(256)},
		} {
			c.publish(m)
		}
		plain.expect("a=", "b=", "a=", "b=", "a=", "b=")
		for i, want := range []string{"a=", "b=", "=", "b=", "=", "b="} {
			expectEqual(r, "alias", c.expect(want).Properties.TopicAlias, uint16(1-i%2))
		}
	})
}

func TestMessageAboveTheClientsMaximumPacketSizeIsPassedOver(t *testing.T) {
	run(t, func(r *rig) {
		h := stored("c")
		h.properties += maximumPacket(30) + receiveMaximum(1) + "\x22" + u16(1)
		c := r.connect(h)
		c.subscribe("t", 1)
		fits := strings.Repeat("x", 22)
		r.publish(message{topic: "t", qos: 1}, fits+"x", fits, "small")
		c.ack(packets.Puback, c.expect("t="+fits+" q1").PacketID)
		c.expect("t=small q1")
		expectEqual(r, "dead", r.stats("mqtt:c").Dead, 1)
	})
}

func TestTopicThatWouldDisconnectClientsIsNotDelivered(t *testing.T) {
	run(t, func(r *rig) {
		c := r.subscriber("#", 0)
		for _, topic := range []string{"a\nb", "a\uffff", "é\ufffd"} {
			r.check(r.broker.Publish(r.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress(topic), nil)))
		}
		c.expect("é\ufffd=")
	})
}

func TestReceiveMaximumHoldsUntilPubcomp(t *testing.T) {
	run(t, func(r *rig) {
		for _, h := range []hello{{}, stored("c")} {
			h.properties += receiveMaximum(2)
			c := r.connect(h)
			c.subscribe("t", 2)
			r.publish(message{topic: "t", qos: 2}, "1")
			r.publish(message{topic: "t", qos: 1}, "2", "3", "4")
			first, second := c.expect("t=1 q2").PacketID, c.expect("t=2 q1").PacketID
			c.ack(packets.Pubrec, first)
			c.expect("PUBREL 00")
			c.expectQuiet()
			c.ack(packets.Pubcomp, first)
			c.expect("t=3 q1")
			c.ack(packets.Pubcomp, first)
			c.expectQuiet()
			c.ack(packets.Puback, second)
			c.expect("t=4 q1")
		}
	})
}

func TestMaxInflightBoundsAClientThatNamesNoMaximum(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(hello{level: 4})
		c.subscribe("t", 1)
		r.publish(message{topic: "t", qos: 1}, "1", "2")
		c.expect("t=1 q1")
		c.expectQuiet()
	}, func(r *rig) { r.options.MaxInflight = 1 })
}

func TestClientAboveOurReceiveMaximumIsDisconnected(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(hello{})
		for id := range uint16(2) {
			c.publish(message{topic: "t", qos: 2, id: id + 1})
			c.expect("PUBREC 00")
		}
		c.ack(packets.Pubrel, 1)
		c.publish(message{topic: "t", qos: 2, id: 3})
		c.publish(message{topic: "t", qos: 1, id: 4})
		c.expect("PUBCOMP 00", "PUBREC 00", "DISCONNECT 93")
	}, func(r *rig) { r.options.ReceiveMaximum = 2 })
}

func TestAcksOutOfTurn(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(hello{})
		c.ack(packets.Puback, 9)
		c.ack(packets.Pubcomp, 9)
		c.ack(packets.Pubrec, 9)
		c.ack(packets.Pubrel, 9)
		c.expect("PUBREL 92", "PUBCOMP 92")
		for kind, qos := range map[byte]byte{packets.Puback: 2, packets.Pubcomp: 2, packets.Pubrec: 1} {
			c = r.subscriber("t", qos)
			r.publish(message{topic: "t", qos: 2}, "x")
			c.ack(kind, c.next().PacketID)
			c.expect("DISCONNECT 82")
		}
	})
}

func TestQueueKeepsMessagesAndDealsThemOut(t *testing.T) {
	run(t, func(r *rig) {
		work := message{topic: "$queue/work", qos: 1}
		r.publish(work, "1")
		a := r.subscriber("$queue/work", 1)
		a.expect("$queue/work=1 q1")
		b := r.subscriber("$queue/work", 1)
		a.drop()
		b.ack(packets.Puback, b.expect("$queue/work=1 q1 dup").PacketID)
		r.publish(work, "2")
		id := b.expect("$queue/work=2 q1").PacketID
		b.unsubscribe("$queue/work")
		b.expect("UNSUBACK 00")
		b.ack(packets.Puback, id, 0x80)
		r.publish(work, "3")
		b.expectQuiet()
		s := r.stats("work")
		expectEqual(r, "acked, dead, ready", []int64{s.Acked, s.Dead, s.Ready}, []int64{1, 1, 1})
		letter := r.subscriber("$queue/dead", 0).expect("$queue/dead=2")
		if headers := fmt.Sprint(letter.Properties.User); !strings.Contains(headers, "reason code 0x80") {
			r.Fatal(headers)
		}
	})
}

func capacity(whenFull core.Overflow) func(*rig) {
	return func(r *rig) {
		r.settings.Queues = []core.Rule{{Match: "small", MaxMessages: new(int64(1)), WhenFull: &whenFull}}
	}
}

func TestRefusalReachesEachClientInItsOwnTerms(t *testing.T) {
	run(t, func(r *rig) {
		m := message{topic: "$queue/small", qos: 1, id: 1}
		r.publish(m, "fills it")
		c := r.connect(stored("c"))
		c.publish(m)
		if why := c.expect("PUBACK 97").Properties.ReasonString; !strings.Contains(why, "max_messages") {
			r.Fatalf("the reason is %q", why)
		}
		c.publish(message{topic: m.topic, qos: 2, id: 1})
		c.publish(message{topic: "other", qos: 2, id: 1})
		c.publish(message{topic: "other", qos: 1, id: 2, payload: strings.Repeat("x", 1001)})
		c.publish(message{topic: "other", qos: 1, id: 3, properties: strings.Repeat(user("", ""), 1001)})
		c.publish(message{topic: "$queue/mqtt:c", qos: 1, id: 4})
		c.publish(message{topic: "$SYS/broker/version", qos: 1, id: 5})
		c.publish(message{topic: m.topic})
		c.expect("PUBREC 97", "PUBREC 00", "PUBACK 97", "PUBACK 97", "PUBACK 90", "PUBACK 87", "DISCONNECT 97", "closed")

		terse := r.connect(hello{properties: "\x17\x00"})
		terse.publish(m)
		expectEqual(r, "a reason that was not wanted", terse.expect("PUBACK 97").Properties.ReasonString, "")

		old := r.connect(hello{level: 4})
		old.send(old.encode(message{topic: "$queue/other", qos: 1, id: 1}), old.encode(m))
		old.expect("PUBACK 00", "closed")
	}, capacity(core.Reject), func(r *rig) { r.settings.Limits.MessageSize = 1000 })
}

func TestBlockedPublisherGoesOnPingingSubscribingAndAcking(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		for i := range uint16(3) {
			c.publish(message{topic: "$queue/small", payload: strconv.Itoa(int(i)), qos: 2, id: i + 1})
		}
		c.publish(message{topic: "$queue/small", payload: "2", qos: 2, id: 3, dup: true})
		c.expect("PUBREC 00")
		c.expectQuiet()
		c.subscribe("$queue/small", 2)
		var accepted []uint16
		for delivered, released := 0, 0; released < 3 || len(accepted) < 2; {
			switch p := c.next(); p.FixedHeader.Type {
			case packets.Publish:
				expectEqual(r, "delivery", describe(p), fmt.Sprintf("$queue/small=%d q2", delivered))
				delivered++
				c.ack(packets.Pubrec, p.PacketID)
			case packets.Pubrel:
				c.ack(packets.Pubcomp, p.PacketID)
				released++
			default:
				expectEqual(r, "answer", describe(p), "PUBREC 00")
				accepted = append(accepted, p.PacketID)
			}
		}
		expectEqual(r, "accepted", accepted, []uint16{2, 3})
		c.expectQuiet()
	}, capacity(core.Block))
}

func TestBlockTimeoutRefuses(t *testing.T) {
	run(t, func(r *rig) {
		m := message{topic: "$queue/small", qos: 1, id: 1}
		r.publish(m, "fills it")
		c, old := r.connect(hello{}), r.connect(hello{level: 4})
		c.publish(m)
		old.publish(m)
		time.Sleep(time.Minute)
		c.expect("PUBACK 97")
		old.expect("closed")
	}, capacity(core.Block), func(r *rig) { r.settings.Limits.BlockTimeout = time.Minute })
}

func TestGoodbyeLosesNoBlockedPublish(t *testing.T) {
	run(t, func(r *rig) {
		r.publish(message{topic: "$queue/small"}, "1", "2", "3")
		r.subscriber("$queue/small", 0).expect("$queue/small=1", "$queue/small=2", "$queue/small=3")
	}, capacity(core.Block))
}

func TestControlPacketsSurviveAFullBuffer(t *testing.T) {
	run(t, func(r *rig) {
		c, flood := r.subscriber("t", 0), r.connect(hello{})
		large := flood.encode(message{topic: "t", payload: strings.Repeat("x", 4<<10)})
		for r.broker.Operator().Clients()[0].Dropped+r.broker.Operator().Clients()[1].Dropped == 0 {
			flood.send(strings.Repeat(large, 100))
		}
		c.unsubscribe("t")
		c.send(pingreq)
		var answers []string
		for len(answers) < 2 {
			if p := c.next(); p.FixedHeader.Type != packets.Publish {
				answers = append(answers, describe(p))
			}
		}
		expectEqual(r, "answers", slices.Sorted(slices.Values(answers)), []string{"PINGRESP", "UNSUBACK 00"})
	})
}
