// Package muc serves the rooms of XEP-0045, each of which mirrors a topic filter.
package muc

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	space     = "http://jabber.org/protocol/muc"
	idSpace   = "urn:xmpp:sid:0"
	emptyLife = 30 * 24 * time.Hour // of a templated room
)

// Options configure a Service.
type Options struct {
	Domain stanza.JID
	Log    *slog.Logger
	// UserOf says whom an address on another server counts as.
	UserOf func(stanza.JID) (user core.Identity, ok bool)
	// Open reports whether the broker lets anybody in under any name.
	Open func() bool
	// Deliver passes a message from a room to an account of the built-in server, at the wish that sender has made in request.
	Deliver func(sender *peer.Peer, request *xmlstream.Element, e stanza.Envelope, content xmlstream.XML) error
}

// A Service is the rooms domain.
type Service struct {
	Options
	broker          *core.Broker
	records         *core.Table // the rooms, by name
	remoteOccupants *core.Table // the occupants behind a component, who outlive this process
	bans            *core.Table
	occupantKey     []byte // the secret behind occupant ids
	notices         peer.Cache
	stop            chan struct{}
	unwatch         func()
	sweeper         sync.WaitGroup

	mu       sync.RWMutex // no occupant's Encoder takes it
	rules    mapping.Rooms
	maxRooms int64
	rooms    map[string]*room
	joined   map[*peer.Peer]map[*room]*occupant
	mirrors  map[stanza.JID]*mirror
	link     *peer.Peer // to the other server, while that is up
}

// New returns the service, with the rooms of earlier runs that the rules still allow.
func New(b *core.Broker, o Options, rules mapping.Rooms, maxRooms int64) *Service {
	s := &Service{
		Options: o, broker: b, records: b.Table("xmpp/rooms"), remoteOccupants: b.Table("xmpp/seats"), bans: b.Table("xmpp/bans"),
		occupantKey: occupantKey(b.Table("xmpp/room-keys")), stop: make(chan struct{}),
		rooms: map[string]*room{}, joined: map[*peer.Peer]map[*room]*occupant{}, mirrors: map[stanza.JID]*mirror{},
	}
	for name, stored := range s.records.All() {
		r := s.newRoom(name)
		if err := json.Unmarshal(stored, &r.record); err != nil {
			s.Log.Warn("a room's record cannot be read", "room", name, "error", err)
		}
		s.rooms[name] = r
	}
	s.loadBans()
	s.Configure(rules, maxRooms)
	s.unwatch = b.WatchUsers(s.reviewUser)
	s.sweeper.Go(s.sweepHourly)
	return s
}

// occupantKey returns the stored secret, and makes it on first use.
func occupantKey(keys *core.Table) []byte {
	const name = "occupant-id"
	key, ok := keys.Get(name)
	if !ok {
		key = []byte(rand.Text())
		keys.Put(name, key)
	}
	return key
}

// Configure applies new rules. Occupants stay if their room does, and if they may see what it now shows.
func (s *Service) Configure(rules mapping.Rooms, maxRooms int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules, s.maxRooms = rules, maxRooms
	for _, rule := range rules.Fixed() {
		if s.rooms[rule.Name] == nil && !rule.Remote() {
			s.rooms[rule.Name] = s.newRoom(rule.Name)
		}
	}
	for name, r := range s.rooms {
		rule, ok := rules.Find(name)
		if !ok {
			r.destroyLocked()
		} else if err := r.applyLocked(rule); err != nil {
			s.Log.Error("a room cannot be opened", "room", name, "error", err)
			r.destroyLocked()
		}
	}
	s.sweepLocked()
	s.configureMirrorsLocked()
}

// reviewUser is Configure for a user or a role that an operator has changed with no reload.
func (s *Service) reviewUser(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p, places := range s.joined {
		if !operator.Affects(name, p.User) {
			continue
		}
		for _, o := range places {
			o.adjustLocked()
		}
	}
}

