package pubsub

import (
	"errors"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const checkID = "check"

func (s *Service) presence(p *peer.Peer, st *stanza.Stanza) {
	s.mu.Lock()
	defer s.mu.Unlock()
	us, bare := st.To.Bare(), p.JID.Bare()
	switch st.Type {
	case "":
		if p.JID.Resource == "" {
			return
		}
		m := s.memberLocked(p)
		m.watched = true
		if strings.HasPrefix(strings.TrimSpace(st.Child("priority").Text()), "-") {
			s.markAbsentLocked(m) // it has asked for nothing that is sent to its bare JID
		} else if s.markPresentLocked(m) && us == s.feeds {
			p.Send(s.availableLocked(us, p.JID))
			// An operator may have deleted the archive or the backlog. A feed that is no longer permitted has no lines to keep.
			_ = s.recordFeedsLocked(p)
		}
	case "unavailable":
		if p.Relayed {
			p.Client.Evict(peer.ErrAbsent)
		} else if m := s.members[p]; m != nil {
			s.markAbsentLocked(m)
		}
	case "probe":
		p.Send(s.availableLocked(us, p.JID))
	case "subscribe":
		p.Send(presence("subscribed", us, bare, ""))
		p.Send(s.availableLocked(us, bare))
		s.watchLocked(p, us)
	case "subscribed":
		p.Send(presence("probe", us, bare, ""))
	}
}

func presence(kind string, from, to stanza.JID, content xmlstream.XML) xmlstream.XML {
	return stanza.Envelope{Name: stanza.Presence, Type: kind, From: from, To: to}.Wrap(content)
}

func (s *Service) availableLocked(us, to stanza.JID) xmlstream.XML {
	if us != s.feeds {
		return presence("", us, to, "")
	}
	return presence("", us.With("bridge"), to, "<status>Say help to see what I can do</status>")
}

// watchLocked asks somebody behind a component to let us see when they are online.
func (s *Service) watchLocked(p *peer.Peer, us stanza.JID) {
	if p.Relayed {
		p.Send(presence("subscribe", us, p.JID.Bare(), "<status>Accept, and what you miss will come when you are back.</status>"))
	}
}

// Leave implements peer.Service.
func (s *Service) Leave(p *peer.Peer, reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.members[p]
	if m == nil {
		return
	}
	delete(s.members, p)
	if p.Relayed && m.follower != nil {
		s.doubted[p.JID.Bare()] = true
	}
	if p.Relayed && reason != nil && !errors.Is(reason, peer.ErrAbsent) { // its own connection goes on, so it cannot know
		for _, node := range m.ownNodesLocked() {
			s.notifyLocked(p, subscription(node, p.JID, "none"))
		}
	}
	if p.Relayed && errors.Is(reason, core.ErrSlow) { // a stream error would have said that it has missed something
		envelope := stanza.Envelope{Name: stanza.Message, Type: "headline", From: s.domain, To: p.JID}
		p.Send(envelope.Wrap(xmlstream.Format("<body>%s</body>", reason.Error())))
	}
	s.markAbsentLocked(m)
	for _, w := range m.queues {
		w.stopLocked()
	}
	if backlog := s.broker.Queue(backlogName(p.JID)); backlog != nil && p.Guest {
		backlog.Delete()
	}
}

// Keeps reports whether p is present or has a subscription of its own. If it has
// the latter it is pinged, because events that reach nobody do not bounce.
func (s *Service) Keeps(p *peer.Peer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.members[p]
	if m != nil && len(m.ownNodesLocked()) > 0 {
		p.Send(p.Ping(checkID))
		return true
	}
	return m != nil && m.follower != nil
}

// Linked asks the other server which followers are online.
func (s *Service) Linked(link *peer.Peer) {
	for _, backlog := range s.backlogs() {
		s.probe(link, backlog)
		link.Pace()
	}
}

// Tick asks once more about followers that have just gone: an error may have misled us.
func (s *Service) Tick(link *peer.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bare := range s.doubted {
		if backlog := s.broker.Queue(backlogName(bare)); backlog != nil {
			s.probe(link, backlog)
		}
	}
	clear(s.doubted)
}

// Unlinked has nothing to do: the link's peers leave one by one.
func (*Service) Unlinked() {}

// Claim leaves every stanza to Handle.
func (*Service) Claim(*stanza.Stanza) bool { return false }

func (s *Service) probe(link *peer.Peer, backlog *core.Queue) {
	bare := ownerOf(backlog)
	if slices.ContainsFunc(backlog.Subscriptions(), isFeed) {
		link.Send(presence("probe", s.feeds, bare, ""))
	}
	if len(durableNodes(backlog)) > 0 {
		link.Send(presence("probe", s.domain, bare, ""))
	}
}

func (s *Service) backlogs() []*core.Queue {
	return slices.DeleteFunc(s.broker.Queues(), func(q *core.Queue) bool {
		return !strings.HasPrefix(q.Name(), backlogPrefix) || strings.Contains(q.Name(), "/") // an inbox or an archive
	})
}
