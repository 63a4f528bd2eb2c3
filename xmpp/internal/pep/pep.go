// Package pep gives each account of the built-in server its own pubsub nodes, as in XEP-0163.
// Clients keep their bookmarks, avatars and OMEMO keys there. The nodes are no topics.
package pep

import (
	"sync"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/host"
	"bridge/xmpp/internal/muc"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// What one account may keep.
const (
	maxNodeBytes         = 2 << 20
	maxSubscriptionBytes = 64 << 10
	maxName              = 1024 // of a node or an item
)

type service struct {
	host          *host.Host
	autoJoin      func(*peer.Peer) []muc.Bookmark
	nodes         *host.Storage // by name
	subscriptions *host.Storage // an account's own, by address

	mu          sync.Mutex // held through each request, so that events go out in the order of the changes
	clients     map[*peer.Peer]*client
	subscribers map[address]map[stanza.JID]bool // the accounts that have subscribed, once they have been online
}

// Extend gives the accounts of h their nodes. autoJoin returns the rooms that ask for a place in somebody's bookmarks.
func Extend(h *host.Host, autoJoin func(*peer.Peer) []muc.Bookmark) {
	s := &service{
		host: h, autoJoin: autoJoin,
		nodes: h.Storage("pep", maxNodeBytes), subscriptions: h.Storage("pep-subscriptions", maxSubscriptionBytes),
		clients: map[*peer.Peer]*client{}, subscribers: map[address]map[stanza.JID]bool{},
	}
	features := stanza.PubSubFeatures(
		"access-open", "access-presence", "access-roster", "access-whitelist", "auto-create", "auto-subscribe", "config-node", "config-node-max",
		"create-and-configure", "create-nodes", "delete-items", "delete-nodes", "filtered-notifications", "instant-nodes", "item-ids",
		"last-published", "multi-items", "persistent-items", "presence-notifications", "presence-subscribe", "publish", "publish-node-full",
		"publish-options", "purge-nodes", "retract-items", "retrieve-default", "retrieve-items", "retrieve-subscriptions", "subscribe",
	)
	h.Extend(host.Extension{
		Account: host.Discovery{Identities: []stanza.Identity{{Category: "pubsub", Type: "pep"}}, Features: append(features, bookmarkFeatures...)},
		Items:   s.listNodes, Request: s.request, Answer: s.learnInterests,
		Available: s.available, Unavailable: s.unavailable, Subscribed: s.subscribed, Removed: s.removed,
	})
}

// A request is one iq to an account's nodes.
type request struct {
	*stanza.Stanza
	peer  *peer.Peer
	owner stanza.JID
	verb  *xmlstream.Element
	name  string // of the node
}

func (r request) isOwner() bool { return r.peer.JID.Bare() == r.owner }

func (r request) address() address { return address{r.owner, r.name} }

func (r request) reply(content xmlstream.XML) error {
	return r.peer.Reply(r.Stanza, stanza.PubSub(r.First().Space, content))
}

// An action is what a request asks for.
type action struct{ space, kind, verb string }

// A handler runs under service.mu.
type handler struct {
	run      func(*service, request) error
	public   bool // it is not only for the owner
	nameless bool // it need not name a node
}

var handlers = map[action]handler{
	{stanza.PubSubSpace, "get", "items"}:          {run: (*service).fetchLocked, public: true},
	{stanza.PubSubSpace, "set", "subscribe"}:      {run: (*service).subscribeLocked, public: true},
	{stanza.PubSubSpace, "set", "unsubscribe"}:    {run: (*service).unsubscribeLocked, public: true},
	{stanza.PubSubSpace, "get", "subscriptions"}:  {run: (*service).listSubscriptionsLocked, public: true, nameless: true},
	{stanza.PubSubSpace, "set", "publish"}:        {run: (*service).publishLocked},
	{stanza.PubSubSpace, "set", "retract"}:        {run: (*service).retractLocked},
	{stanza.PubSubSpace, "set", "create"}:         {run: (*service).createLocked, nameless: true},
	{stanza.PubSubOwnerSpace, "get", "configure"}: {run: (*service).showConfigurationLocked},
	{stanza.PubSubOwnerSpace, "set", "configure"}: {run: (*service).configureLocked},
	{stanza.PubSubOwnerSpace, "get", "default"}:   {run: (*service).showDefaultLocked, nameless: true},
	{stanza.PubSubOwnerSpace, "set", "purge"}:     {run: (*service).purgeLocked},
	{stanza.PubSubOwnerSpace, "set", "delete"}:    {run: (*service).deleteLocked},
}

func (s *service) request(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
	if to.Local == "" {
		return stanza.ErrUnhandled
	}
	r := request{Stanza: st, peer: p, owner: to, verb: st.First()}
	h := handler{public: true}
	switch {
	case st.Asks(stanza.PubSubSpace, "pubsub"), st.Asks(stanza.PubSubOwnerSpace, "pubsub"):
		r.verb = stanza.PubSubVerb(st.First())
		if r.verb == nil {
			return stanza.Errorf(stanza.BadRequest, "the request is empty")
		}
		h = handlers[action{st.First().Space, st.Type, r.verb.Name}]
	case st.Asks(privateSpace, "query") && r.verb.First().Is(legacyBookmarks, "storage") && r.isOwner():
		h = handler{run: (*service).privateBookmarksLocked, nameless: true}
	case st.Asks(stanza.InfoSpace, "query") && r.verb.Attr("node") != "":
		h.run = (*service).describeLocked
	case st.Asks(stanza.ItemsSpace, "query") && r.verb.Attr("node") != "":
		h.run = (*service).listItemsLocked
	default:
		return stanza.ErrUnhandled
	}
	r.name = r.verb.Attr("node")
	switch {
	case h.run == nil:
		return stanza.PubSubUnsupported(st.Type, r.verb)
	case !h.public && !r.isOwner():
		return stanza.Errorf(stanza.Forbidden, "the nodes of %s are somebody else's", to)
	case r.name == "" && !h.nameless:
		return stanza.PubSubError(stanza.BadRequest, "nodeid-required", "name a node")
	case len(r.name) > maxName:
		return stanza.Errorf(stanza.NotAcceptable, "the node's name is longer than %d bytes", maxName)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return h.run(s, r)
}
