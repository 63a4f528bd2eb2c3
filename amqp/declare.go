package amqp

import (
	"cmp"
	"context"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/mapping"
	"bridge/purge"
)

// reservedPrefix begins the names that only the broker may give.
const reservedPrefix = "amq."

func (ch *channel) declareExchange(r codec.DeclareExchange) error {
	name := ch.namespace.Name(r.Name)
	var err error
	switch {
	case !r.Passive:
		e := core.Exchange{Name: name, Kind: core.ExchangeKind(r.Type), Durable: r.Durable, AutoDelete: r.AutoDelete, Internal: r.Internal}
		if e.Alternate, err = ch.alternateOf(r.Arguments); err == nil {
			err = ch.client.Declarer().DeclareExchange(e)
		}
	case r.Name == core.DefaultExchange:
		err = raise(accessRefused, "the default exchange cannot be declared")
	default:
		_, err = ch.server.broker.Exchange(name)
	}
	if err == nil {
		ch.answer(r.NoWait, ch.method(codec.ExchangeDeclareOK))
	}
	return err
}

func (ch *channel) deleteExchange(r codec.DeleteExchange) error {
	err := ch.client.Declarer().DeleteExchange(ch.namespace.Name(r.Name), r.IfUnused)
	if err == nil {
		ch.answer(r.NoWait, ch.method(codec.ExchangeDeleteOK))
	}
	return err
}

var bindAnswers = map[codec.Method]codec.Method{
	codec.QueueBind: codec.QueueBindOK, codec.QueueUnbind: codec.QueueUnbindOK,
	codec.ExchangeBind: codec.ExchangeBindOK, codec.ExchangeUnbind: codec.ExchangeUnbindOK,
}

func (ch *channel) bind(m codec.Method, r codec.Bind) (err error) {
	b := core.Binding{Source: ch.namespace.Name(r.Source), Key: r.Key, ToExchange: m == codec.ExchangeBind || m == codec.ExchangeUnbind}
	if b.ToExchange {
		b.Destination = ch.namespace.Name(r.Destination)
	} else if b.Destination, err = ch.queueNamed(r.Destination); err != nil {
		return err
	}
	if !b.ToExchange && r.Destination == "" && r.Key == "" {
		b.Key = ch.lastQueue
	}
	for name, v := range r.Arguments.All {
		b.Arguments = append(b.Arguments, core.BindingArgument{Name: codec.TextOf(name), Value: v.Text(), AnyValue: v.Type == codec.Void})
	}
	if m == codec.QueueBind || m == codec.ExchangeBind {
		err = ch.addBinding(b, r.Arguments)
	} else {
		err = ch.client.Declarer().RemoveBinding(b)
	}
	if err == nil {
		ch.answer(r.NoWait, ch.method(bindAnswers[m]))
	}
	return err
}

// addBinding reads the argument since, unless that is a header for a headers exchange to match.
func (ch *channel) addBinding(b core.Binding, arguments codec.Table) error {
	v, present := arguments.Get("since")
	if source, _ := ch.server.broker.Exchange(b.Source); !present || source.Kind == core.HeadersExchange {
		return ch.client.Declarer().AddBinding(b)
	}
	since, err := mapping.ParseTime("arg 'since'", v.Text())
	if err != nil {
		return err
	}
	return ch.client.Declarer().AddBindingSince(b, since)
}

// queueNamed returns the core's name for one of the client's.
func (ch *channel) queueNamed(name string) (string, error) {
	name = cmp.Or(name, ch.lastQueue)
	if name == "" {
		return "", raise(notFound, "no previously declared queue")
	}
	return ch.namespace.Queue(name).Name, nil
}

func (ch *channel) declareQueue(r codec.DeclareQueue) (err error) {
	var status core.QueueStatus
	switch {
	case strings.HasPrefix(r.Name, replyQueue):
		return ch.inspectReplyQueue(r)
	case r.Passive:
		status, err = ch.client.Declarer().InspectQueue(ch.namespace.Queue(r.Name).Name)
	case strings.HasPrefix(r.Name, reservedPrefix):
		err = raise(accessRefused, "queue name %.80q has the reserved prefix %s", r.Name, reservedPrefix)
	default:
		status, err = ch.makeQueue(r)
	}
	if err != nil {
		return err
	}
	ch.lastQueue = r.Name
	if r.Name == "" {
		ch.lastQueue, _ = ch.namespace.Key(core.QueueAddress(status.Name))
	}
	ch.answer(r.NoWait, ch.method(codec.QueueDeclareOK).ShortString(ch.lastQueue).Count(status.Ready).Count(status.Consumers))
	return nil
}

func (ch *channel) makeQueue(r codec.DeclareQueue) (core.QueueStatus, error) {
	terms := core.QueueTerms{Name: ch.namespace.Queue(r.Name).Name, Durable: r.Durable && !r.Exclusive, Exclusive: r.Exclusive, AutoDelete: r.AutoDelete}
	if r.Name == "" {
		terms.Name = ch.client.Declarer().NewQueueName(ch.namespace)
	}
	if err := readQueueArguments(&terms, r.Arguments); err != nil {
		return core.QueueStatus{}, err
	}
	return ch.client.Declarer().DeclareQueue(terms)
}

// purge spares the queue's dead letters, which an application may have routed to queues of its own.
func (ch *channel) purge(r codec.Purge) error {
	name, err := ch.queueNamed(r.Queue)
	if err != nil {
		return err
	}
	if _, err := ch.client.Declarer().InspectQueue(name); err != nil {
		return err
	}
	report, err := purge.Queue(context.Background(), ch.server.broker, name, purge.Options{User: ch.user, KeepDead: true})
	if err == nil {
		ch.answer(r.NoWait, ch.method(codec.QueuePurgeOK).Count(report.Purged))
	}
	return err
}

func (ch *channel) deleteQueue(r codec.DeleteQueue) error {
	name, err := ch.queueNamed(r.Name)
	if err != nil {
		return err
	}
	deleted, err := ch.client.Declarer().DeleteQueue(name, r.IfUnused, r.IfEmpty)
	if err == nil {
		ch.answer(r.NoWait, ch.method(codec.QueueDeleteOK).Count(deleted))
	}
	return err
}
