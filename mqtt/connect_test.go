package mqtt_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

func expectEqual[T any](r *rig, what string, got, want T) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestBadConnectGetsTheAnswerOfItsVersion(t *testing.T) {
	connect := func(name string, level, flags byte, rest ...string) string {
		return packet(0x10, field(name), u8(level), u8(flags), u16(0), strings.Join(rest, ""))
	}
	v5 := func(properties ...string) string { return connect("MQTT", 5, 2, sized(properties...), field("c")) }
	will := func(topic string, properties ...string) string {
		return connect("MQTT", 5, 6, sized(), field("c"), sized(properties...), field(topic), field(""))
	}
	run(t, func(r *rig) {
		for name, c := range map[string]struct {
			level        byte
			sent, answer string
		}{
			"HTTP":                         {4, "G", "closed"},
			"PINGREQ first":                {4, pingreq, "closed"},
			"header flags":                 {4, "\x11\x00", "closed"},
			"a claimed 200 MB":             {4, "\x10\xff\xff\xff\x60", "closed"},
			"another protocol":             {4, connect("AMQP", 4, 2, field("c")), "closed"},
			"level 2":                      {4, connect("MQTT", 2, 2, field("c")), "CONNACK 01"},
			"3.1's name at level 4":        {4, connect("MQIsdp", 4, 2, field("c")), "CONNACK 01"},
			"level 6":                      {5, connect("MQTT", 6, 2, sized(), field("c")), "CONNACK 84"},
			"3.1 with no id":               {3, connect("MQIsdp", 3, 2, field("")), "CONNACK 02"},
			"3.1.1 stored with no id":      {4, connect("MQTT", 4, 0, field("")), "CONNACK 02"},
			"3.1.1 reserved flag":          {4, connect("MQTT", 4, 3, field("c")), "closed"},
			"3.1.1 password alone":         {4, connect("MQTT", 4, 0x42, field("c"), field("p")), "closed"},
			"3.1.1 missing user":           {4, connect("MQTT", 4, 0x82, field("c")), "closed"},
			"reserved flag":                {5, connect("MQTT", 5, 3, sized(), field("c")), "CONNACK 81"},
			"will QoS with no will":        {5, connect("MQTT", 5, 0x0a, sized(), field("c")), "CONNACK 81"},
			"will retain with no will":     {5, connect("MQTT", 5, 0x22, sized(), field("c")), "CONNACK 81"},
			"will QoS 3":                   {5, connect("MQTT", 5, 0x1e, sized(), field("c"), sized(), field("t"), field("")), "CONNACK 81"},
			"bytes after the end":          {5, connect("MQTT", 5, 2, sized(), field("c"), "x"), "CONNACK 81"},
			"id with NUL":                  {5, connect("MQTT", 5, 2, sized(), field("c\x00")), "CONNACK 81"},
			"id with a surrogate":          {5, connect("MQTT", 5, 2, sized(), field("\xed\xa0\x80")), "CONNACK 81"},
			"id too long":                  {5, connect("MQTT", 5, 2, sized(), field(strings.Repeat("c", 1001))), "CONNACK 85"},
			"foreign property":             {5, v5(alias(1)), "CONNACK 81"},
			"property cut short":           {5, v5("\x11\x00"), "CONNACK 81"},
			"repeated property":            {5, v5(sessionExpiry(1), sessionExpiry(1)), "CONNACK 82"},
			"Receive Maximum 0":            {5, v5(receiveMaximum(0)), "CONNACK 82"},
			"Maximum Packet Size 0":        {5, v5(maximumPacket(0)), "CONNACK 82"},
			"Maximum Packet Size too low":  {5, v5(maximumPacket(6)), "CONNACK 95"},
			"Problem Information 2":        {5, v5("\x17\x02"), "CONNACK 82"},
			"authentication data alone":    {5, v5("\x16" + field("d")), "CONNACK 82"},
			"authentication method":        {5, v5("\x15" + field("GS2-KRB5")), "CONNACK 8c"},
			"wildcard in will":             {5, will("a/#"), "CONNACK 90"},
			"empty will topic":             {5, will(""), "CONNACK 82"},
			"wildcard in will's responses": {5, will("t", "\x08"+field("+")), "CONNACK 82"},
		} {
			r.Log(name)
			client := r.dial(c.level)
			client.send(c.sent)
			client.expect(c.answer, "closed")
		}
	})
}

