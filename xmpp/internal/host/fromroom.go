package host

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Deliver passes an invitation or a private message from a room to an account. It is kept, or not,
// as the request in which sender has asked for it would be as chat.
func (h *Host) Deliver(sender *peer.Peer, request *xmlstream.Element, e stanza.Envelope, content xmlstream.XML) error {
	c := &chat{Stanza: &stanza.Stanza{Element: request, From: e.From, To: e.To, ID: e.ID, Type: e.Type}, sender: sender, content: content}
	switch {
	case e.To.Domain != h.Domain.Domain:
		return stanza.Errorf(stanza.RemoteServerNotFound, "this server does not talk to others")
	case h.separated(sender.JID, e.To):
		return c.errAbsent()
	}
	return h.send(c)
}
