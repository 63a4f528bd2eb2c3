package core

import (
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
)

func (o localOperator) Foresee(m *Message) (queues []Address, err error) {
	b := o.broker
	limits := b.Limits()
	if err := limits.CheckMessage(m); err != nil {
		return nil, err
	}
	walk := policy.Walk{RoutesFrom: b.routesFrom, Observe: func(policy.Step) {}, Limits: limits}
	stops, err := walk.Follow(nil, m)
	if err != nil {
		return nil, err
	}
	heard := false // by a receiver that is none of those queues
	for _, stop := range stops {
		dest, err := b.destination(stop.Address)
		switch {
		case err != nil:
			return nil, err
		case stop.Moved:
		case stop.Address.Queue:
			if err := b.mayHaveQueue(stop.Address.Name); err != nil {
				return nil, err
			}
			queues = append(queues, stop.Address)
		default:
			taking, others := dest.queuesTaking(stop.Message)
			queues = append(append(queues, taking...), b.definitions.QueuesBehind(dest.exchanges, dest.address, stop.Message.Headers)...)
			heard = heard || others
		}
	}
	if len(queues) == 0 && !heard {
		return nil, noReceiver(m)
	}
	return queues, nil
}

// queuesTaking returns the subscribed queues that select m, and reports whether anything else would get it.
func (dest *destination) queuesTaking(m *Message) (queues []Address, others bool) {
	others = dest.keepsHistory() || dest.cluster.elsewhere
	for i := range dest.receivers {
		r := &dest.receivers[i]
		switch _, accepts := r.Accepts(m); {
		case !accepts:
		case r.To.queue != nil && r.To.queue.kind.IsListed():
			queues = append(queues, QueueAddress(r.To.queue.name))
		case r.To.queue != nil || !r.To.consumer.options.Metering:
			others = true
		}
	}
	return queues, others
}

// mayHaveQueue reports why the broker could not make a named queue that it lacks.
func (b *Broker) mayHaveQueue(name string) error {
	if !b.IsHome(name) || b.Queue(name) != nil || b.unused.Len() > 0 {
		return nil
	}
	b.queues.RLock()
	defer b.queues.RUnlock()
	return b.checkQueueCountLocked(record.Queue{Kind: kind.Named, Name: name})
}
