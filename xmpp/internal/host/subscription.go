package host

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// changeSubscription acts on a presence that asks for, grants or ends a subscription, as in RFC 6121, section 3.
func (s *session) changeSubscription(st *stanza.Stanza) error {
	h, us, them := s.host, s.JID.Bare(), st.To.Bare()
	switch {
	case them.Local == "" || them == us:
		return nil
	case s.Guest && (st.Type == "subscribe" || st.Type == "subscribed"):
		return errGuest
	case st.Type == "subscribed":
		return h.approve(them, us)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch st.Type {
	case "subscribe":
		return h.requestSubscriptionLocked(s.JID, them, st.Content())
	case "unsubscribe":
		h.revokeLocked(us, them, st.Type)
	default:
		h.revokeLocked(them, us, st.Type)
	}
	return nil
}

// requestSubscriptionLocked records that a resource's account would like to see the presence of watched, and asks.
func (h *Host) requestSubscriptionLocked(resource, watched stanza.JID, request xmlstream.XML) error {
	watcher := resource.Bare()
	theirs := h.rosterLocked(watched)[watcher.String()]
	if theirs.From {
		h.showAllLocked(watcher, watched)
		return nil
	}
	if len(request) > maxContactBytes {
		return stanza.Errorf(stanza.NotAcceptable, "a contact request is larger than %d bytes", maxContactBytes)
	}
	if err := h.updateLocked(watcher, watched, func(c *contact) { c.Listed, c.Asked = true, true }); err != nil {
		return err
	}
	// Silence tells the asker neither who has an account nor who blocks it. On an open broker any name may yet log in.
	_, exists := h.enroll(watched)
	mayCome := h.Users.Open() && len(h.sessions[watched.Local]) == 0
	if !exists && !mayCome || h.blocks(watched, resource) {
		return nil
	}
	if err := h.updateLocked(watched, watcher, func(c *contact) { c.Knocked, c.Request = true, request }); err != nil {
		return err
	}
	if !theirs.Knocked {
		h.sendPresenceLocked(stanza.Envelope{Type: "subscribe", From: watcher, To: watched}, request)
	}
	return nil
}

// approve lets a watcher that has asked see the presence of watched.
func (h *Host) approve(watcher, watched stanza.JID) error {
	h.mu.Lock()
	granted, err := h.grantLocked(watcher, watched)
	h.mu.Unlock()
	for _, e := range h.extensions {
		if granted && e.Subscribed != nil {
			e.Subscribed(watcher, watched)
		}
	}
	return err
}

func (h *Host) grantLocked(watcher, watched stanza.JID) (granted bool, err error) {
	if !h.rosterLocked(watched)[watcher.String()].Knocked {
		return false, nil
	}
	if err := h.updateLocked(watched, watcher, func(c *contact) { c.Listed, c.From, c.Knocked, c.Request = true, true, false, "" }); err != nil {
		return false, err
	}
	h.notifyLocked(watcher, "subscribed", watched)
	if err := h.updateLocked(watcher, watched, func(c *contact) { c.Listed, c.To, c.Asked = true, true, false }); err != nil {
		return false, err
	}
	h.showAllLocked(watcher, watched)
	return true, nil
}

// revokeLocked reverses a request and its approval. The kind says who wished it: the watcher ("unsubscribe") or the other.
func (h *Host) revokeLocked(watcher, watched stanza.JID, kind string) {
	was := h.rosterLocked(watched)[watcher.String()]
	for _, s := range h.availableLocked(watched) {
		if was.From {
			h.sendPresenceLocked(stanza.Envelope{Type: "unavailable", From: s.JID, To: watcher}, "")
		}
	}
	switch {
	case !was.From && !was.Knocked:
	case kind == "unsubscribe":
		h.notifyLocked(watched, kind, watcher)
	default:
		h.notifyLocked(watcher, kind, watched)
	}
	// Neither edit adds a contact, so neither can fail.
	_ = h.updateLocked(watched, watcher, func(c *contact) { c.From, c.Knocked, c.Request = false, false, "" })
	_ = h.updateLocked(watcher, watched, func(c *contact) { c.To, c.Asked = false, false })
}

// unsubscribeBothLocked ends all that is between an account and a contact, as the account wishes.
func (h *Host) unsubscribeBothLocked(account, jid stanza.JID) {
	if jid.Domain == h.Domain.Domain {
		h.revokeLocked(account, jid, "unsubscribe")
		h.revokeLocked(jid, account, "unsubscribed")
	}
}

// notifyLocked tells an account of a changed subscription. It comes before the roster push, and reaches all who get that.
func (h *Host) notifyLocked(account stanza.JID, kind string, from stanza.JID) {
	for _, s := range h.sessions[account.Local] {
		if s.rostered || s.available {
			s.passPresence(stanza.Envelope{Type: kind, From: from}, "")
		}
	}
}
