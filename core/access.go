package core

import (
	"fmt"
	"strings"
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

// Permissions say what users may do. The core caches their answers, so a change
// takes effect with the next Broker.Configure or Broker.StoreUser.
type Permissions interface {
	// Admits reports whether user may stay connected.
	Admits(user Identity) bool
	// Allows reports whether user may act on an address. For a filter it
	// reports whether the filter may be used; each topic is asked about again.
	Allows(user Identity, action Action, on Address) bool
	// Limits returns what bounds all of user's connections together.
	Limits(user Identity) UserLimits
	// Gone reports whether a backlog's owner can never come back to it.
	// Of the owner, only the name and the method are known.
	Gone(owner Identity) bool
}

// Authorize returns an error that wraps ErrDenied unless user may act on an address.
func (b *Broker) Authorize(user Identity, action Action, on Address) error {
	if b.rules.Load().allows(user, action, on) {
		return nil
	}
	return fmt.Errorf("%w: %s may not %s %.200q", ErrDenied, user.described(), action, on)
}

// MayTakeOver reports whether user may use what belongs to owner. An open broker tells no users apart.
func (b *Broker) MayTakeOver(user, owner Identity) bool {
	permissions := b.rules.Load().Permissions
	return user.Name == owner.Name || permissions == nil || permissions.Gone(owner)
}

func (r *rulebook) allows(user Identity, action Action, on Address) bool {
	switch {
	case action == ActionPublish && on.BrokerOnly():
		return false
	case action == ActionPublish && on.IsReplyAddress(), action == ActionSubscribe && on.IsTemporary():
		return true
	}
	return r.Permissions == nil || r.Permissions.Allows(user, action, on)
}

// partitionLocal reports whether topic carries figures, which each partition publishes to its own subscribers.
func partitionLocal(topic string) bool {
	return TopicAddress(topic).BrokerOnly() && !strings.HasPrefix(topic, eventPrefix)
}
