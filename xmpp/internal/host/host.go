// Package host is the built-in XMPP server: it logs clients in, keeps their
// rosters, passes their chat, and hands all else to the services. It does not federate.
package host

import (
	"crypto"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Users is the part of xmpp.Users that logging in needs.
type Users interface {
	Open() bool
	Anonymous(listener netip.AddrPort) bool
	Named(name string) (user string, ok bool)
	SCRAM(c core.Credentials, hash crypto.Hash) (salt []byte, iterations int, storedKey, serverKey []byte, finish func(proved bool) (core.Identity, error))
	OffersSCRAM() bool
}

// A Service is a domain besides the host's own.
type Service struct {
	peer.Service
	Domain stanza.JID
}

// Options configure a Host.
type Options struct {
	Domain     stanza.JID
	Auth       core.Authenticator
	Users      Users
	TLS        *tls.Config
	RecordSize func() int
	Log        *slog.Logger
	Limits     func() xmlstream.Limits

	PubSub, Rooms Service
	Feeds         stanza.JID // is in every roster
}

// A Host serves the accounts of one domain.
type Host struct {
	Options
	broker  *core.Broker
	rosters *core.Table // by local part
	private *core.Table // likewise

	mu       sync.Mutex // also guards the tables, and what sessions show to each other
	sessions map[string][]*session
}

// New returns a host on b.
func New(b *core.Broker, o Options) *Host {
	return &Host{Options: o, broker: b, rosters: b.Table("xmpp/rosters"), private: b.Table("xmpp/private"), sessions: map[string][]*session{}}
}

// Serve serves one client to its end, and closes the connection.
func (h *Host) Serve(conn net.Conn, webSocket bool) {
	st := &stream{host: h, conn: conn, reader: xmlstream.NewReader(conn), webSocket: webSocket}
	defer func() { transport.Linger(st.conn) }() // STARTTLS replaces the connection
	s, err := st.logIn()
	if err != nil {
		st.fail(err)
		return
	}
	err = peer.Contain(h.Log, s.serve)
	st.reader.Release()
	s.end(err)
}

// findLocked returns the session with that full JID, or nil. The caller holds mu.
func (h *Host) findLocked(jid stanza.JID) *session {
	for _, s := range h.sessions[jid.Local] {
		if s.JID == jid {
			return s
		}
	}
	return nil
}