func TestUnusualButValidConnectsAreAccepted(t *testing.T) {
	run(t, func(r *rig) {
		for level, sent := range map[byte]string{
			3: packet(0x10, field("MQIsdp"), "\x03\xc2", u16(0), field("longer than 23 bytes, and no credentials")),
			4: packet(0x10, field("MQTT"), "\x04\xc6", u16(0), field(""), field("empty/will"), field(""), field(""), field("")),
			5: packet(0x10, field("MQTT"), "\x05\x40", u16(0), sized(user("a", ""), user("a", ""), sessionExpiry(9)), field("a/+#: é"), field("\xff")),
		} {
			c := r.dial(level)
			c.send(sent, pingreq)
			c.expect("CONNACK 00", "PINGRESP")
		}
	})
}

func TestBitsThatMQTT31LeavesUnusedArePassedOver(t *testing.T) {
	run(t, func(r *rig) {
		c := r.dial(3)
		c.send(packet(0x1f, field("MQIsdp"), "\x03\x3b", u16(0), field("c")), pingreq)
		c.expect("CONNACK 00", "PINGRESP")
		c = r.dial(4)
		c.send(packet(0x12, field("MQTT"), "\x04\x02", u16(0), field("c")))
		c.expect("closed")
	})
}

func TestPacketsMayComeByteByByte(t *testing.T) {
	run(t, func(r *rig) {
		s, c := r.subscriber("t", 0), r.dial(5)
		payload := strings.Repeat("x", 200)
		for _, b := range []byte(c.connect(hello{level: 5}) + c.encode(message{topic: "t", payload: payload})) {
			c.send(u8(b))
		}
		s.expect("t=" + payload)
	})
}

func TestNothingAfterARefusedConnectCounts(t *testing.T) {
	run(t, func(r *rig) {
		s, c := r.subscriber("t", 0), r.dial(4)
		c.send(c.connect(hello{level: 4, resume: true}), c.encode(message{topic: "t"}))
		c.expect("CONNACK 02", "closed")
		s.expectQuiet()
	})
}

func TestAssignedClientIDNamesTheSession(t *testing.T) {
	run(t, func(r *rig) {
		first, second := r.try(stored("")).expect("CONNACK 00"), r.try(stored("")).expect("CONNACK 00")
		if first.Properties.AssignedClientID == second.Properties.AssignedClientID {
			r.Fatal("two clients got one id")
		}
		again := r.try(stored(first.Properties.AssignedClientID)).expect("CONNACK 00 present")
		expectEqual(r, "an id for a client that has one", again.Properties.AssignedClientID, "")
	})
}

func TestConnackStatesWhatTheServerHasLowered(t *testing.T) {
	run(t, func(r *rig) {
		want := packets.Properties{ReceiveMaximum: 7, TopicAliasMaximum: 256, MaximumPacketSize: 16<<20 + 321<<10}
		modest := hello{id: "modest", keepAlive: 60, properties: sessionExpiry(60)}
		expectEqual(r, "within the limits", r.try(modest).expect("CONNACK 00").Properties, want)

		want.ServerKeepAlive, want.ServerKeepAliveFlag, want.SessionExpiryInterval, want.SessionExpiryIntervalFlag = 60, true, 60, true
		for _, keepAlive := range []uint16{0, 61} {
			greedy := hello{id: "greedy", keepAlive: keepAlive, properties: sessionExpiry(61)}
			expectEqual(r, "beyond them", r.try(greedy).expect("CONNACK 00").Properties, want)
		}
	}, func(r *rig) {
		r.options.MaxKeepAlive, r.options.SessionExpiry, r.options.ReceiveMaximum = time.Minute, time.Minute, 7
	})
}

