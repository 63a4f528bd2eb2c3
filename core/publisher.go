package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"bridge/core/internal/definition"
	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// This file turns a publish to an exchange, and a letter for a dead-letter exchange, into
// ordinary messages for queues and topics. Those go into one transaction, like any others.

// A Publisher routes one client's messages through exchanges. One goroutine uses it.
type Publisher struct {
	client   *Client
	search   exchange.Search
	keys     []string
	messages []*Message
	last     route
}

// A route is where an exchange and a key have led, with the permission checked. Most publishers use the same again and again.
type route struct {
	exchange, key string
	targets       []routeTarget

	rules   *policy.Rules // nil if the next message may go elsewhere
	version uint64        // of the definitions
}

type routeTarget struct {
	address    Address
	definition *definition.Queue // nil for a topic, and for a queue that has none
}

// NewPublisher returns a publisher for the client.
func (c *Client) NewPublisher() *Publisher { return &Publisher{client: c} }

// Route returns a message for each queue and topic that m.Via's exchange and keys lead to. The first is m
// itself. Blind are further keys, which the receivers do not learn. The slice is valid until the next call.
//
// It fails with ErrNotFound if there is no such exchange, and with ErrDenied if the client may not publish to it.
func (p *Publisher) Route(m *Message, blind []string) ([]*Message, error) {
	if err := p.findRoute(m, blind); err != nil {
		return nil, err
	}
	clear(p.messages)
	p.messages = p.messages[:0]
	for i, target := range p.last.targets {
		next := m
		if i > 0 {
			next = m.Copy()
			next.AsSent = m.AsSent
		}
		target.addressMessage(next)
		p.messages = append(p.messages, next)
	}
	return p.messages, p.client.Err()
}

