// Package xmpp serves topics and queues to XMPP clients as pubsub nodes, feeds
// and rooms. Clients log straight in, or come through a server of their own, to
// which this one attaches as a component. The same services stand behind both.
//
// The XML is bridge/internal/xmlstream's. In internal/ here, read stanza (the shared vocabulary) and peer (one
// address as a client of the core), then the services pubsub, muc, pep and adhoc, and then
// the two ways in: host and component.
package xmpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/archive"
	"bridge/xmpp/internal/component"
	"bridge/xmpp/internal/host"
	"bridge/xmpp/internal/muc"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/pep"
	"bridge/xmpp/internal/pubsub"
	"bridge/xmpp/internal/stanza"
	"bridge/xmpp/internal/vcard"
)

const componentStanzaSize = 256 << 10

// A Server is the XMPP adapter of one broker.
type Server struct {
	users  Users
	domain stanza.JID
	host   *host.Host
	nodes  *pubsub.Service
	rooms  *muc.Service
	limits atomic.Pointer[xmlstream.Limits]

	unwatch    func()
	detach     context.CancelFunc
	domains    []*component.Component
	components sync.WaitGroup
	closed     sync.Once
}

// NewServer returns a server on b. If o names another server, it attaches to that in the background.
func NewServer(b *core.Broker, o Options) (*Server, error) {
	if o.Auth == nil || o.Users == nil {
		return nil, errors.New("xmpp: the options need Auth and Users")
	}
	domain, nodesDomain, roomsDomain, err := o.domains()
	if err != nil {
		return nil, err
	}
	rules, err := mapping.NewRooms(o.Rooms)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	s := &Server{users: o.Users, domain: domain}
	s.limits.Store(&xmlstream.Limits{Size: o.StanzaSize, Depth: o.XMLDepth})
	limits := func() xmlstream.Limits { return *s.limits.Load() }

	archives := archive.New(b)
	s.nodes = pubsub.New(b, nodesDomain, archives, log)
	s.rooms = muc.New(b, muc.Options{Domain: roomsDomain, Log: log, UserOf: s.userOf, Open: o.Users.Open, Deliver: s.deliver}, rules, o.MaxRooms)
	s.host = host.New(b, host.Options{
		Domain: domain, Auth: o.Auth, Users: o.Users, TLS: o.TLS, RecordSize: o.RecordSize, Log: log, Limits: limits, Feeds: s.nodes.Feeds(),
		Version: o.Version, Archive: archives, FeedLines: s.nodes, BounceToRoom: s.rooms.Bounce,
		PubSub: host.Service{Service: s.nodes, Domain: nodesDomain}, Rooms: host.Service{Service: s.rooms, Domain: roomsDomain},
	})
	vcard.Extend(s.host)
	pep.Extend(s.host, s.rooms.AutoJoin)
	s.nodes.Commands.Extend(s.host)
	s.host.Extend(host.Extension{Removed: s.nodes.Forget})
	s.host.Start()
	s.nodes.ForgetRemoved(s.wasRemoved)
	s.unwatch = b.WatchUsers(func(name string) {
		if s.wasRemoved(core.Identity{Name: name}) {
			s.nodes.ForgetRemoved(s.wasRemoved)
		}
	})

	ctx, detach := context.WithCancel(context.Background())
	s.detach = detach
	if o.Component.Server == "" {
		return s, nil
	}
	for domain, service := range map[stanza.JID]component.Service{nodesDomain: s.nodes, roomsDomain: s.rooms} {
		c := &component.Component{
			Broker: b, Log: log, Server: o.Component.Server, Secret: o.Component.Secret, Domain: domain, Service: service,
			StanzaSize: int(cmp.Or(o.Component.StanzaSize, componentStanzaSize)), Limits: limits, UserOf: s.userOf,
		}
		s.domains = append(s.domains, c)
		s.components.Go(func() { c.Run(ctx) })
	}
	return s, nil
}

func (o Options) domains() (domain, nodes, rooms stanza.JID, err error) {
	parse := func(name string) stanza.JID {
		jid, invalid := stanza.ParseJID(name)
		if invalid != nil || jid.Local != "" || jid.Resource != "" {
			err = fmt.Errorf("xmpp: %q is not a domain", name)
		}
		return jid
	}
	name := cmp.Or(o.Domain, "localhost")
	nodes, rooms, domain = parse(cmp.Or(o.PubSubDomain, "pubsub."+name)), parse(cmp.Or(o.RoomsDomain, "rooms."+name)), parse(name)
	if err == nil && (domain == nodes || domain == rooms || nodes == rooms) {
		err = errors.New("xmpp: domain, pubsub_domain and rooms_domain must all differ")
	}
	return domain, nodes, rooms, err
}

// userOf says whom a bare JID behind another server counts as.
func (s *Server) userOf(jid stanza.JID) (core.Identity, bool) {
	ours := jid.Domain == s.domain.Domain
	if user, ok := s.users.Named(mapping.UnescapeLocalPart(jid.Local)); ok {
		// To that server another spelling, such as \61nn for ann, is somebody else's account.
		if account, _ := stanza.Account(user, s.domain); account == jid {
			return core.Identity{Name: user}, true
		}
	}
	user, ok := s.users.Listing(jid.String())
	return core.Identity{Name: user}, ok || ours
}

// deliver leads from the rooms to the host, which is made after them.
func (s *Server) deliver(sender *peer.Peer, request *xmlstream.Element, e stanza.Envelope, content xmlstream.XML) error {
	return s.host.Deliver(sender, request, e, content)
}

// wasRemoved reports whether an owner was a user, and is none any more.
func (s *Server) wasRemoved(owner core.Identity) bool {
	_, listed := s.users.Named(owner.Name)
	return owner.Name != "" && owner.Method != core.LoginOpen && !listed && !s.users.Open() && s.users.Gone(owner)
}

// Configure applies new settings, all or none of them. Call it after the
// broker's, so that people whom the new permissions shut out leave their rooms.
func (s *Server) Configure(settings Settings) error {
	rules, err := mapping.NewRooms(settings.Rooms)
	if err != nil {
		return err
	}
	s.limits.Store(&xmlstream.Limits{Size: settings.StanzaSize, Depth: settings.XMLDepth})
	s.rooms.Configure(rules, settings.MaxRooms)
	s.nodes.Reconnect()
	s.host.ReviewAccounts()
	s.nodes.ForgetRemoved(s.wasRemoved)
	return nil
}

// Components reports, for each domain that is served through another server, whether it is attached now.
func (s *Server) Components() map[string]bool {
	attached := map[string]bool{}
	for _, c := range s.domains {
		attached[c.Domain.String()] = c.Attached()
	}
	return attached
}

// ServeConn serves a client on a TCP or TLS connection to its end, and closes the connection.
func (s *Server) ServeConn(conn net.Conn) { s.host.Serve(conn, false) }

// ServeWebSocket is ServeConn for RFC 7395. Each Write to conn must become one text message.
func (s *Server) ServeWebSocket(conn net.Conn) { s.host.Serve(conn, true) }

// Close detaches from the other server, if any, and ends the server's own work.
// Call it once the broker has stopped its clients.
func (s *Server) Close() error {
	s.closed.Do(func() {
		s.detach()
		s.components.Wait()
		s.nodes.Commands.Close()
		s.unwatch()
		s.host.Close()
		s.rooms.Close()
	})
	return nil
}
