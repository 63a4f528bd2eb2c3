package link_test

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
)

// A fakeConn is one connection to a fake. The fake's lock guards it.
type fakeConn struct {
	net.Conn
	*fake
	version   byte
	bridge    bool
	will      *packets.Packet
	ephemeral bool // its session ends with it
	ended     bool

	out                          bytes.Buffer // for the writer
	unacked                      int          // publishes whose PUBACK is not yet written
	publishes, subscribes, sends rate
}

// A rate counts by the second.
type rate struct {
	since time.Time
	count int
}

// take returns how long it is until there is room for one more in a period, and counts it if there is.
func (r *rate) take(limit int, period time.Duration) time.Duration {
	if time.Since(r.since) >= period {
		r.since, r.count = time.Now(), 0
	}
	if limit > 0 && r.count >= limit {
		return max(period-time.Since(r.since), 1)
	}
	r.count++
	return 0
}

var errClose = errors.New("the fake closes the connection")

// violation fails the test.
func (c *fakeConn) violation(format string, args ...any) error {
	c.t.Errorf("%s: the link %s", c.name, fmt.Sprintf(format, args...))
	return errClose
}

func (f *fake) serve(conn net.Conn) {
	c := &fakeConn{Conn: conn, fake: f}
	var writer sync.WaitGroup
	writer.Go(c.write)
	in := bufio.NewReader(conn)
	for err := error(nil); err == nil; {
		var p packets.Packet
		if p, err = c.read(in); err == nil {
			f.change(func() { err = c.handleLocked(p) })
		}
	}
	f.change(c.endLocked)
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	writer.Wait()
	conn.Close()
}

func (c *fakeConn) endLocked() {
	c.ended = true
	if c.current != c {
		return
	}
	c.current = nil
	if c.ephemeral {
		c.session = nil
	}
	if c.will != nil {
		c.routeLocked(*c.will, false)
	}
}

func (c *fakeConn) read(in *bufio.Reader) (p packets.Packet, err error) {
	first, err := in.ReadByte()
	if err != nil {
		return p, err
	}
	length, lengthBytes, err := packets.DecodeLength(in)
	if err != nil {
		return p, err
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(in, body); err != nil {
		return p, err
	}
	if size := 1 + lengthBytes + length; c.maxPacket > 0 && size > c.maxPacket {
		if c.version == 5 {
			return p, c.violation("sent a packet of %d bytes", size)
		}
		return p, errClose
	}
	p.ProtocolVersion, p.FixedHeader.Remaining = c.version, length
	if err := p.FixedHeader.Decode(first); err != nil {
		return p, c.violation("sent a malformed header: %v", err)
	}
	decode := map[byte]func([]byte) error{
		packets.Connect: p.ConnectDecode, packets.Publish: p.PublishDecode, packets.Puback: p.PubackDecode,
		packets.Subscribe: p.SubscribeDecode, packets.Unsubscribe: p.UnsubscribeDecode,
	}[p.FixedHeader.Type]
	if decode != nil {
		if err := decode(body); err != nil {
			return p, c.violation("sent a malformed packet: %v", err)
		}
	}
	return p, nil
}

func (c *fakeConn) answerLocked(kind byte, p packets.Packet) {
	p.FixedHeader.Type, p.ProtocolVersion = kind, c.version
	p.Mods.AllowResponseInfo = true
	encode := map[byte]func(*bytes.Buffer) error{
		packets.Connack: p.ConnackEncode, packets.Publish: p.PublishEncode, packets.Puback: p.PubackEncode,
		packets.Suback: p.SubackEncode, packets.Unsuback: p.UnsubackEncode, packets.Pingresp: p.PingrespEncode,
	}[kind]
	if err := encode(&c.out); err != nil {
		c.t.Error(err)
	}
}

// write sends the answers, and the session's messages as its window and its rate allow.
func (c *fakeConn) write() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.ended || c.out.Len() > 0 {
		wait := c.dequeueLocked()
		if c.out.Len() == 0 {
			if wait > 0 {
				time.AfterFunc(wait, func() { c.change(func() {}) })
			}
			c.changed.Wait()
			continue
		}
		out := bytes.Clone(c.out.Bytes())
		c.out.Reset()
		c.unacked = 0
		c.mu.Unlock()
		_, _ = c.Write(out) // the reader meets the same error
		c.mu.Lock()
	}
}

