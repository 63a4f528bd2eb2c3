package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
)

// Bindings returns those that lead from an exchange.
func (b *Broker) Bindings(source string) []Binding {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.exchanges.Bindings(source)
}

// CountBindings returns how many Bindings would.
func (b *Broker) CountBindings(source string) int {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.exchanges.CountFrom(source)
}

// Destinations returns the queues and topics that an exchange would lead a message to. It sends nothing.
func (b *Broker) Destinations(source, key string, headers []Header) []Address {
	table := &b.definitions.exchanges
	all := new(exchange.Search).Route(table, source, []string{key}, headers)
	for _, to := range all {
		if !to.Queue {
			all = append(all, b.queuesBehind(table.BoundTo(to.Name), to, headers)...)
		}
	}
	return all
}

// queuesBehind returns the queues that a topic's message reaches through the exchanges that are bound to the topic.
func (b *Broker) queuesBehind(exchanges []string, topic Address, headers []Header) []Address {
	if len(exchanges) == 0 {
		return nil
	}
	return new(exchange.Search).QueuesFrom(&b.definitions.exchanges, exchanges, topic, headers)
}

// AddBinding makes a binding hold in every partition, and syncs that. It needs the permissions to
// subscribe to all that it takes of its source and to publish to its destination, since messages then flow with no
// further check. A binding from the topic space to a queue is a subscription of that, with the client's permissions.
func (c *Client) AddBinding(binding Binding) error { return c.AddBindingSince(binding, 0) }

// AddBindingSince is AddBinding with a Subscription.Since. Only a binding from the topic space to a queue can have one.
func (c *Client) AddBindingSince(binding Binding, since Instant) error {
	if since != 0 && !isSubscription(binding) {
		return fmt.Errorf("%w binding: only one from %s to a queue can start from a time", ErrInvalid, exchange.TopicSpace)
	}
	return c.changeBinding(definitionRequest{Binding: &binding, Since: since})
}

// RemoveBinding reverses AddBinding. It is no error if there is no such binding.
func (c *Client) RemoveBinding(binding Binding) error {
	return c.changeBinding(definitionRequest{Binding: &binding, Remove: true})
}

// isSubscription reports whether a binding leads from the topic space to a queue.
func isSubscription(binding Binding) bool {
	_, source := exchange.Split(binding.Source)
	return source == exchange.TopicSpace && !binding.ToExchange
}

func (c *Client) changeBinding(r definitionRequest) error {
	binding := *r.Binding
	_, source := exchange.Split(binding.Source)
	_, destination := exchange.Split(binding.Destination)
	if source == exchange.Default || binding.ToExchange && destination == exchange.Default {
		return fmt.Errorf("%w: the default exchange takes no binding", ErrDenied)
	}
	if limit := c.broker.Limits().SelectorSize; policy.Exceeds(binding.Size(), limit) {
		return fault.TooLarge("the binding's size", binding.Size(), "limits.selector_size", limit)
	}
	var err error
	switch {
	case isSubscription(binding):
		r.Subscription, err = c.compile(subscriptionOf(binding))
	case binding.LeadsTopicsOn():
		s := subscriptionOf(binding)
		_, err = c.compile(s)
		err = cmp.Or(err, c.authorize(ActionBind, TopicAddress(s.Filter)))
	default:
		err = c.authorize(ActionBind, c.broker.guardOfBinding(binding))
	}
	home := primary
	if binding.ToExchange {
		err = cmp.Or(err, c.authorizeAnyKey(binding.Destination))
	} else {
		err = cmp.Or(err, c.authorize(ActionPublish, QueueAddress(binding.Destination)))
		home = c.broker.home(binding.Destination)
	}
	if err != nil {
		return err
	}
	_, err = c.define(home, r)
	if r.Remove && errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// guardOfBinding returns the filter whose permissions hold for what a binding takes.
func (b *Broker) guardOfBinding(binding Binding) Address {
	guard := exchange.Guard(binding.Source)
	switch source, _ := b.Exchange(binding.Source); {
	case source.Kind == exchange.Direct || source.Kind == exchange.Topic && binding.Key == "":
		return exchange.GuardKey(binding.Source, binding.Key)
	case source.Kind == exchange.Topic:
		filter, _ := Namespace("").Filter(binding.Key)
		return TopicAddress(guard.Name + "/" + filter)
	}
	return TopicAddress(guard.Name + "/#")
}

// subscriptionOf returns what stands for a binding from the topic space.
func subscriptionOf(binding Binding) Subscription {
	namespace, _ := exchange.Split(binding.Source)
	s := Subscription{Guarantee: AtLeastOnce}
	s.Filter, s.Pattern = namespace.Filter(binding.Key)
	s.Key = cmp.Or(s.Pattern, s.Filter)
	if len(binding.Arguments) > 0 { // they select nothing, but make it another binding
		s.Key += " " + binding.Identity()
	}
	return s
}

// bind runs in the partition of the binding's queue, or in the primary if it leads to an exchange.
func (b *Broker) bind(ctx context.Context, r *definitionRequest) error {
	if err := b.storeBinding(r); err != nil || r.Subscription == nil {
		return err
	}
	return b.bindToTopics(ctx, r)
}

// storeBinding also takes one from the topic space to a queue, which is then only listed: its subscription does the work.
func (b *Broker) storeBinding(r *definitionRequest) error {
	binding := *r.Binding
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	source, err := b.Exchange(binding.Source)
	if err != nil {
		return err
	}
	if binding.ToExchange {
		_, err = b.Exchange(binding.Destination)
	} else {
		_, _, err = b.adoptQueueLocked(binding.Destination, r.Client)
	}
	if err != nil {
		return err
	}
	binding.SourceID = source.ID
	if b.definitions.exchanges.Has(&binding) != r.Remove {
		return nil
	}
	if !r.Remove {
		if err := binding.Check(source.Kind); err != nil {
			return err
		}
		_, count := b.definitions.exchanges.Count()
		if limit := b.Limits().Queues; policy.Exceeds(count+1, limit) {
			return fault.LimitReached("limits.queues", limit)
		}
	}
	return b.changeLocked(definitionChange{Binding: &binding, Remove: r.Remove})
}

func (b *Broker) bindToTopics(ctx context.Context, r *definitionRequest) error {
	q, err := b.findQueue(r.Binding.Destination, r.Client)
	if err != nil {
		return err
	}
	c := b.ownClient(ctx, nil)
	defer c.cancel(nil)
	if r.Remove {
		c.unsubscribe(&q.subscriber, r.Subscription.Key)
		return nil
	}
	r.Subscription.owner, r.Subscription.Since = &q.subscriber, r.Since
	_, err = c.enter(r.Subscription, NoReplay)
	return err
}
