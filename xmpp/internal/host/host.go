// Package host is the built-in XMPP server: it logs clients in, keeps their
// rosters, keeps and passes their chat, and hands all else to the services. It does not federate.
package host

import (
	"crypto"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/archive"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Users is the part of xmpp.Users that the host needs.
type Users interface {
	Open() bool
	Anonymous(listener netip.AddrPort) bool
	Named(name string) (user string, ok bool)
	SCRAM(c core.Credentials, hash crypto.Hash) (salt []byte, iterations int, storedKey, serverKey []byte, finish func(proved bool) (core.Identity, error))
	OffersSCRAM() bool
	Gone(owner core.Identity) bool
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
	Version    string

	PubSub, Rooms Service
	Feeds         stanza.JID // is in every roster
	FeedLines     archive.Feeds
	Archive       *archive.Store

	// BounceToRoom tells the occupant who has sent a private message why it has not arrived.
	BounceToRoom func(stanza.Envelope, error)
}

// A Host serves the accounts of one domain.
type Host struct {
	Options
	broker  *core.Broker
	owners  *core.Table // by local part
	rosters *core.Table // likewise
	private *core.Table // likewise

	// These do not change after Start.
	extensions   []Extension
	storages     []*Storage
	blocklists   *Storage
	verification string // of the domain's entity capabilities
	unwatch      func()

	resendBudget *peer.ResendBudget
	detached     sync.WaitGroup // the sessions that wait to be resumed

	reviewMu sync.Mutex // held while an account may be removed; it comes before mu

	mu       sync.Mutex // also guards the rosters and the private storage, and what sessions show to each other
	sessions map[string][]*session
}

// New returns a host on b. Add its extensions, and then call Start.
func New(b *core.Broker, o Options) *Host {
	h := &Host{
		Options: o, broker: b, sessions: map[string][]*session{}, resendBudget: peer.NewResendBudget(b),
		owners: b.Table("xmpp/accounts"), rosters: b.Table("xmpp/rosters"), private: b.Table("xmpp/private"),
	}
	h.Extend(h.blocking())
	h.Extend(h.personalArchive())
	h.Extend(h.softwareVersion())
	return h
}

// Start deletes the accounts of the users who were removed while the broker was down, and watches for more.
func (h *Host) Start() {
	h.verification = verificationOf(h.info(h.Domain))
	h.unwatch = h.broker.WatchUsers(h.reviewUser)
	h.adoptUnowned()
	h.ReviewAccounts()
}

// Close ends the host's own work. Call it once the broker has stopped its clients.
func (h *Host) Close() {
	h.unwatch()
	h.detached.Wait()
}

// Serve serves a connection to its end, and closes it. Its session may go on waiting to be resumed.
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
	s.disconnect(err)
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

func (h *Host) sessionsOf(account stanza.JID) []*session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.sessions[account.Local])
}