func (c *fakeConn) dequeueLocked() (wait time.Duration) {
	for s := c.session; c.current == c && s.sent < min(len(s.queue), cmp.Or(c.sendWindow, 256)); {
		if wait := c.sends.take(c.sendRate, time.Second); wait > 0 {
			return wait
		}
		p := s.queue[s.sent]
		c.answerLocked(packets.Publish, p)
		if p.FixedHeader.Qos == 0 {
			s.queue = slices.Delete(s.queue, s.sent, s.sent+1)
		} else {
			s.sent++
		}
	}
	return 0
}

func (c *fakeConn) handleLocked(p packets.Packet) error {
	if p.FixedHeader.Type == packets.Connect {
		return c.connectLocked(p)
	}
	if c.current != c {
		return errClose
	}
	switch p.FixedHeader.Type {
	case packets.Publish:
		return c.publishLocked(p)
	case packets.Puback:
		return c.acknowledgeLocked(p)
	case packets.Subscribe:
		return c.subscribeLocked(p.PacketID, p.Filters[0])
	case packets.Unsubscribe:
		delete(c.session.subscriptions, p.Filters[0].Filter)
		c.answerLocked(packets.Unsuback, packets.Packet{PacketID: p.PacketID, ReasonCodes: []byte{0}})
	case packets.Pingreq:
		c.answerLocked(packets.Pingresp, packets.Packet{})
	case packets.Disconnect:
		c.will = nil
		return errClose
	default:
		return c.violation("sent a packet of type %d", p.FixedHeader.Type)
	}
	return nil
}

func (c *fakeConn) connectLocked(p packets.Packet) error {
	connect := p.Connect
	c.version, c.bridge = p.ProtocolVersion&0x7f, p.ProtocolVersion&0x80 != 0
	c.clientID = cmp.Or(c.clientID, connect.ClientIdentifier)
	secure, isTLS := c.Conn.(*tls.Conn)
	switch {
	case connect.ClientIdentifier != c.clientID:
		return c.violation("used the client id %s besides %s", connect.ClientIdentifier, c.clientID)
	case len(p.Properties.User) > 0:
		return c.violation("sent user properties in its CONNECT")
	case c.closed, isTLS && secure.ConnectionState().NegotiatedProtocol != c.alpn,
		c.connects.take(1, c.connectInterval) > 0, c.bridge && !c.bridgeBit:
		return errClose
	case connect.WillRetain && c.noRetain:
		c.answerLocked(packets.Connack, packets.Packet{ReasonCode: packets.ErrRetainNotSupported.Code})
		return errClose
	case connect.WillQos > c.maxQoS:
		c.answerLocked(packets.Connack, packets.Packet{ReasonCode: packets.ErrQosNotSupported.Code})
		return errClose
	}
	if old := c.current; old != nil {
		old.Close()
		old.endLocked()
	}
	resumed := c.session != nil && !connect.Clean
	if !resumed {
		c.session = &fakeSession{subscriptions: map[string]packets.Subscription{}}
	}
	c.current, c.session.sent, c.ephemeral = c, 0, connect.Clean
	if connect.WillFlag {
		header := packets.FixedHeader{Qos: connect.WillQos, Retain: connect.WillRetain}
		c.will = &packets.Packet{FixedHeader: header, TopicName: connect.WillTopic, Payload: connect.WillPayload}
	}
	keepAlive := min(max(connect.Keepalive, c.minKeepAlive), cmp.Or(c.maxKeepAlive, 65535))
	c.answerLocked(packets.Connack, packets.Packet{SessionPresent: resumed, Properties: packets.Properties{
		MaximumQos: c.maxQoS, MaximumQosFlag: true, RetainAvailableFlag: c.noRetain,
		MaximumPacketSize: uint32(c.maxPacket), ReceiveMaximum: uint16(c.receiveMaximum),
		ServerKeepAlive: keepAlive, ServerKeepAliveFlag: keepAlive != connect.Keepalive,
		SessionExpiryInterval:     c.maxSessionExpiry,
		SessionExpiryIntervalFlag: c.maxSessionExpiry > 0 && p.Properties.SessionExpiryInterval > c.maxSessionExpiry,
	}})
	return nil
}

