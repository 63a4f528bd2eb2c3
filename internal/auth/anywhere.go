package auth

import (
	"slices"

	"bridge/core"
)

// AllowsSome reports whether any grant lets a user take an action on a queue, or else on a topic.
// It heeds no deny, so it says only what is worth offering.
func (d *Directory) AllowsSome(user core.Identity, action core.Action, onQueue bool) bool {
	p := d.policy()
	if p == nil {
		return true
	}
	q := question{user: user, action: action}
	allows := func(g Grant) bool {
		return g.concerns(&q, false) && (onQueue && len(g.Queues) > 0 || !onQueue && len(g.Topics) > 0)
	}
	return slices.ContainsFunc(d.rightsOf(nil, p, &user), func(r *Rights) bool { return r.Admin || slices.ContainsFunc(r.Allow, allows) })
}

// QueueFilter returns a test of whether user may take any of some actions on a queue. It looks the user's rights up only once.
func (d *Directory) QueueFilter(user core.Identity, actions []core.Action) func(queue string) bool {
	p := d.policy()
	if p == nil {
		return func(string) bool { return true }
	}
	rights := d.rightsOf(nil, p, &user)
	granted := slices.DeleteFunc(slices.Clone(actions), func(a core.Action) bool { return !d.AllowsSome(user, a, true) })
	return func(queue string) bool {
		return slices.ContainsFunc(granted, func(a core.Action) bool { return rights.decide(&user, a, core.QueueAddress(queue)).Allowed })
	}
}
