package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bridge/core/internal/definition"
	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
)

func (o localOperator) Bindings(source string) []Binding {
	b := o.broker
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.Table.Bindings(source)
}

func (o localOperator) CountBindings(source string) int {
	b := o.broker
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.Table.CountFrom(source)
}

func (o localOperator) Destinations(source, key string, headers []Header) []Address {
	return o.broker.definitions.Destinations(source, key, headers)
}

// AddBinding makes a binding hold, and syncs that. It needs the permissions to
// subscribe to all that it takes of its source and to publish to its destination, since messages then flow with no
// further check. A binding from the topic space to a queue is a subscription of that, with the client's permissions.
func (c *Client) AddBinding(binding Binding) error { return c.AddBindingSince(binding, 0) }

// AddBindingSince is AddBinding with a Subscription.Since. Only a binding from the topic space to a queue can have one.
func (c *Client) AddBindingSince(binding Binding, since Instant) error {
	if since != 0 && !binding.IsSubscription() {
		return fmt.Errorf("%w binding: only one from %s to a queue can start from a time", ErrInvalid, exchange.TopicSpace)
	}
	return c.changeBinding(definition.Request{Binding: &binding, Since: since})
}

// RemoveBinding reverses AddBinding. It is no error if there is no such binding.
func (c *Client) RemoveBinding(binding Binding) error {
	return c.changeBinding(definition.Request{Binding: &binding, Remove: true})
}

func (c *Client) changeBinding(r definition.Request) error {
	b, binding := c.broker, *r.Binding
	if limit := b.Limits().SelectorSize; policy.Exceeds(binding.Size(), limit) {
		return fault.TooLarge("the binding's size", binding.Size(), "limits.selector_size", limit)
	}
	var err error
	if binding.IsSubscription() {
		r.Subscription, err = c.compile(subscriptionOf(binding))
	} else if binding.LeadsTopicsOn() {
		_, err = c.compile(subscriptionOf(binding))
	}
	if err := cmp.Or(err, c.access().Bind(&b.definitions.Set, binding)); err != nil {
		return err
	}
	_, err = c.define(r)
	if r.Remove && errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// subscriptionOf returns what stands for a binding from the topic space.
func subscriptionOf(binding Binding) Subscription {
	s := Subscription{Guarantee: AtLeastOnce}
	s.Filter, s.Pattern = binding.Filter()
	s.Key = cmp.Or(s.Pattern, s.Filter)
	if len(binding.Arguments) > 0 { // they select nothing, but make it another binding
		s.Key += " " + binding.Identity()
	}
	return s
}

func (b *Broker) bindToTopics(ctx context.Context, r *definition.Request) error {
	q, err := b.findQueue(r.Binding.Destination, r.Client)
	if err != nil {
		return err
	}
	c := b.ownClient(ctx, nil)
	defer c.conn.Cancel(nil)
	if r.Remove {
		c.unsubscribe(&q.subscriber, r.Subscription.Key)
		return nil
	}
	r.Subscription.Since = r.Since
	_, err = c.enter(&q.subscriber, r.Subscription, NoReplay)
	return err
}
