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

// presence acts on a presence that is for nobody in particular, or for somebody here.
func (s *session) presence(st *stanza.Stanza) error {
	switch st.Type {
	case "", "unavailable", "error", "probe":
	case "subscribe", "subscribed", "unsubscribe", "unsubscribed":
		return s.changeSubscription(st)
	default:
		return stanza.Errorf(stanza.BadRequest, "a presence has no type %.40q", st.Type)
	}
	status := st.Content()
	switch {
	case len(status) > maxStatusBytes:
		return stanza.Errorf(stanza.NotAcceptable, "a presence is larger than %d bytes", maxStatusBytes)
	case !st.To.IsZero():
		return s.direct(st, status)
	case st.Type == "", st.Type == "unavailable":
		return s.broadcast(st, status)
	}
	return nil
}

// broadcast tells the contacts, the extensions and the services of a client's presence.
func (s *session) broadcast(st *stanza.Stanza, status xmlstream.XML) error {
	h := s.host
	h.mu.Lock()
	if st.Type == "" {
		s.priority, _ = strconv.Atoi(strings.TrimSpace(st.Child("priority").Text())) // none is 0
		s.goAvailableLocked(st.ID, status)
	} else {
		s.goUnavailableLocked(st.ID, status)
	}
	h.divideInboxLocked(s.JID.Bare())
	h.mu.Unlock()

	if st.Type == "" {
		s.announce(st)
	} else {
		s.announce(nil)
		if err := h.Rooms.Handle(s.Peer, st); err != nil {
			return err
		}
	}
	st.To = h.Feeds
	return h.PubSub.Handle(s.Peer, st)
}

// goAvailableLocked and the other functions of that suffix run under Host.mu.
func (s *session) goAvailableLocked(id string, status xmlstream.XML) {
	h, arriving := s.host, !s.available
	s.available, s.status = true, status
	s.notifyWatchersLocked(stanza.Envelope{ID: id, From: s.JID}, status)
	if !arriving {
		return
	}
	s.showAccountLocked(s.JID.Bare())
	for jid, c := range h.rosterLocked(s.JID).all {
		if c.To {
			s.showAccountLocked(jid)
		}
		if c.Knocked {
			s.passPresence(stanza.Envelope{Type: "subscribe", From: jid}, c.Request)
		}
	}
}

func (s *session) goUnavailableLocked(id string, status xmlstream.XML) {
	farewell := stanza.Envelope{Type: "unavailable", ID: id, From: s.JID}
	var told roster
	if s.available {
		told = s.notifyWatchersLocked(farewell, status)
		s.available = false
	}
	for jid := range s.greeted {
		if !told[jid.Bare().String()].From {
			farewell.To = jid
			s.host.sendPresenceLocked(farewell, status)
		}
	}
	s.greeted = nil
}

// notifyWatchersLocked sends a presence to the account and to the contacts that see it. It returns the roster.
func (s *session) notifyWatchersLocked(e stanza.Envelope, status xmlstream.XML) roster {
	e.To = s.JID.Bare()
	s.host.sendPresenceLocked(e, status)
	r := s.host.rosterLocked(s.JID)
	for jid, c := range r.all {
		if c.From {
			e.To = jid
			s.host.sendPresenceLocked(e, status)
		}
	}
	return r
}

// direct acts on a presence that is addressed to somebody here, and changes no subscription.
func (s *session) direct(st *stanza.Stanza, status xmlstream.XML) error {
	h := s.host
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case st.Type == "probe":
		if st.To.Bare() == s.JID.Bare() || h.rosterLocked(st.To)[s.JID.Bare().String()].From {
			s.showAccountLocked(st.To.Bare())
		}
		return nil
	case st.Type == "unavailable":
		delete(s.greeted, st.To)
	case st.Type == "error", s.greeted[st.To]:
	case len(s.greeted) >= maxContacts:
		return fmt.Errorf("%w: your presence has been sent to %d addresses", core.ErrFull, maxContacts)
	case s.greeted == nil:
		s.greeted = map[stanza.JID]bool{st.To: true}
	default:
		s.greeted[st.To] = true
	}
	h.sendPresenceLocked(st.Envelope(), status)
	return nil
}

// availableLocked returns the available sessions of an account.
func (h *Host) availableLocked(account stanza.JID) (sessions []*session) {
	for _, s := range h.sessions[account.Local] {
		if s.available && s.JID.Domain == account.Domain {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// sendPresenceLocked sends a presence to the available sessions of an account, or to one of its sessions.
func (h *Host) sendPresenceLocked(e stanza.Envelope, content xmlstream.XML) {
	for _, s := range h.sessions[e.To.Local] {
		if s.available && e.To.Resource == "" || s.JID == e.To {
			s.passPresence(e, content)
		}
	}
}

// showAllLocked sends one account the presence of another.
func (h *Host) showAllLocked(watcher, watched stanza.JID) {
	for _, s := range h.availableLocked(watcher) {
		s.showAccountLocked(watched)
	}
}

func (s *session) showAccountLocked(account stanza.JID) {
	for _, other := range s.host.availableLocked(account) {
		if other != s {
			s.showLocked(other)
		}
	}
}

func (s *session) showLocked(other *session) {
	s.passPresence(stanza.Envelope{From: other.JID}, other.status)
}

func (s *session) passPresence(e stanza.Envelope, content xmlstream.XML) {
	e.Name, e.To = stanza.Presence, s.JID
	_ = s.Pass(e, content) // a slow client goes without, and so does one that blocks the sender
}
