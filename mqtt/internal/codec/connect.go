package codec

import (
	"bytes"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"
)

const (
	connectReserved   = 0x01
	connectCleanStart = 0x02
	connectWill       = 0x04
	connectWillQoS    = 0x18
	connectWillRetain = 0x20
	connectPassword   = 0x40
	connectUser       = 0x80

	levelBridge = 0x80
)

// A Connect is a CONNECT packet.
type Connect struct {
	Version    Version
	Bridge     bool // the high bit of the level, with which a Mosquitto bridge asks for no echoes
	CleanStart bool
	KeepAlive  uint16
	Properties Properties
	ClientID   string
	Will       *Will
	User       string
	Password   string
}

// A Will is the message that a CONNECT leaves behind.
type Will struct {
	Topic      string
	Payload    []byte
	QoS        byte
	Retain     bool
	Properties Properties
}

// ParseConnect reads a CONNECT. With an error, Version is the one
// in which to answer, or 0 if the peer does not speak MQTT.
func ParseConnect(first byte, body []byte) (Connect, error) {
	var c Connect
	d := decoder{rest: body}
	if err := c.readProtocol(&d); err != nil {
		return c, err
	}
	if c.Version != V31 && first != packets.Connect<<4 {
		return c, malformed("reserved flags are set in the fixed header")
	}
	flags := d.byte()
	if err := checkConnectFlags(flags, c.Version); err != nil {
		return c, err
	}
	c.CleanStart = flags&connectCleanStart != 0
	c.KeepAlive = d.uint16()
	c.Properties = d.properties(c.Version, inConnect)
	if c.Properties.Has(packets.PropAuthenticationData) && !c.Properties.Has(packets.PropAuthenticationMethod) {
		d.fail(violation("there is authentication data, but no method"))
	}
	c.ClientID = string(d.text())
	if flags&connectWill != 0 {
		c.Will = readWill(&d, flags, c.Version)
	}
	// MQTT 3.1 lets the packet end before the credentials that its flags announce.
	if flags&connectUser != 0 && (c.Version != V31 || len(d.rest) > 0) {
		c.User = string(d.text())
	}
	if flags&connectPassword != 0 && (c.Version != V31 || len(d.rest) > 0) {
		c.Password = string(d.data())
	}
	return c, d.end()
}

func (c *Connect) readProtocol(d *decoder) error {
	name := string(d.data())
	level := d.byte()
	if d.err != nil || name != "MQTT" && name != "MQIsdp" {
		return malformed("the protocol's name is not MQTT")
	}
	c.Version, c.Bridge = Version(level&^levelBridge), level&levelBridge != 0
	if name == "MQIsdp" && c.Version == V31 || name == "MQTT" && (c.Version == V311 || c.Version == V5) {
		return nil
	}
	c.Version = min(max(c.Version, V311), V5)
	return fmt.Errorf("%w: %s, level %d", packets.ErrUnsupportedProtocolVersion, name, level)
}

func checkConnectFlags(flags byte, v Version) error {
	hasWill := flags&connectWill != 0
	switch {
	case v != V31 && flags&connectReserved != 0: // MQTT 3.1 calls the bit unused, and asks for no value
		return malformed("the reserved connect flag is set")
	case v != V31 && !hasWill && flags&(connectWillQoS|connectWillRetain) != 0:
		return malformed("there are flags for a will, but no will")
	case hasWill && flags&connectWillQoS == connectWillQoS:
		return malformed("the will's QoS is 3")
	case v != V5 && flags&(connectUser|connectPassword) == connectPassword:
		return malformed("there is a password, but no user name")
	}
	return nil
}

func readWill(d *decoder, flags byte, v Version) *Will {
	w := &Will{QoS: flags & connectWillQoS >> 3, Retain: flags&connectWillRetain != 0}
	w.Properties = d.properties(v, inWill)
	topic := d.data()
	if err := CheckTopic(topic); err != nil {
		d.fail(err)
	}
	w.Topic, w.Payload = string(topic), d.data()
	return w
}

// CheckTopic reports why topic is no Topic Name.
func CheckTopic(topic []byte) error {
	switch {
	case !isText(topic):
		return errText
	case len(topic) == 0:
		return violation("the topic is empty")
	case bytes.ContainsAny(topic, "+#"):
		return fmt.Errorf("%w: %.80q holds a wildcard", packets.ErrTopicNameInvalid, topic)
	}
	return nil
}

// A Disconnect is a client's DISCONNECT packet.
type Disconnect struct {
	Reason     byte
	Properties Properties
}

// The reasons that the specification defines for DISCONNECT.
const disconnectReasons = "\x00\x04\x80\x81\x82\x83\x87\x89\x8b\x8d\x8e\x8f\x90\x93\x94\x95\x96\x97\x98\x99\x9a\x9b\x9c\x9d\x9e\x9f\xa0\xa1\xa2"

// ParseDisconnect reads a DISCONNECT.
func ParseDisconnect(body []byte, v Version) (Disconnect, error) {
	d := decoder{rest: body}
	reason, properties := d.outcome(v, disconnectReasons, inDisconnect)
	return Disconnect{reason, properties}, d.end()
}

// ParsePing reads a PINGREQ.
func ParsePing(body []byte) error { return (&decoder{rest: body}).end() }