func TestSilenceEndsAConnectionAfterOneAndAHalfKeepAlives(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("gone", 0)
		c := r.connect(hello{keepAlive: 60, will: &message{topic: "gone"}})
		time.Sleep(89 * time.Second)
		c.expectQuiet()
		time.Sleep(96 * time.Second)
		c.expect("DISCONNECT 8d", "closed")
		watcher.expect("gone=")
	})
}

func TestServerKeepAliveBindsOnlyThoseWhoCanBeTold(t *testing.T) {
	run(t, func(r *rig) {
		told, untold := r.connect(hello{}), r.connect(hello{level: 4})
		time.Sleep(16 * time.Second)
		told.expect("DISCONNECT 8d")
		untold.expectQuiet()
	}, func(r *rig) { r.options.MaxKeepAlive = 10 * time.Second })
}

func TestLoginHasADeadline(t *testing.T) {
	run(t, func(r *rig) {
		c := r.dial(4)
		c.send("\x10\x20\x00")
		time.Sleep(r.settings.Limits.LoginTimeout)
		c.expect("closed")
	})
}

func TestAFullBrokerSaysSo(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(hello{})
		r.try(hello{}).expect("CONNACK 97", "closed")
		r.try(hello{level: 4}).expect("CONNACK 03", "closed")
	}, func(r *rig) { r.settings.Limits.Connections = 1 })
}

func TestServerSaysWhyItDisconnects(t *testing.T) {
	run(t, func(r *rig) {
		kicked := r.connect(hello{})
		_, _ = r.broker.Operator().Kick(t.Context(), r.broker.Operator().Clients()[0].ID)
		kicked.expect("DISCONNECT 98", "closed")

		deleted := r.connect(stored("c"))
		r.broker.Queue("mqtt:c").Delete()
		deleted.expect("DISCONNECT 98", "closed")

		current, old := r.connect(stored("c")), r.connect(hello{level: 4})
		r.restart()
		current.expect("DISCONNECT 8b", "closed")
		old.expect("closed")
	})
}

