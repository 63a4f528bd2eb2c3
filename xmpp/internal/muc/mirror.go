package muc

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	firstRetry   = time.Second
	longestRetry = time.Minute
	selfPingID   = "self-ping"
	selfPingGap  = 20 * time.Second
	maxKnownJIDs = 10_000
)

// A mirror is the broker as an occupant of a room on another server. It lasts as long as its rule,
// whether or not that server is reached. Service.mu guards all but its view.
type mirror struct {
	service *Service
	jid     stanza.JID
	view    atomic.Pointer[view]
	sender  sender

	nick     string
	joined   bool
	jids     map[string]stanza.JID // by nick, where the room shows them
	due      time.Time             // of the next join or self-ping
	retry    time.Duration
	pingedAt time.Time // zero unless a self-ping waits for its answer
}

// configureMirrorsLocked makes the mirrors agree with the rules.
func (s *Service) configureMirrorsLocked() {
	wanted := map[stanza.JID]*view{}
	for _, rule := range s.rules.Fixed() {
		if !rule.Remote() {
			continue
		}
		jid, err := stanza.ParseJID(rule.Name)
		if err == nil {
			wanted[jid], err = s.newView(rule, jid)
		}
		if err != nil {
			s.Log.Error("a room cannot be mirrored", "room", rule.Name, "error", err)
			delete(wanted, jid)
		}
	}
	for jid, m := range s.mirrors {
		if wanted[jid] == nil {
			m.sendLocked(stanza.Presence, "unavailable", "", m.nick, "")
			m.sender.close()
			delete(s.mirrors, jid)
		}
	}
	for jid, v := range wanted {
		m := s.mirrors[jid]
		if m == nil {
			m = &mirror{service: s, jid: jid, nick: ownNick, retry: firstRetry}
			m.sender.mirror, s.mirrors[jid] = m, m
		}
		m.view.Store(v)
		m.openLocked()
		m.tickLocked()
	}
	s.closeUnusedBacklogsLocked()
}

func (m *mirror) openLocked() {
	if err := m.sender.open(); err != nil && !errors.Is(err, core.ErrStopping) {
		m.service.Log.Error("a mirrored room has no backlog", "room", m.jid, "error", err)
	}
}

// Tick joins the mirrored rooms that are due, and makes sure that the others still know us.
func (s *Service) Tick(*peer.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.mirrors {
		m.tickLocked()
	}
}

func (m *mirror) tickLocked() {
	if m.service.link == nil {
		return
	}
	if !m.sender.isOpen() {
		m.sender.stop()
		m.openLocked()
	}
	switch now := time.Now(); {
	case now.Before(m.due):
	case m.joined && m.pingedAt.IsZero():
		m.due, m.pingedAt = now.Add(selfPingGap), now
		m.sendLocked(stanza.IQ, "get", selfPingID, m.nick, "<ping xmlns='"+stanza.PingSpace+"'/>")
	default:
		m.stopLocked()
		m.due, m.retry, m.jids = now.Add(m.retry), min(2*m.retry, longestRetry), map[string]stanza.JID{}
		m.sendLocked(stanza.Presence, "", "", m.nick, "<x xmlns='"+space+"'><history maxstanzas='0'/></x>")
	}
	if !m.joined {
		return
	}
	m.sender.tick()
	if err := m.sender.start(m.service.link); err != nil {
		m.service.Log.Debug("a mirrored room's backlog cannot be read", "room", m.jid, "error", err) // the next tick opens it anew
	}
}

func (m *mirror) self() stanza.JID {
	return stanza.JID{Local: ownNick, Domain: m.service.Domain.Domain, Resource: "mirror"}
}

func (m *mirror) sendLocked(name, kind, id, nick string, content xmlstream.XML) {
	if link := m.service.link; link != nil {
		link.Send(stanza.Envelope{Name: name, Type: kind, ID: id, From: m.self(), To: m.jid.With(nick)}.Wrap(content))
	}
}

// line returns the stanza that says text in the room.
func (m *mirror) line(id, text string) xmlstream.XML {
	return stanza.Envelope{Name: stanza.Message, Type: "groupchat", ID: id, From: m.self(), To: m.jid}.Wrap(body(text))
}

