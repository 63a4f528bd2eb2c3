package pep

import (
	"crypto/rand"
	"strings"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	capsSpace = "http://jabber.org/protocol/caps"

	// maxInterestBytes bounds the names of the nodes that one client wants to hear of.
	maxInterestBytes = 16 << 10
)

// A client is an available resource, with what its capabilities (XEP-0115) say that it wants.
// Each is asked for itself. A cache by hash would save one request a login, and let one client speak for others.
type client struct {
	version   string          // of the capabilities in its last presence
	asked     string          // the id of the request for them, until it has answered
	interests map[string]bool // the nodes whose names it lists with +notify
}

func (s *service) available(p *peer.Peer, presence *stanza.Stanza) {
	s.mu.Lock()
	defer s.mu.Unlock()
	account, c := p.JID.Bare(), s.clients[p]
	if c == nil {
		c = new(client)
		s.clients[p] = c
		for _, a := range s.subscribedAddresses(account) {
			s.noteSubscriberLocked(account, a)
		}
	}
	caps := presence.Find(capsSpace, "c")
	version := caps.Attr("node") + "#" + caps.Attr("ver")
	if caps == nil || version == c.version {
		return
	}
	c.version, c.asked = version, rand.Text()
	envelope := stanza.Envelope{Name: stanza.IQ, Type: "get", ID: c.asked, From: account, To: p.JID}
	p.Send(envelope.Wrap(xmlstream.Format("<query xmlns='"+stanza.InfoSpace+"' node='%s'/>", version)))
}

func (s *service) unavailable(p *peer.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, p)
}

// learnInterests takes a client's answer, and sends it the last items of the nodes that are new to it.
func (s *service) learnInterests(p *peer.Peer, answer *stanza.Stanza) {
	added := s.replaceInterests(p, answer)
	if len(added) == 0 {
		return
	}
	for _, owner := range append([]stanza.JID{p.JID.Bare()}, s.host.Watched(p.JID.Bare())...) {
		s.sendLastItems(p, owner, added)
		p.Pace()
	}
}

func (s *service) replaceInterests(p *peer.Peer, answer *stanza.Stanza) (added map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.clients[p]
	if c == nil || c.asked == "" || c.asked != answer.ID {
		return nil
	}
	before, size := c.interests, 0
	c.asked, c.interests, added = "", map[string]bool{}, map[string]bool{}
	for feature := range answer.Find(stanza.InfoSpace, "query").All("feature") {
		name, wanted := strings.CutSuffix(feature.Attr("var"), "+notify")
		if !wanted || size+len(name) > maxInterestBytes {
			continue
		}
		size += len(name)
		c.interests[name] = true
		if !before[name] {
			added[name] = true
		}
	}
	return added
}

// subscribed gives a new contact's clients what they would have got at their login.
func (s *service) subscribed(watcher, watched stanza.JID) {
	for _, p := range s.host.Resources(watcher) {
		var interests map[string]bool // which is replaced, and never changed
		s.mu.Lock()
		if c := s.clients[p]; c != nil {
			interests = c.interests
		}
		s.mu.Unlock()
		s.sendLastItems(p, watched, interests)
	}
}

func (s *service) sendLastItems(p *peer.Peer, owner stanza.JID, names map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	candidates := s.nodes.Keys(owner)
	if owner == p.JID.Bare() {
		candidates = append(candidates, legacyBookmarks)
	}
	for _, name := range candidates {
		if !names[name] {
			continue
		}
		if n, err := s.loadLocked(p, address{owner, name}); err == nil && n.Config.SendLast == sendOnPresence && s.admit(p.JID, n) == nil {
			send(p, owner, n.lastEvent())
		}
	}
}
