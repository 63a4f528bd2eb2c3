package core

import (
	"context"
	"fmt"
	"time"
)

// An Authenticator says who a client is.
type Authenticator interface {
	// Login fails with ErrDenied if the credentials are wrong, and with ErrUnavailable
	// if it could not find out. It may wait, to slow a client that keeps failing.
	Login(Credentials) (Identity, error)
}

// Authorize returns an error that wraps ErrDenied unless user may act on an address.
func (b *Broker) Authorize(user Identity, action Action, on Address) error {
	if b.rules.Load().Allows(user, action, on) {
		return nil
	}
	return fmt.Errorf("%w: %s may not %s %.200q", ErrDenied, user.Described(), action, on)
}

// MayTakeOver reports whether user may use what belongs to owner. An open broker tells no users apart.
func (b *Broker) MayTakeOver(user, owner Identity) bool {
	permissions := b.rules.Load().Permissions
	return user.Name == owner.Name || permissions == nil || permissions.Gone(owner)
}

// RenewLogin gives the client the end of a new login, which must be the same in all else. One goroutine calls it.
func (c *Client) RenewLogin(user Identity) error {
	if user.Lasting() != c.info.Identity.Lasting() {
		return fmt.Errorf("%w: it is for another user or other roles; connect again", ErrDenied)
	}
	c.expireLoginAt(user.Expires)
	return nil
}

// expireLoginAt takes 0 for never.
func (c *Client) expireLoginAt(end Instant) {
	switch {
	case c.loginExpiry != nil && end == 0:
		c.loginExpiry.Stop()
	case c.loginExpiry != nil:
		c.loginExpiry.Reset(time.Until(end.Time()))
	case end != 0:
		timer := time.AfterFunc(time.Until(end.Time()), func() { c.Evict(errLoginExpired) })
		context.AfterFunc(c.ctx, func() { timer.Stop() })
		c.loginExpiry = timer
	}
}