// Close ends the service's own work. Its peers have left by then.
func (s *Service) Close() {
	s.unwatch()
	close(s.stop)
	s.sweeper.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.rooms {
		r.closeFilterLocked()
	}
	for _, m := range s.mirrors {
		m.sender.close()
	}
}

func (s *Service) sweepHourly() {
	ticker := time.NewTicker(time.Hour)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			s.mu.Lock()
			s.sweepLocked()
			s.mu.Unlock()
		}
	}
}

func (s *Service) sweepLocked() {
	for _, r := range s.rooms {
		if since := r.record.EmptySince; !r.rule().Fixed && since != 0 && time.Since(since.Time()) > emptyLife {
			r.destroyLocked()
		}
	}
}

// Handle implements peer.Service.
func (s *Service) Handle(p *peer.Peer, st *stanza.Stanza) error {
	switch {
	case st.IsAnswer():
		if st.Name == stanza.IQ {
			return nil
		}
		s.removeIfUnreachable(p, st)
		if p.Relayed && st.Condition().Absent() {
			p.Client.Evict(peer.ErrAbsent)
		}
		return nil
	case st.Name == stanza.Presence:
		return s.presence(p, st)
	case st.Name == stanza.Message:
		return s.message(p, st)
	case st.To.Resource != "":
		return s.askOccupant(p, st)
	case st.Asks(stanza.PingSpace, "ping"):
		return p.Reply(st, "")
	case st.Asks(stanza.InfoSpace, "query"):
		return s.describe(p, st)
	case st.Asks(stanza.ItemsSpace, "query"):
		return s.list(p, st)
	case st.Asks(archiveSpace, "query"):
		return s.searchArchive(p, st)
	case st.Asks(adminSpace, "query"):
		return s.moderate(p, st)
	case strings.HasPrefix(st.First().Space, space+"#"):
		return stanza.Errorf(stanza.Forbidden, "rooms are set up in the broker's configuration")
	}
	return stanza.ErrUnhandled
}

// Leave implements peer.Service.
func (s *Service) Leave(p *peer.Peer, reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.joined[p] {
		switch {
		case reason == nil:
			o.leaveLocked("")
		case errors.Is(reason, core.ErrStopping), errors.Is(reason, core.ErrUnavailable):
			o.removeLocked(change{codes: statusShutdown, reason: rejoin})
		default:
			o.removeLocked(change{codes: statusFault, reason: reason.Error()})
		}
	}
}

// Keeps reports whether p is in a room. If it has gone without a word, the next line will bounce.
func (s *Service) Keeps(p *peer.Peer) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.joined[p]) > 0
}

// ruleForLocked returns the rule of a room that p may see, whether or not the room exists yet.
func (s *Service) ruleForLocked(p *peer.Peer, name string) (mapping.Room, error) {
	rule, ok := s.rules.Find(name)
	if !ok {
		return rule, stanza.Errorf(stanza.ItemNotFound, "no rule makes a room called %.200q", name)
	}
	return rule, s.admitsLocked(p, rule)
}

// admitsLocked returns why p may not join a room, or nil.
func (s *Service) admitsLocked(p *peer.Peer, rule mapping.Room) error {
	if r := s.rooms[rule.Name]; r != nil && r.bansLocked(p.JID) && !s.moderates(p.User, rule) {
		return errBanned
	}
	return s.broker.Authorize(p.User, core.ActionSubscribeAll, core.TopicAddress(rule.Filter))
}

func (s *Service) fullLocked() bool { return s.maxRooms > 0 && int64(len(s.rooms)) >= s.maxRooms }

// occupantLocked returns p's place in the room at that address, or nil.
func (s *Service) occupantLocked(p *peer.Peer, address stanza.JID) *occupant {
	return s.joined[p][s.rooms[address.Local]]
}

var errNotInRoom = stanza.Errorf(stanza.NotAcceptable, "you are not in this room; join it again")
