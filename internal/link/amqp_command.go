package link

import (
	"encoding/binary"
	"strings"

	"bridge/amqp"
	"bridge/core"
	"bridge/internal/binenc"
)

// A session sends bytes, which the core's writer keeps in order and holds back until what they
// confirm is synced. For AMQP they are commands, and to write one is to make its call on the library.

// An amqpCommand is one such call.
type amqpCommand struct {
	kind   amqpCommandKind
	number uint64 // a delivery's tag, or the id that the answer repeats
	from   core.Address
	amqp.Outgoing
	body []byte
}

type amqpCommandKind byte

const (
	amqpAck amqpCommandKind = iota
	amqpReject
	amqpSend
	amqpSubscribe
	amqpUnsubscribe
	amqpDisconnect
)

// amqpLengthBytes come before each command.
const amqpLengthBytes = 4

func (c amqpCommand) encode() []byte {
	w := binenc.Writer{B: make([]byte, amqpLengthBytes, 32+len(c.Key)+len(c.Properties)+len(c.body))}
	w.Byte(byte(c.kind))
	w.Uint(c.number)
	w.Flags(c.from.Queue)
	w.Text(c.from.Name)
	w.Text(c.Exchange)
	w.Text(c.Key)
	w.Text(c.Properties)
	w.B = append(w.B, c.body...)
	binary.BigEndian.PutUint32(w.B, uint32(len(w.B)))
	return w.B
}

func decodeAMQPCommand(encoded []byte) amqpCommand {
	r := binenc.NewReader(encoded[amqpLengthBytes:])
	c := amqpCommand{kind: amqpCommandKind(r.Byte()), number: r.Uint()}
	r.Flags(&c.from.Queue)
	c.from.Name = r.Text()
	c.Outgoing = amqp.Outgoing{Exchange: r.Text(), Key: r.Text(), Properties: r.Text()}
	c.body = r.Rest()
	return c
}

func (a *amqpClient) publish(id uint16, m *core.Message, _ byte) ([]byte, error) {
	o, err := amqp.NewOutgoing(m, a.library.Config.FrameSize)
	if err != nil {
		return nil, err
	}
	return amqpCommand{kind: amqpSend, number: uint64(id), Outgoing: o, body: m.Body}.encode(), nil
}

func (*amqpClient) subscribe(id uint16, s subscription) ([]byte, error) {
	return amqpCommand{kind: amqpSubscribe, number: uint64(id), from: s.from}.encode(), nil
}

// unsubscribe is asked only for a filter, whose queue is the link's own.
func (*amqpClient) unsubscribe(id uint16, from core.Address) []byte {
	return amqpCommand{kind: amqpUnsubscribe, number: uint64(id), from: from}.encode()
}

// ping is never asked for, since the library sends the heartbeats.
func (*amqpClient) ping() []byte { return nil }

func (*amqpClient) disconnect() []byte { return amqpCommand{kind: amqpDisconnect}.encode() }

// Write carries out each command once it is whole. It never fails: a call that does has ended the channel, and read says why.
func (a *amqpClient) Write(p []byte) (int, error) {
	a.commands = append(a.commands, p...)
	for len(a.commands) >= amqpLengthBytes {
		size := int(binary.BigEndian.Uint32(a.commands))
		if size > len(a.commands) {
			break
		}
		_ = a.call(decodeAMQPCommand(a.commands[:size]))
		a.commands = a.commands[size:]
	}
	if len(a.commands) == 0 {
		a.commands = nil
	}
	return len(p), nil
}

func (a *amqpClient) call(c amqpCommand) (err error) {
	switch c.kind {
	case amqpAck:
		return a.channel.Ack(c.number, false)
	case amqpReject:
		return a.channel.Reject(c.number, false)
	case amqpSend:
		return a.send(c)
	case amqpDisconnect:
		a.sayGoodbye()
		return nil
	case amqpSubscribe:
		err = a.consume(c.from)
	case amqpUnsubscribe:
		_, err = a.channel.QueueDelete(a.nameOf(c.from), false, false, false)
	}
	if err == nil {
		a.report(frame{answers: uint16(c.number)})
	}
	return err
}

func (a *amqpClient) send(c amqpCommand) (err error) {
	p := amqpPublish{id: uint16(c.number)}
	toQueue := c.Exchange == core.DefaultExchange
	if toQueue {
		p.queue = c.Key
	}
	if p.confirmation, err = a.channel.PublishWithDeferredConfirm(c.Exchange, c.Key, toQueue, false, c.Publishing(c.body)); err != nil {
		return err
	}
	select {
	case a.published <- p:
	case <-a.ctx.Done():
	}
	return nil
}

func (a *amqpClient) consume(from core.Address) error {
	tag, queue := a.nameOf(from), routingKey(from)
	if !from.Queue {
		queue = tag
		if _, err := a.channel.QueueDeclare(queue, true, false, false, false, nil); err != nil {
			return err
		}
		key := routingKey(core.TopicAddress(strings.ReplaceAll(from.Name, "+", "*")))
		if err := a.channel.QueueBind(queue, key, core.TopicSpace, false, nil); err != nil {
			return err
		}
	}
	deliveries, err := a.channel.Consume(queue, tag, false, false, false, false, nil)
	if err == nil {
		a.workers.Go(func() { a.reportDeliveries(deliveries, from) })
	}
	return err
}

// nameOf returns the consumer tag for a source, which also names a filter's queue.
func (a *amqpClient) nameOf(from core.Address) string {
	return "bridge-link-" + digest(a.clientID, []byte(from.String()))
}
