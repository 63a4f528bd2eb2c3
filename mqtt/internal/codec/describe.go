package codec

import (
	"fmt"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// mostDescribedFilters bounds the description of a SUBSCRIBE or an UNSUBSCRIBE.
const mostDescribedFilters = 20

// DescribeAll is Describe for the packets in b. The last may lack its payload.
func (v Version) DescribeAll(b []byte) (texts []string) {
	for {
		h, _ := ReadHeader(b, v) // a bad one has no size
		if h.Size == 0 {
			return texts
		}
		end := min(h.Size, len(b))
		texts, b = append(texts, v.Describe(h, b[h.Body:end])), b[end:]
	}
}

// Describe returns a line about a packet of either side, for a trace. It leaves out passwords, payloads and
// properties, any of which may be secret. The fields of a malformed packet read as zero from its fault on.
func (v Version) Describe(h Header, body []byte) string {
	d := decoder{rest: body}
	name := strings.ToUpper(packets.PacketNames[h.Type()])
	switch h.Type() {
	case packets.Connect:
		c, _ := ParseConnect(h.First, body)
		return c.Describe()
	case packets.Connack:
		resumed := d.byte()&1 != 0
		return fmt.Sprintf("%s code=%#02x session_present=%t", name, d.byte(), resumed)
	case packets.Publish:
		return name + v.describePublish(h, &d)
	case packets.Subscribe, packets.Unsubscribe, packets.Suback, packets.Unsuback:
		name += fmt.Sprint(" id=", d.uint16())
		d.rawProperties(v)
		return name + describeFilters(h.Type(), &d)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		name += fmt.Sprint(" id=", d.uint16())
	}
	if len(d.rest) > 0 {
		name += fmt.Sprintf(" code=%#02x", d.byte())
	}
	return name
}

// Describe is Version.Describe for a CONNECT that has been parsed.
func (c *Connect) Describe() string {
	version := map[Version]string{V31: "3.1", V311: "3.1.1", V5: "5"}[c.Version]
	text := fmt.Sprintf("CONNECT version=%s client=%.200q user=%.200q has_password=%t clean=%t keepalive=%d",
		version, c.ClientID, c.User, c.Password != "", c.CleanStart, c.KeepAlive)
	if c.Version == V5 {
		text += fmt.Sprint(" session_expiry=", c.Properties.Number(packets.PropSessionExpiryInterval, 0))
	}
	if c.Will != nil {
		text += fmt.Sprintf(" will=%.200q", c.Will.Topic)
	}
	return text
}

func (v Version) describePublish(h Header, d *decoder) string {
	before, qos := len(d.rest), h.First>>1&0x03
	text := fmt.Sprintf(" topic=%.200q qos=%d", d.data(), qos)
	if qos > 0 {
		text += fmt.Sprint(" id=", d.uint16())
	}
	// A delivery may repeat its subscription identifier, which the parser of a client's properties refuses.
	if alias := (Properties{Encoded: d.rawProperties(v), present: inPublish}).Number(packets.PropTopicAlias, 0); alias != 0 {
		text += fmt.Sprint(" alias=", alias)
	}
	if h.First&flagRetain != 0 {
		text += " retain"
	}
	if h.First&flagDup != 0 {
		text += " dup"
	}
	return text + fmt.Sprint(" bytes=", h.Size-h.Body-(before-len(d.rest)))
}

func describeFilters(kind byte, d *decoder) string {
	var text strings.Builder
	for n := 0; len(d.rest) > 0 && d.err == nil; n++ {
		switch {
		case n == mostDescribedFilters:
			return text.String() + " …"
		case kind == packets.Subscribe:
			filter := d.data()
			fmt.Fprintf(&text, " filter=%.200q qos=%d", filter, Options(d.byte()).QoS())
		case kind == packets.Unsubscribe:
			fmt.Fprintf(&text, " filter=%.200q", d.data())
		default:
			fmt.Fprintf(&text, " code=%#02x", d.byte())
		}
	}
	return text.String()
}

func (d *decoder) rawProperties(v Version) []byte {
	if v != V5 {
		return nil
	}
	return d.take(d.varint())
}
