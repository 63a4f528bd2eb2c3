package peer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/eclipse/paho.golang/packets"
)

// mqttPipeline is the most publishes that wait for their confirmation, unless the broker asks for fewer.
const mqttPipeline = 1000

// A packet is what the two versions of MQTT have in common.
type packet struct {
	kind     byte
	id       uint16
	code     byte
	reason   string
	qos      byte
	dup      bool
	window   int
	message  Message // of a PUBLISH
	filter   string  // of a SUBSCRIBE
	noLocal  bool
	identity Options // of a CONNECT
}

func (p packet) refusal() error {
	if p.code < 0x80 {
		return nil
	}
	return &Refusal{Code: fmt.Sprintf("0x%02X", p.code), Text: p.reason}
}

// A codec reads and writes one version of MQTT.
type codec interface {
	encode(w io.Writer, p packet) error
	decode(r io.Reader) (packet, error)
}

// Exchanges is a client's half of an MQTT session: what it must remember
// between connections for QoS 2 to hold. The zero value is ready.
type Exchanges struct {
	mu       sync.Mutex
	lastID   uint16
	outbound []packet        // to send again: a PUBLISH, or its PUBREL
	inbound  map[uint16]bool // delivered, and not yet released
}

// mqttClient speaks through Paho's codecs. Paho's clients cannot pipeline in
// order, hold an ack back, or say whether an answer has come.
type mqttClient struct {
	socket
	codec   codec
	in      *bufio.Reader
	qos     byte
	credit  chan struct{} // one for each publish in flight
	session *Exchanges

	mu      sync.Mutex
	waiting map[uint16]*Receipt
	pings   []*Receipt
}

func newMQTT(s socket, codec codec) *mqttClient {
	m := &mqttClient{socket: s, codec: codec, in: bufio.NewReader(s), qos: 1, session: new(Exchanges), waiting: map[uint16]*Receipt{}}
	if session := s.client.options.ExactlyOnce; session != nil {
		m.qos, m.session = 2, session
	}
	return m
}

func dialMQTT(c *Client, addr string, codec codec) (m *mqttClient, err error) {
	err = open(c, addr, func(s socket) error {
		m = newMQTT(s, codec)
		return m.login()
	})
	return m, err
}

func (m *mqttClient) login() error {
	if err := m.put(packet{kind: packets.CONNECT, identity: m.client.options}); err != nil {
		return err
	}
	connack, err := m.codec.decode(m.in)
	if err != nil {
		return err
	}
	if connack.code != 0 {
		return &Refusal{Code: fmt.Sprintf("0x%02X", connack.code), Text: connack.reason}
	}
	if connack.window == 0 {
		connack.window = mqttPipeline
	}
	m.credit = make(chan struct{}, min(connack.window, mqttPipeline))
	for _, p := range m.session.outbound {
		m.credit <- struct{}{}
		p.dup = p.kind == packets.PUBLISH
		if err := m.put(p); err != nil {
			return err
		}
	}
	m.client.repeat(m.read)
	return nil
}

func (m *mqttClient) put(p packet) error {
	var frame bytes.Buffer
	if err := m.codec.encode(&frame, p); err != nil {
		return err
	}
	return m.write(frame.Bytes())
}

// request gives p an id, under which r gets the answer, and sends it.
func (m *mqttClient) request(p packet, r *Receipt) {
	m.session.mu.Lock()
	m.session.lastID = m.session.lastID%0xFFFF + 1
	p.id = m.session.lastID
	if p.kind == packets.PUBLISH && p.qos == 2 {
		m.session.outbound = append(m.session.outbound, p)
	}
	m.session.mu.Unlock()

	m.mu.Lock()
	m.waiting[p.id] = r
	m.mu.Unlock()
	_ = m.put(p)
}

func (m *mqttClient) send(message Message, r *Receipt) {
	if message.Transient {
		r.answer(m.put(packet{kind: packets.PUBLISH, message: message}))
		return
	}
	select {
	case m.credit <- struct{}{}:
		m.request(packet{kind: packets.PUBLISH, qos: m.qos, message: message}, r)
	case <-m.client.ended:
	}
}

