package codec

import (
	"bytes"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
)

// A propertySet has one bit for each property identifier.
type propertySet uint64

func (s propertySet) has(id byte) bool { return s&(1<<id) != 0 }

// The properties that a client may send in each place.
const (
	inAny     propertySet = 1 << packets.PropUser
	inAck                 = inAny | 1<<packets.PropReasonString
	inMessage             = inAny | 1<<packets.PropPayloadFormat | 1<<packets.PropMessageExpiryInterval |
		1<<packets.PropContentType | 1<<packets.PropResponseTopic | 1<<packets.PropCorrelationData
	inWill       = inMessage | 1<<packets.PropWillDelayInterval
	inPublish    = inMessage | 1<<packets.PropTopicAlias | 1<<packets.PropSubscriptionIdentifier
	inSubscribe  = inAny | 1<<packets.PropSubscriptionIdentifier
	inDisconnect = inAck | 1<<packets.PropSessionExpiryInterval | 1<<packets.PropServerReference
	inConnect    = inAny | 1<<packets.PropSessionExpiryInterval | 1<<packets.PropReceiveMaximum |
		1<<packets.PropMaximumPacketSize | 1<<packets.PropTopicAliasMaximum | 1<<packets.PropRequestResponseInfo |
		1<<packets.PropRequestProblemInfo | 1<<packets.PropAuthenticationMethod | 1<<packets.PropAuthenticationData

	onlyBoolean propertySet = 1<<packets.PropPayloadFormat | 1<<packets.PropRequestResponseInfo | 1<<packets.PropRequestProblemInfo
	neverZero   propertySet = 1<<packets.PropReceiveMaximum | 1<<packets.PropMaximumPacketSize | 1<<packets.PropSubscriptionIdentifier
)

// Properties are a packet's properties, checked but still encoded.
type Properties struct {
	Encoded []byte
	Users   int // the number of user properties
	present propertySet
}

// A property holds a number, or data, or as a user property data and a value.
type property struct {
	id          byte
	number      uint32
	data, value []byte
}

// ParseWillProperties reads what a Will's Properties.Encoded held.
func ParseWillProperties(encoded []byte) (Properties, error) { return parseProperties(encoded, inWill) }

func (d *decoder) properties(v Version, allowed propertySet) Properties {
	if v != V5 {
		return Properties{}
	}
	p, err := parseProperties(d.take(d.varint()), allowed)
	if err != nil {
		d.fail(err)
	}
	return p
}

func parseProperties(encoded []byte, allowed propertySet) (Properties, error) {
	all, d := Properties{Encoded: encoded}, decoder{rest: encoded}
	for len(d.rest) > 0 {
		if id := d.rest[0]; !allowed.has(id) {
			return Properties{}, malformed(fmt.Sprintf("property %#02x does not belong in this packet", id))
		}
		p := d.property()
		if d.err != nil {
			return Properties{}, d.err
		}
		if err := p.check(); err != nil {
			return Properties{}, err
		}
		if p.id == packets.PropUser {
			all.Users++
		} else if all.Has(p.id) {
			return Properties{}, violation(fmt.Sprintf("property %#02x is repeated", p.id))
		}
		all.present |= 1 << p.id
	}
	return all, nil
}

func (d *decoder) property() property {
	p := property{id: d.byte()}
	switch p.id {
	case packets.PropPayloadFormat, packets.PropRequestResponseInfo, packets.PropRequestProblemInfo:
		p.number = uint32(d.byte())
	case packets.PropReceiveMaximum, packets.PropTopicAliasMaximum, packets.PropTopicAlias:
		p.number = uint32(d.uint16())
	case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval, packets.PropWillDelayInterval, packets.PropMaximumPacketSize:
		p.number = d.uint32()
	case packets.PropSubscriptionIdentifier:
		p.number = uint32(d.varint())
	case packets.PropUser:
		p.data = d.data()
		p.value = d.data()
	default:
		p.data = d.data()
	}
	return p
}

func (p property) check() error {
	binary := p.id == packets.PropCorrelationData || p.id == packets.PropAuthenticationData
	switch {
	case !binary && (!isText(p.data) || !isText(p.value)):
		return errText
	case onlyBoolean.has(p.id) && p.number > 1, neverZero.has(p.id) && p.number == 0:
		return violation(fmt.Sprintf("property %#02x cannot be %d", p.id, p.number))
	case p.id == packets.PropTopicAlias && p.number == 0:
		return fmt.Errorf("%w: it is 0", packets.ErrTopicAliasInvalid)
	case p.id == packets.PropResponseTopic && (len(p.data) == 0 || bytes.ContainsAny(p.data, "+#")):
		return violation("the response topic is empty or holds a wildcard")
	}
	return nil
}

// Has reports whether the property id is there.
func (all Properties) Has(id byte) bool { return all.present.has(id) }

// Number returns the value of the numeric property id, or absent if it is not there.
func (all Properties) Number(id byte, absent uint32) uint32 {
	for d := (decoder{rest: all.Encoded}); all.Has(id) && len(d.rest) > 0; {
		if p := d.property(); p.id == id {
			return p.number
		}
	}
	return absent
}

// Describe sets the fields of m for which there are properties. An expiry counts from now.
func (all Properties) Describe(m *core.Message) {
	const textual = 1<<packets.PropUser | 1<<packets.PropContentType | 1<<packets.PropResponseTopic | 1<<packets.PropCorrelationData
	var block string // one copy, which all the strings share
	if all.present&textual != 0 {
		block = string(all.Encoded)
	}
	if all.Users > 0 {
		m.Headers = make([]core.Header, 0, all.Users)
	}
	for d := (decoder{rest: all.Encoded}); len(d.rest) > 0; {
		p := d.property()
		end := len(all.Encoded) - len(d.rest)
		switch p.id {
		case packets.PropPayloadFormat:
			m.UTF8 = p.number == 1
			m.Blanks.Set(core.BlankUTF8, !m.UTF8)
		case packets.PropMessageExpiryInterval:
			if p.number > 0 { // some clients write 0 for none, and Mosquitto takes it so
				m.Deadline = core.Now() + 1000*core.Instant(p.number)
			}
		case packets.PropContentType:
			m.ContentType = block[end-len(p.data) : end]
			m.Blanks.Set(core.BlankContentType, len(p.data) == 0)
		case packets.PropResponseTopic:
			m.ReplyTo = mapping.ParsePath(block[end-len(p.data) : end])
		case packets.PropCorrelationData:
			m.CorrelationID = block[end-len(p.data) : end]
			m.Blanks.Set(core.BlankCorrelationID, len(p.data) == 0)
		case packets.PropUser:
			value := end - len(p.value)
			m.Headers = append(m.Headers, core.Header{Name: block[value-2-len(p.data) : value-2], Value: block[value:end]})
		}
	}
}

// text returns the value of a property that is a string, or "".
func (all Properties) text(id byte) string {
	for d := (decoder{rest: all.Encoded}); all.Has(id) && len(d.rest) > 0; {
		if one := d.property(); one.id == id {
			return string(one.data)
		}
	}
	return ""
}
