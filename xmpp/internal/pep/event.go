package pep

import (
	"crypto/rand"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An event is the content of the <event> element, and what follows that. The zero event is not sent.
type event struct{ content, delay xmlstream.XML }

// itemEvent returns nothing if the node does not tell of new items.
func (n *node) itemEvent(i item) xmlstream.XML {
	if n.Config.QuietItems {
		return ""
	}
	if n.Config.NoPayloads {
		i.Payload = ""
	}
	return xmlstream.Format("<items node='%s'>%s</items>", n.address.name, i.xml())
}

func (n *node) retractEvent(id string) xmlstream.XML {
	return xmlstream.Format("<items node='%s'><retract id='%s'/></items>", n.address.name, id)
}

func (n *node) lastEvent() event {
	if len(n.Items) == 0 {
		return event{}
	}
	last := n.Items[len(n.Items)-1]
	e := event{content: n.itemEvent(last)}
	if last.Time != 0 {
		e.delay = stanza.Delay(n.address.owner, core.Instant(last.Time))
	}
	return e
}

func send(to *peer.Peer, owner stanza.JID, e event) {
	if e.content == "" {
		return
	}
	envelope := stanza.Envelope{Name: stanza.Message, Type: "headline", ID: rand.Text(), From: owner, To: to.JID}
	// A client that is too far behind goes without, and gets the last item at its next login.
	_ = to.Pass(envelope, "<event xmlns='"+stanza.PubSubEventSpace+"'>"+e.content+"</event>"+e.delay)
}

// notifyLocked tells of the changes that a node's owner has made.
func (s *service) notifyLocked(owner *peer.Peer, n *node, events ...xmlstream.XML) {
	for p := range s.audienceLocked(owner, n) {
		for _, content := range events {
			send(p, n.address.owner, event{content: content})
		}
	}
	if n.address.name == bookmarks {
		legacy := legacyNodeOf(n)
		s.notifyLocked(owner, legacy, legacy.lastEvent().content)
	}
}

// audienceLocked returns the clients that want a node's events and may have them.
func (s *service) audienceLocked(owner *peer.Peer, n *node) map[*peer.Peer]bool {
	audience := map[*peer.Peer]bool{}
	add := func(account stanza.JID, wants func(*peer.Peer) bool) {
		resources := s.host.Resources(account)
		if len(resources) == 0 || s.admit(account, n) != nil {
			return
		}
		for _, p := range resources {
			if wants(p) && (owner.Blocks == nil || !owner.Blocks(p.JID)) {
				audience[p] = true
			}
		}
	}
	for _, account := range append(s.host.Watchers(n.address.owner), n.address.owner) {
		add(account, func(p *peer.Peer) bool { return s.clients[p] != nil && s.clients[p].interests[n.address.name] })
	}
	for account := range s.subscribers[n.address] {
		if jid, ok := s.subscriberOf(account, n); ok {
			add(account, func(p *peer.Peer) bool { return jid == account || jid == p.JID })
		}
	}
	return audience
}
