package pep

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An address is a node of an account.
type address struct {
	owner stanza.JID
	name  string
}

// A node is stored whole as JSON, so that each change is one write.
type node struct {
	ID     string `json:"id"` // tells it from an earlier node of its name
	Config config `json:"config"`
	Items  []item `json:"items,omitempty"` // oldest first

	// Only the bookmarks have these.
	Declined []string      `json:"declined,omitempty"` // the rooms that asked for a bookmark, which the owner has removed
	Legacy   xmlstream.XML `json:"legacy,omitempty"`   // what else an older client keeps among its bookmarks

	address address
	stored  bool
}

type item struct {
	ID      string        `json:"id"`
	Payload xmlstream.XML `json:"payload"`
	Time    int64         `json:"time,omitempty"` // a core.Instant

	offered bool // it is a room's bookmark, which is not stored unless the owner changes it
}

func (i item) xml() xmlstream.XML {
	return xmlstream.Format("<item id='%s'>%s</item>", i.ID, i.Payload)
}

func (n *node) index(id string) int {
	return slices.IndexFunc(n.Items, func(i item) bool { return i.ID == id })
}

func (n *node) remove(id string) {
	n.Items = slices.DeleteFunc(n.Items, func(i item) bool { return i.ID == id })
}

// trim drops the oldest items that the node has no place for.
func (n *node) trim() {
	keep := n.Config.MaxItems
	if n.Config.Transient {
		keep = 0
	}
	n.Items = n.Items[max(0, len(n.Items)-keep):]
}

// loadLocked returns a node as p is to see it. If none is stored, it returns the one that would be created.
func (s *service) loadLocked(p *peer.Peer, a address) (*node, error) {
	if a.name == legacyBookmarks {
		return s.legacyNodeLocked(p, a)
	}
	n := &node{address: a}
	var record []byte
	record, n.stored = s.nodes.Get(a.owner, a.name)
	if !n.stored {
		n.ID, n.Config = rand.Text(), defaultConfig
	} else if err := json.Unmarshal(record, n); err != nil {
		return nil, fmt.Errorf("reading the node %.200q of %s: %w", a.name, a.owner, err)
	}
	if a.name == bookmarks {
		s.completeBookmarks(p, n)
	}
	return n, nil
}

// exists holds for the bookmarks at all times, since rooms may have offered some.
func (n *node) exists() bool { return n.stored || isBookmarks(n.address.name) }

// existingLocked returns the node that r names, if there is one and the sender may read it.
func (s *service) existingLocked(r request) (*node, error) {
	n, err := s.loadLocked(r.peer, r.address())
	if err != nil {
		return nil, err
	}
	if !n.exists() {
		return nil, stanza.Errorf(stanza.ItemNotFound, "%s has no node %.200q", r.owner, r.name)
	}
	return n, s.admit(r.peer.JID, n)
}

// admit reports why somebody may not read a node.
func (s *service) admit(reader stanza.JID, n *node) error {
	switch owner := n.address.owner; {
	case n.Config.Access == openAccess || reader.Bare() == owner:
		return nil
	case n.Config.Access == whitelistAccess:
		return stanza.PubSubError(stanza.NotAllowed, "closed-node", "the node is private")
	case n.Config.Access == rosterAccess:
		if !s.host.IsInGroup(reader, owner, n.Config.Groups) {
			return stanza.PubSubError(stanza.NotAuthorized, "not-in-roster-group", "the node is for some groups of its owner's contacts")
		}
	case !s.host.Sees(reader, owner):
		return stanza.PubSubError(stanza.NotAuthorized, "presence-subscription-required", "the node is for its owner's contacts")
	}
	return nil
}

func (s *service) saveLocked(n *node) error {
	if n.address.name == legacyBookmarks {
		return stanza.Errorf(stanza.NotAllowed, "%s only mirrors %s", legacyBookmarks, bookmarks)
	}
	kept := *n
	kept.Items = slices.DeleteFunc(slices.Clone(n.Items), func(i item) bool { return i.offered })
	var record bytes.Buffer
	encoder := json.NewEncoder(&record)
	encoder.SetEscapeHTML(false) // or each tag would take ten bytes more
	if err := encoder.Encode(kept); err != nil {
		return err
	}
	return s.nodes.Put(n.address.owner, n.address.name, record.Bytes())
}