// findRoute makes p.last the route of m.
func (p *Publisher) findRoute(m *Message, blind []string) error {
	b, via, last := p.client.broker, m.Via, &p.last
	rules, version := b.rules.Load(), b.definitions.Version()
	lasting := len(via.CC)+len(blind) == 0
	if lasting && last.rules == rules && last.version == version && last.exchange == via.Exchange && last.key == via.Key {
		return nil
	}
	p.keys = append(append(append(p.keys[:0], via.Key), via.CC...), blind...)
	if err := p.check(via.Exchange); err != nil {
		return err
	}
	*last = route{exchange: via.Exchange, key: via.Key, targets: last.targets[:0], version: version}
	for _, to := range p.search.Route(&b.definitions.Table, via.Exchange, p.keys, m.Headers) {
		target := b.routeTarget(to)
		if to.Queue && target.definition == nil {
			lasting = false // Such a queue comes and goes with no change to the definitions.
			if !b.hasQueue(to.Name, p.client) {
				continue
			}
		}
		last.targets = append(last.targets, target)
	}
	if lasting && !p.search.ReadHeaders() {
		last.rules = rules
	}
	return nil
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
		if def := p.last.targets[i].definition; def == nil || !def.RefusesAlone() {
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
func (p *Publisher) Discard() { p.client.broker.countDropped("", NoConsumers, 1) }

func (p *Publisher) check(name string) error {
	c := p.client
	_, local := exchange.Split(name)
	if local == exchange.TopicSpace {
		return nil // Submit checks a topic's permission.
	}
	if local != exchange.Default {
		e, err := c.broker.Exchange(name)
		if err != nil {
			return err
		}
		if e.Internal {
			return fmt.Errorf("%w: exchange %.200q is internal", ErrDenied, name)
		}
	}
	if c.broker.rules.Load().Permissions == nil {
		return nil
	}
	for _, key := range p.keys {
		if err := c.access().Publish(name, key); err != nil {
			c.countRefusal(err)
			return err
		}
	}
	return nil
}

// hasQueue reports whether a named queue exists, or routes lead on from its name. A queue that was made
// by its first use in another partition has no definition yet. Only for a client is that partition asked.
// An exchange makes no queue, so one that it has found is never removed as unused.
func (b *Broker) hasQueue(name string, asker *Client) bool {
	on := QueueAddress(name)
	switch {
	case b.definitions.Queue(name) != nil:
		return true
	case on.Check() != nil:
		return false
	case b.keepQueue(name) || len(b.rules.Load().RoutesFrom(on)) > 0:
		return true
	case asker == nil || b.IsHome(name):
		return false
	}
	_, err := asker.define(b.home(name), definitionRequest{Existing: name})
	return !errors.Is(err, ErrNotFound)
}

// SendersPriority returns the priority of m as Via.Priority counts it.
func SendersPriority(m *Message) uint8 { return definition.SendersPriority(m) }

func (b *Broker) routeTarget(to Address) routeTarget {
	if !to.Queue {
		return routeTarget{address: to}
	}
	return routeTarget{to, b.definitions.Queue(to.Name)}
}

// addressMessage readies a message for one of an exchange's destinations.
func (t routeTarget) addressMessage(m *Message) {
	m.To, m.Priority = t.address, t.definition.Priority(m.Via.Priority)
	if t.address.Queue {
		message.MarkRouted(m)
	}
}

// Reaches reports whether anything would get a message with these headers, for one of the addresses that Route has given.
func (b *Broker) Reaches(to Address, headers []Header) bool {
	if to.Queue {
		return true
	}
	dest, err := b.destination(to)
	return err != nil || // Submit says what is wrong with it.
		len(dest.routes) > 0 || dest.consumed || dest.keepsHistory() || len(b.definitions.QueuesBehind(dest.exchanges, to, headers)) > 0 ||
		slices.ContainsFunc(dest.receivers, func(r receiver) bool { return r.consumer == nil || !r.consumer.options.Metering })
}

// Err returns why the client was evicted or has closed, or nil.
func (c *Client) Err() error {
	if !c.evicted.Load() {
		return nil
	}
	return context.Cause(c.ctx)
}

// deadLetterExchange returns nil unless the queue has one.
func (q *Queue) deadLetterExchange() *DeadLetterExchange {
	if q == nil || q.kind != namedKind {
		return nil
	}
	if def := q.broker.definitions.Queue(q.name); def != nil && def.ID == q.id {
		return def.DeadLetters
	}
	return nil
}

// routeLetter returns the sends of a letter, which is addressed to its dead store. It goes there
// unless its queue's dead-letter exchange leads somewhere that the letter has not just left.
func (b *Broker) routeLetter(d *deadEntry, letter *Message, now Instant) (sends []send) {
	x := d.queue.deadLetterExchange()
	if x == nil {
		return []send{{message: letter}}
	}
	via := viaOf(letter).AfterDeath(d.queue.name, d.reason, now)
	via.Exchange = x.Exchange
	if x.Key != nil {
		via.Key, via.CC = *x.Key, nil
	}
	for _, to := range new(exchange.Search).Route(&b.definitions.Table, via.Exchange, via.Keys(), letter.Headers) {
		next := letter.Copy()
		next.Via = via
		b.routeTarget(to).addressMessage(next)
		if b.takesLetter(next) {
			sends = append(sends, send{message: next})
		}
	}
	if len(sends) == 0 {
		return []send{{message: letter}}
	}
	return sends
}

func (b *Broker) takesLetter(m *Message) bool {
	if slices.Contains(m.Death.Trail, m.To) {
		return false
	}
	if m.To.Queue {
		return b.hasQueue(m.To.Name, nil)
	}
	return m.To.Check() == nil && !m.To.BrokerOnly() && b.Reaches(m.To, m.Headers)
}

// viaOf returns a letter's Via. One that came through no exchange gets that of the built-in exchange for its first address.
func viaOf(letter *Message) *Via {
	if letter.Via != nil {
		return letter.Via
	}
	to := letter.Death.To
	namespace, _ := exchange.Split(to.Name)
	via := &Via{Exchange: namespace.Name(exchange.TopicSpace), Priority: SendersPriority(letter)}
	if to.Queue {
		via.Exchange = namespace.Name(exchange.Default)
	}
	via.Key, _ = namespace.Key(to)
	return via
}

// queueFor returns a named queue that m goes to. It is made on first use, unless an exchange chose it.
func (b *Broker) queueFor(m *Message, queue Address) (*Queue, error) {
	if message.IsRouted(m) && m.To == queue {
		return b.existing(queue.Name)
	}
	return b.namedQueue(queue.Name)
}
