package mqtt_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Packets are built from strings, so that a test can write any bytes at all.

func packet(first byte, parts ...string) string { return string([]byte{first}) + sized(parts...) }

func sized(parts ...string) string {
	all := strings.Join(parts, "")
	return string(binary.AppendUvarint(nil, uint64(len(all)))) + all
}

func u8(n byte) string      { return string([]byte{n}) }
func u16(n uint16) string   { return string(binary.BigEndian.AppendUint16(nil, n)) }
func u32(n uint32) string   { return string(binary.BigEndian.AppendUint32(nil, n)) }
func field(s string) string { return u16(uint16(len(s))) + s }

func sessionExpiry(seconds uint32) string { return "\x11" + u32(seconds) }
func messageExpiry(seconds uint32) string { return "\x02" + u32(seconds) }
func willDelay(seconds uint32) string     { return "\x18" + u32(seconds) }
func receiveMaximum(n uint16) string      { return "\x21" + u16(n) }
func maximumPacket(n uint32) string       { return "\x27" + u32(n) }
func alias(n uint16) string               { return "\x23" + u16(n) }
func identifier(n byte) string            { return "\x0b" + u8(n) }
func user(name, value string) string      { return "\x26" + field(name) + field(value) }

const (
	noLocal           = 0x04
	retainAsPublished = 0x08
	retainIfNew       = 0x10
	retainNever       = 0x20

	pingreq = "\xc0\x00"
	goodbye = "\xe0\x00"
)

// A message is a PUBLISH or a will.
type message struct {
	topic, payload, properties string
	qos                        byte
	id                         uint16
	retain, dup                bool
}

// A hello is a CONNECT.
type hello struct {
	level          byte // 0: 5
	id, properties string
	user, password string
	resume         bool
	keepAlive      uint16
	will           *message
}

// stored returns the hello of a session that outlives its connection by an hour.
func stored(id string) hello { return hello{id: id, resume: true, properties: sessionExpiry(3600)} }

func bit(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}

// A client is the far end of a connection. It has each packet decoded by another codec than the server's.
type client struct {
	rig     *rig
	socket  net.Conn
	level   byte
	arrived chan packets.Packet
}

func (r *rig) dial(level byte) *client {
	near, far := net.Pipe()
	if r.wrap != nil {
		far = r.wrap(far)
	}
	server := r.server
	r.handlers.Add(1)
	go server.StartConn(far, r.handlers.Done)
	c := &client{rig: r, socket: near, level: level &^ 0x80, arrived: make(chan packets.Packet, 100)}
	r.clients = append(r.clients, c)
	go c.read(r.Context().Done())
	return c
}

// try sends h, whatever comes of it.
func (r *rig) try(h hello) *client {
	if h.level == 0 {
		h.level = 5
	}
	c := r.dial(h.level)
	c.send(c.connect(h))
	return c
}

// connect starts a new session.
func (r *rig) connect(h hello) *client {
	r.Helper()
	c := r.try(h)
	c.expect("CONNACK 00")
	return c
}

func (r *rig) resume(h hello) *client {
	r.Helper()
	c := r.try(h)
	c.expect("CONNACK 00 present")
	return c
}

// subscriber returns a new client that has a subscription.
func (r *rig) subscriber(filter string, options byte) *client {
	r.Helper()
	c := r.connect(hello{})
	c.subscribe(filter, options)
	return c
}

// publish sends each payload from a client of its own, and sees it confirmed.
func (r *rig) publish(m message, payloads ...string) {
	r.Helper()
	c := r.connect(hello{})
	for _, m.payload = range payloads {
		m.id = 1
		c.publish(m)
		switch m.qos {
		case 1:
			c.expect("PUBACK 00")
		case 2:
			c.expect("PUBREC 00")
			c.ack(packets.Pubrel, 1)
			c.expect("PUBCOMP 00")
		}
	}
	c.leave()
}

func (c *client) properties(all ...string) string {
	if c.level < 5 {
		return ""
	}
	return sized(all...)
}

func (c *client) connect(h hello) string {
	name, flags, tail := "MQTT", bit(!h.resume, 0x02)|bit(h.user != "", 0xc0), ""
	if c.level == 3 {
		name = "MQIsdp"
	}
	if w := h.will; w != nil {
		flags |= 0x04 | w.qos<<3 | bit(w.retain, 0x20)
		tail = c.properties(w.properties) + field(w.topic) + field(w.payload)
	}
	if h.user != "" {
		tail += field(h.user) + field(h.password)
	}
	return packet(0x10, field(name), u8(h.level), u8(flags), u16(h.keepAlive), c.properties(h.properties), field(h.id), tail)
}

// send writes bytes, which the server may refuse to read to their end.
func (c *client) send(bytes ...string) { _, _ = io.WriteString(c.socket, strings.Join(bytes, "")) }

func (c *client) encode(m message) string {
	id := ""
	if m.qos > 0 {
		id = u16(m.id)
	}
	return packet(0x30|bit(m.dup, 0x08)|m.qos<<1|bit(m.retain, 0x01), field(m.topic), id, c.properties(m.properties), m.payload)
}

