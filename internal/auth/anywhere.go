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
