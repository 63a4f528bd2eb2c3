package host

import (
	"crypto/rand"
	"maps"
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	blockingSpace     = "urn:xmpp:blocking"
	maxBlocklistBytes = 128 << 10
)

var errBlocked = &stanza.Error{Condition: stanza.NotAcceptable, Text: "you have blocked this address", Detail: "<blocked xmlns='" + blockingSpace + ":errors'/>"}

// blocking returns the extension for XEP-0191.
func (h *Host) blocking() Extension {
	h.blocklists = h.Storage("blocklists", maxBlocklistBytes)
	return Extension{Server: Discovery{Features: []string{blockingSpace}}, Request: h.blockingRequest}
}

// blocks reports whether an account's list covers another address. An account cannot block itself.
func (h *Host) blocks(account, other stanza.JID) bool {
	if account.Domain != h.Domain.Domain || other.IsZero() || other.Bare() == account.Bare() || h.blocklists.isEmpty(account) {
		return false
	}
	return slices.ContainsFunc(coveringItems(other), func(item string) bool {
		_, listed := h.blocklists.Get(account, item)
		return listed
	})
}

// coveringItems returns the items of a blocklist that match an address.
func coveringItems(jid stanza.JID) []string {
	return []string{jid.String(), jid.Bare().String(), stanza.JID{Domain: jid.Domain, Resource: jid.Resource}.String(), jid.Domain}
}

// separated reports whether either address blocks the other.
func (h *Host) separated(a, b stanza.JID) bool { return h.blocks(a, b) || h.blocks(b, a) }

func (h *Host) blockingRequest(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
	if to != p.JID.Bare() || st.First().Space != blockingSpace {
		return stanza.ErrUnhandled
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	verb := st.First().Name
	if verb == "blocklist" && st.Type == "get" {
		h.findLocked(p.JID).blocklisted = true
		return p.Reply(st, blockingElement(verb, h.blocklists.Keys(to)))
	}
	if st.Type != "set" || verb != "block" && verb != "unblock" {
		return stanza.ErrUnhandled
	}
	items, err := h.blockingItems(st.First())
	if err != nil {
		return err
	}
	if err := h.changeBlocklistLocked(to, verb, items); err != nil {
		return err
	}
	p.Done(st, "")
	for _, s := range h.sessions[to.Local] {
		if s.blocklisted {
			s.Send(stanza.Envelope{Name: stanza.IQ, Type: "set", ID: rand.Text(), To: s.JID}.Wrap(blockingElement(verb, items)))
		}
	}
	return nil
}

// blockingItems returns the addresses in a request to block or unblock.
func (h *Host) blockingItems(request *xmlstream.Element) ([]string, error) {
	items := map[string]bool{}
	for item := range request.All("item") {
		jid, err := stanza.ParseJID(item.Attr("jid"))
		if err != nil {
			return nil, err
		}
		if jid.Domain == h.PubSub.Domain.Domain || jid.Domain == h.Rooms.Domain.Domain {
			return nil, stanza.Errorf(stanza.NotAllowed, "rooms and feeds cannot be blocked; leave the room, or unfollow")
		}
		items[jid.String()] = true
	}
	if len(items) == 0 && request.Name == "block" {
		return nil, stanza.Errorf(stanza.BadRequest, "name an address to block")
	}
	return slices.Sorted(maps.Keys(items)), nil
}

// changeBlocklistLocked also hides or shows each presence that the change concerns.
func (h *Host) changeBlocklistLocked(account stanza.JID, verb string, items []string) error {
	before := h.sightlinesLocked(account)
	switch {
	case verb == "block":
		values := map[string][]byte{}
		for _, item := range items {
			values[item] = nil
		}
		if err := h.blocklists.PutAll(account, values); err != nil {
			return err
		}
	case len(items) == 0:
		h.blocklists.clear(account)
	default:
		for _, item := range items {
			h.blocklists.Delete(account, item)
		}
	}
	after := h.sightlinesLocked(account)
	for line := range before {
		if !after[line] { // Pass would hold it back by now
			line.watcher.Send(stanza.Envelope{Name: stanza.Presence, Type: "unavailable", From: line.watched.JID, To: line.watcher.JID}.Wrap(""))
		}
	}
	for line := range after {
		if !before[line] {
			line.watcher.showLocked(line.watched)
		}
	}
	return nil
}

// A sightline says that one session gets another's presence.
type sightline struct{ watcher, watched *session }

// sightlinesLocked returns those between an account and its contacts.
func (h *Host) sightlinesLocked(account stanza.JID) map[sightline]bool {
	lines := map[sightline]bool{}
	for jid, c := range h.rosterLocked(account).all {
		for _, theirs := range h.availableLocked(jid) {
			for _, ours := range h.availableLocked(account) {
				if h.separated(ours.JID, theirs.JID) {
					continue
				}
				if c.To {
					lines[sightline{ours, theirs}] = true
				}
				if c.From {
					lines[sightline{theirs, ours}] = true
				}
			}
		}
	}
	return lines
}

func blockingElement(name string, jids []string) xmlstream.XML {
	items := make([]xmlstream.XML, len(jids))
	for i, jid := range jids {
		items[i] = xmlstream.Format("<item jid='%s'/>", jid)
	}
	return xmlstream.Format("<%s xmlns='"+blockingSpace+"'>%s</%[1]s>", name, xmlstream.Join(items))
}
