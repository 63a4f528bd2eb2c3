package core

import (
	"crypto/x509"
	"fmt"
	"log/slog"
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

// A LoginMethod says who vouches for an Identity. It is stored: never renumber one.
type LoginMethod uint8

// The methods.
const (
	LoginListed      LoginMethod = iota // the broker's own list of users, or the client is anonymous
	LoginOpen                           // nobody, since the broker was open
	LoginCertificate                    // a certificate whose name is not listed
	LoginToken
	LoginHook
	LoginUnchecked // nobody, since the listener takes any password
)

// An Identity is all that a client's permissions depend on. The core carries it to
// Permissions, from a stored subscription and from another partition too. Its JSON is
// part of the store's format. The zero Identity is an anonymous client.
type Identity struct {
	Name     string         `json:"user,omitempty"`
	Client   string         `json:"client,omitempty"`
	Roles    string         `json:"roles,omitempty"` // those that an outside login gave, with spaces between them
	Listener netip.AddrPort `json:"listener,omitzero"`
	Method   LoginMethod    `json:"method,omitempty"`

	// These two concern only the connection that logged in.
	Serial  uint32  `json:"-"` // of the password that it proved, if any
	Expires Instant `json:"-"` // when the connection must end, if ever
}

// LogValue makes a log show the user's name.
func (id Identity) LogValue() slog.Value { return slog.StringValue(id.Name) }

// lasting returns what of id outlives its connection.
func (id Identity) lasting() Identity {
	id.Serial, id.Expires = 0, 0
	return id
}

func (id Identity) described() string {
	if id.Name == "" {
		return "an anonymous client"
	}
	return fmt.Sprintf("user %q", id.Name)
}