func TestBadPacketEndsOnlyItsConnectionWithTheNamedCode(t *testing.T) {
	publish := func(topic string, properties ...string) string {
		return packet(0x30, field(topic), sized(properties...))
	}
	subscribe := func(rest ...string) string { return packet(0x82, u16(1), strings.Join(rest, "")) }
	run(t, func(r *rig) {
		bystander := r.subscriber("#", 0)
		for name, c := range map[string]struct{ sent, code string }{
			"type 0":                       {"\x00\x00", "81"},
			"second CONNECT":               {bystander.connect(hello{level: 5}), "82"},
			"CONNACK":                      {"\x20\x00", "82"},
			"SUBACK":                       {"\x90\x00", "82"},
			"PINGRESP":                     {"\xd0\x00", "82"},
			"AUTH":                         {"\xf0\x00", "82"},
			"length of five bytes":         {"\x30\xff\xff\xff\xff\x01", "81"},
			"padded length":                {"\xc0\x80\x00", "81"},
			"a claimed 200 MB":             {"\x30\xff\xff\xff\x60", "95"},
			"PINGREQ with flags":           {"\xc1\x00", "81"},
			"PINGREQ with a body":          {"\xc0\x01\x00", "81"},
			"QoS 3":                        {packet(0x36, field("t"), u16(1), sized()), "81"},
			"DUP at QoS 0":                 {packet(0x38, field("t"), sized()), "81"},
			"packet id 0":                  {packet(0x32, field("t"), u16(0), sized()), "82"},
			"topic cut short":              {packet(0x30, u16(9), "t"), "81"},
			"no properties":                {packet(0x30, field("t")), "81"},
			"properties overrun":           {packet(0x30, field("t"), "\x05\x01"), "81"},
			"empty topic":                  {publish(""), "82"},
			"wildcard in topic":            {publish("a/+"), "90"},
			"control character in topic":   {publish("a\x1b"), "90"},
			"bad UTF-8 in topic":           {publish("\xc0\xaf"), "81"},
			"NUL in topic":                 {publish("a\x00"), "81"},
			"NUL in user property":         {publish("t", user("a", "\x00")), "81"},
			"unknown property":             {publish("t", "\x7f\x00"), "81"},
			"payload format 2":             {publish("t", "\x01\x02"), "82"},
			"wildcard in response topic":   {publish("t", "\x08"+field("#")), "82"},
			"identifier in PUBLISH":        {publish("t", identifier(1)), "82"},
			"alias 0":                      {publish("t", alias(0)), "94"},
			"alias above the maximum":      {publish("t", alias(257)), "94"},
			"unknown alias":                {publish("", alias(1)), "82"},
			"PUBACK cut short":             {"\x40\x01\x00", "81"},
			"PUBACK with a foreign reason": {packet(0x40, u16(1), "\x92"), "82"},
			"PUBREL without its flag":      {packet(0x60, u16(1)), "81"},
			"SUBSCRIBE without its flag":   {packet(0x80, u16(1), sized(), field("t"), "\x00"), "81"},
			"SUBSCRIBE with no filter":     {subscribe(sized()), "82"},
			"SUBSCRIBE with no options":    {subscribe(sized(), field("t")), "81"},
			"reserved options":             {subscribe(sized(), field("t"), "\x40"), "81"},
			"subscription QoS 3":           {subscribe(sized(), field("t"), "\x03"), "82"},
			"Retain Handling 3":            {subscribe(sized(), field("t"), "\x30"), "82"},
			"identifier 0":                 {subscribe(sized(identifier(0)), field("t"), "\x00"), "82"},
			"No Local on a share":          {subscribe(sized(), field("$share/g/t"), "\x04"), "82"},
			"empty filter":                 {subscribe(sized(), field(""), "\x00"), "81"},
			"# before the end":             {subscribe(sized(), field("#/a"), "\x00"), "81"},
			"+ in part of a level":         {subscribe(sized(), field("a+"), "\x00"), "81"},
			"too many filters":             {subscribe(sized(), strings.Repeat(field("t")+"\x00", 1<<16+1)), "97"},
			"UNSUBSCRIBE with no filter":   {packet(0xa2, u16(1), sized()), "82"},
			"DISCONNECT with flags":        {"\xe1\x00", "81"},
			"DISCONNECT with reason 3":     {"\xe0\x01\x03", "82"},
			"DISCONNECT that adds expiry":  {packet(0xe0, "\x00", sized(sessionExpiry(1))), "82"},
		} {
			r.Log(name)
			client := r.connect(hello{})
			client.send(c.sent)
			if client.expect("DISCONNECT "+c.code).Properties.ReasonString == "" {
				r.Fatal("no reason string")
			}
			client.expect("closed")
		}
		bystander.expectQuiet()
	})
}

func TestMQTT311IsClosedWithoutAWord(t *testing.T) {
	run(t, func(r *rig) {
		for _, sent := range []string{
			packet(0x30, field("#")), packet(0x82, u16(1), field("t"), "\x04"), packet(0x8a, u16(1), field("t"), "\x00"),
			packet(0x40, u16(1), "\x00"), "\xe0\x01\x00", "\xf0\x00",
		} {
			c := r.connect(hello{level: 4})
			c.send(sent)
			c.expect("closed")
		}
	})
}

func TestMQTT31MayRepeatASubscribeAndIsToldOfNoSession(t *testing.T) {
	run(t, func(r *rig) {
		h := hello{level: 3, id: "old", resume: true}
		c := r.connect(h)
		c.send(packet(0x8a, u16(1), field("t"), "\x01"))
		c.expect("SUBACK 01")
		c.leave()
		r.publish(message{topic: "t", qos: 1}, "kept")
		r.connect(h).expect("t=kept q1")
	})
}
