package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// This file declares and deletes exchanges. The permissions on an exchange are those on the topic exchange/NAME.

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

// reservedPrefix begins the names of the built-in exchanges, and of the queues that the broker names.
const reservedPrefix = "amq."

func isReserved(name string) bool {
	_, local := exchange.Split(name)
	return local == "" || strings.HasPrefix(local, reservedPrefix)
}

// Exchange returns an exchange, or fails with ErrNotFound.
func (b *Broker) Exchange(name string) (Exchange, error) {
	e, ok := b.definitions.exchanges.Exchange(name)
	if !ok {
		return Exchange{}, fmt.Errorf("%w: there is no exchange %.200q", ErrNotFound, name)
	}
	return e, nil
}

// Exchanges returns the declared exchanges, and the built-in ones of each namespace that has any, in order of name.
func (b *Broker) Exchanges() []Exchange {
	b.configureMu.Lock()
	all := b.definitions.exchanges.Exchanges()
	b.configureMu.Unlock()
	namespaces := map[Namespace]bool{"": true}
	for _, e := range all {
		namespace, _ := exchange.Split(e.Name)
		namespaces[namespace] = true
	}
	for namespace := range namespaces {
		all = append(all, exchange.BuiltIn(namespace)...)
	}
	slices.SortFunc(all, func(a, b Exchange) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(all)
}

// ExchangeTopic returns the topic whose permissions hold for an exchange.
func ExchangeTopic(name string) Address { return exchange.Guard(name) }

// DeclareExchange makes an exchange in every partition, and syncs that. If there is one of that
// name, it fails with ErrInvalid unless that is the same, and then needs no permission.
func (c *Client) DeclareExchange(e Exchange) error {
	if err := e.Check(); err != nil {
		return err
	}
	if _, local := exchange.Split(e.Name); local == exchange.Default {
		return fmt.Errorf("%w: the default exchange cannot be declared", ErrDenied)
	}
	if _, err := c.broker.Exchange(e.Name); err != nil {
		if isReserved(e.Name) {
			return fmt.Errorf("%w: exchange %.200q has the reserved prefix %s", ErrDenied, e.Name, reservedPrefix)
		}
		if err := c.authorize(ActionManage, exchange.Guard(e.Name)); err != nil {
			return err
		}
		if e.Alternate != "" {
			if err := c.authorizeAnyKey(e.Alternate); err != nil {
				return err
			}
		}
	}
	_, err := c.define(primary, definitionRequest{Exchange: &e})
	return err
}

// authorizeAnyKey reports whether the client may have messages sent to an exchange, whatever their keys.
func (c *Client) authorizeAnyKey(name string) error {
	switch namespace, local := exchange.Split(name); local {
	case exchange.Default:
		return c.authorize(ActionPublish, QueueAddress(namespace.Name("*")))
	case exchange.TopicSpace:
		return c.authorize(ActionPublish, TopicAddress(namespace.Name("#")))
	default:
		return c.authorize(ActionPublish, TopicAddress(exchange.Guard(name).Name+"/#"))
	}
}

func (b *Broker) declareExchange(e Exchange) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	if old, ok := b.definitions.exchanges.Exchange(e.Name); ok {
		e.ID = old.ID
		if old.ByPolicy && (e.Alternate == "" || e.Alternate == old.Alternate) {
			e.Alternate, e.ByPolicy = old.Alternate, true
		}
		if e != old {
			return fmt.Errorf("%w declaration of exchange %.200q: it exists as %s", ErrInvalid, e.Name, describeExchange(old))
		}
		return nil
	}
	count, _ := b.definitions.exchanges.Count()
	if limit := b.Limits().Queues; policy.Exceeds(count+1, limit) {
		return fault.LimitReached("limits.queues", limit)
	}
	e.ID = b.nextID()
	return b.changeLocked(definitionChange{Exchange: &e})
}

func describeExchange(e Exchange) string {
	return fmt.Sprintf("type=%s durable=%t auto-delete=%t internal=%t alternate-exchange=%q", e.Kind, e.Durable, e.AutoDelete, e.Internal, e.Alternate)
}

// DeleteExchange removes an exchange with the bindings from it and to it, if there is one, and syncs that.
func (c *Client) DeleteExchange(name string, ifUnused bool) error {
	if err := c.authorize(ActionManage, exchange.Guard(name)); err != nil {
		return err
	}
	_, err := c.define(primary, definitionRequest{Exchange: &Exchange{Name: name}, Remove: true, IfUnused: ifUnused})
	return err
}

// DeleteExchange is Client.DeleteExchange for an operator. It fails with ErrNotFound if there is no such exchange.
func (b *Broker) DeleteExchange(ctx context.Context, name string) error {
	if _, err := b.Exchange(name); err != nil {
		return err
	}
	_, err := b.topology.define(ctx, primary, &definitionRequest{Exchange: &Exchange{Name: name}, Remove: true})
	return err
}

func (b *Broker) deleteExchange(name string, ifUnused bool) error {
	if isReserved(name) {
		return fmt.Errorf("%w: exchange %.200q is the broker's own", ErrDenied, name)
	}
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	e, ok := b.definitions.exchanges.Exchange(name)
	if !ok {
		return nil
	}
	if ifUnused && b.definitions.exchanges.CountFrom(name) > 0 {
		return fmt.Errorf("%w deletion of exchange %.200q: it is in use", ErrInvalid, name)
	}
	return b.changeLocked(definitionChange{Exchange: &e, Remove: true})
}

// endUnboundLocked deletes the auto-delete exchanges that have lost their last binding. Only the primary decides that.
func (b *Broker) endUnboundLocked(removed []*Binding) error {
	if !b.keepsTopics {
		return nil
	}
	for _, binding := range removed {
		e, ok := b.definitions.exchanges.Exchange(binding.Source)
		if !ok || !e.AutoDelete || e.ID != binding.SourceID || b.definitions.exchanges.CountFrom(e.Name) > 0 {
			continue
		}
		if err := b.changeLocked(definitionChange{Exchange: &e, Remove: true}); err != nil {
			return err
		}
	}
	return nil
}

// endTransientExchanges follows a restart of the whole broker.
func (b *Broker) endTransientExchanges() {
	for _, e := range b.Exchanges() {
		if !e.Durable {
			_ = b.deleteExchange(e.Name, false) // a failure reaches everybody through Err
		}
	}
}
