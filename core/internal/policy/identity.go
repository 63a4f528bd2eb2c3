package policy

import (
	"fmt"
	"log/slog"
	"net/netip"

	"bridge/core/internal/message"
)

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
	Serial  uint32          `json:"-"` // of the password that it proved, if any
	Expires message.Instant `json:"-"` // when the connection must end, if ever
}

// LogValue makes a log show the user's name.
func (id Identity) LogValue() slog.Value { return slog.StringValue(id.Name) }

// Lasting returns what of id outlives its connection.
func (id Identity) Lasting() Identity {
	id.Serial, id.Expires = 0, 0
	return id
}

// Described names the user for an error message.
func (id Identity) Described() string {
	if id.Name == "" {
		return "an anonymous client"
	}
	return fmt.Sprintf("user %q", id.Name)
}
