package policy

import (
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
)

// An Action is something that a user may be allowed to do.
type Action string

// The actions, as the configuration spells them.
const (
	ActionPublish   Action = "publish"
	ActionSubscribe Action = "subscribe"
	ActionBrowse    Action = "browse"
	ActionPurge     Action = "purge"
	ActionRedrive   Action = "redrive"
	ActionManage    Action = "manage"
)

// ActionSubscribeAll asks whether all of a filter lies within what a user may subscribe to,
// where ActionSubscribe is content with a part of it. No configuration spells it.
const ActionSubscribeAll Action = "subscribe to all of"

// ActionBind is ActionSubscribeAll for what passes messages on with no further check, so nothing inside the filter may be denied either.
const ActionBind Action = "bind to all of"

// Permissions say what users may do. The core caches their answers, so a change
// takes effect with the next Broker.Configure or Operator.StoreUser.
type Permissions interface {
	// Admits reports whether user may stay connected.
	Admits(user Identity) bool
	// Allows reports whether user may act on an address. For a filter it
	// reports whether the filter may be used; each topic is asked about again.
	Allows(user Identity, action Action, on message.Address) bool
	// Limits returns what bounds all of user's connections together.
	Limits(user Identity) UserLimits
	// Gone reports whether a backlog's owner can never come back to it.
	// Of the owner, only the name and the method are known.
	Gone(owner Identity) bool
}

// UserLimits bound all of one user's connections together. Zero is no limit.
type UserLimits struct {
	Connections int64
	Publishes   int64 // in each Period; so many may also come at once
	Period      time.Duration
}

// Allows reports whether user may act on an address. Some names need no permission, and some take none.
func (r *Rules) Allows(user Identity, action Action, on message.Address) bool {
	switch {
	case action == ActionPublish && on.BrokerOnly():
		return false
	case action == ActionPublish && on.IsReplyAddress(), action == ActionSubscribe && on.IsTemporary():
		return true
	}
	return r.Permissions == nil || r.Permissions.Allows(user, action, on)
}

// A QueueFilterer is Permissions that answer faster for many queues than Allows would for each.
type QueueFilterer interface {
	QueueFilter(user Identity, actions []Action) func(queue string) bool
}

// QueueFilter returns a test of whether user may take any of some actions on a queue. None may be to publish or to subscribe.
func (r *Rules) QueueFilter(user Identity, actions []Action) func(queue string) bool {
	if p, ok := r.Permissions.(QueueFilterer); ok {
		return p.QueueFilter(user, actions)
	}
	return func(queue string) bool {
		return slices.ContainsFunc(actions, func(a Action) bool { return r.Allows(user, a, message.QueueAddress(queue)) })
	}
}

// Authorize is Allows, with an ErrDenied that says what was not.
func (r *Rules) Authorize(user Identity, action Action, on message.Address) error {
	if r.Allows(user, action, on) {
		return nil
	}
	return fmt.Errorf("%w: %s may not %s %.200q", fault.ErrDenied, user.Described(), action, on)
}

// MayTakeOver reports whether user may use what belongs to owner. An open broker tells no users apart.
func (r *Rules) MayTakeOver(user, owner Identity) bool {
	return user.Name == owner.Name || r.Permissions == nil || r.Permissions.Gone(owner)
}
