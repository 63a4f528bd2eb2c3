package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
	"bridge/mqtt/internal/codec"
)

// inbound is what a connection knows of its client's publishes.
type inbound struct {
	last    topic // the next publish mostly goes there too
	aliases map[uint16]topic
	most    int          // Receive Maximum; 0: none
	owed    atomic.Int32 // publishes that have no outcome yet, or await their PUBREL
	warned  atomic.Bool  // of a publish that was not permitted, and that no answer tells of
	ending  atomic.Bool  // what is still parked gets no answer

	ack  [4]byte                                   // of the publish that is being submitted
	done func(core.Request, error) ([]byte, error) // conn.published, bound once so that a publish allocates nothing for it

	mu       sync.Mutex      // a parked publish ends on another goroutine
	received map[uint16]bool // QoS 2 ids until their PUBREL: whether it is accepted yet
}

func (in *inbound) full() bool { return in.most > 0 && int(in.owed.Load()) >= in.most }

// A topic is a Topic Name that has been checked.
type topic struct {
	name     string
	address  core.Address
	portable bool
}

// A receipt is what the answer to a publish needs to know of it.
type receipt struct {
	id  uint16
	qos byte
}

func (r receipt) kind() byte {
	if r.qos == 1 {
		return packets.Puback
	}
	return packets.Pubrec
}

// receiptOf reads a receipt back from its PUBACK or PUBREC. A publish of QoS 0 has neither.
func receiptOf(ack []byte) receipt {
	if len(ack) == 0 {
		return receipt{}
	}
	r := receipt{id: binary.BigEndian.Uint16(ack[2:]), qos: 1}
	if ack[0]>>4 == packets.Pubrec {
		r.qos = 2
	}
	return r
}

func (c *conn) onPublish(first byte, body []byte) error {
	var p codec.Publish
	if err := p.Parse(first, body, c.peer.Version); err != nil {
		return err
	}
	if len(p.Topic) == 0 || string(p.Topic) != c.in.last.name || p.Properties.Has(packets.PropTopicAlias) {
		if err := c.in.setTopic(&p); err != nil {
			return err
		}
	}
	r := receipt{p.ID, p.QoS}
	if r.qos == 2 && c.repeated(r) {
		return nil
	}
	if r.qos > 0 && c.in.full() {
		c.client.Wait() // In a cluster, the earlier ones may only be on their way.
		if c.in.full() {
			return fmt.Errorf("%w: mqtt.receive_maximum is %d", packets.ErrReceiveMaximum, c.in.most)
		}
	}
	m, err := c.message(&p)
	if err != nil {
		return c.refuseUnread(r, err)
	}
	return c.submit(m, r)
}

// setTopic makes the topic of p the last one.
func (in *inbound) setTopic(p *codec.Publish) error {
	alias := uint16(p.Properties.Number(packets.PropTopicAlias, 0))
	if alias > maxAliases {
		return fmt.Errorf("%w: %d is above %d", packets.ErrTopicAliasInvalid, alias, maxAliases)
	}
	if alias != 0 && len(p.Topic) == 0 {
		var known bool
		if in.last, known = in.aliases[alias]; !known {
			return violation("the topic alias stands for no topic yet")
		}
		return nil
	}
	if err := codec.CheckTopic(p.Topic); err != nil {
		return err
	}
	if string(p.Topic) != in.last.name {
		name := string(p.Topic)
		in.last = topic{name, mapping.ParsePath(name), codec.Portable(name)}
	}
	if alias != 0 {
		if in.aliases == nil {
			in.aliases = make(map[uint16]topic)
		}
		in.aliases[alias] = in.last
	}
	return nil
}

func (c *conn) message(p *codec.Publish) (*core.Message, error) {
	if !c.in.last.portable {
		return nil, notPortable(c.in.last.name)
	}
	if users := int64(p.Properties.Users); users > 0 {
		if most := c.server.broker.Limits().Headers; most > 0 && users > most {
			return nil, fmt.Errorf("%w: there are %d user properties, and limits.headers is %d", core.ErrTooLarge, users, most)
		}
	}
	var m *core.Message
	if c.reader.Keep(p.Payload) {
		m = &core.Message{To: c.in.last.address, Body: p.Payload}
	} else {
		m = core.NewMessage(c.in.last.address, p.Payload)
	}
	m.Origin, m.Guarantee, m.Retain = c.name, core.Guarantee(p.QoS), p.Retain
	if len(p.Properties.Encoded) > 0 {
		p.Properties.Describe(m)
	}
	return m, nil
}

