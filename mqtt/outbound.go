package mqtt

import (
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
	"bridge/mqtt/internal/codec"
)

// keptProperties bounds the scratch space that an idle connection holds on to.
const keptProperties = 1 << 10

// outbound is what a connection knows of its deliveries.
// It belongs to the core's writer, except where a field's type says otherwise.
type outbound struct {
	last       topic
	packetIDs  packetIDs
	*outbound5 // nil before MQTT 5
}

type outbound5 struct {
	properties  []byte
	aliases     map[string]uint16
	maxAliases  uint16
	identifiers identifiers
}

// Encode writes a delivery for the session's own subscriptions.
func (c *conn) Encode(out *core.Buffer, d *core.Delivery) error { return c.encode(out, d, nil) }

// Encode writes a delivery from a shared group or a named queue.
func (s *share) Encode(out *core.Buffer, d *core.Delivery) error { return s.conn.encode(out, d, s) }

func (c *conn) encode(out *core.Buffer, d *core.Delivery, from *share) error {
	pin, pinned := d.Pinned()
	if pinned && c.out.packetIDs.restore(pin, d) {
		pubrel := codec.Ack(packets.Pubrel, pin)
		out.B = append(out.B, pubrel[:]...)
		return nil
	}
	m := d.Message()
	e := codec.Envelope{QoS: byte(d.Guarantee()), Retain: d.Retained()}
	if from != nil && from.filter.Options&codec.RetainAsPublished == 0 {
		e.Retain = false
	}
	err := c.address(&e, d, from)
	switch {
	case err != nil && pinned:
		c.out.packetIDs.remove(pin)
	case err != nil:
	case pinned:
		e.QoS, e.ID, e.Dup = 2, pin, true
	case e.QoS > 0:
		e.Dup = e.QoS == 1 && d.Redelivered()
		e.ID, err = c.assignPacketID(d, from)
	}
	if err != nil {
		return err
	}
	if e.Alias != 0 && e.Topic != "" {
		c.out.aliases[e.Topic] = e.Alias
	}
	out.B = e.Append(out.B, c.peer.Version, len(m.Body))
	out.Share(m.Body)
	return nil
}

// address gives e its topic and its properties, or reports why the client cannot take it.
func (c *conn) address(e *codec.Envelope, d *core.Delivery, from *share) error {
	if to := d.Address(); to != c.out.last.address {
		name := mapping.Path(to)
		c.out.last = topic{name, to, codec.Portable(name)}
	}
	e.Topic = c.out.last.name
	if !c.out.last.portable {
		return notPortable(e.Topic)
	}
	payload := len(d.Message().Body)
	if c.peer.Version == codec.V5 {
		e.Properties = c.properties(d, from)
		if d.Attempts() > 0 {
			c.addAttempts(e, d.Attempts(), payload)
		}
		if c.out.maxAliases > 0 {
			c.out.abbreviate(e, c.peer.MaxPacket, payload)
		}
	}
	if size := e.Size(c.peer.Version, payload); size > c.peer.MaxPacket {
		return fmt.Errorf("%w: the packet has %d bytes, and the client takes %d", core.ErrTooLarge, size, c.peer.MaxPacket)
	}
	return nil
}

func (c *conn) properties(d *core.Delivery, from *share) []byte {
	b := codec.AppendProperties(c.out.properties[:0], d.Message(), d.Address(), d.Deadline())
	switch {
	case from != nil:
		b = codec.AppendSubscriptionID(b, from.filter.ID)
	case c.out.identifiers.used():
		b = append(b, c.out.identifiers.of(d.Message(), c)...)
	}
	if cap(b) <= keptProperties {
		c.out.properties = b
	}
	return b
}

// addAttempts puts the count before the sender's own properties, if the packet then fits.
func (c *conn) addAttempts(e *codec.Envelope, attempts, payload int) {
	counted := *e
	counted.Properties = append(codec.AppendUserProperty(nil, mapping.AttemptsHeader, strconv.Itoa(attempts)), e.Properties...)
	if counted.Size(codec.V5, payload) <= c.peer.MaxPacket {
		*e = counted
	}
}

// abbreviate gives e its topic's alias, or a new one while there are some, if the packet then fits.
func (o *outbound) abbreviate(e *codec.Envelope, maxPacket, payload int) {
	short := *e
	short.Alias = o.aliases[e.Topic]
	if short.Alias != 0 {
		short.Topic = ""
	} else if len(o.aliases) < int(o.maxAliases) {
		if o.aliases == nil {
			o.aliases = make(map[string]uint16)
		}
		short.Alias = uint16(len(o.aliases) + 1)
	}
	if short.Size(codec.V5, payload) <= maxPacket {
		*e = short
	}
}

// identifiers remembers the subscription identifiers of the last topic, because finding them is not free.
type identifiers struct {
	version atomic.Uint64 // of the session's subscriptions; 0 until one has an identifier

	key     identifiersKey
	encoded []byte
}

type identifiersKey struct {
	topic   string
	own     bool // No Local tells the client's own messages apart
	version uint64
}

func (i *identifiers) used() bool { return i.version.Load() != 0 }

// noteSubscriptions follows a change of the session's subscriptions. Identified says that one of them has an identifier.
func (o *outbound) noteSubscriptions(identified bool) {
	if o.outbound5 != nil && (identified || o.identifiers.used()) {
		o.identifiers.version.Add(1)
	}
}

// of returns the identifiers of the subscriptions that select m, as properties.
func (i *identifiers) of(m *core.Message, c *conn) []byte {
	if key := (identifiersKey{m.To.Name, m.Origin == c.name, i.version.Load()}); key != i.key {
		i.key, i.encoded = key, i.encoded[:0]
		for _, s := range c.topics.Matching(m) {
			i.encoded = codec.AppendSubscriptionID(i.encoded, s.Tag)
		}
	}
	return i.encoded
}
