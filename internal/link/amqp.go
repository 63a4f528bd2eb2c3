package link

import (
	"errors"
	"slices"
	"sync"
	"time"

	"bridge/amqp"
	"bridge/core"
)

// amqpCodec is the codec of AMQP 0-9-1. Topics are those of amq.topic, and each filter under in has a durable queue there.
type amqpCodec struct {
	remote   *amqp.Remote
	limits   func() *core.Limits
	clientID string
	queues   map[string]core.Address // those that the link takes from, by consumer tag
	answers  []frame                 // read, and not yet returned

	// The remote numbers the publishes in the order in which they are written.
	mu          sync.Mutex
	published   uint64
	unconfirmed []amqpPublish
}

type amqpPublish struct {
	number   uint64
	id       uint16
	to       core.Address
	returned bool
}

func loginAMQP(c *connection, l login) error {
	if err := l.exchange(c, []byte(amqp.ProtocolHeader), "not speak AMQP on this port"); err != nil {
		return err
	}
	heartbeat := l.KeepAlive.Truncate(time.Second)
	remote, err := amqp.LogIn(c.Conn, c.reader, amqp.RemoteLogin{
		User: l.endpoint.username, Password: l.endpoint.password, VirtualHost: l.endpoint.virtualHost(), Name: l.clientID, Heartbeat: heartbeat,
	})
	if err != nil {
		return explain(err)
	}
	a := &amqpCodec{remote: remote, limits: l.limits, clientID: l.clientID, queues: map[string]core.Address{}}
	var used []core.Address
	for _, r := range l.out {
		used = append(used, r.To)
	}
	for _, r := range l.in {
		used = append(used, r.From)
		if r.From.Queue {
			a.queues[a.nameOf(r.From)] = r.From
		}
	}
	if err := a.ensureQueues(used); err != nil {
		return explain(err)
	}
	if err := remote.Prepare(true, maxInFlight); err != nil {
		return explain(err)
	}
	c.codec, c.sending = a, a.sending
	c.capabilities = capabilities{protocol: "AMQP 0-9-1", window: maxInFlight, maxQoS: 1, pingInterval: heartbeat / 2, idleTimeout: 2 * heartbeat}
	return nil
}

// ensureQueues passes over a queue that the link may not declare, so that it holds up only its own mapping.
func (a *amqpCodec) ensureQueues(addresses []core.Address) error {
	for _, address := range addresses {
		if !address.Queue {
			continue
		}
		err := a.remote.EnsureQueue(address.Name)
		if e, ok := errors.AsType[*amqp.RemoteError](err); err != nil && (!ok || !e.OfChannel) {
			return err
		}
	}
	return nil
}

// nameOf returns the consumer tag for a source, which also names a filter's queue.
func (a *amqpCodec) nameOf(from core.Address) string {
	return "bridge-link-" + digest(a.clientID, []byte(from.String()))
}

func (a *amqpCodec) sending(id uint16, to core.Address) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.published++
	a.unconfirmed = append(a.unconfirmed, amqpPublish{number: a.published, id: id, to: to})
}

func (a *amqpCodec) read() (frame, error) {
	for len(a.answers) == 0 {
		e, err := a.remote.Read(a.limits().MessageSize)
		switch {
		case err != nil:
			return frame{}, amqpRefusal(err)
		case e.Kind == amqp.Delivered:
			return a.messageFrame(e), nil
		case e.Kind == amqp.Done:
			return frame{answers: requestID}, nil
		}
		a.confirm(e)
	}
	next := a.answers[0]
	a.answers = a.answers[1:]
	return next, nil
}

// amqpRefusal returns the refusal that a closed channel stands for, and any other error as it is.
func amqpRefusal(err error) error {
	switch e, ok := errors.AsType[*amqp.RemoteError](err); {
	case !ok || !e.OfChannel:
		return err
	case e.Denied():
		return &refusal{denied, e.Error()}
	default:
		return &refusal{unexplained, e.Error()}
	}
}

// confirm answers the publishes that an event is about. A return does not say which it is for,
// so all that are on their way to its queue count as refused. At worst one is then sent twice.
func (a *amqpCodec) confirm(e amqp.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if e.Kind == amqp.Returned {
		for i := range a.unconfirmed {
			p := &a.unconfirmed[i]
			p.returned = p.returned || p.to == e.Message.To
		}
		return
	}
	a.unconfirmed = slices.DeleteFunc(a.unconfirmed, func(p amqpPublish) bool {
		if p.number > e.Tag || p.number < e.Tag && !e.Multiple {
			return false
		}
		answer := frame{answers: p.id}
		if p.returned {
			answer.refusal = &refusal{denied, "it has no such queue"}
		} else if e.Kind == amqp.Nacked {
			answer.refusal = &refusal{throttled, "it answered with basic.nack, as it does for a full queue"}
		}
		a.answers = append(a.answers, answer)
		return true
	})
}

func (a *amqpCodec) messageFrame(e amqp.Event) frame {
	if queue, ok := a.queues[e.Consumer]; ok {
		e.Message.To = queue
	}
	return frame{message: e.Message, malformed: e.Malformed, ack: a.remote.AppendAck(nil, e.Tag), nack: a.remote.Reject(e.Tag)}
}

func (a *amqpCodec) publish(_ uint16, m *core.Message, _ byte) ([]byte, error) {
	return a.remote.Publish(m)
}

func (a *amqpCodec) subscribe(_ uint16, s subscription) ([]byte, error) {
	name := a.nameOf(s.from)
	if s.from.Queue {
		return a.remote.Consume(s.from.Name, name, false), nil
	}
	return append(a.remote.Bind(name, s.from.Name, true), a.remote.Consume(name, name, false)...), nil
}

// unsubscribe is asked only for a filter, whose queue is the link's own.
func (a *amqpCodec) unsubscribe(_ uint16, from core.Address) []byte {
	return a.remote.Delete(a.nameOf(from))
}

func (a *amqpCodec) ping() []byte { return a.remote.Ping() }

func (a *amqpCodec) disconnect() []byte { return a.remote.Close() }
