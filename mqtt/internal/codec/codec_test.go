package codec

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
)

func TestHeaderWaitsForItsLastByte(t *testing.T) {
	for _, length := range []int{0, 127, 128, 16383, 16384, 2097151, 2097152, maxVarint} {
		b := appendVarint([]byte{0x30}, length)
		for n := range b {
			if h, err := ReadHeader(b[:n], V5); h.Size != 0 || err != nil {
				t.Errorf("% x: %+v, %v", b[:n], h, err)
			}
		}
		if h, err := ReadHeader(b, V5); h != (Header{0x30, 1 + varintSize(length), len(b) + length}) || err != nil {
			t.Errorf("% x: %+v, %v", b, h, err)
		}
	}
}

func TestOnlyMQTT5ForbidsPaddedLengths(t *testing.T) {
	padded := []byte{0xc0, 0x80, 0}
	if h, err := ReadHeader(padded, V311); h.Size != 3 || err != nil {
		t.Errorf("3.1.1: %+v, %v", h, err)
	}
	if _, err := ReadHeader(padded, V5); !errors.Is(err, packets.ErrMalformedPacket) {
		t.Errorf("5: %v", err)
	}
}

func TestStringsFromOtherProtocolsAreMadeFit(t *testing.T) {
	long := strings.Repeat("x", maxFieldBytes+1)
	sent := &core.Message{
		ContentType: long, CorrelationID: "\x00\xff", ReplyTo: core.TopicAddress("a/#"),
		Headers: []core.Header{{Name: "nul", Value: "a\x00b"}, {Name: "long", Value: long}, {Name: "bad\xff"}},
	}
	properties, err := parseProperties(AppendProperties(nil, sent, sent.To, 0), inMessage)
	got := new(core.Message)
	properties.Describe(got)
	want := &core.Message{CorrelationID: "\x00\xff", Headers: []core.Header{{Name: "nul", Value: "a\ufffdb"}, {Name: "bad\ufffd"}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestReasonStringGoesOnlyWhereItFits(t *testing.T) {
	const why = "a reason\x00 that\n is \xff not text"
	for name, encode := range map[string]func(Peer) []byte{
		"CONNACK":    func(p Peer) []byte { return p.Refusal(0x80, why) },
		"DISCONNECT": func(p Peer) []byte { return p.Disconnect(0x80, why) },
		"SUBACK":     func(p Peer) []byte { return p.Suback(1, []byte{0x80}, why) },
		"PUBACK":     func(p Peer) []byte { return p.Nack(packets.Puback, 1, 0x80, why) },
	} {
		whole := encode(Peer{Version: V5, MaxPacket: MaxPacketSize})
		if !bytes.Contains(whole, []byte("a reason  that  is \ufffd not text")) {
			t.Errorf("%s: %q", name, whole)
		}
		if exact := encode(Peer{Version: V5, MaxPacket: len(whole)}); !bytes.Equal(exact, whole) {
			t.Errorf("%s with just enough room: %q", name, exact)
		}
		if tight := encode(Peer{Version: V5, MaxPacket: len(whole) - 1}); len(tight) > 6 {
			t.Errorf("%s with a byte too few: %q", name, tight)
		}
	}
}

// FuzzPacket holds that no input panics, that each fault has a reason code,
// and that a PUBLISH which is taken says the same when it is written and read again.
func FuzzPacket(f *testing.F) {
	for _, seed := range []string{
		"\x10\x1b\x00\x04MQTT\x05\xce\x00\x3c\x00\x00\x01c\x00\x00\x01t\x00\x00\x00\x01u\x00\x00",
		"\x10\x0f\x00\x06MQIsdp\x83\x02\x00\x00\x00\x01c",
		"\x33\x1e\x00\x01t\x00\x01\x17\x01\x01\x03\x00\x01c\x08\x00\x01r\x09\x00\x01\xff\x26\x00\x01k\x00\x02vvp",
		"\x82\x0b\x00\x01\x02\x0b\x01\x00\x03a/#\x2e",
		"\xa2\x06\x00\x01\x00\x00\x01a",
		"\x50\x08\x00\x01\x80\x04\x1f\x00\x01r",
		"\xe0\x07\x04\x05\x11\x00\x00\x00\x01",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, v := range []Version{V31, V311, V5} {
			h, err := ReadHeader(b, v)
			if h.Size > 0 {
				err = parse(t, h, b[h.Body:min(h.Size, len(b))], v)
			}
			if _, coded := errors.AsType[packets.Code](err); err != nil && !coded {
				t.Fatalf("no reason code in %v", err)
			}
		}
	})
}

func parse(t *testing.T, h Header, body []byte, v Version) (err error) {
	switch h.Type() {
	case packets.Connect:
		var c Connect
		c, err = ParseConnect(packets.Connect<<4, body)
		if c.Will != nil && err == nil {
			c.Will.Properties.Describe(new(core.Message))
		}
		c.Peer().Refusal(0x81, string(body))
	case packets.Publish:
		var p Publish
		if err = p.Parse(h.First, body, v); err == nil {
			checkRoundTrip(t, &p, v)
		}
	case packets.Subscribe:
		_, _, err = ParseSubscribe(body, v)
	case packets.Unsubscribe:
		_, _, err = ParseUnsubscribe(body, v)
	case packets.Disconnect:
		_, err = ParseDisconnect(body, v)
	default:
		_, _, err = ParseAck(h.Type(), body, v)
	}
	return errors.Join(err, h.CheckFlags(v))
}

func checkRoundTrip(t *testing.T, p *Publish, v Version) {
	m, again := new(core.Message), new(core.Message)
	p.Properties.Describe(m)
	e := Envelope{Topic: string(p.Topic), Properties: AppendProperties(nil, m, m.To, 0), ID: p.ID, QoS: p.QoS, Retain: p.Retain}
	frame := slices.Concat(e.Append(nil, v, len(p.Payload)), p.Payload)
	h, _ := ReadHeader(frame, v)
	var q Publish
	if err := q.Parse(h.First, frame[h.Body:], v); err != nil || h.Size != len(frame) || h.Size != e.Size(v, len(p.Payload)) {
		t.Fatalf("% x: %v", frame, err)
	}
	q.Properties.Describe(again)
	m.Deadline = 0
	if m.ReplyTo.IsZero() {
		m.ReplyTo = core.Address{}
	}
	q.Properties = p.Properties
	if !reflect.DeepEqual(*p, q) || !reflect.DeepEqual(m, again) {
		t.Fatalf("%+v %+v became %+v %+v", p, m, q, again)
	}
}
