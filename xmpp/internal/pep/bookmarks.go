package pep

import (
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An account has one list of bookmarks: the node of XEP-0402. Older clients see it
// as the one element of XEP-0048, in private storage or in a node of its own.
const (
	bookmarks       = "urn:xmpp:bookmarks:1"
	legacyBookmarks = "storage:bookmarks"
	privateSpace    = "jabber:iq:private"
)

var (
	bookmarkFeatures = []string{bookmarks + "#compat", bookmarks + "#compat-pep", "urn:xmpp:bookmarks-conversion:0"}
	bookmarksConfig  = config{Access: whitelistAccess, SendLast: sendNever, MaxItems: maxItems}
	legacyConfig     = config{Access: whitelistAccess, SendLast: sendOnPresence, MaxItems: 1}
)

func isBookmarks(name string) bool { return name == bookmarks || name == legacyBookmarks }

// completeBookmarks adds what is not stored in the node. Until its first change, that is the list in private storage.
// For the owner, it is also the rooms that ask to be joined.
func (s *service) completeBookmarks(p *peer.Peer, n *node) {
	n.ID = bookmarks // it is never deleted
	if !n.stored {
		n.Config = bookmarksConfig
		if storage, err := xmlstream.Parse(string(s.host.Private(n.address.owner, legacyBookmarks, "storage"))); err == nil {
			n.replaceBookmarks(storage)
		}
	}
	if p.JID.Bare() != n.address.owner {
		return
	}
	var offered []item
	for _, room := range s.autoJoin(p) {
		if id := room.JID.String(); n.index(id) < 0 && !slices.Contains(n.Declined, id) {
			offered = append(offered, item{ID: id, Payload: conference{name: room.Name, autoJoin: true}.xml(), offered: true})
		}
	}
	n.Items = append(offered, n.Items...) // first, so that they push out none of the owner's
}

// saveRemovalLocked is saveLocked for a node that may have lost items. A room whose bookmark is gone does not offer it again.
func (s *service) saveRemovalLocked(owner *peer.Peer, n *node) error {
	if n.address.name == bookmarks {
		for _, room := range s.autoJoin(owner) {
			if id := room.JID.String(); n.index(id) < 0 && !slices.Contains(n.Declined, id) {
				n.Declined = append(n.Declined, id)
			}
		}
	}
	return s.saveLocked(n)
}

func (s *service) legacyNodeLocked(p *peer.Peer, a address) (*node, error) {
	n, err := s.loadLocked(p, address{a.owner, bookmarks})
	if err != nil {
		return nil, err
	}
	return legacyNodeOf(n), nil
}

// legacyNodeOf returns the bookmarks as a node with one item.
func legacyNodeOf(n *node) *node {
	parts := []xmlstream.XML{"<storage xmlns='" + legacyBookmarks + "'>"}
	for _, i := range n.Items {
		parts = append(parts, i.conference().legacyXML(i.ID))
	}
	storage := xmlstream.Join(append(parts, n.Legacy, "</storage>"))
	return &node{ID: legacyBookmarks, Config: legacyConfig, Items: []item{{ID: "current", Payload: storage}}, address: address{n.address.owner, legacyBookmarks}}
}

func (s *service) privateBookmarksLocked(r request) error {
	if r.Type == "set" {
		return s.storeLegacyLocked(r, r.verb.First(), "")
	}
	n, err := s.legacyNodeLocked(r.peer, r.address())
	if err != nil {
		return err
	}
	return r.peer.Reply(r.Stanza, "<query xmlns='"+privateSpace+"'>"+n.Items[0].Payload+"</query>")
}

func (s *service) publishLegacyLocked(r request, published item) error {
	// It is parsed again, since a stanza's tree does not go as deep as a nick.
	storage, err := xmlstream.Parse(string(published.Payload))
	if err != nil || !storage.Is(legacyBookmarks, "storage") {
		return stanza.PubSubError(stanza.BadRequest, "invalid-payload", "the item must be a storage element")
	}
	if model := stanza.Submitted(r.First().Child("publish-options"))[accessField]; model != "" && model != whitelistAccess {
		return stanza.PubSubError(stanza.Conflict, "precondition-not-met", "bookmarks are private")
	}
	return s.storeLegacyLocked(r, storage, publishedAnswer(legacyBookmarks, "current"))
}

// storeLegacyLocked makes the bookmarks those of an older client's list.
func (s *service) storeLegacyLocked(r request, storage *xmlstream.Element, answer xmlstream.XML) error {
	if len(storage.Children) > maxItems {
		return errNodeFull
	}
	n, err := s.loadLocked(r.peer, address{r.owner, bookmarks})
	if err != nil {
		return err
	}
	events := n.replaceBookmarks(storage)
	n.Config.MaxItems, n.Config.Transient = maxItems, false // an older client knows of no limit
	if err := s.saveRemovalLocked(r.peer, n); err != nil {
		return err
	}
	r.peer.Done(r.Stanza, answer)
	s.notifyLocked(r.peer, n, events...)
	return nil
}

// replaceBookmarks takes the items from an older client's list, and returns the events for what that changes.
func (n *node) replaceBookmarks(storage *xmlstream.Element) (events []xmlstream.XML) {
	before := node{Items: n.Items}
	n.Items = nil
	var others []xmlstream.XML
	for _, e := range storage.Children {
		id := e.Attr("jid")
		if !e.Is(legacyBookmarks, "conference") || id == "" || n.index(id) >= 0 {
			others = append(others, e.XML())
			continue
		}
		var kept item
		if at := before.index(id); at >= 0 {
			kept = before.Items[at]
		}
		old, c := kept.conference(), readConference(e)
		if c.extensions == "" {
			c.extensions = old.extensions // an older client drops what it does not know
		}
		if kept.ID == "" || c != old {
			kept = item{ID: id, Payload: c.xml(), Time: int64(core.Now())}
			events = append(events, n.itemEvent(kept))
		}
		n.Items = append(n.Items, kept)
	}
	n.Legacy = xmlstream.Join(others)
	for _, i := range before.Items {
		if n.index(i.ID) < 0 {
			events = append(events, n.retractEvent(i.ID))
		}
	}
	return events
}
