package host

import (
	"errors"
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An Extension adds a feature to the accounts. Any field may be left out. The host holds no lock
// while it calls the functions, so they may use all of its methods. They may run at the same time.
type Extension struct {
	// Server and Account are added to what the domain and each account tell service discovery.
	Server, Account Discovery
	// Items returns the <item/> elements that p may discover in an account.
	Items func(p *peer.Peer, account stanza.JID) xmlstream.XML

	// Request is offered each iq of type get or set for the domain, or for the bare JID of an account
	// that exists and does not block p. An iq with no address is for p's own account.
	// It returns stanza.ErrUnhandled to leave the iq to others. Any other error is sent as the refusal.
	Request func(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error
	// Answer gets each result or error that p sends to the domain or to a bare JID.
	Answer func(p *peer.Peer, st *stanza.Stanza)

	// Available gets each available presence that p broadcasts, after its contacts have.
	Available func(p *peer.Peer, st *stanza.Stanza)
	// Unavailable is called when p broadcasts that it is unavailable, and when its session ends.
	Unavailable func(p *peer.Peer)
	// Subscribed is called when one account has begun to see another's presence.
	Subscribed func(watcher, watched stanza.JID)

	// Removed is called when an account's user has been removed. Its sessions have ended, and each Storage has forgotten it.
	// After a crash it may be called again.
	Removed func(account stanza.JID)
}

// Discovery is a part of the answer to a request for information (XEP-0030).
type Discovery struct {
	Identities []stanza.Identity
	Features   []string
}

// Extend adds an extension. Call it before Start.
func (h *Host) Extend(e Extension) { h.extensions = append(h.extensions, e) }

// Resources returns the available resources of an account. Send to one with Peer.Pass, which obeys blocking.
func (h *Host) Resources(account stanza.JID) (resources []*peer.Peer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sessions[account.Local] {
		if s.available && s.JID.Domain == account.Domain {
			resources = append(resources, s.Peer)
		}
	}
	return resources
}

// Watchers returns the other accounts that see an account's presence.
func (h *Host) Watchers(account stanza.JID) []stanza.JID {
	return h.contacts(account, func(c contact) bool { return c.From })
}

// Watched returns the other accounts whose presence an account sees.
func (h *Host) Watched(account stanza.JID) []stanza.JID {
	return h.contacts(account, func(c contact) bool { return c.To })
}

func (h *Host) contacts(account stanza.JID, wanted func(contact) bool) (jids []stanza.JID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for jid, c := range h.rosterLocked(account).all {
		if wanted(c) && !h.separated(account, jid) {
			jids = append(jids, jid)
		}
	}
	return jids
}

// Sees reports whether watcher belongs to an account, or may see its presence.
func (h *Host) Sees(watcher, account stanza.JID) bool {
	if watcher.Bare() == account.Bare() {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.rosterLocked(account)[watcher.Bare().String()].From && !h.separated(watcher, account)
}

// IsInGroup reports whether an account's roster has somebody in one of some groups, and neither blocks the other.
func (h *Host) IsInGroup(jid, account stanza.JID, groups []string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	theirs := h.rosterLocked(account)[jid.Bare().String()].Groups
	return slices.ContainsFunc(theirs, func(group string) bool { return slices.Contains(groups, group) }) && !h.separated(jid, account)
}

// Groups returns the groups of each contact of an account, so a name may repeat.
func (h *Host) Groups(account stanza.JID) (groups []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.rosterLocked(account) {
		groups = append(groups, c.Groups...)
	}
	return groups
}

// request answers an iq to the domain or to an account.
func (s *session) request(st *stanza.Stanza) error {
	h, to := s.host, st.To
	if to.IsZero() {
		to = s.JID.Bare()
	}
	if st.IsAnswer() {
		for _, e := range h.extensions {
			if e.Answer != nil {
				e.Answer(s.Peer, st)
			}
		}
		return nil
	}
	if to != h.Domain && to != s.JID.Bare() && (!h.Exists(to) || h.blocks(to, s.JID)) {
		return stanza.ErrUnhandled
	}
	for _, e := range h.extensions {
		if e.Request == nil {
			continue
		}
		if err := e.Request(s.Peer, to, st); !errors.Is(err, stanza.ErrUnhandled) {
			return err
		}
	}
	return s.basicRequest(to, st)
}

// announce tells the extensions of a presence that s has broadcast, or with nil that it is unavailable.
func (s *session) announce(available *stanza.Stanza) {
	for _, e := range s.host.extensions {
		switch {
		case available != nil && e.Available != nil:
			e.Available(s.Peer, available)
		case available == nil && e.Unavailable != nil:
			e.Unavailable(s.Peer)
		}
	}
}
