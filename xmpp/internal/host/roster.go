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

// all returns the contacts with their addresses.
func (r roster) all(yield func(stanza.JID, contact) bool) {
	for address, c := range r {
		jid, _ := stanza.ParseJID(address) // it was valid when it was stored
		if !yield(jid, c) {
			return
		}
	}
}

// count returns the number of contacts that are listed, or of those that have only knocked.
func (r roster) count(listed bool) (n int) {
	for _, c := range r {
		if c.Listed == listed {
			n++
		}
	}
	return n
}

// A contact is one line of a roster, with the states of RFC 6121.
type contact struct {
	Listed bool     `json:"listed,omitempty"` // else it has only knocked
	Name   string   `json:"name,omitempty"`
	Groups []string `json:"groups,omitempty"`

	To      bool `json:"to,omitempty"`      // the account sees the contact's presence
	From    bool `json:"from,omitempty"`    // the contact sees the account's
	Asked   bool `json:"asked,omitempty"`   // the account waits for To
	Knocked bool `json:"knocked,omitempty"` // the contact waits for From

	Request xmlstream.XML `json:"request,omitempty"` // the content of the presence that it knocked with
}

// rosterLocked returns an account's roster. It and the functions below run under Host.mu.
func (h *Host) rosterLocked(account stanza.JID) roster {
	r := map[string]contact{}
	if err := load(h.rosters, account.Local, &r); err != nil {
		h.Log.Warn("a roster cannot be read", "account", account.Bare(), "error", err)
	}
	return r
}

// updateLocked lets edit change one contact of an account, and tells the account's sessions if that shows.
func (h *Host) updateLocked(account, jid stanza.JID, edit func(*contact)) error {
	item, changed, err := h.editLocked(account, jid, edit)
	if changed {
		h.pushLocked(account, item)
	}
	return err
}

// editLocked returns the contact's item afterwards. Strangers who knock have a bound of their own, so that they cannot fill a roster.
func (h *Host) editLocked(account, jid stanza.JID, edit func(*contact)) (item xmlstream.XML, changed bool, err error) {
	r, key := h.rosterLocked(account), jid.String()
	c, existed := r[key]
	before, wasListed := h.itemLocked(key, c), c.Listed
	edit(&c)
	switch {
	case !c.Listed && !c.Knocked && !existed:
		return before, false, nil
	case !c.Listed && !c.Knocked:
		delete(r, key)
	case (!existed || c.Listed != wasListed) && r.count(c.Listed) >= maxContacts:
		return before, false, fmt.Errorf("%w: a roster holds %d contacts, and as many requests", core.ErrFull, maxContacts)
	default:
		r[key] = c
	}
	save(h.rosters, account.Local, r)
	item = h.itemLocked(key, c)
	return item, item != before, nil
}

func (h *Host) pushLocked(account stanza.JID, item xmlstream.XML) {
	for _, s := range h.sessions[account.Local] {
		if s.rostered {
			s.Send(stanza.Envelope{Name: stanza.IQ, Type: "set", ID: rand.Text(), To: s.JID}.Wrap("<query xmlns='" + rosterSpace + "'>" + item + "</query>"))
		}
	}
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
	if item == nil || len(st.First().Children) > 1 || !item.HasAttr("jid") {
		return stanza.Errorf(stanza.BadRequest, "a change of the roster needs exactly one item, with a jid")
	}
	jid, err := stanza.ParseJID(item.Attr("jid"))
	switch {
	case err != nil:
		return err
	case jid.Resource != "":
		return stanza.Errorf(stanza.BadRequest, "a contact's address has no resource")
	case jid == s.JID.Bare():
		return stanza.Errorf(stanza.NotAllowed, "you cannot be your own contact")
	case s.Guest:
		return errGuest
	case item.Attr("subscription") == "remove":
		err = h.removeContactLocked(s.JID.Bare(), jid)
	default:
		err = h.setContactLocked(s.JID.Bare(), jid, item)
	}
	if err == nil {
		s.Done(st, "")
	}
	return err
}

func (h *Host) setContactLocked(account, jid stanza.JID, item *xmlstream.Element) error {
	if len(item.XML()) > maxContactBytes {
		return stanza.Errorf(stanza.NotAcceptable, "a contact is larger than %d bytes", maxContactBytes)
	}
	var groups []string
	for group := range item.All("group") {
		switch name := group.Text(); {
		case name == "":
			return stanza.Errorf(stanza.NotAcceptable, "a group needs a name")
		case slices.Contains(groups, name):
			return stanza.Errorf(stanza.BadRequest, "the group %.40q is named twice", name)
		default:
			groups = append(groups, name)
		}
	}
	stored, _, err := h.editLocked(account, jid, func(c *contact) { c.Listed, c.Name, c.Groups = true, item.Attr("name"), groups })
	if err == nil {
		h.pushLocked(account, stored) // even if nothing has changed, since clients wait for it
	}
	return err
}

func (h *Host) removeContactLocked(account, jid stanza.JID) error {
	switch {
	case jid == h.Feeds:
		return stanza.Errorf(stanza.NotAllowed, "%s is in every roster; say unfollow all to silence it", jid)
	case !h.rosterLocked(account)[jid.String()].Listed:
		return stanza.Errorf(stanza.ItemNotFound, "%s is not in your roster", jid)
	}
	h.unsubscribeBothLocked(account, jid)
	return h.updateLocked(account, jid, func(c *contact) { *c = contact{} })
}
