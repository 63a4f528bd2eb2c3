package core

import (
	"sync/atomic"

	"bridge/core/internal/definition"
	"bridge/core/internal/kind"
)

// This file turns a publish to an exchange, and a letter for a dead-letter exchange, into
// ordinary messages for queues and topics. Those go into one transaction, like any others.

// A Publisher routes one client's messages through exchanges. One goroutine uses it.
type Publisher struct {
	client   *Client
	router   definition.Router
	targets  []definition.Target // of the last messages
	messages []*Message
}

// NewPublisher returns a publisher for the client.
func (c *Client) NewPublisher() *Publisher {
	mayPublish := func(exchange, key string) error {
		err := definition.Access(c.conn.Authorize).Publish(exchange, key)
		if err != nil {
			c.conn.CountRefusal(err)
		}
		return err
	}
	return &Publisher{client: c, router: definition.Router{Set: &c.broker.definitions.Set, MayPublish: mayPublish, HasQueue: declaringClient{c}.HasQueue}}
}

// Route returns a message for each queue and topic that m.Via's exchange and keys lead to. The first is m
// itself. Blind are further keys, which the receivers do not learn. The slice is valid until the next call.
//
// It fails with ErrNotFound if there is no such exchange, and with ErrDenied if the client may not publish to it.
func (p *Publisher) Route(m *Message, blind []string) ([]*Message, error) {
	targets, err := p.router.Route(m, blind, p.client.broker.rules.Load())
	if err != nil {
		return nil, err
	}
	p.targets = targets
	clear(p.messages)
	p.messages = p.messages[:0]
	for i, target := range p.targets {
		next := m
		if i > 0 {
			next = m.Copy()
			next.AsSent = m.AsSent
		}
		target.Ready(next)
		p.messages = append(p.messages, next)
	}
	return p.messages, p.client.Err()
}

// Submit is Client.Submit for the messages that Route has just returned, if any. They take effect
// together, except that a queue whose terms say so refuses only its own. Done then gets that refusal.
func (p *Publisher) Submit(routed []*Message, r Request) error {
	if len(routed) == 1 {
		r.Message = routed[0]
		return p.client.Submit(r)
	}
	var together []*Message
	var refused atomic.Pointer[refusedCopy]
	for i, m := range routed {
		if def := p.targets[i].Definition; def == nil || !def.RefusesAlone() {
			together = append(together, m)
			continue
		}
		err := p.client.Submit(Request{Message: m, Done: func(_ Request, outcome error) ([]byte, error) {
			if outcome != nil {
				refused.CompareAndSwap(nil, &refusedCopy{m, outcome})
			}
			return nil, nil
		}})
		if err != nil {
			return err
		}
	}
	done := r.Done
	r.Tx = NewTx(together...)
	r.Done = func(r Request, outcome error) ([]byte, error) {
		if first := refused.Load(); first != nil && outcome == nil {
			r.Message, outcome = first.message, first.why
		}
		return done(r, outcome)
	}
	return p.client.Submit(r)
}

type refusedCopy struct {
	message *Message
	why     error
}

// Discard counts a message that Route has found no way for, and that its sender does not want back.
func (p *Publisher) Discard() { p.client.broker.losses.Dropped("", NoConsumers, 1) }

// Reaches reports whether anything would get a message with these headers, for one of the addresses that Route has given.
func (b *Broker) Reaches(to Address, headers []Header) bool { return b.routing.Reaches(to, headers) }

// withDeadLetterExchange returns the queue's definition if that has such an exchange, and otherwise nil.
func (q *Queue) withDeadLetterExchange() *definition.Queue {
	if q == nil || q.kind != kind.Named {
		return nil
	}
	if def := q.broker.definitions.Queue(q.name); def != nil && def.ID == q.id && def.DeadLetters != nil {
		return def
	}
	return nil
}

// routeLetter returns the transaction that sends a letter, which is addressed to its dead store. It
// goes there unless its queue's dead-letter exchange leads somewhere that the letter has not just left.
func (b *Broker) routeLetter(d *deadEntry, letter *Message, now Instant) *Tx {
	var routed []*Message
	if from := d.queue.withDeadLetterExchange(); from != nil {
		routed = b.definitions.RouteLetter(from, letter, d.reason, now, func(m *Message) bool {
			if m.To.Queue {
				return b.definitions.HasQueue(m.To.Name)
			}
			return m.To.Check() == nil && !m.To.BrokerOnly() && b.Reaches(m.To, m.Headers)
		})
	}
	if len(routed) == 0 {
		return NewTx(letter)
	}
	return NewTx(routed...)
}
