package pep

import (
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// fetchLocked needs no pages, since all that an account keeps fits in one answer.
func (s *service) fetchLocked(r request) error {
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	newest, err := stanza.ParseCount("max_items", r.verb.Attr("max_items"), len(n.Items))
	if err != nil {
		return err
	}
	ids := map[string]bool{}
	for e := range r.verb.All("item") {
		ids[e.Attr("id")] = true
	}
	items := slices.DeleteFunc(n.Items, func(i item) bool { return len(ids) > 0 && !ids[i.ID] })
	var list []xmlstream.XML
	for _, i := range items[max(0, len(items)-newest):] {
		list = append(list, i.xml())
	}
	return r.reply(xmlstream.Format("<items node='%s'>%s</items>", r.name, xmlstream.Join(list)))
}

func (s *service) describeLocked(r request) error {
	if _, err := s.existingLocked(r); err != nil {
		return err
	}
	return r.peer.Reply(r.Stanza, stanza.Info{Node: r.name, Category: "pubsub", Type: "leaf", Features: []string{stanza.PubSubSpace}}.XML())
}

func (s *service) listItemsLocked(r request) error {
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	var list []xmlstream.XML
	for _, i := range n.Items {
		list = append(list, xmlstream.Format("<item jid='%s' name='%s'/>", r.owner, i.ID))
	}
	return r.peer.Reply(r.Stanza, xmlstream.Format("<query xmlns='"+stanza.ItemsSpace+"' node='%s'>%s</query>", r.name, xmlstream.Join(list)))
}

// listNodes returns those of an account's nodes that p may read.
func (s *service) listNodes(p *peer.Peer, owner stanza.JID) xmlstream.XML {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []xmlstream.XML
	for _, name := range s.nodes.Keys(owner) {
		if n, err := s.loadLocked(p, address{owner, name}); err == nil && s.admit(p.JID, n) == nil {
			list = append(list, xmlstream.Format("<item jid='%s' node='%s'%s/>", owner, name, xmlstream.Attr("name", n.Config.Title)))
		}
	}
	return xmlstream.Join(list)
}
