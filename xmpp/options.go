package xmpp

import (
	"crypto"
	"crypto/tls"
	"log/slog"
	"net/netip"

	"bridge/core"
	"bridge/mapping"
)

// Options configure a Server. All but Settings hold until it is closed.
type Options struct {
	Auth    core.Authenticator // for PLAIN, EXTERNAL and ANONYMOUS
	Users   Users
	Log     *slog.Logger
	Version string // as clients are told it

	// TLS serves STARTTLS, which is not offered if this is nil.
	TLS *tls.Config
	// RecordSize, if set, returns the most bytes in a TLS record. Zero is no bound.
	RecordSize func() int

	Domain       string // default: localhost
	PubSubDomain string // default: pubsub.DOMAIN
	RoomsDomain  string // default: rooms.DOMAIN

	// Component, if it names a server, serves both service domains through it too.
	Component Component

	Settings
}

// Settings are all that can change while a Server runs. A limit of zero is no limit.
type Settings struct {
	Rooms []mapping.RoomRule

	StanzaSize int64 // in bytes, from a client that has logged in
	XMLDepth   int64 // of a stanza's elements
	MaxRooms   int64
}

// DefaultSettings returns the settings of a broker with no configuration.
// The stanza size fits the largest default message in base64.
func DefaultSettings() Settings {
	return Settings{Rooms: mapping.DefaultRoomRules(), StanzaSize: 24 << 20, XMLDepth: 64, MaxRooms: 10_000}
}

// A Component names an XMPP server to attach to, as in XEP-0114.
type Component struct {
	Server string // HOST:PORT
	Secret string

	// StanzaSize is the most that the server takes, in bytes. A larger message
	// is sent as a shortened notice. The default is 256 KB.
	StanzaSize int64
}

// Users is what XMPP must know of the accounts, beyond what an Authenticator
// tells. Its answers follow the configuration when that is reloaded.
type Users interface {
	// Open reports whether any login works.
	Open() bool
	// Anonymous reports whether a client with no login is let in at a listener.
	Anonymous(listener netip.AddrPort) bool
	// Named returns the user with that name in any letter case, as a JID folds it.
	Named(name string) (user string, ok bool)
	// Listing returns the user whose jids hold that bare JID or, failing that, its domain.
	Listing(bareJID string) (user string, ok bool)
	// SCRAM returns the RFC 5802 credentials of c.User for SHA-1 or SHA-256. For a name that has
	// none it returns decoys, the same each time, that no password matches. finish takes the outcome
	// before the client learns it. It may wait, to slow a client that keeps failing.
	SCRAM(c core.Credentials, hash crypto.Hash) (salt []byte, iterations int, storedKey, serverKey []byte, finish func(proved bool) (core.Identity, error))
	// OffersSCRAM reports whether SCRAM is worth offering where PLAIN is offered too.
	// A client picks SCRAM if it can, and only some kinds of login can answer it.
	OffersSCRAM() bool
	// Gone reports whether a user, of whom only the name and the login method are known, can no longer log in.
	Gone(owner core.Identity) bool
}
