package host

import (
	"fmt"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/xmpp/internal/stanza"
	"bridge/xmpp/internal/xmlstream"
)

const maxStatusBytes = 16 << 10

// broadcast tells the contacts and the services of a client's presence.
func (s *session) broadcast(st *stanza.Stanza) error {
	h, status := s.host, st.Content()
	if len(status) > maxStatusBytes {
		return stanza.Errorf(stanza.NotAcceptable, "a presence is larger than %d bytes", maxStatusBytes)
	}
	if st.Type != "" && st.Type != "unavailable" {
		return nil
	}
	h.mu.Lock()
	if st.Type == "" {
		s.priority, _ = strconv.Atoi(strings.TrimSpace(st.Child("priority").Text())) // none is 0
		s.goAvailable(status)
	} else {
		s.goUnavailable(status)
	}
	h.mu.Unlock()

	if st.Type == "unavailable" {
		if err := h.Rooms.Handle(s.Peer, st); err != nil {
			return err
		}
	}
	st.To = h.Feeds
	return h.PubSub.Handle(s.Peer, st)
}

// goAvailable and the functions below run under Host.mu.
func (s *session) goAvailable(status xmlstream.XML) {
	h, arriving := s.host, !s.available
	s.available, s.status = true, status
	s.tellWatchers("", status)
	if !arriving {
		return
	}
	show := func(account stanza.JID) {
		for _, other := range h.sessions[account.Local] {
			if other.available && other != s {
				s.pass("", other.JID, other.status)
			}
		}
	}
	show(s.JID)
	for address, c := range h.roster(s.JID) {
		jid, _ := stanza.ParseJID(address) // it was valid when it was stored
		if c.To {
			show(jid)
		}
		if c.Knocked {
			s.pass("subscribe", jid, "")
		}
	}
}

func (s *session) goUnavailable(status xmlstream.XML) {
	if s.available {
		s.available = false
		s.tellWatchers("unavailable", status)
	}
	for jid := range s.greeted {
		s.host.tell(jid, "unavailable", s.JID, status)
	}
	s.greeted = nil
}

func (s *session) tellWatchers(kind string, status xmlstream.XML) {
	s.host.tell(s.JID.Bare(), kind, s.JID, status)
	for address, c := range s.host.roster(s.JID) {
		if jid, err := stanza.ParseJID(address); c.From && err == nil {
			s.host.tell(jid, kind, s.JID, status)
		}
	}
}

// tell sends a presence to the available sessions of an account, or to one of them.
func (h *Host) tell(to stanza.JID, kind string, from stanza.JID, content xmlstream.XML) {
	for _, s := range h.sessions[to.Local] {
		if s.available && to.Resource == "" || s.JID == to {
			s.pass(kind, from, content)
		}
	}
}

func (s *session) pass(kind string, from stanza.JID, content xmlstream.XML) {
	_ = s.Pass(stanza.Envelope{Name: stanza.Presence, Type: kind, From: from, To: s.JID}, content) // a slow client goes without
}

// presenceTo acts on a presence that is addressed to somebody here.
func (s *session) presenceTo(st *stanza.Stanza) error {
	h, us, them := s.host, s.JID.Bare(), st.To.Bare()
	switch {
	case st.Type == "" && len(s.greeted) >= maxContacts && !s.greeted[st.To]:
		return fmt.Errorf("%w: your presence has been sent to %d addresses", core.ErrFull, maxContacts)
	case st.Type == "":
		if s.greeted == nil {
			s.greeted = map[stanza.JID]bool{}
		}
		s.greeted[st.To] = true
		h.tell(st.To, st.Type, s.JID, st.Content())
	case st.Type == "unavailable":
		delete(s.greeted, st.To)
		h.tell(st.To, st.Type, s.JID, st.Content())
	case them.Local == "" || them == us:
	case st.Type == "subscribe" && s.Guest, st.Type == "subscribed" && s.Guest:
		return errGuest
	case st.Type == "subscribe":
		return h.knock(us, them)
	case st.Type == "subscribed":
		return h.grant(them, us)
	case st.Type == "unsubscribe":
		h.revoke(us, them, st.Type)
	case st.Type == "unsubscribed":
		h.revoke(them, us, st.Type)
	}
	return nil
}

// knock records that watcher would like to see the presence of watched, and asks.
func (h *Host) knock(watcher, watched stanza.JID) error {
	if h.roster(watched)[watcher.String()].From {
		h.tell(watcher, "subscribed", watched, "")
		return nil
	}
	if err := h.update(watcher, watched, func(c *contact) { c.Listed, c.Asked = true, true }); err != nil {
		return err
	}
	if err := h.update(watched, watcher, func(c *contact) { c.Knocked = true }); err != nil {
		return err
	}
	h.tell(watched, "subscribe", watcher, "")
	return nil
}

// grant lets a watcher that has knocked see the presence of watched.
func (h *Host) grant(watcher, watched stanza.JID) error {
	if !h.roster(watched)[watcher.String()].Knocked {
		return nil
	}
	if err := h.update(watched, watcher, func(c *contact) { c.Listed, c.From, c.Knocked = true, true, false }); err != nil {
		return err
	}
	h.tell(watcher, "subscribed", watched, "")
	if err := h.update(watcher, watched, func(c *contact) { c.Listed, c.To, c.Asked = true, true, false }); err != nil {
		return err
	}
	for _, s := range h.sessions[watched.Local] {
		if s.available {
			h.tell(watcher, "", s.JID, s.status)
		}
	}
	return nil
}

// revoke reverses knock and grant. The kind says who wished it: the watcher ("unsubscribe") or the other.
func (h *Host) revoke(watcher, watched stanza.JID, kind string) {
	was := h.roster(watched)[watcher.String()]
	// Neither edit adds a contact, so neither can fail.
	_ = h.update(watched, watcher, func(c *contact) { c.From, c.Knocked = false, false })
	_ = h.update(watcher, watched, func(c *contact) { c.To, c.Asked = false, false })
	switch {
	case !was.From && !was.Knocked:
	case kind == "unsubscribe":
		h.tell(watched, kind, watcher, "")
	default:
		h.tell(watcher, kind, watched, "")
	}
	for _, s := range h.sessions[watched.Local] {
		if s.available && was.From {
			h.tell(watcher, "unavailable", s.JID, "")
		}
	}
}
