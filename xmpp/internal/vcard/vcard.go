// Package vcard keeps each account's card, as in XEP-0054. Anybody who has logged in may read it.
package vcard

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/host"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	space    = "vcard-temp"
	maxBytes = 256 << 10 // with its photo
	key      = "card"
)

// Extend gives the accounts of h their cards.
func Extend(h *host.Host) {
	cards := cards{h.Storage("vcards", maxBytes)}
	feature := host.Discovery{Features: []string{space}}
	h.Extend(host.Extension{Server: feature, Account: feature, Request: cards.request})
}

type cards struct{ storage *host.Storage }

func (c cards) request(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
	switch {
	case !st.Asks(space, "vCard"):
		return stanza.ErrUnhandled
	case st.Type == "get":
		return p.Reply(st, c.cardOf(to))
	case to != p.JID.Bare():
		return stanza.Errorf(stanza.Forbidden, "that card is somebody else's")
	}
	if err := c.storage.Put(to, key, []byte(st.First().XML())); err != nil {
		return err
	}
	p.Done(st, "")
	return nil
}

// cardOf returns an empty card if there is none, which no client takes for a fault.
func (c cards) cardOf(account stanza.JID) xmlstream.XML {
	if card, ok := c.storage.Get(account, key); ok {
		return xmlstream.XML(card)
	}
	return "<vCard xmlns='" + space + "'/>"
}
