package core

import (
	"crypto/x509"
	"fmt"
	"net"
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

// Credentials are what a client shows to log in.
type Credentials struct {
	User, Password string
	Certificate    *x509.Certificate // verified by the listener, or nil
	Remote         net.Addr
}

// An Authenticator says who a client is.
type Authenticator interface {
	// Login returns the user's name, "" for an anonymous one, or an error that
	// wraps ErrDenied. It may wait, to slow an address that keeps failing.
	Login(Credentials) (user string, err error)
}

// Permissions say what users may do. The anonymous user is "".
// An implementation never changes; Broker.Configure takes a new one.
type Permissions interface {
	// Admits reports whether user may stay connected.
	Admits(user string) bool
	// Allows reports whether user may act on an address. For a filter it
	// reports whether the filter may be used; each topic is asked about again.
	Allows(user string, action Action, on Address) bool
}

// Authorize returns an error that wraps ErrDenied unless user may act on an address.
func (b *Broker) Authorize(user string, action Action, on Address) error {
	return b.rules.Load().authorize(user, action, on)
}

// MayTakeOver reports whether user may use what belongs to owner. An open broker tells no users apart.
func (b *Broker) MayTakeOver(user, owner string) bool {
	return user == owner || b.rules.Load().Permissions == nil
}

func (r *rulebook) authorize(user string, action Action, on Address) error {
	if r.allows(user, action, on) {
		return nil
	}
	who := "an anonymous client"
	if user != "" {
		who = fmt.Sprintf("user %q", user)
	}
	return fmt.Errorf("%w: %s may not %s %.200q", ErrDenied, who, action, on)
}

func (r *rulebook) allows(user string, action Action, on Address) bool {
	switch {
	case action == ActionPublish && !on.Queue && brokerOnly(on.Name):
		return false
	case action == ActionPublish && on.forReplies(), action == ActionSubscribe && on.temporary():
		return true
	}
	return r.Permissions == nil || r.Permissions.Allows(user, action, on)
}

// brokerOnly reports whether topic carries the broker's own figures or events.
// Other brokers that link to this one announce their state under connection/.
func brokerOnly(topic string) bool {
	return strings.HasPrefix(topic, "$SYS/") && !strings.HasPrefix(topic, "$SYS/broker/connection/")
}

// partitionLocal reports whether topic carries figures, which each partition publishes to its own subscribers.
func partitionLocal(topic string) bool {
	return brokerOnly(topic) && !strings.HasPrefix(topic, eventPrefix)
}