func (m *mirror) stopLocked() {
	m.sender.stop()
	m.joined, m.pingedAt = false, time.Time{}
}

// Claim reports whether st comes from a mirrored room, and acts on it if so.
func (s *Service) Claim(st *stanza.Stanza) bool {
	if st.To.Local != ownNick {
		return false
	}
	s.mu.Lock()
	m, link := s.mirrors[st.From.Bare()], s.link
	var by speaker
	if m != nil && link != nil {
		by = m.handleLocked(st)
	}
	s.mu.Unlock()
	if by.nick != "" {
		m.hear(link, st, by)
	}
	return m != nil
}

// handleLocked acts on a stanza from the room. If that is a line which somebody has just typed, it returns who.
func (m *mirror) handleLocked(st *stanza.Stanza) speaker {
	link, condition, nick := m.service.link, st.Condition(), st.From.Resource
	switch {
	case st.Name == stanza.Presence:
		m.presenceLocked(st)
	case st.Asks(stanza.PingSpace, "ping"):
		link.Send(st.Envelope().Result(""))
	case st.Name == stanza.IQ && !st.IsAnswer():
		link.Refuse(st, stanza.ErrUnhandled)
	case st.Name == stanza.IQ:
		m.answerLocked(st)
	case st.Type == "error":
		m.sender.refused(st)
		if condition == stanza.NotAcceptable || condition == stanza.ItemNotFound {
			m.lostLocked(string(condition))
		}
	case st.Type != "groupchat", st.Find(stanza.DelaySpace, "delay") != nil:
	case nick == m.nick:
		m.sender.shown(st)
	default:
		// Where the room hides an address, its speaker counts as whoever lists the room's, or as anonymous.
		return speaker{nick, cmp.Or(m.jids[nick], st.From)}
	}
	return speaker{}
}

func (m *mirror) answerLocked(st *stanza.Stanza) {
	if st.ID != selfPingID {
		return
	}
	condition := st.Condition()
	if condition != "" && condition != stanza.ServiceUnavailable && condition != stanza.NotImplemented {
		m.lostLocked(string(condition))
		return
	}
	if condition == "" {
		m.sender.overtaken(m.pingedAt)
	}
	m.pingedAt, m.retry = time.Time{}, firstRetry
}

func (m *mirror) presenceLocked(st *stanza.Stanza) {
	x, codes := st.Find(stanza.OccupantSpace, "x"), map[string]bool{}
	for status := range x.All("status") {
		codes[status.Attr("code")] = true
	}
	switch nick := st.From.Resource; {
	case st.Type == "error":
		if st.Condition() == stanza.Conflict && len(m.nick) < maxNickBytes {
			m.nick += "_"
		}
		m.service.Log.Warn("a mirrored room cannot be joined", "room", st.From.Bare(), "condition", st.Condition())
	case st.Type == "unavailable" && (codes["110"] || nick == m.nick):
		m.lostLocked("removed")
	case st.Type == "unavailable":
		delete(m.jids, nick)
	case codes["110"] && !m.joined:
		m.joinedLocked(nick, codes["201"])
	default:
		if jid, err := stanza.ParseJID(x.Child("item").Attr("jid")); err == nil && len(m.jids) < maxKnownJIDs {
			m.jids[nick] = jid.Bare()
		}
	}
}

func (m *mirror) joinedLocked(nick string, created bool) {
	if created { // it had gone with its last occupant, and would stay locked to all others
		m.sendLocked(stanza.IQ, "set", "unlock", "", "<query xmlns='"+space+"#owner'><x xmlns='jabber:x:data' type='submit'/></query>")
	}
	m.nick, m.joined, m.due = nick, true, time.Now().Add(selfPingGap)
	m.tickLocked()
	m.service.Log.Info("mirroring into a room", "room", m.jid, "topic", m.view.Load().Filter)
}

func (m *mirror) lostLocked(why string) {
	if m.joined {
		m.service.Log.Warn("no longer in a mirrored room", "room", m.jid, "reason", why)
		m.stopLocked()
		m.due = time.Now().Add(m.retry / 2)
	}
}
