package host

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	rosterSpace     = "jabber:iq:roster"
	maxContacts     = 1000
	maxContactBytes = 2 << 10
)

// A roster holds an account's contacts by bare JID.
type roster map[string]contact

// A contact is one line of a roster, with the states of RFC 6121.
type contact struct {
	Listed bool     `json:"listed,omitempty"` // else it has only knocked
	Name   string   `json:"name,omitempty"`
	Groups []string `json:"groups,omitempty"`

	To      bool `json:"to,omitempty"`      // the account sees the contact's presence
	From    bool `json:"from,omitempty"`    // the contact sees the account's
	Asked   bool `json:"asked,omitempty"`   // the account waits for To
	Knocked bool `json:"knocked,omitempty"` // the contact waits for From
}

// rosterLocked returns an account's roster. It and the functions below run under Host.mu.
func (h *Host) rosterLocked(account stanza.JID) roster {
	r := map[string]contact{}
	if err := load(h.rosters, account.Local, &r); err != nil {
		h.Log.Warn("a roster cannot be read", "account", account.Bare(), "error", err)
	}
	return r
}

// updateLocked lets edit change one contact of an account, and tells the account's sessions.
func (h *Host) updateLocked(account, jid stanza.JID, edit func(*contact)) error {
	r, key := h.rosterLocked(account), jid.String()
	c, existed := r[key]
	before := h.itemLocked(key, c)
	edit(&c)
	switch {
	case !c.Listed && !c.Knocked && !existed:
		return nil
	case !c.Listed && !c.Knocked:
		delete(r, key)
	case !existed && len(r) >= maxContacts:
		return fmt.Errorf("%w: a roster holds %d contacts", core.ErrFull, maxContacts)
	default:
		r[key] = c
	}
	save(h.rosters, account.Local, r)
	after := h.itemLocked(key, c)
	for _, s := range h.sessions[account.Local] {
		if s.rostered && after != before {
			s.Send(stanza.Envelope{Name: stanza.IQ, Type: "set", ID: rand.Text(), To: s.JID}.Wrap("<query xmlns='" + rosterSpace + "'>" + after + "</query>"))
		}
	}
	return nil
}

func (h *Host) itemLocked(jid string, c contact) xmlstream.XML {
	if jid == h.Feeds.String() {
		c.To, c.From = true, true
		if !c.Listed {
			c.Listed, c.Name = true, "Feeds"
		}
	}
	var state, ask string
	switch {
	case !c.Listed:
		return xmlstream.Format("<item jid='%s' subscription='remove'/>", jid)
	case c.To && c.From:
		state = "both"
	case c.To:
		state = "to"
	case c.From:
		state = "from"
	default:
		state = "none"
	}
	if c.Asked {
		ask = "subscribe"
	}
	var groups xmlstream.XML
	for _, group := range c.Groups {
		groups += "<group>" + xmlstream.Text(group) + "</group>"
	}
	return xmlstream.Format("<item jid='%s'%s subscription='%s'%s>%s</item>", jid, xmlstream.Attr("name", c.Name), state, xmlstream.Attr("ask", ask), groups)
}

func (s *session) sendRosterLocked(st *stanza.Stanza) error {
	r, feeds := s.host.rosterLocked(s.JID), s.host.Feeds.String()
	items := []xmlstream.XML{s.host.itemLocked(feeds, r[feeds])}
	for _, jid := range slices.Sorted(maps.Keys(r)) {
		if r[jid].Listed && jid != feeds {
			items = append(items, s.host.itemLocked(jid, r[jid]))
		}
	}
	s.rostered = true
	return s.Reply(st, "<query xmlns='"+rosterSpace+"'>"+xmlstream.Join(items)+"</query>")
}

func (s *session) editRosterLocked(st *stanza.Stanza) error {
	h, item := s.host, st.First().Child("item")
	jid, err := stanza.ParseJID(item.Attr("jid"))
	jid = jid.Bare()
	switch {
	case err != nil:
		return err
	case s.Guest:
		return errGuest
	case len(item.XML()) > maxContactBytes:
		return stanza.Errorf(stanza.NotAcceptable, "a contact is larger than %d bytes", maxContactBytes)
	case item.Attr("subscription") != "remove":
		err = h.updateLocked(s.JID, jid, func(c *contact) {
			c.Listed, c.Name, c.Groups = true, item.Attr("name"), nil
			for group := range item.All("group") {
				c.Groups = append(c.Groups, group.Text())
			}
		})
	case jid == h.Feeds:
		return stanza.Errorf(stanza.NotAllowed, "%s is in every roster; say unfollow all to silence it", jid)
	case !h.rosterLocked(s.JID)[jid.String()].Listed:
		return stanza.Errorf(stanza.ItemNotFound, "%s is not in your roster", jid)
	default:
		if jid.Domain == h.Domain.Domain {
			h.revokeLocked(s.JID.Bare(), jid, "unsubscribe")
			h.revokeLocked(jid, s.JID.Bare(), "unsubscribed")
		}
		err = h.updateLocked(s.JID, jid, func(c *contact) { *c = contact{} })
	}
	if err == nil {
		s.Done(st, "")
	}
	return err
}
