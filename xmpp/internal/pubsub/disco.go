package pubsub

import (
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/adhoc"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// features lacks auto-create: a publish needs no node, but neither does it make one that keeps items.
func features() []string {
	return append(stanza.PubSubFeatures(
		"access-open", "config-node", "config-node-max", "create-and-configure", "create-nodes", "delete-items", "delete-nodes",
		"instant-nodes", "item-ids", "last-published", "meta-data", "multi-items", "persistent-items", "publish", "publish-options",
		"purge-nodes", "retract-items", "retrieve-default", "retrieve-items", "retrieve-subscriptions", "rsm", "subscribe",
	), stanza.PagingSpace, stanza.HeadersSpace, adhoc.Space)
}

func (s *Service) describe(p *peer.Peer, st *stanza.Stanza) error {
	name := st.First().Attr("node")
	if name == "" {
		return p.Reply(st, stanza.Info{Category: "pubsub", Type: "service", Name: "Topics and queues", Features: features()}.XML())
	}
	node, err := parseFilter(name)
	if err != nil || !s.visible(p, node) {
		return stanza.Errorf(stanza.ItemNotFound, "there is no node %.200q for you", name)
	}
	form := stanza.Form("result", space+"#meta-data", s.configOf(node).fields(node)...)
	return p.Reply(st, stanza.Info{Node: name, Category: "pubsub", Type: "leaf", Features: []string{space}, Form: form}.XML())
}

func (s *Service) visible(p *peer.Peer, node core.Address) bool {
	return s.may(p, core.ActionSubscribe, node) || s.may(p, core.ActionPublish, node) || s.may(p, core.ActionBrowse, node)
}

// list answers with the nodes, or with the items of one.
func (s *Service) list(p *peer.Peer, st *stanza.Stanza) error {
	listing := stanza.Listing{Budget: p.Budget() / 2}
	if name := st.First().Attr("node"); name == "" {
		names := s.nodes(p)
		listing.IDs, listing.Sorted = names, true
		listing.Render = func(i int) xmlstream.XML { return xmlstream.Format("<item jid='%s' node='%s'/>", s.domain, names[i]) }
	} else {
		node, err := parseFilter(name)
		if err != nil {
			return err
		}
		items, excerpt, err := s.pageable(p, node, choice{newest: everything}, st.First())
		if err != nil {
			return err
		}
		listing.IDs, listing.Excerpt = itemIDs(items), excerpt
		listing.Render = func(i int) xmlstream.XML {
			return xmlstream.Format("<item jid='%s' name='%s'/>", s.domain, mapping.ItemID(items[i]))
		}
	}
	query, err := stanza.Items(st.First(), listing)
	if err != nil {
		return err
	}
	return p.Reply(st, query)
}

// nodes returns the sorted names of the nodes that p may use.
func (s *Service) nodes(p *peer.Peer) []string {
	names := s.broker.Operator().Topics("#")
	for name := range s.created.All() {
		names = append(names, name)
	}
	queues, _ := s.broker.Operator().List("") // a client is better served by most nodes than by none
	for q := range queues {
		// Backlogs are no nodes, and the name of a temporary queue is its secret.
		if node := core.QueueAddress(q.Name); node.Check() == nil && q.Name[0] != '$' {
			names = append(names, mapping.Path(node))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !s.visible(p, mapping.ParsePath(name)) })
}