func (m *mqttClient) subscribe(s Subscription) error {
	p := packet{kind: packets.SUBSCRIBE, filter: s.From.node(), qos: m.qos, noLocal: s.NoLocal}
	if s.Since != "" {
		p.filter = "$since/" + s.Since + "/" + p.filter
	}
	if s.Group != "" {
		p.filter = "$share/" + s.Group + "/" + p.filter
	}
	if s.NoAck {
		p.qos = 0
	}
	r := m.client.newReceipt()
	m.request(p, r)
	return r.Wait()
}

func (m *mqttClient) backlog(s Subscription) string {
	if s.Group != "" {
		return "share:" + s.Group + "/" + s.From.Name
	}
	return "mqtt:" + m.client.options.Name
}

func (m *mqttClient) settle(d Delivery, v verdict) error {
	answer := packet{kind: packets.PUBACK, id: uint16(d.packet), reason: d.Reason}
	switch {
	case v == nack, v == reject && m.codec == mqtt3{}:
		return errors.ErrUnsupported
	case d.packet == 0:
		return nil
	case v == reject:
		answer.code = packets.PubackPayloadFormatInvalid // a link keeps a message that is refused for a vaguer reason
	}
	if d.exactlyOnce {
		answer.kind = packets.PUBREC
	}
	return m.put(answer)
}

func (m *mqttClient) ping() error {
	r := m.client.newReceipt()
	m.mu.Lock()
	m.pings = append(m.pings, r)
	m.mu.Unlock()
	_ = m.put(packet{kind: packets.PINGREQ})
	return r.Wait()
}

func (m *mqttClient) goodbye() { _ = m.put(packet{kind: packets.DISCONNECT}) }

func (m *mqttClient) read() error {
	p, err := m.codec.decode(m.in)
	if err != nil {
		return err
	}
	switch p.kind {
	case packets.PUBLISH:
		m.receive(p)
	case packets.PUBREL:
		m.session.mark(p.id, false)
		m.reply(packet{kind: packets.PUBCOMP, id: p.id})
	case packets.SUBACK:
		m.answer(p)
	case packets.PUBACK, packets.PUBREC, packets.PUBCOMP:
		m.answer(p)
		return m.advance(p)
	case packets.PINGREQ:
		m.reply(packet{kind: packets.PINGRESP})
	case packets.PINGRESP:
		m.mu.Lock()
		defer m.mu.Unlock()
		m.pings[0].answer(nil)
		m.pings = m.pings[1:]
	case packets.DISCONNECT:
		return errors.Join(p.refusal(), ErrClosed)
	default:
		return fmt.Errorf("unexpected MQTT packet of type %d", p.kind)
	}
	return nil
}

// reply sends the reader's own packets. If that fails, it still reads what has arrived.
func (m *mqttClient) reply(p packet) { _ = m.put(p) }

func (m *mqttClient) receive(p packet) {
	if p.qos == 2 && m.session.mark(p.id, true) {
		m.reply(packet{kind: packets.PUBREC, id: p.id})
		return
	}
	m.client.deliver(Delivery{Message: p.message, Redelivered: p.dup, packet: uint32(p.id), exactlyOnce: p.qos == 2})
}

func (m *mqttClient) answer(p packet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.waiting[p.id]; r != nil {
		delete(m.waiting, p.id)
		r.answer(p.refusal())
	}
}

// advance takes a publish one step on, and returns its credit after the last.
func (m *mqttClient) advance(p packet) error {
	if p.kind == packets.PUBREC && p.refusal() == nil {
		release := packet{kind: packets.PUBREL, id: p.id}
		m.session.replace(p.id, release)
		m.reply(release)
		return nil
	}
	m.session.replace(p.id)
	select {
	case <-m.credit:
		return nil
	default:
		return fmt.Errorf("packet id %d was answered twice", p.id)
	}
}

// mark records whether an inbound exchange is open, and reports whether it was.
func (e *Exchanges) mark(id uint16, open bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inbound == nil {
		e.inbound = map[uint16]bool{}
	}
	was := e.inbound[id]
	e.inbound[id] = open
	return was
}

func (e *Exchanges) replace(id uint16, with ...packet) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.IndexFunc(e.outbound, func(p packet) bool { return p.id == id }); i >= 0 {
		e.outbound = slices.Replace(e.outbound, i, i+1, with...)
	}
}
