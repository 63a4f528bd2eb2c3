package muc

import (
	"slices"
	"strconv"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// describe also answers for a room that a join would make, so that clients offer to join and not to create.
func (s *Service) describe(p *peer.Peer, st *stanza.Stanza) error {
	info := stanza.Info{Category: "conference", Type: "text", Name: "Rooms", Features: []string{space, stanza.PagingSpace}}
	if st.First().Attr("node") != "" {
		return stanza.Errorf(stanza.ItemNotFound, "rooms have no nodes")
	}
	if st.To.Local == "" {
		return p.Reply(st, info.XML())
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	rule, err := s.ruleForLocked(p, st.To.Local)
	if err != nil {
		return err
	}
	people, moderation := 0, "muc_unmoderated"
	if r := s.rooms[rule.Name]; r != nil {
		people = len(r.peopleLocked())
	}
	if rule.PostTo == "" && !rule.HasCommands() {
		moderation = "muc_moderated"
	}
	info.Name = mapping.UnescapeLocalPart(rule.Name)
	info.Features = append(info.Features, archiveSpace, idSpace, occupantIDSpace, space+"#stable_id", space+"#self-ping-optimization",
		"muc_public", "muc_persistent", "muc_open", "muc_nonanonymous", "muc_unsecured", moderation)
	info.Form = stanza.Form("result", space+"#roominfo",
		stanza.Field{Name: "muc#roominfo_description", Label: "Description", Value: purpose(rule)},
		stanza.Field{Name: "muc#roominfo_occupants", Label: "Occupants", Value: strconv.Itoa(people)})
	return p.Reply(st, info.XML())
}

// list answers with the rooms that p may join, or with the people in one.
func (s *Service) list(p *peer.Peer, st *stanza.Stanza) (err error) {
	var names []string
	render := func(i int) xmlstream.XML { return xmlstream.Format("<item jid='%s'/>", st.To.With(names[i])) }
	if st.To.Local == "" {
		names = s.joinable(p)
		render = func(i int) xmlstream.XML {
			return xmlstream.Format("<item jid='%s@%s' name='%s'/>", names[i], s.Domain, mapping.UnescapeLocalPart(names[i]))
		}
	} else if names, err = s.nicks(p, st.To.Local); err != nil {
		return err
	}
	slices.Sort(names)
	query, err := stanza.Items(st.First(), stanza.Listing{IDs: names, Sorted: true, Budget: p.Budget() / 2, Render: render})
	if err != nil {
		return err
	}
	return p.Reply(st, query)
}

func (s *Service) nicks(p *peer.Peer, name string) (nicks []string, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if _, err := s.ruleForLocked(p, name); err != nil {
		return nil, err
	}
	if r := s.rooms[name]; r != nil {
		for _, o := range r.peopleLocked() {
			nicks = append(nicks, o.nick)
		}
	}
	return nicks, nil
}

// joinable returns the rooms that p may join: those that exist, and those that a join would make for a topic in use.
func (s *Service) joinable(p *peer.Peer) (names []string) {
	s.mu.RLock()
	rules, full := s.rules, s.fullLocked()
	for name, r := range s.rooms {
		if s.admitsLocked(p, r.rule()) == nil {
			names = append(names, name)
		}
	}
	s.mu.RUnlock()
	if full {
		return names
	}
	topics := slices.DeleteFunc(s.broker.TopicsHere("#"), func(topic string) bool {
		return s.broker.Authorize(p.User, core.ActionSubscribe, core.TopicAddress(topic)) != nil
	})
	for _, name := range rules.Showing(topics...) {
		if s.wouldMake(p, name) {
			names = append(names, name)
		}
	}
	return names
}

// wouldMake reports whether a join of p would make a room of that name.
func (s *Service) wouldMake(p *peer.Peer, name string) bool {
	if jid, err := stanza.ParseJID(name + "@" + s.Domain.Domain); err != nil || jid.Local != name {
		return false
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, err := s.ruleForLocked(p, name)
	return err == nil && s.rooms[name] == nil
}

// A Bookmark is a room that asks to be joined.
type Bookmark struct {
	JID  stanza.JID
	Name string
}

// AutoJoin returns the rooms with autojoin that p may join, in the order of their rules.
// It takes the service's lock.
func (s *Service) AutoJoin(p *peer.Peer) []Bookmark {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var bookmarks []Bookmark
	for _, rule := range s.rules.Fixed() {
		if _, err := s.ruleForLocked(p, rule.Name); err == nil && rule.AutoJoin {
			jid := stanza.JID{Local: rule.Name, Domain: s.Domain.Domain}
			bookmarks = append(bookmarks, Bookmark{JID: jid, Name: mapping.UnescapeLocalPart(rule.Name)})
		}
	}
	return bookmarks
}
