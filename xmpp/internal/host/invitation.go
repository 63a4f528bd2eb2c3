package host

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Deliver passes a message that a room sends at the wish of sender, such as an invitation, to an account.
// It waits for an absent user, as chat does.
func (h *Host) Deliver(sender *peer.Peer, e stanza.Envelope, content xmlstream.XML) error {
	c := &chat{Stanza: &stanza.Stanza{Element: new(xmlstream.Element), From: e.From, To: e.To, ID: e.ID}, content: content}
	h.mu.Lock()
	c.sender = h.findLocked(sender.JID)
	h.mu.Unlock()
	switch {
	case e.To.Domain != h.Domain.Domain:
		return stanza.Errorf(stanza.RemoteServerNotFound, "this server does not talk to others")
	case c.sender == nil, h.separated(sender.JID, e.To), h.blocks(e.To, e.From):
		return c.errAbsent()
	case h.Exists(e.To):
		return h.store(c)
	}
	return h.relay(c)
}
