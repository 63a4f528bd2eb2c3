package deadstore

import (
	"cmp"
	"context"
	"fmt"

	"bridge/core"
)

// Move publishes a queue's waiting messages to o.To and takes them out of the queue, each in one
// commit, and returns how many. A message keeps its headers, its own deadline and its delay, and
// a dead letter stays one. Like Redrive, it displaces nothing, and leaves what would reach nobody.
//
// Whoever moves messages can read them at the other end, so it needs browse as well as manage.
func Move(ctx context.Context, b *core.Broker, name string, o Options) (moved int64, err error) {
	from := core.QueueAddress(name)
	if err := cmp.Or(b.Authorize(o.User, core.ActionManage, from), b.Authorize(o.User, core.ActionBrowse, from)); err != nil {
		return 0, err
	}
	if o.To.IsZero() {
		return 0, fmt.Errorf("%w move: say where to", core.ErrInvalid)
	}
	t := &transfer{broker: b, from: name, options: o}
	if err := t.checkDestination(); err != nil {
		return 0, err
	}
	t.route = func(_ context.Context, m *core.Message) (shipment, error) {
		next := m.CopyFor(o.To)
		next.Retain = false
		return shipment{message: next}, nil
	}
	t.log = func(moved int64) {
		b.Log().Info("queue moved", "queue", name, "user", o.User, "selector", o.Selector, "to", o.To, "moved", moved)
	}
	return t.run(ctx, "moving")
}
