package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/eclipse/paho.golang/packets"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/mapping"
)

// The protocol levels of CONNECT.
const (
	level311 = 4
	level5   = 5
	// Mosquitto and Bridge send a client with the high bit no echoes, and keep retain flags for it.
	level311Bridge = 0x80 | level311
)

const (
	longestPacket = 1<<28 - 1
	// packetOverhead is the room that a PUBLISH may take besides its body and headers.
	packetOverhead = 4 * math.MaxUint16
)

var errLevel = errors.New("the remote does not speak this version of MQTT")

// greetMQTT logs in. The packets are Paho's, but its clients are not used: they
// keep queues of their own, out of a purge's reach, and acknowledge on a timer.
func (l *link) greetMQTT(c *connection, as login, level byte) error {
	framer := mqttFramer{reader: c.reader, limits: l.broker.Limits, lasting: as.lasting}
	c.terms = terms{window: usualWindow, retains: true}
	c.keepAlive(l.KeepAlive)
	if level == level5 {
		return (&mqtt5{mqttFramer: framer}).greet(c, l.plan, as)
	}
	return (&mqtt311{framer}).greet(c, l.plan, as, level)
}

func (t *terms) keepAlive(d time.Duration) { t.pingEvery, t.silence = d/2, d*3/2 }

// An mqttFramer is what both versions share.
type mqttFramer struct {
	reader  *transport.Reader
	limits  func() *core.Limits
	lasting bool
}

// next returns the next whole packet, valid until the next read. It skips a
// PUBLISH that is too large without holding it, and returns an event that says so.
func (f mqttFramer) next() (packet []byte, skipped event, err error) {
	head, length, err := f.peekHeader()
	if err != nil {
		return nil, event{}, err
	}
	if most := f.longest(); length > most {
		skipped, err = f.skip(head, length)
		return nil, skipped, err
	}
	if packet, err = f.reader.Peek(head + length); err != nil {
		return nil, event{}, err
	}
	if err := f.reader.Reserve(3 * len(packet)); err != nil { // the decoder copies it twice
		return nil, event{}, err
	}
	f.reader.Discard(len(packet))
	return packet, event{}, nil
}

func (f mqttFramer) longest() int {
	limits := f.limits()
	if limits.MessageSize == 0 || limits.HeaderSize == 0 {
		return longestPacket
	}
	return int(min(limits.MessageSize+limits.HeaderSize+packetOverhead, longestPacket))
}

func (f mqttFramer) peekHeader() (head, length int, err error) {
	for head = 2; head <= 5; head++ {
		b, err := f.reader.Peek(head)
		if err != nil {
			return 0, 0, err
		}
		if length, n := binary.Uvarint(b[1:]); n > 0 {
			return head, int(length), nil
		}
	}
	return 0, 0, errors.New("the remote sent a packet whose length is malformed")
}

func (f mqttFramer) skip(head, length int) (event, error) {
	b, err := f.reader.Peek(head + 2)
	if err != nil {
		return event{}, err
	}
	if b[0]>>4 != packets.PUBLISH {
		return event{}, fmt.Errorf("the remote sent a control packet of %d bytes; is it an MQTT broker?", length)
	}
	topicEnd := head + 2 + int(binary.BigEndian.Uint16(b[head:]))
	if b, err = f.reader.Peek(topicEnd + 2); err != nil {
		return event{}, err
	}
	e := arrival(string(b[head+2:topicEnd]), nil, b[0]>>1&3, binary.BigEndian.Uint16(b[topicEnd:]), false)
	e.unfit = fmt.Errorf("%w: the packet is %d bytes, and limits.message_size is %d", core.ErrTooLarge, length, f.limits().MessageSize)
	for left := head + length; left > 0; {
		if _, err := f.reader.Peek(1); err != nil {
			return event{}, err
		}
		n := min(left, len(f.reader.Buffered()))
		f.reader.Discard(n)
		left -= n
	}
	return e, nil
}

// arrival returns the event for a PUBLISH. A plain PUBACK also answers one that
// we refuse, which the remote would otherwise send for ever.
func arrival(topic string, body []byte, qos byte, id uint16, retain bool) event {
	e := event{message: &core.Message{To: mapping.ParsePath(topic), Body: body, Retain: retain}}
	if qos > 0 {
		e.message.Guarantee = core.AtLeastOnce
		e.ack = binary.BigEndian.AppendUint16([]byte{packets.PUBACK << 4, 2}, id)
		e.nack = e.ack
	}
	return e
}

// qos is what a subscription asks for. A look at the retained messages needs no acks.
func (f mqttFramer) qos() byte {
	if f.lasting {
		return 1
	}
	return 0
}

func (mqttFramer) ping() []byte    { return []byte{packets.PINGREQ << 4, 0} }
func (mqttFramer) goodbye() []byte { return []byte{packets.DISCONNECT << 4, 0} }

// topicFor returns m's topic name, unless a broker may close the connection over it.
func topicFor(m *core.Message) (string, error) {
	topic := mapping.Path(m.To)
	if strings.ContainsFunc(topic, unwelcome) {
		return "", fmt.Errorf("%w topic %.80q: MQTT does not carry control characters", core.ErrInvalid, topic)
	}
	return topic, nil
}

// unwelcome reports whether MQTT lets a receiver treat r as a protocol error.
func unwelcome(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

func welcome(text string) string {
	return strings.Map(func(r rune) rune {
		if unwelcome(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

// appendPacket appends what write writes, unless that is more than most bytes.
func appendPacket(b []byte, most int, write func(io.Writer) error) ([]byte, error) {
	out := bytes.NewBuffer(b)
	if err := write(out); err != nil {
		return b, fmt.Errorf("%w packet: %w", core.ErrInvalid, err)
	}
	if size := out.Len() - len(b); size > most {
		return b, fmt.Errorf("%w: the packet is %d bytes, and the remote takes %d", core.ErrTooLarge, size, most)
	}
	return out.Bytes(), nil
}

// control returns a packet made of a plan's values, which were checked to fit.
func control(write func(io.Writer) error) []byte {
	b, _ := appendPacket(nil, longestPacket, write)
	return b
}

func malformed(err error) error { return fmt.Errorf("the remote sent a malformed packet: %w", err) }

func unexpected(packet []byte) error {
	return fmt.Errorf("the remote sent a packet of type %d, which is not due here; is it an MQTT broker?", packet[0]>>4)
}