func (c *fakeConn) publishLocked(p packets.Packet) error {
	overRate, denied := c.overRate311, c.denied311
	if c.version == 5 {
		overRate, denied = c.overRate5, c.denied5
	}
	if p.FixedHeader.Qos > 0 {
		c.unacked++
	}
	switch {
	case p.FixedHeader.Qos > c.maxQoS, p.FixedHeader.Retain && c.noRetain:
		return c.violation("published with %+v", p.FixedHeader)
	case c.version == 5 && c.receiveMaximum > 0 && c.unacked > c.receiveMaximum:
		return c.violation("exceeded the Receive Maximum")
	case c.maxPayload > 0 && len(p.Payload) > c.maxPayload, c.maxTopicBytes > 0 && len(p.TopicName) > c.maxTopicBytes,
		c.maxTopicLevels > 0 && strings.Count(p.TopicName, "/") >= c.maxTopicLevels:
		return errClose
	}
	for wait := c.publishes.take(c.publishRate, time.Second); wait > 0; wait = c.publishes.take(c.publishRate, time.Second) {
		if !overRate.delayed {
			return c.refuseLocked(p, overRate)
		}
		c.mu.Unlock()
		time.Sleep(wait)
		c.mu.Lock()
	}
	if c.readOnly {
		return c.refuseLocked(p, denied)
	}
	c.taken = append(c.taken, p)
	c.routeLocked(p, true)
	if p.FixedHeader.Qos > 0 {
		c.answerLocked(packets.Puback, packets.Packet{PacketID: p.PacketID})
	}
	return nil
}

func (c *fakeConn) refuseLocked(p packets.Packet, r reaction) error {
	c.refusals++
	if r.closes {
		return errClose
	}
	if r.acks && p.FixedHeader.Qos > 0 {
		c.answerLocked(packets.Puback, packets.Packet{PacketID: p.PacketID, ReasonCode: r.code})
	}
	return nil
}

func (c *fakeConn) acknowledgeLocked(p packets.Packet) error {
	s := c.session
	switch {
	case p.ReasonCode >= 0x80 && c.closesOnNack:
		return errClose
	case s.sent == 0 || s.queue[0].PacketID != p.PacketID:
		return c.violation("acknowledged %d out of turn", p.PacketID)
	}
	s.queue, s.sent = s.queue[1:], s.sent-1
	return nil
}

func (c *fakeConn) subscribeLocked(id uint16, s packets.Subscription) error {
	shared := strings.HasPrefix(s.Filter, "$share/")
	_, existed := c.session.subscriptions[s.Filter]
	switch {
	case !c.maySubscribe(s.Filter):
		return c.violation("subscribed to %s", s.Filter)
	case shared && s.NoLocal:
		return c.violation("set No Local on a shared subscription")
	case !existed && c.maxSubscriptions > 0 && len(c.session.subscriptions) >= c.maxSubscriptions:
		return errClose
	case c.subscribes.take(c.subscribeRate, time.Second) > 0:
		c.answerLocked(packets.Suback, packets.Packet{PacketID: id, ReasonCodes: []byte{packets.ErrQuotaExceeded.Code}})
		return nil
	}
	s.Qos = min(s.Qos, c.maxQoS)
	s.NoLocal, s.RetainAsPublished = c.bridge || s.NoLocal && !c.ignoresOptions, c.bridge || s.RetainAsPublished && !c.ignoresOptions
	c.session.subscriptions[s.Filter] = s
	c.answerLocked(packets.Suback, packets.Packet{PacketID: id, ReasonCodes: []byte{s.Qos}})
	if shared || s.RetainHandling == 2 || s.RetainHandling == 1 && existed {
		return nil
	}
	for topic, p := range c.retained {
		if topic == s.Filter || !c.exactReplayOnly && core.MatchFilter(s.Filter, topic) {
			c.enqueueLocked(p, s)
		}
	}
	return nil
}
