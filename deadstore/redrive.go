package deadstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bridge/core"
)

// Options say who redrives, which letters, and where to.
type Options struct {
	User     core.Identity
	Selector string
	To       core.Address // if zero, each letter returns to where it died
}

// Redrive moves letters out of a queue, each in one commit, and returns how many.
// A letter returns to the queue that it came from, not to its topic, with a
// fresh TTL and delivery count; only one that no queue ever held is published
// again. A letter whose backlog has ended stays, and so does a message that is
// no letter, unless To is set. Redrive displaces nothing: it stops at a destination
// that is full. Letters that would reach nobody stay too, and the error says so.
func Redrive(ctx context.Context, b *core.Broker, name string, o Options) (moved int64, err error) {
	if err := b.Authorize(o.User, core.ActionRedrive, core.QueueAddress(name)); err != nil {
		return 0, err
	}
	if !o.To.IsZero() {
		if err := b.Authorize(o.User, core.ActionPublish, o.To); err != nil {
			return 0, err
		}
	}
	match, err := b.Selector(o.Selector)
	if err != nil {
		return 0, err
	}
	if _, err := b.Operator().Describe(ctx, name); err != nil {
		return 0, err
	}
	r := redrive{broker: b, user: o.User, from: name, to: o.To, exists: make(map[string]bool)}
	moved, err = r.run(ctx, match)
	b.Log().Info("queue redriven", "queue", name, "user", o.User, "selector", o.Selector, "to", o.To, "redriven", moved)
	if err != nil {
		err = fmt.Errorf("redriving queue %.200q stopped after %d messages: %w", name, moved, err)
	}
	return moved, errors.Join(err, b.Operator().SyncAll(ctx))
}

type redrive struct {
	broker *core.Broker
	user   core.Identity
	from   string
	to     core.Address
	exists map[string]bool // the origins that have been looked up
}

func (r *redrive) run(ctx context.Context, match core.Selector) (moved int64, err error) {
	var stayed int
	var why error
	for m, err := range r.broker.Operator().Browse(ctx, r.from, 0) {
		switch {
		case ctx.Err() != nil:
			return moved, context.Cause(ctx)
		case errors.Is(err, core.ErrNotFound) || errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrStopping):
			return moved, err
		case err != nil:
			r.broker.Log().Error("a redrive cannot read a letter, and leaves it", "queue", r.from, "error", err)
		case match == nil || match(m):
			switch err := r.move(ctx, m); {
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

func (r *redrive) move(ctx context.Context, m *core.Message) error {
	var tx core.Tx
	if err := r.sendBack(ctx, &tx, m); err != nil {
		return err
	}
	tx.Remove(r.from, m.ID)
	return r.broker.Commit(ctx, &tx)
}

// sendBack adds a message's way out of the dead store to tx. It fails with ErrNotFound if there is none.
func (r *redrive) sendBack(ctx context.Context, tx *core.Tx, m *core.Message) error {
	if !r.to.IsZero() {
		tx.Publish(revive(m, r.to))
		return nil
	}
	if m.Death == nil {
		return core.ErrNotFound
	}
	origin := m.Death.Origin
	if reason, _ := m.Header(reasonHeader); reason == string(core.Denied) {
		// It was never published, so this is its first publish, and needs the permission.
		tx.Publish(revive(m, origin))
		return r.broker.Authorize(r.user, core.ActionPublish, origin)
	}
	if _, known := r.exists[origin.Name]; origin.Queue && !known {
		_, err := r.broker.Operator().Describe(ctx, origin.Name)
		if err != nil && !errors.Is(err, core.ErrNotFound) {
			return err
		}
		r.exists[origin.Name] = err == nil
	}
	switch {
	case origin.Queue && r.exists[origin.Name]:
		tx.Enqueue(origin.Name, revive(m, m.Death.To)) // straight in: routes have already made their copies
	case origin.Check() == nil:
		tx.Publish(revive(m, origin))
	default:
		return core.ErrNotFound
	}
	return nil
}
