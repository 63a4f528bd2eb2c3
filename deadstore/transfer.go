package deadstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"bridge/core"
	"bridge/core/operator"
)

// Options say who redrives or moves, which messages, and where to.
type Options struct {
	User     core.Identity
	Selector string
	To       core.Address // if zero, a redrive returns each letter to where it died

	UpTo   uint64 // if set, no message with a higher id goes; see operator.QueueInfo.LastID
	Limit  *int64 // if set, the most messages that go, oldest first
	DryRun bool   // only count
}

// A shipment is a message on its way to another place.
type shipment struct {
	message *core.Message
	queue   string // if set, it goes straight there; if not, it is published
}

// A transfer takes messages out of a queue and sends them elsewhere, each in one commit.
type transfer struct {
	broker  *core.Broker
	from    string
	options Options
	// route says where a message goes. It fails with ErrNotFound for one that is to stay.
	route func(context.Context, *core.Message) (shipment, error)
	log   func(moved int64)

	queues map[string]*operator.QueueInfo // those that have been looked up; nil if there is none
}

// run returns how many messages it has moved. verb names it in its errors.
func (t *transfer) run(ctx context.Context, verb string) (moved int64, err error) {
	b, o := t.broker, t.options
	match, err := b.Selector(o.Selector)
	if err != nil {
		return 0, err
	}
	t.queues = make(map[string]*operator.QueueInfo)
	if _, err := b.Operator().Describe(ctx, t.from); errors.Is(err, core.ErrNotFound) && b.Operator().IsDeadStore(t.from) {
		return 0, nil // it has had no letter yet
	} else if err != nil {
		return 0, err
	}
	moved, err = t.moveAll(ctx, match)
	if o.DryRun {
		if err != nil {
			err = fmt.Errorf("%s queue %.200q would stop after %d messages: %w", verb, t.from, moved, err)
		}
		return moved, err
	}
	t.log(moved)
	if err != nil {
		err = fmt.Errorf("%s queue %.200q stopped after %d messages: %w", verb, t.from, moved, err)
	}
	return moved, errors.Join(err, b.Operator().SyncAll(ctx))
}

func (t *transfer) moveAll(ctx context.Context, match core.Selector) (moved int64, err error) {
	scope := operator.NewScope(t.options.UpTo, t.options.Limit, t.options.DryRun)
	var stayed int
	var why error
	for m, err := range t.broker.Operator().Browse(ctx, t.from, 0) {
		if moved == scope.Limit || err == nil && m.ID > scope.UpTo {
			break
		}
		switch {
		case ctx.Err() != nil:
			return moved, context.Cause(ctx)
		case errors.Is(err, core.ErrNotFound) || errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrStopping):
			return moved, err
		case err != nil:
			t.broker.Log().Error("cannot read a message to move it, and leaves it", "queue", t.from, "error", err)
		case match == nil || match(m):
			switch err := t.move(ctx, m); {
			case err == nil:
				moved++
			case errors.Is(err, core.ErrNoReceiver) || errors.Is(err, core.ErrDenied): // later letters may be for other places
				stayed, why = stayed+1, cmp.Or(why, err)
			case !errors.Is(err, core.ErrNotFound): // else it has nowhere to go, or a consumer took it meanwhile
				return moved, err
			}
		}
	}
	if stayed > 0 {
		return moved, fmt.Errorf("%d stay where they are: %w", stayed, why)
	}
	return moved, nil
}

func (t *transfer) move(ctx context.Context, m *core.Message) error {
	s, err := t.route(ctx, m)
	if err != nil {
		return err
	}
	if t.options.DryRun {
		return t.rehearse(ctx, s)
	}
	var tx core.Tx
	if s.queue != "" {
		tx.Enqueue(s.queue, s.message)
	} else {
		tx.Publish(s.message)
	}
	tx.Remove(t.from, m.ID)
	return t.broker.Commit(ctx, &tx)
}

// rehearse counts a shipment against the capacities of the queues that it would enter, and fails where the commit would.
func (t *transfer) rehearse(ctx context.Context, s shipment) (err error) {
	queues := []core.Address{core.QueueAddress(s.queue)}
	if s.queue == "" {
		queues, err = t.broker.Operator().Foresee(s.message)
	} else {
		err = t.broker.Limits().CheckMessage(s.message)
	}
	if err != nil {
		return err
	}
	slices.SortFunc(queues, func(a, b core.Address) int { return cmp.Compare(a.Name, b.Name) })
	for _, q := range slices.Compact(queues) {
		if q.Name == t.from { // the message makes room for itself
			continue
		}
		if err := t.takeRoom(ctx, q.Name, s.message); err != nil {
			return err
		}
	}
	return nil
}

// takeRoom adds a message to what is known of a queue, and fails if that is then over its capacity.
func (t *transfer) takeRoom(ctx context.Context, name string, m *core.Message) error {
	q, err := t.lookUp(ctx, name)
	if err != nil {
		return err
	}
	if q == nil {
		q = &operator.QueueInfo{Policy: t.broker.Explain(core.QueueAddress(name)).Policy}
		t.queues[name] = q
	}
	q.Ready++
	q.Bytes += int64(m.Size())
	switch p := q.Policy; {
	case p.MaxMessages > 0 && q.Depth() > p.MaxMessages:
		return fmt.Errorf("%w: max_messages of queue %.200q is %d", core.ErrFull, name, p.MaxMessages)
	case p.MaxBytes > 0 && q.Bytes > p.MaxBytes:
		return fmt.Errorf("%w: max_bytes of queue %.200q is %d", core.ErrFull, name, p.MaxBytes)
	}
	return nil
}

// lookUp returns a queue as it was when it was first asked for, or nil if there was none.
func (t *transfer) lookUp(ctx context.Context, name string) (*operator.QueueInfo, error) {
	if _, known := t.queues[name]; !known {
		switch q, err := t.broker.Operator().Describe(ctx, name); {
		case err == nil:
			t.queues[name] = &q
		case errors.Is(err, core.ErrNotFound):
			t.queues[name] = nil
		default:
			return nil, err
		}
	}
	return t.queues[name], nil
}

// checkDestination refuses a place that the user may not publish to, or that is the queue itself.
func (t *transfer) checkDestination() error {
	to := t.options.To
	if to == core.QueueAddress(t.from) {
		return fmt.Errorf("%w destination: the messages are in queue %.200q already", core.ErrInvalid, t.from)
	}
	return cmp.Or(to.Check(), t.broker.Authorize(t.options.User, core.ActionPublish, to))
}
