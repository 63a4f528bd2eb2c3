package mqtt

import (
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
	owed    atomic.Int32 // publishes that are parked, or await their PUBREL
	warned  atomic.Bool  // of a publish that was not permitted, and that no answer tells of
	ending  atomic.Bool  // what is still parked gets no answer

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
		if c.client.AwaitForwarded(); c.in.full() { // in a cluster, they may only have been on their way
			return fmt.Errorf("%w: mqtt.receive_maximum is %d", packets.ErrReceiveMaximum, c.in.most)
		}
	}
	m, err := c.message(&p)
	switch {
	case err != nil:
	case r.qos == 2 && c.backlog != nil:
		err = c.client.Commit(c.transaction(m, r))
	default:
		err = c.client.Publish(m)
	}
	if err == nil && r.qos == 0 {
		return nil
	}
	if err != nil && errors.Is(err, core.ErrBlocked) {
		c.park(m, r)
		return nil
	}
	return c.answer(r, c.deadLetterDenied(m, err), false)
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

// transaction stores a QoS 2 message with its packet id, so that after
// a crash the client's second try is recognised exactly if the first one counted.
func (c *conn) transaction(m *core.Message, r receipt) *core.Tx {
	tx := core.NewTx(m)
	if r.qos == 2 && c.backlog != nil {
		tx.Put(c.backlog.Table(), packetKey(receivedPrefix, r.id), present)
	}
	return tx
}

func (c *conn) park(m *core.Message, r receipt) {
	c.in.await(r, false)
	c.client.Park(c.transaction(m, r), r.qos > 0, func(err error) {
		if c.in.ending.Load() {
			return
		}
		err = c.deadLetterDenied(m, err)
		if err != nil || r.qos < 2 {
			c.in.settle(r)
		}
		if err := c.answer(r, err, true); err != nil {
			c.client.Evict(err)
		}
	})
}

// deadLetterDenied returns outcome, unless that is a denial which the client cannot be told of. MQTT 3
// has no way to refuse a publish, and a closed connection would make the client send it again for ever.
func (c *conn) deadLetterDenied(m *core.Message, outcome error) error {
	if c.peer.Version == codec.V5 || !errors.Is(outcome, core.ErrDenied) {
		return outcome
	}
	if !c.in.warned.Swap(true) {
		c.server.log.Warn("publishes that are not permitted go to the dead store", "client", c.clientID(), "reason", outcome)
	}
	c.client.Deny(m, outcome)
	return nil
}

// answer tells the client how its publish ended, or returns the error that must end the connection.
func (c *conn) answer(r receipt, outcome error, parked bool) error {
	switch {
	case outcome == nil && r.qos > 0:
		if r.qos == 2 {
			c.in.await(r, true)
		}
		ack := codec.Ack(r.kind(), r.id)
		c.confirm(ack[:], parked)
	case r.qos == 0 && errors.Is(outcome, core.ErrDenied):
		if !c.in.warned.Swap(true) {
			c.server.log.Warn("QoS 0 publishes are dropped", "client", c.clientID(), "reason", outcome)
		}
	case r.qos > 0 && c.peer.Version == codec.V5 && refusal(outcome):
		c.confirm(c.peer.Nack(r.kind(), r.id, nackCode(outcome), outcome.Error()), parked)
	default:
		return outcome
	}
	return nil
}

func (c *conn) confirm(frame []byte, parked bool) {
	if parked {
		c.client.Answer(frame)
	} else {
		c.client.Confirm(frame)
	}
}

// repeated reports whether a QoS 2 publish has been seen, and sees to it that it is answered.
func (c *conn) repeated(r receipt) bool {
	accepted, seen := c.in.lookUp(r.id)
	if accepted {
		ack := codec.Ack(packets.Pubrec, r.id)
		c.client.Confirm(ack[:])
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

// await notes a publish that is parked, or accepted and yet to be released.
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
