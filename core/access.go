package core

import (
	"crypto/x509"
	"fmt"
	"net/netip"
)

// Credentials are what a client shows to log in, and where it does so.
type Credentials struct {
	User, Password string
	Bearer         bool              // Password is a token from an Authorization header
	Certificate    *x509.Certificate // verified by the listener, or nil

	Protocol         string
	Client           string // the id that the client chose, if its protocol has one
	Remote, Listener netip.AddrPort
	// HungUp reports whether the client has closed its connection. It may be nil.
	HungUp func() bool
}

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
