// Package connection describes the other end of a connection, as an adapter tells the core of it.
package connection

import (
	"crypto/x509"
	"fmt"
	"net/netip"

	"bridge/core/internal/policy"
)

// Info says who is at the other end of a connection.
type Info struct {
	// Scheduler, if set, runs the client's writer. Otherwise each run has a new goroutine.
	Scheduler Scheduler

	Replaces bool // it is about to replace any connection of its protocol and name
	Trusted  bool // the broker's own: no permissions are checked
	Hidden   bool // not listed, counted or logged

	// SharesBodies says that its encoders pass each body to Buffer.Share. Other
	// clients take turns with large messages, because each needs a copy.
	SharesBodies bool

	// SharesReader says that one goroutine reads for this client and for others. So that it holds
	// none of them up, it may have only a few requests waiting, and more are refused with ErrFull.
	SharesReader bool

	// CannotRefuse says that its protocol has no way to refuse a publish. One that is not
	// permitted is dead-stored, and the adapter confirms it although Done gets ErrDenied.
	CannotRefuse bool

	Protocol string
	Name     string
	Identity policy.Identity
	Remote   string

	// StableName, if set, is the name that the client will have when it comes back. It is listed as offline under that name.
	StableName string

	// Describe, if set, gives a trace one line for each frame that is written. The last frame may lack its body.
	Describe func(frames []byte) []string
}

// A Scheduler runs the tasks of many connections, one after the other.
type Scheduler interface {
	Schedule(Task)
	// Yield is called before the core makes the connection's reader or writer wait.
	Yield()
}

// A Task is what a Scheduler runs.
type Task = interface{ Run() }

// A Direction says which way a traced packet went.
type Direction string

// The directions.
const (
	FromClient Direction = "in"
	ToClient   Direction = "out"
	Note       Direction = "note" // no packet, but what became of the connection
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

// EventFields returns the client's names for an event, as pairs of name and value. Nothing has bounded what a refused client sent.
func (info *Info) EventFields(reason string) []string {
	excerpt := func(text string) string { return fmt.Sprintf("%.1024s", text) }
	fields := []string{"client", excerpt(info.Name), "user", excerpt(info.Identity.Name), "protocol", info.Protocol, "address", info.Remote}
	if reason != "" {
		fields = append(fields, "reason", excerpt(reason))
	}
	return fields
}
