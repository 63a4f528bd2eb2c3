// Package purge empties queues and topics: it checks the permission, sets the
// fence, clears the queue's dead letters, and says who did it.
package purge

import (
	"context"
	"errors"
	"fmt"

	"bridge/core"
	"bridge/core/operator"
)

// Options say who purges a queue, and what of it.
type Options struct {
	User     core.Identity
	Selector string // if set, only the ready and delayed messages that match go, and no dead letters
	KeepDead bool   // spare the dead letters that came from the queue

	// These keep a purge to what a dry run has counted. With UpTo or Limit, a message
	// that is on the wire is left alone even if it comes back.
	UpTo      uint64 // if set, no message with a higher id goes; see operator.QueueInfo.LastID
	Limit     *int64 // if set, the most messages that go, oldest first
	DeadLimit *int64 // likewise, for the dead letters
	DryRun    bool   // only count
}

// A Report says what a purge did.
type Report struct {
	Purged     int64
	Unacked    int64 // on the wire: they stay with their consumers
	DeadPurged int64
}

// Queue purges a named queue or a backlog. When it returns nil, nothing that it
// purged will be delivered, even after a crash.
func Queue(ctx context.Context, b *core.Broker, name string, o Options) (Report, error) {
	if err := b.Authorize(o.User, core.ActionPurge, core.QueueAddress(name)); err != nil {
		return Report{}, err
	}
	if _, err := b.Selector(o.Selector); err != nil {
		return Report{}, err
	}
	r, err := remove(ctx, b.Operator(), name, o)
	if o.DryRun || errors.Is(err, core.ErrNotFound) {
		return r, err
	}
	b.Log().Info("queue purged", "queue", name, "user", o.User, "selector", o.Selector,
		"purged", r.Purged, "unacked", r.Unacked, "dead_purged", r.DeadPurged)
	if err != nil {
		return r, fmt.Errorf("purging queue %.200q: %w", name, err)
	}
	return r, nil
}

// remove sets the fence before it looks for letters, so that no message can die in between and leave one behind.
func remove(ctx context.Context, op operator.Operator, name string, o Options) (r Report, err error) {
	if scope := operator.NewScope(o.UpTo, o.Limit, o.DryRun); o.Selector == "" && scope == operator.Unbounded() {
		r.Purged, r.Unacked, err = op.Fence(ctx, name, o.User.Name)
	} else {
		r.Purged, r.Unacked, err = op.Remove(ctx, name, o.User.Name, o.Selector, scope)
	}
	switch {
	case o.KeepDead || o.Selector != "":
	case err == nil:
		r.DeadPurged, err = op.RemoveLetters(ctx, core.QueueAddress(name), operator.NewScope(0, o.DeadLimit, o.DryRun))
	case errors.Is(err, core.ErrNotFound): // an unused queue is removed, and its letters stay
		letters, failure := op.RemoveLetters(ctx, core.QueueAddress(name), operator.NewScope(0, o.DeadLimit, o.DryRun))
		if letters > 0 || failure != nil {
			r.DeadPurged, err = letters, failure
		}
	case errors.Is(err, core.ErrUnavailable):
		err = fmt.Errorf("%w; none of its dead letters was removed", err)
	}
	return r, err
}

// Topic clears the retained messages and the history, in rooms too, of the
// topics under a filter that the user may purge. It leaves backlogs alone.
func Topic(ctx context.Context, b *core.Broker, filter string, user core.Identity, scope operator.Scope) (purged int64, err error) {
	if err := b.Authorize(user, core.ActionPurge, core.TopicAddress(filter)); err != nil {
		return 0, err
	}
	purged, err = b.Operator().ClearTopics(ctx, filter, func(topic string) bool {
		return b.Authorize(user, core.ActionPurge, core.TopicAddress(topic)) == nil
	}, scope)
	if err != nil {
		return purged, fmt.Errorf("purging topic %.200q: %w", filter, err)
	}
	if !scope.DryRun {
		b.Log().Info("topic purged", "topic", filter, "user", user, "purged", purged)
	}
	return purged, nil
}
