package definition

import (
	"cmp"
	"fmt"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// An Access reports why one client may not act on a queue or a topic. Its methods ask it for all that
// a request needs. The permissions on an exchange are those on the topics under exchange/NAME.
type Access func(policy.Action, message.Address) error

// UseQueue reports why the client may not know of a queue.
func (may Access) UseQueue(queue message.Address) error {
	if may(policy.ActionSubscribe, queue) == nil || may(policy.ActionManage, queue) == nil {
		return nil
	}
	return may(policy.ActionPublish, queue)
}

// SetTerms reports why the client may not give a queue these terms.
func (may Access) SetTerms(t *Terms) error {
	on := message.QueueAddress(t.Name)
	refusal := may(policy.ActionManage, on)
	switch {
	case refusal != nil && t.hasArguments():
		return refusal
	case refusal != nil && (t.Exclusive || t.AutoDelete):
		return may(policy.ActionSubscribe, on) // Whoever may take all messages may also let them end.
	case t.DeadLetters == nil:
		return nil
	case t.DeadLetters.Key == nil:
		return may.publishAnyKey(t.DeadLetters.Exchange)
	}
	return may.Publish(t.DeadLetters.Exchange, *t.DeadLetters.Key)
}

// Publish reports why the client may not send to an exchange with a key.
func (may Access) Publish(name, key string) error {
	return may(policy.ActionPublish, guardOf(name, key))
}

// guardOf returns the address whose permissions hold for a publish to an exchange.
func guardOf(name, key string) message.Address {
	switch namespace, local := exchange.Split(name); local {
	case exchange.Default:
		return namespace.Queue(key)
	case exchange.TopicSpace:
		return namespace.Topic(key)
	default:
		return exchange.GuardKey(name, key)
	}
}

func (may Access) publishAnyKey(name string) error {
	switch namespace, local := exchange.Split(name); local {
	case exchange.Default:
		return may(policy.ActionPublish, message.QueueAddress(namespace.Name("*")))
	case exchange.TopicSpace:
		return may(policy.ActionPublish, message.TopicAddress(namespace.Name("#")))
	default:
		return may(policy.ActionPublish, message.TopicAddress(exchange.Guard(name).Name+"/#"))
	}
}

// DeclareExchange reports why the client may not declare e. One that exists needs no permission.
func (may Access) DeclareExchange(s *Set, e exchange.Exchange) error {
	_, local := exchange.Split(e.Name)
	switch _, exists := s.Table.Exchange(e.Name); {
	case local == exchange.Default:
		return fmt.Errorf("%w: the default exchange cannot be declared", fault.ErrDenied)
	case exists:
		return nil
	case isReserved(e.Name):
		return fmt.Errorf("%w: exchange %.200q has the reserved prefix %s", fault.ErrDenied, e.Name, ReservedPrefix)
	}
	err := may(policy.ActionManage, exchange.Guard(e.Name))
	if err != nil || e.Alternate == "" {
		return err
	}
	return may.publishAnyKey(e.Alternate)
}

// Bind reports why the client may not add or remove a binding. Messages then flow with no further check, so
// it must be allowed all that the binding takes. The exception is a subscription, which is checked as one.
func (may Access) Bind(s *Set, b exchange.Binding) error {
	_, source := exchange.Split(b.Source)
	_, destination := exchange.Split(b.Destination)
	if source == exchange.Default || b.ToExchange && destination == exchange.Default {
		return fmt.Errorf("%w: the default exchange takes no binding", fault.ErrDenied)
	}
	var err error
	if !b.IsSubscription() {
		err = may(policy.ActionBind, s.takenBy(b))
	}
	if b.ToExchange {
		return cmp.Or(err, may.publishAnyKey(b.Destination))
	}
	return cmp.Or(err, may(policy.ActionPublish, message.QueueAddress(b.Destination)))
}

// takenBy returns the filter whose permissions hold for what a binding takes.
func (s *Set) takenBy(b exchange.Binding) message.Address {
	guard := exchange.Guard(b.Source)
	switch source, _ := s.Table.Exchange(b.Source); {
	case b.LeadsTopicsOn():
		filter, _ := b.Filter()
		return message.TopicAddress(filter)
	case source.Kind == exchange.Direct || source.Kind == exchange.Topic && b.Key == "":
		return exchange.GuardKey(b.Source, b.Key)
	case source.Kind == exchange.Topic:
		filter, _ := exchange.Namespace("").Filter(b.Key)
		return message.TopicAddress(guard.Name + "/" + filter)
	}
	return message.TopicAddress(guard.Name + "/#")
}