func (c *client) publish(m message) { c.send(c.encode(m)) }

func (c *client) ack(kind byte, id uint16, reason ...byte) {
	c.send(packet(kind<<4|bit(kind == packets.Pubrel, 0x02), u16(id), string(reason)))
}

func (c *client) ask(filter string, options byte, properties ...string) {
	c.send(packet(0x82, u16(1), c.properties(properties...), field(filter), u8(options)))
}

func (c *client) subscribe(filter string, options byte, properties ...string) {
	c.rig.Helper()
	c.ask(filter, options, properties...)
	c.expect(fmt.Sprintf("SUBACK %02x", options&0x03))
}

func (c *client) unsubscribe(filter string) {
	c.send(packet(0xa2, u16(1), c.properties(), field(filter)))
}

// leave says goodbye, and drop does not.
func (c *client) leave() {
	c.send(goodbye)
	c.drop()
}

func (c *client) drop() {
	_ = c.socket.Close()
	synctest.Wait()
}

func (c *client) read(done <-chan struct{}) {
	defer close(c.arrived)
	for in := bufio.NewReader(c.socket); ; {
		first, _ := in.ReadByte()
		size, err := binary.ReadUvarint(in)
		body := make([]byte, size)
		if _, cut := io.ReadFull(in, body); err != nil || cut != nil {
			return
		}
		select {
		case c.arrived <- decode(first, body, c.level):
		case <-done:
			return
		}
	}
}

func decode(first byte, body []byte, level byte) packets.Packet {
	p := packets.Packet{ProtocolVersion: level, FixedHeader: packets.FixedHeader{Remaining: len(body)}}
	err := p.FixedHeader.Decode(first)
	decoder := map[byte]func([]byte) error{
		packets.Connack: p.ConnackDecode, packets.Publish: p.PublishDecode, packets.Puback: p.PubackDecode,
		packets.Pubrec: p.PubrecDecode, packets.Pubrel: p.PubrelDecode, packets.Pubcomp: p.PubcompDecode,
		packets.Suback: p.SubackDecode, packets.Unsuback: p.UnsubackDecode, packets.Pingresp: p.PingrespDecode,
		packets.Disconnect: p.DisconnectDecode,
	}[p.FixedHeader.Type]
	if err != nil || decoder == nil || decoder(body) != nil {
		panic(fmt.Sprintf("the server sent % x % x", first, body))
	}
	return p
}

// describe sums a packet up, as in "PUBACK 97" or "a/b=hello q1 dup retain".
func describe(p packets.Packet) string {
	h := p.FixedHeader
	name := strings.ToUpper(packets.PacketNames[h.Type])
	flag := func(set bool, word string) string { return strings.Repeat(" "+word, int(bit(set, 1))) }
	switch h.Type {
	case packets.Reserved:
		return "closed"
	case packets.Publish:
		return p.TopicName + "=" + string(p.Payload) + flag(h.Qos > 0, fmt.Sprint("q", h.Qos)) + flag(h.Dup, "dup") + flag(h.Retain, "retain")
	case packets.Suback, packets.Unsuback, packets.Pingresp:
		return strings.TrimSpace(fmt.Sprintf("%s % x", name, p.ReasonCodes))
	default:
		return fmt.Sprintf("%s %02x", name, p.ReasonCode) + flag(p.SessionPresent, "present")
	}
}

func (c *client) next() packets.Packet {
	c.rig.Helper()
	select {
	case p := <-c.arrived:
		return p
	case <-time.After(3 * time.Second):
		c.rig.Fatal("nothing came")
		return packets.Packet{}
	}
}

// expect takes one packet for each description, and returns the last.
func (c *client) expect(descriptions ...string) (p packets.Packet) {
	c.rig.Helper()
	for _, want := range descriptions {
		p = c.next()
		if describe(p) != want {
			c.rig.Fatalf("got %.200q (%s), want %.200q", describe(p), p.Properties.ReasonString, want)
		}
	}
	return p
}

// expectQuiet holds that nothing has come, and that the connection is open.
func (c *client) expectQuiet() {
	c.rig.Helper()
	synctest.Wait()
	c.send(pingreq)
	c.expect("PINGRESP")
}

// over logs in on near and subscribes. The test reads the socket itself.
func (r *rig) over(near net.Conn, h hello, filter string, qos byte, properties ...string) *client {
	r.Helper()
	r.check(near.SetDeadline(time.Now().Add(time.Minute)))
	c := &client{rig: r, socket: near, level: h.level}
	r.clients = append(r.clients, c)
	c.send(c.connect(h))
	c.ask(filter, qos, properties...)
	for range 2 {
		c.fill(make([]byte, c.fill(make([]byte, 2))[1]))
	}
	return c
}

func (c *client) fill(b []byte) []byte {
	_, err := io.ReadFull(c.socket, b)
	c.rig.check(err)
	return b
}
