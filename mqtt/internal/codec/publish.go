package codec

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
)

// A Publish is a client's PUBLISH packet.
type Publish struct {
	Topic      []byte // not yet checked, because it is mostly the one before; see CheckTopic
	Payload    []byte
	Properties Properties
	ID         uint16
	QoS        byte
	Retain     bool
}

// Parse reads a PUBLISH into p, which must be zero.
func (p *Publish) Parse(first byte, body []byte, v Version) error {
	p.QoS, p.Retain = first>>1&0x03, first&flagRetain != 0
	d := decoder{rest: body}
	p.Topic = d.data()
	switch {
	case p.QoS == 3:
		return malformed("the QoS is 3")
	case p.QoS > 0:
		p.ID = d.packetID()
	case first&flagDup != 0 && v != V31:
		return malformed("DUP is set at QoS 0")
	}
	if v == V5 {
		p.Properties = d.properties(v, inPublish)
		if p.Properties.Has(packets.PropSubscriptionIdentifier) {
			return violation("a client's PUBLISH cannot hold a subscription identifier")
		}
	}
	p.Payload = d.rest
	return d.err
}

// An Envelope is all of a server's PUBLISH but its payload.
type Envelope struct {
	Topic      string
	Properties []byte // from the Append functions; only MQTT 5 has them
	Alias      uint16
	ID         uint16
	QoS        byte
	Retain     bool
	Dup        bool
}

// Size returns the size of the whole packet with a payload of that many bytes.
func (e *Envelope) Size(v Version, payload int) int {
	n := e.bodySize(v, payload)
	return 1 + varintSize(n) + n
}

func (e *Envelope) bodySize(v Version, payload int) int {
	n := 2 + len(e.Topic) + payload
	if e.QoS > 0 {
		n += 2
	}
	if v == V5 {
		properties := e.propertiesSize()
		n += varintSize(properties) + properties
	}
	return n
}

func (e *Envelope) propertiesSize() int {
	if e.Alias != 0 {
		return len(e.Properties) + 3
	}
	return len(e.Properties)
}

// Append appends the packet up to its payload of that many bytes.
func (e *Envelope) Append(b []byte, v Version, payload int) []byte {
	first := packets.Publish<<4 | e.QoS<<1
	if e.Retain {
		first |= flagRetain
	}
	if e.Dup {
		first |= flagDup
	}
	b = appendField(appendVarint(append(b, first), e.bodySize(v, payload)), e.Topic)
	if e.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, e.ID)
	}
	if v == V5 {
		b = append(appendVarint(b, e.propertiesSize()), e.Properties...)
		if e.Alias != 0 {
			b = binary.BigEndian.AppendUint16(append(b, packets.PropTopicAlias), e.Alias)
		}
	}
	return b
}

// AppendProperties appends the properties of m as it arrives from an address, with the time that is left until deadline.
// A string from another protocol is mended if it is not text, and left out if it is too long.
func AppendProperties(b []byte, m *core.Message, from core.Address, deadline core.Instant) []byte {
	if m.UTF8 {
		b = append(b, packets.PropPayloadFormat, 1)
	} else if m.Blanks.Has(core.BlankUTF8) {
		b = append(b, packets.PropPayloadFormat, 0)
	}
	if deadline != 0 {
		seconds := min(max((deadline-core.Now()+999)/1000, 1), math.MaxUint32)
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), uint32(seconds))
	}
	if m.ContentType != "" || m.Blanks.Has(core.BlankContentType) {
		b = appendProperty(b, packets.PropContentType, asText(m.ContentType))
	}
	if !m.ReplyTo.IsZero() && !strings.ContainsAny(m.ReplyTo.Name, "+#") {
		b = appendProperty(b, packets.PropResponseTopic, asText(mapping.Path(m.ReplyTo)))
	}
	if m.CorrelationID != "" || m.Blanks.Has(core.BlankCorrelationID) {
		b = appendProperty(b, packets.PropCorrelationData, m.CorrelationID)
	}
	if original, renamed := mapping.OriginalPath(m, from); renamed {
		b = AppendUserProperty(b, mapping.OriginalDestinationHeader, original)
	}
	for _, h := range m.Headers {
		b = AppendUserProperty(b, h.Name, h.Value)
	}
	return b
}

// AppendUserProperty appends a user property, unless its name or its value is too long for one.
func AppendUserProperty(b []byte, name, value string) []byte {
	name, value = asText(name), asText(value)
	if max(len(name), len(value)) > maxFieldBytes {
		return b
	}
	return appendField(appendField(append(b, packets.PropUser), name), value)
}

func appendProperty(b []byte, id byte, value string) []byte {
	if len(value) > maxFieldBytes {
		return b
	}
	return appendField(append(b, id), value)
}

// AppendSubscriptionID appends the property for a subscription identifier, unless that is 0.
func AppendSubscriptionID(b []byte, id uint32) []byte {
	if id == 0 {
		return b
	}
	return appendVarint(append(b, packets.PropSubscriptionIdentifier), int(id))
}

// The reasons that the specification defines for PUBACK and PUBREC, and for PUBREL and PUBCOMP.
const (
	receiptReasons = "\x00\x10\x80\x83\x87\x90\x91\x97\x99"
	releaseReasons = "\x00\x92"
)

// ParseAck reads a PUBACK, PUBREC, PUBREL or PUBCOMP. Its failure is the reason code if that is one, or else 0.
func ParseAck(kind byte, body []byte, v Version) (id uint16, failure Failure, err error) {
	d := decoder{rest: body}
	id = d.packetID()
	if len(d.rest) == 0 {
		return id, failure, d.err
	}
	reasons := receiptReasons
	if kind == packets.Pubrel || kind == packets.Pubcomp {
		reasons = releaseReasons
	}
	if reason, p := d.outcome(v, reasons, inAck); reason >= packets.ErrUnspecifiedError.Code {
		failure = Failure{reason, p.text(packets.PropReasonString)}
	}
	return id, failure, d.end()
}

// A Failure is why a client has turned a message down. Its Code is 0 if it has not.
type Failure struct {
	Code   byte
	Reason string // the client's own words, if any
}

// String returns the client's words, or else its code.
func (f Failure) String() string {
	return cmp.Or(f.Reason, fmt.Sprintf("the client answered with reason code %#02x", f.Code))
}

// outcome reads the reason and the properties with which a packet may end.
func (d *decoder) outcome(v Version, reasons string, allowed propertySet) (reason byte, p Properties) {
	if v != V5 || len(d.rest) == 0 {
		return 0, p
	}
	reason = d.byte()
	if strings.IndexByte(reasons, reason) < 0 {
		d.fail(violation(fmt.Sprintf("reason code %#02x does not belong in this packet", reason)))
	}
	if len(d.rest) > 0 {
		p = d.properties(v, allowed)
	}
	return reason, p
}

// Ack returns a PUBACK, PUBREC, PUBREL or PUBCOMP that reports success.
func Ack(kind byte, id uint16) [4]byte {
	first := kind << 4
	if kind == packets.Pubrel {
		first |= flagQoS1
	}
	return [4]byte{first, 2, byte(id >> 8), byte(id)}
}
