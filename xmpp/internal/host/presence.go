package host

import (
	"fmt"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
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
		s.goAvailableLocked(status)
	} else {
		s.goUnavailableLocked(status)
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

// goAvailableLocked and the functions below run under Host.mu.
func (s *session) goAvailableLocked(status xmlstream.XML) {
	h, arriving := s.host, !s.available
	s.available, s.status = true, status
	s.notifyWatchersLocked("", status)
	if !arriving {
		return
	}
	show := func(account stanza.JID) {
		for _, other := range h.sessions[account.Local] {
			if other.available && other != s {
				s.passLocked("", other.JID, other.status)
			}
		}
	}
	show(s.JID)
	for address, c := range h.rosterLocked(s.JID) {
		jid, _ := stanza.ParseJID(address) // it was valid when it was stored
		if c.To {
			show(jid)
		}
		if c.Knocked {
			s.passLocked("subscribe", jid, "")
		}
	}
}

func (s *session) goUnavailableLocked(status xmlstream.XML) {
	if s.available {
		s.available = false
		s.notifyWatchersLocked("unavailable", status)
	}
	for jid := range s.greeted {
		s.host.sendPresenceLocked(jid, "unavailable", s.JID, status)
	}
	s.greeted = nil
}

func (s *session) notifyWatchersLocked(kind string, status xmlstream.XML) {
	s.host.sendPresenceLocked(s.JID.Bare(), kind, s.JID, status)
	for address, c := range s.host.rosterLocked(s.JID) {
		if jid, err := stanza.ParseJID(address); c.From && err == nil {
			s.host.sendPresenceLocked(jid, kind, s.JID, status)
		}
	}
}

// sendPresenceLocked sends a presence to the available sessions of an account, or to one of them.
func (h *Host) sendPresenceLocked(to stanza.JID, kind string, from stanza.JID, content xmlstream.XML) {
	for _, s := range h.sessions[to.Local] {
		if s.available && to.Resource == "" || s.JID == to {
			s.passLocked(kind, from, content)
		}
	}
}

func (s *session) passLocked(kind string, from stanza.JID, content xmlstream.XML) {
	_ = s.Pass(stanza.Envelope{Name: stanza.Presence, Type: kind, From: from, To: s.JID}, content) // a slow client goes without
}

// presenceToLocked acts on a presence that is addressed to somebody here.
func (s *session) presenceToLocked(st *stanza.Stanza) error {
	h, us, them := s.host, s.JID.Bare(), st.To.Bare()
	switch {
	case st.Type == "" && len(s.greeted) >= maxContacts && !s.greeted[st.To]:
		return fmt.Errorf("%w: your presence has been sent to %d addresses", core.ErrFull, maxContacts)
	case st.Type == "":
		if s.greeted == nil {
			s.greeted = map[stanza.JID]bool{}
		}
		s.greeted[st.To] = true
		h.sendPresenceLocked(st.To, st.Type, s.JID, st.Content())
	case st.Type == "unavailable":
		delete(s.greeted, st.To)
		h.sendPresenceLocked(st.To, st.Type, s.JID, st.Content())
	case them.Local == "" || them == us:
	case st.Type == "subscribe" && s.Guest, st.Type == "subscribed" && s.Guest:
		return errGuest
	case st.Type == "subscribe":
		return h.requestSubscriptionLocked(us, them)
	case st.Type == "subscribed":
		return h.grantLocked(them, us)
	case st.Type == "unsubscribe":
		h.revokeLocked(us, them, st.Type)
	case st.Type == "unsubscribed":
		h.revokeLocked(them, us, st.Type)
	}
	return nil
}

// requestSubscriptionLocked records that watcher would like to see the presence of watched, and asks.
func (h *Host) requestSubscriptionLocked(watcher, watched stanza.JID) error {
	if h.rosterLocked(watched)[watcher.String()].From {
		h.sendPresenceLocked(watcher, "subscribed", watched, "")
		return nil
	}
	if err := h.updateLocked(watcher, watched, func(c *contact) { c.Listed, c.Asked = true, true }); err != nil {
		return err
	}
	if err := h.updateLocked(watched, watcher, func(c *contact) { c.Knocked = true }); err != nil {
		return err
	}
	h.sendPresenceLocked(watched, "subscribe", watcher, "")
	return nil
}

// grantLocked lets a watcher that has knocked see the presence of watched.
func (h *Host) grantLocked(watcher, watched stanza.JID) error {
	if !h.rosterLocked(watched)[watcher.String()].Knocked {
		return nil
	}
	if err := h.updateLocked(watched, watcher, func(c *contact) { c.Listed, c.From, c.Knocked = true, true, false }); err != nil {
		return err
	}
	h.sendPresenceLocked(watcher, "subscribed", watched, "")
	if err := h.updateLocked(watcher, watched, func(c *contact) { c.Listed, c.To, c.Asked = true, true, false }); err != nil {
		return err
	}
	for _, s := range h.sessions[watched.Local] {
		if s.available {
			h.sendPresenceLocked(watcher, "", s.JID, s.status)
		}
	}
	return nil
}

// revokeLocked reverses knock and grant. The kind says who wished it: the watcher ("unsubscribe") or the other.
func (h *Host) revokeLocked(watcher, watched stanza.JID, kind string) {
	was := h.rosterLocked(watched)[watcher.String()]
	// Neither edit adds a contact, so neither can fail.
	_ = h.updateLocked(watched, watcher, func(c *contact) { c.From, c.Knocked = false, false })
	_ = h.updateLocked(watcher, watched, func(c *contact) { c.To, c.Asked = false, false })
	switch {
	case !was.From && !was.Knocked:
	case kind == "unsubscribe":
		h.sendPresenceLocked(watched, kind, watcher, "")
	default:
		h.sendPresenceLocked(watcher, kind, watched, "")
	}
	for _, s := range h.sessions[watched.Local] {
		if s.available && was.From {
			h.sendPresenceLocked(watcher, "unavailable", s.JID, "")
		}
	}
}
