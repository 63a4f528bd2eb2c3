package routing

import (
	"slices"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
)

// This file says who would get a message, and sends none.

// Listens reports whether a subscriber, a route or a history would get a topic's message.
func (t *Table[Q, C]) Listens(topic string) bool {
	dest, err := t.Find(message.TopicAddress(topic))
	return err == nil && (!dest.Direct || len(dest.Receivers) > 0)
}

// Reaches reports whether anything would get a message with these headers, for an address that an exchange has given.
func (t *Table[Q, C]) Reaches(to message.Address, headers []message.Header) bool {
	if to.Queue {
		return true
	}
	dest, err := t.Find(to)
	return err != nil || // A publish says what is wrong with it.
		len(dest.Routes) > 0 || dest.Consumed || dest.KeepsHistory() || len(t.queuesBehind(dest, headers)) > 0 ||
		slices.ContainsFunc(dest.Receivers, func(r subscription.Receiver[Target[Q, C]]) bool { return !r.Metering() })
}

// Foresee returns the queues that a publish of m would enter, or fails with ErrNoReceiver. listed returns the name of
// a queue that operators know, or "". mayMake reports why there could be no named queue that is made on first use.
func (t *Table[Q, C]) Foresee(m *message.Message, listed func(*Q) string, mayMake func(name string) error) (queues []message.Address, err error) {
	limits := &t.Rules.Load().Limits
	if err := limits.CheckMessage(m); err != nil {
		return nil, err
	}
	walk := policy.Walk{RoutesFrom: t.routesFrom, Observe: func(policy.Step) {}, Limits: limits}
	stops, err := walk.Follow(nil, m)
	if err != nil {
		return nil, err
	}
	heard := false // by a receiver that is none of those queues
	for _, stop := range stops {
		dest, err := t.Find(stop.Address)
		switch {
		case err != nil:
			return nil, err
		case stop.Moved:
		case stop.Address.Queue:
			if err := mayMake(stop.Address.Name); err != nil {
				return nil, err
			}
			queues = append(queues, stop.Address)
		default:
			taking, others := dest.queuesTaking(stop.Message, listed)
			queues = append(append(queues, taking...), t.queuesBehind(dest, stop.Message.Headers)...)
			heard = heard || others
		}
	}
	if len(queues) == 0 && !heard {
		return nil, fault.NoReceiver(m.To)
	}
	return queues, nil
}

// queuesTaking returns the subscribed queues that select m, and reports whether anything else would get it.
func (dest *Destination[Q, C]) queuesTaking(m *message.Message, listed func(*Q) string) (queues []message.Address, others bool) {
	others = dest.KeepsHistory() || dest.Cluster.Elsewhere
	for i := range dest.Receivers {
		r := &dest.Receivers[i]
		switch _, accepts := r.Accepts(m); {
		case !accepts:
		case r.To.Queue != nil && listed(r.To.Queue) != "":
			queues = append(queues, message.QueueAddress(listed(r.To.Queue)))
		case !r.Metering():
			others = true
		}
	}
	return queues, others
}
