// Package pubsub serves topics and queues as the nodes of XEP-0060, and to
// people as a chat with the feeds contact.
package pubsub

import (
	"log/slog"
	"sync"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/adhoc"
	"bridge/xmpp/internal/archive"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	space      = stanza.PubSubSpace
	ownerSpace = stanza.PubSubOwnerSpace
	eventSpace = stanza.PubSubEventSpace
)

// A Service is the pubsub domain.
type Service struct {
	Commands *adhoc.Service // it answers for them too

	broker  *core.Broker
	domain  stanza.JID
	feeds   stanza.JID
	log     *slog.Logger
	notices peer.Cache
	archive *archive.Store

	createdMu    sync.Mutex  // held through a create or a delete
	created      *core.Table // the names of the nodes that were made by request
	createdCount int

	mu        sync.Mutex // no Encoder takes it, and no publish
	members   map[*peer.Peer]*member
	followers map[stanza.JID]*follower // by bare JID, while one of its resources is present
	doubted   map[stanza.JID]bool      // followers behind a component that have just gone
}

// New returns the service for domain.
func New(b *core.Broker, domain stanza.JID, archives *archive.Store, log *slog.Logger) *Service {
	s := &Service{
		Commands: adhoc.New(b, log),
		broker:   b, archive: archives, log: log, domain: domain, feeds: stanza.JID{Local: "feeds", Domain: domain.Domain},
		created: b.Table("xmpp/nodes"), members: map[*peer.Peer]*member{},
		followers: map[stanza.JID]*follower{}, doubted: map[stanza.JID]bool{},
	}
	for range s.created.All() {
		s.createdCount++
	}
	return s
}

// Feeds returns the address of the contact that people chat with.
func (s *Service) Feeds() stanza.JID { return s.feeds }

// Handle implements peer.Service.
func (s *Service) Handle(p *peer.Peer, st *stanza.Stanza) error {
	toFeeds := st.To.Bare() == s.feeds
	switch {
	case st.IsAnswer():
		if p.Relayed && st.ID == checkID && st.Condition().Absent() {
			p.Client.Evict(peer.ErrAbsent)
		}
		return nil
	case !toFeeds && st.To.Local != "":
		return stanza.Errorf(stanza.ServiceUnavailable, "nobody but %s lives here", s.feeds)
	case st.Name == stanza.Presence:
		s.presence(p, st)
		return nil
	case st.Asks(stanza.PingSpace, "ping"):
		return p.Reply(st, "")
	case adhoc.Asks(st):
		return s.Commands.Handle(p, st)
	case toFeeds:
		return s.handleFeeds(p, st)
	case st.Asks(stanza.InfoSpace, "query"):
		return s.describe(p, st)
	case st.Asks(stanza.ItemsSpace, "query"):
		return s.list(p, st)
	case st.Asks(space, "pubsub"), st.Asks(ownerSpace, "pubsub"):
		return s.dispatch(request{st, p, st.First(), stanza.PubSubVerb(st.First())})
	case st.Name == stanza.Message:
		return stanza.Errorf(stanza.ServiceUnavailable, "to follow a topic, chat with %s", s.feeds)
	}
	return stanza.ErrUnhandled
}

// A request is one pubsub iq.
type request struct {
	*stanza.Stanza
	peer   *peer.Peer
	pubsub *xmlstream.Element
	verb   *xmlstream.Element
}

func (s *Service) dispatch(r request) error {
	if r.verb == nil {
		return stanza.Errorf(stanza.BadRequest, "the request is empty")
	}
	if r.verb.Name != "publish" {
		r.peer.Client.Wait()
	}
	type action struct {
		owner      bool
		kind, verb string
	}
	switch (action{r.pubsub.Space == ownerSpace, r.Type, r.verb.Name}) {
	case action{false, "set", "publish"}:
		return s.publish(r)
	case action{false, "set", "retract"}:
		return s.retract(r)
	case action{false, "get", "items"}:
		return s.fetch(r)
	case action{false, "set", "subscribe"}:
		return s.subscribe(r)
	case action{false, "set", "unsubscribe"}:
		return s.unsubscribe(r)
	case action{false, "get", "subscriptions"}:
		return s.listSubscriptions(r)
	case action{false, "set", "create"}:
		return s.create(r)
	case action{true, "get", "configure"}:
		return s.showConfiguration(r)
	case action{true, "set", "configure"}:
		return s.configure(r)
	case action{true, "get", "default"}:
		return r.reply("<default>" + config{items: defaultItems}.form(core.Address{}) + "</default>")
	case action{true, "set", "purge"}:
		return s.purgeNode(r)
	case action{true, "set", "delete"}:
		return s.delete(r)
	}
	return stanza.PubSubUnsupported(r.Type, r.verb)
}

// node returns the topic or the queue that r names.
func (r request) node() (core.Address, error) {
	node, err := r.filter()
	if err != nil {
		return node, err
	}
	return node, node.Check()
}

// filter is node for a request that takes wildcards too.
func (r request) filter() (core.Address, error) { return parseFilter(r.verb.Attr("node")) }

func parseFilter(name string) (core.Address, error) {
	node := mapping.ParsePath(name)
	switch {
	case name == "":
		return node, stanza.PubSubError(stanza.BadRequest, "nodeid-required", "name a node")
	case node.Queue:
		return node, node.Check()
	}
	return node, core.CheckFilter(name)
}

func (r request) reply(content xmlstream.XML) error {
	return r.peer.Reply(r.Stanza, stanza.PubSub(r.pubsub.Space, content))
}

func (s *Service) may(p *peer.Peer, action core.Action, on core.Address) bool {
	return s.broker.Authorize(p.User, action, on) == nil
}