// submit hands a message to the core, with the ack that answers it if it is accepted.
func (c *conn) submit(m *core.Message, r receipt) error {
	request := core.Request{Message: m, Quiet: r.qos == 0, Done: c.in.done}
	if r.qos > 0 {
		c.in.await(r, false)
		c.in.ack = codec.Ack(r.kind(), r.id)
		request.Answers = true
		request.Data = c.in.ack[:]
	}
	if r.qos == 2 && c.backlog != nil {
		// The packet id is stored with the message, so that after a crash the
		// client's second try is recognised exactly if the first one counted.
		request.Tx = core.NewTx(m)
		request.Tx.Put(c.backlog.Table(), packetKey(receivedPrefix, r.id), present)
	}
	return c.client.Submit(request)
}

// published is the Done of every publish. It may run on another goroutine.
func (c *conn) published(request core.Request, outcome error) (answer []byte, end error) {
	if c.in.ending.Load() {
		return nil, outcome // The client cannot be told of a refusal, so nothing may follow one.
	}
	r := receiptOf(request.Data)
	if outcome != nil && !c.deadStored(outcome) {
		c.in.settle(r)
		return c.refusalOf(r, outcome)
	}
	if r.qos == 2 {
		c.in.await(r, true)
	} else {
		c.in.settle(r)
	}
	return request.Data, nil
}

// refuseUnread refuses a publish that does not even make a message.
func (c *conn) refuseUnread(r receipt, why error) error {
	c.client.Refuse(nil, why)
	answer, end := c.refusalOf(r, why)
	if answer != nil {
		c.client.Reply(answer, core.InOrder)
	}
	return end
}

// deadStored reports whether outcome is a denial that the client cannot be told of. MQTT 3 has no
// way to refuse a publish, and a closed connection would make the client send it again for ever.
func (c *conn) deadStored(outcome error) bool {
	if c.peer.Version == codec.V5 || !errors.Is(outcome, core.ErrDenied) {
		return false
	}
	if !c.in.warned.Swap(true) {
		c.server.log.Warn("publishes that are not permitted go to the dead store", "client", c.clientID(), "reason", outcome)
	}
	return true
}

// refusalOf returns the packet that tells the client of a refused publish, or the error that must end the connection.
func (c *conn) refusalOf(r receipt, why error) (answer []byte, end error) {
	switch {
	case r.qos == 0 && errors.Is(why, core.ErrDenied):
		if !c.in.warned.Swap(true) {
			c.server.log.Warn("QoS 0 publishes are dropped", "client", c.clientID(), "reason", why)
		}
		return nil, nil
	case r.qos > 0 && c.peer.Version == codec.V5 && refusal(why):
		return c.peer.Nack(r.kind(), r.id, nackCode(why), why.Error()), nil
	default:
		return nil, why
	}
}

// repeated reports whether a QoS 2 publish has been seen, and sees to it that it is answered.
func (c *conn) repeated(r receipt) bool {
	accepted, seen := c.in.lookUp(r.id)
	if accepted {
		ack := codec.Ack(packets.Pubrec, r.id)
		c.client.Reply(ack[:], core.InOrder)
	}
	return seen
}

func (c *conn) onPubrel(id uint16) {
	if accepted, _ := c.in.lookUp(id); !accepted {
		c.answerOnceStored(c.peer.Nack(packets.Pubcomp, id, packets.ErrPacketIdentifierNotFound.Code, ""))
		return
	}
	c.in.settle(receipt{id, 2})
	if c.backlog != nil {
		c.backlog.Table().Delete(packetKey(receivedPrefix, id))
	}
	ack := codec.Ack(packets.Pubcomp, id)
	c.answerOnceStored(ack[:])
}

func (in *inbound) resume(received []uint16) {
	for _, id := range received {
		in.await(receipt{id, 2}, true)
	}
}

// await notes a publish that is submitted, or accepted and yet to be released.
func (in *inbound) await(r receipt, accepted bool) {
	switch r.qos {
	case 1:
		in.owed.Add(1)
	case 2:
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.received == nil {
			in.received = make(map[uint16]bool)
		}
		if _, seen := in.received[r.id]; !seen {
			in.owed.Add(1)
		}
		in.received[r.id] = accepted
	}
}

// settle undoes await.
func (in *inbound) settle(r receipt) {
	if r.qos > 0 {
		in.owed.Add(-1)
	}
	if r.qos == 2 {
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.received, r.id)
	}
}

func (in *inbound) lookUp(id uint16) (accepted, seen bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	accepted, seen = in.received[id]
	return accepted, seen
}
