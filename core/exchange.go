package core

import (
	"cmp"
	"context"

	"bridge/core/internal/definition"
	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
)

// This file declares and deletes exchanges.

// These types belong to packages exchange and message, which document their fields and methods.
type (
	// An Exchange is a named set of bindings.
	Exchange = exchange.Exchange
	// An ExchangeKind says how an exchange picks among its bindings.
	ExchangeKind = exchange.Kind
	// A Binding leads from an exchange to a queue or to another exchange.
	Binding = exchange.Binding
	// A BindingArgument is a header that a binding of a headers exchange asks for.
	BindingArgument = exchange.Argument
	// A Namespace keeps one virtual host's exchanges, queues and topics apart from all others.
	Namespace = exchange.Namespace
	// A Via says how a message came through an exchange.
	Via = message.Via
	// A PastDeath counts the deaths of a message in one queue, for one reason.
	PastDeath = message.PastDeath
)

// The kinds of exchange.
const (
	DirectExchange  = exchange.Direct
	FanoutExchange  = exchange.Fanout
	TopicExchange   = exchange.Topic
	HeadersExchange = exchange.Headers
)

// The exchanges whose keys name queues and topics.
const (
	DefaultExchange = exchange.Default
	TopicSpace      = exchange.TopicSpace
)

// NamespaceOf returns the namespace of a virtual host other than the default one.
func NamespaceOf(host string) Namespace { return exchange.NamespaceOf(host) }

// SplitNamespace returns the namespace of an exchange, a queue or a topic, and its name in there.
func SplitNamespace(name string) (Namespace, string) { return exchange.Split(name) }

// Exchange returns an exchange, or fails with ErrNotFound.
func (b *Broker) Exchange(name string) (Exchange, error) { return b.definitions.Exchange(name) }

func (o localOperator) Exchanges() []Exchange {
	b := o.broker
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.Exchanges()
}

// ExchangeTopic returns the topic whose permissions hold for an exchange.
func ExchangeTopic(name string) Address { return exchange.Guard(name) }

// DeclareExchange makes an exchange, and syncs that. If there is one of that
// name, it fails with ErrInvalid unless that is the same, and then needs no permission.
func (c *Client) DeclareExchange(e Exchange) error {
	if err := cmp.Or(e.Check(), c.access().DeclareExchange(&c.broker.definitions.Set, e)); err != nil {
		return err
	}
	_, err := c.define(definition.Request{Exchange: &e})
	return err
}

// DeleteExchange removes an exchange with the bindings from it and to it, if there is one, and syncs that.
func (c *Client) DeleteExchange(name string, ifUnused bool) error {
	if err := c.conn.Authorize(ActionManage, exchange.Guard(name)); err != nil {
		return err
	}
	_, err := c.define(definition.Request{Exchange: &Exchange{Name: name}, Remove: true, IfUnused: ifUnused})
	return err
}

func (o localOperator) DeleteExchange(ctx context.Context, name string) error {
	b := o.broker
	if _, err := b.Exchange(name); err != nil {
		return err
	}
	_, err := b.topology.define(ctx, &definition.Request{Exchange: &Exchange{Name: name}, Remove: true})
	return err
}
