package routing

import (
	"cmp"
	"slices"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A Routed is one message of those that the routes make of a publish.
type Routed[Q, C any] struct {
	Message     *message.Message
	Destination *Destination[Q, C]   // of its own address; nil if it does not stay there
	Queues      []*Destination[Q, C] // those that routes add
	Bound       []*Destination[Q, C] // the queues that the exchanges of its topic add
	Delayed     bool                 // it is for a topic, and not yet due
	Queued      bool                 // some queue gets the publish, so it does not die for want of a consumer
}

// Follow appends to an empty slice m for every address that the routes lead to, and calls hear for each that is Watched.
// The queues among them share the message, or what a format has made of it. Each topic needs a copy with its own name.
func (t *Table[Q, C]) Follow(all []Routed[Q, C], m *message.Message, source *Destination[Q, C], now message.Instant, hear func(*Destination[Q, C])) ([]Routed[Q, C], error) {
	walk := policy.Walk{RoutesFrom: t.routesFrom, Observe: t.noteStep, Limits: &source.Rules.Limits, Delayed: m.Due > now}
	stops, err := walk.Follow(make([]policy.Stop, 0, 4), m)
	if err != nil {
		return nil, err
	}
	all = append(all, Routed[Q, C]{Message: m})
	if !stops[0].Moved {
		all[0].Destination = source
	}
	for _, stop := range stops[1:] {
		dest, err := t.Find(stop.Address)
		if err != nil {
			return nil, err
		}
		if dest.Watched {
			hear(dest)
		}
		if stop.Moved {
			continue
		}
		if !stop.Address.Queue {
			all = append(all, Routed[Q, C]{Message: stop.Message.CopyFor(stop.Address), Destination: dest, Delayed: walk.Delayed})
			continue
		}
		i := slices.IndexFunc(all, func(r Routed[Q, C]) bool { return r.Message == stop.Message })
		if i < 0 {
			i, all = len(all), append(all, Routed[Q, C]{Message: stop.Message})
		}
		all[i].Queues, all[0].Queued = append(all[i].Queues, dest), true
	}
	return all, t.askExchanges(all)
}

// askExchanges adds the queues behind the exchanges that are bound to the messages' topics.
func (t *Table[Q, C]) askExchanges(all []Routed[Q, C]) error {
	for i := range all {
		r := &all[i]
		if r.Destination == nil || r.Delayed {
			continue
		}
		for _, queue := range t.queuesBehind(r.Destination, r.Message.Headers) {
			dest, err := t.Find(queue)
			if err != nil {
				return err
			}
			r.Bound, r.Queued = append(r.Bound, dest), true
		}
	}
	return nil
}

func (t *Table[Q, C]) queuesBehind(dest *Destination[Q, C], headers []message.Header) []message.Address {
	return t.Definitions.QueuesBehind(dest.Exchanges, dest.Address, headers)
}

func (t *Table[Q, C]) routesFrom(a message.Address) ([]*policy.CompiledRoute, error) {
	dest, err := t.Find(a)
	if err != nil {
		return nil, err
	}
	return dest.Routes, nil
}

func (t *Table[Q, C]) noteStep(step policy.Step) {
	if step.FormatErr != nil {
		t.FormatFailed("route "+cmp.Or(step.Route.Source, "from "+step.Route.From.String()), step.Message, step.FormatErr)
	}
}
