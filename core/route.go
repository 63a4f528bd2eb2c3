package core

import (
	"cmp"
	"slices"

	"bridge/core/internal/policy"
)

// A routedMessage is one message of those that the routes make of a publish.
type routedMessage struct {
	message     *Message
	destination *destination   // of its own address; nil if it does not stay there
	queues      []*destination // those that routes add
	bound       []*destination // the queues that the exchanges of its topic add
	delayed     bool           // it is for a topic, and not yet due
	queued      bool           // some queue gets the publish, so it does not die for want of a consumer
}

// forEachRouted visits m for every address that the routes lead to. The queues among them share the
// message, or what a format has made of it. Each topic needs a copy with its own name.
func (b *Broker) forEachRouted(m *Message, source *destination, later *deferredWork, visit func(routedMessage) error) error {
	walk := policy.Walk{RoutesFrom: b.routesFrom, Observe: b.noteStep, Limits: &source.rules.Limits, Delayed: m.Due > later.time()}
	stops, err := walk.Follow(make([]policy.Stop, 0, 4), m)
	if err != nil {
		return err
	}
	all := append(make([]routedMessage, 0, 4), routedMessage{message: m})
	if !stops[0].Moved {
		all[0].destination = source
	}
	for _, stop := range stops[1:] {
		dest, err := b.destination(stop.Address)
		if err != nil {
			return err
		}
		if dest.watched {
			b.hear(dest, m, later)
		}
		if stop.Moved {
			continue
		}
		if !stop.Address.Queue {
			all = append(all, routedMessage{message: stop.Message.CopyFor(stop.Address), destination: dest, delayed: walk.Delayed})
			continue
		}
		i := slices.IndexFunc(all, func(r routedMessage) bool { return r.message == stop.Message })
		if i < 0 {
			i, all = len(all), append(all, routedMessage{message: stop.Message})
		}
		all[i].queues, all[0].queued = append(all[i].queues, dest), true
	}
	return b.visitRouted(all, later, visit)
}

// visitRouted first asks the exchanges that are bound to the messages' topics.
func (b *Broker) visitRouted(all []routedMessage, later *deferredWork, visit func(routedMessage) error) error {
	for i := range all {
		r := &all[i]
		if r.destination == nil || r.delayed {
			continue
		}
		for _, queue := range b.definitions.QueuesBehind(r.destination.exchanges, r.destination.address, r.message.Headers) {
			dest, err := b.destination(queue)
			if err != nil {
				return err
			}
			r.bound, r.queued = append(r.bound, dest), true
		}
	}
	for _, r := range all {
		stamp(r.message, later)
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) routesFrom(a Address) ([]*policy.CompiledRoute, error) {
	dest, err := b.destination(a)
	if err != nil {
		return nil, err
	}
	return dest.routes, nil
}

func (b *Broker) noteStep(step policy.Step) {
	if step.FormatErr != nil {
		b.reports.FormatFailed("route "+cmp.Or(step.Route.Source, "from "+step.Route.From.String()), step.Message, step.FormatErr)
	}
}

// addRouted plans one of the messages that forEachRouted visits.
func (p *plan) addRouted(r routedMessage, later *deferredWork) error {
	if r.delayed {
		return p.delay(r.message)
	}
	err := p.addMessage(r.message, r.destination, r.queues, later)
	if r.queued {
		p.messages[len(p.messages)-1].noConsumers = false
	}
	if err != nil {
		return err
	}
	return p.addBound(r.bound)
}
