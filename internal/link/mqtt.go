package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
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
	maxPacketSize = 1<<28 - 1
	// packetOverhead is the room that a PUBLISH may take besides its body and headers.
	packetOverhead = 4 * math.MaxUint16
)

// loginMQTT uses Paho's packets, but not its clients: they keep queues of their
// own, out of a purge's reach, and acknowledge on a timer.
func loginMQTT(c *connection, l login, level byte) error {
	framer := mqttFramer{reader: c.reader, limits: l.limits, hasProperties: level == level5}
	c.capabilities = capabilities{window: maxInFlight, maxQoS: 1, pingInterval: l.KeepAlive / 2, idleTimeout: l.KeepAlive * 3 / 2}
	if level == level5 {
		return (&mqtt5{mqttFramer: framer}).login(c, l)
	}
	return (&mqtt311{framer}).login(c, l, level)
}

var errNoConnack = errors.New("the remote did not answer with a CONNACK; is it an MQTT broker?")

// An mqttFramer is what both versions share.
type mqttFramer struct {
	reader        *transport.Reader
	limits        func() *core.Limits
	hasProperties bool
	oversized     *oversized // the message that is being read in parts
}

// connack returns the packet that answers a CONNECT.
func (f *mqttFramer) connack(c *connection, l login, connect []byte, hint string) ([]byte, error) {
	if err := l.exchange(c, connect, hint); err != nil {
		return nil, err
	}
	if f.reader.Buffered()[0] != packets.CONNACK<<4 {
		return nil, errNoConnack
	}
	packet, _, err := f.next()
	if err != nil {
		return nil, explain(err)
	}
	if len(packet) < 4 {
		return nil, errNoConnack
	}
	return packet, nil
}

// readWith returns the next packet as decode sees it, or the next part of a PUBLISH that is too large.
func (f *mqttFramer) readWith(decode func(packet []byte) (frame, error)) (frame, error) {
	if f.oversized == nil {
		packet, left, err := f.next()
		if err != nil {
			return frame{}, err
		}
		in, err := decode(packet)
		if left == 0 || err != nil {
			return in, err
		}
		f.oversized = &oversized{head: in, left: left, limits: f.limits()}
	}
	in, err := f.oversized.read(f.reader)
	if f.oversized.left == 0 {
		f.oversized = nil
	}
	return in, err
}

// next returns the next whole packet, valid until the next read. Of a PUBLISH
// that is too large it returns one with no payload, and how much is left to read.
func (f *mqttFramer) next() (packet []byte, left int, err error) {
	head, length, err := f.peekNumber(1)
	if err != nil {
		return nil, 0, err
	}
	if length > f.maxSize() {
		return f.nextWithoutPayload(head, length)
	}
	if packet, err = f.reader.Peek(head + length); err != nil {
		return nil, 0, err
	}
	if err := f.reader.Reserve(3 * len(packet)); err != nil { // the decoder copies it twice
		return nil, 0, err
	}
	f.reader.Discard(len(packet))
	return packet, 0, nil
}

func (f *mqttFramer) maxSize() int {
	limits := f.limits()
	if limits.MessageSize == 0 || limits.HeaderSize == 0 {
		return maxPacketSize
	}
	return int(min(limits.MessageSize+limits.HeaderSize+packetOverhead, maxPacketSize))
}

// peekNumber returns the variable byte integer at an offset, and where that ends.
func (f *mqttFramer) peekNumber(at int) (end, number int, err error) {
	for end = at + 1; end <= at+4; end++ {
		b, err := f.reader.Peek(end)
		if err != nil {
			return 0, 0, err
		}
		if number, n := binary.Uvarint(b[at:]); n > 0 {
			return end, int(number), nil
		}
	}
	return 0, 0, errors.New("the remote sent a packet whose length is malformed")
}

// nextWithoutPayload leaves properties that are too large as well to be read with the payload.
func (f *mqttFramer) nextWithoutPayload(head, length int) (packet []byte, left int, err error) {
	b, err := f.reader.Peek(head + 2)
	if err != nil {
		return nil, 0, err
	}
	if b[0]>>4 != packets.PUBLISH {
		return nil, 0, fmt.Errorf("the remote sent a control packet of %d bytes; is it an MQTT broker?", length)
	}
	end := head + 2 + int(binary.BigEndian.Uint16(b[head:]))
	if qos := b[0] >> 1 & 3; qos > 0 {
		end += 2
	}
	var noProperties []byte
	if f.hasProperties {
		start, size, err := f.peekNumber(end)
		if err != nil {
			return nil, 0, err
		}
		if start+size < f.maxSize() {
			end = start + size
		} else {
			noProperties = []byte{0}
		}
	}
	if b, err = f.reader.Peek(end); err != nil {
		return nil, 0, err
	}
	packet = binary.AppendUvarint([]byte{b[0]}, uint64(end-head+len(noProperties)))
	packet = slices.Concat(packet, b[head:], noProperties)
	f.reader.Discard(end)
	return packet, head + length - end, nil
}

// publishFrame returns the frame for a PUBLISH. MQTT 3.1.1 has no way to refuse one.
func publishFrame(topic string, body []byte, qos byte, id uint16, retain bool) frame {
	in := frame{message: &core.Message{To: mapping.ParsePath(topic), Body: body, Retain: retain}}
	if qos > 0 {
		in.message.Guarantee = core.AtLeastOnce
		in.ack = binary.BigEndian.AppendUint16([]byte{packets.PUBACK << 4, 2}, id)
		in.nack = in.ack
	}
	return in
}

func (*mqttFramer) ping() []byte       { return []byte{packets.PINGREQ << 4, 0} }
func (*mqttFramer) disconnect() []byte { return []byte{packets.DISCONNECT << 4, 0} }

// mqttTopic returns a as a topic name, unless a broker may close the connection over it.
func mqttTopic(a core.Address) (string, error) {
	topic := mapping.Path(a)
	if strings.ContainsFunc(topic, disallowed) {
		return "", fmt.Errorf("%w topic %.80q: MQTT does not carry control characters", core.ErrInvalid, topic)
	}
	return topic, nil
}

// disallowed reports whether MQTT lets a receiver treat r as a protocol error.
func disallowed(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

func sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if disallowed(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

// encodePacket returns what write writes, unless that is more than maxSize bytes.
func encodePacket(maxSize int, write func(io.Writer) error) ([]byte, error) {
	var out bytes.Buffer
	if err := write(&out); err != nil {
		return nil, fmt.Errorf("%w packet: %w", core.ErrInvalid, err)
	}
	if out.Len() > maxSize {
		return nil, fmt.Errorf("%w: the packet is %d bytes, and the remote takes %d", core.ErrTooLarge, out.Len(), maxSize)
	}
	return out.Bytes(), nil
}

// controlPacket returns a packet made of settings, which were checked to fit.
func controlPacket(write func(io.Writer) error) []byte {
	b, _ := encodePacket(maxPacketSize, write)
	return b
}

func malformed(err error) error { return fmt.Errorf("the remote sent a malformed packet: %w", err) }

func unexpected(packet []byte) error {
	return fmt.Errorf("the remote sent a packet of type %d, which is not due here; is it an MQTT broker?", packet[0]>>4)
}
