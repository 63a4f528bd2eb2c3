package deadstore

import (
	"context"

	"bridge/core"
)

// Redrive moves dead letters out of a queue, each in one commit, and returns how many.
// A letter returns to the queue that it came from, not to its topic, with a
// fresh TTL and delivery count; only one that no queue ever held is published
// again. A message that is no letter, or only a part of one, stays, and so does a letter whose backlog
// has ended, unless To is set. Redrive displaces nothing: it stops at a destination
// that is full. Letters that would reach nobody stay too, and the error says so.
func Redrive(ctx context.Context, b *core.Broker, name string, o Options) (moved int64, err error) {
	if err := b.Authorize(o.User, core.ActionRedrive, core.QueueAddress(name)); err != nil {
		return 0, err
	}
	t := &transfer{broker: b, from: name, options: o}
	if !o.To.IsZero() {
		if err := t.checkDestination(); err != nil {
			return 0, err
		}
	}
	t.route = t.sendBack
	t.log = func(moved int64) {
		b.Log().Info("queue redriven", "queue", name, "user", o.User, "selector", o.Selector, "to", o.To, "redriven", moved)
	}
	return t.run(ctx, "redriving")
}

// sendBack returns a letter's way out of the dead store.
func (t *transfer) sendBack(ctx context.Context, m *core.Message) (shipment, error) {
	if m.Death == nil || isPart(m) {
		return shipment{}, core.ErrNotFound
	}
	if to := t.options.To; !to.IsZero() {
		return shipment{message: revive(m, to)}, nil
	}
	origin := m.Death.Origin
	if reason, _ := m.Header(reasonHeader); reason == string(core.Denied) {
		// It was never published, so this is its first publish, and needs the permission.
		return shipment{message: revive(m, origin)}, t.broker.Authorize(t.options.User, core.ActionPublish, origin)
	}
	if origin.Queue {
		q, err := t.lookUp(ctx, origin.Name)
		if err != nil || q != nil || origin.Check() == nil && !origin.IsTemporary() { // a named queue is made again
			return shipment{revive(m, m.Death.To), origin.Name}, err // straight in: routes have already made their copies
		}
	}
	if origin.Check() != nil {
		return shipment{}, core.ErrNotFound
	}
	return shipment{message: revive(m, origin)}, nil
}
