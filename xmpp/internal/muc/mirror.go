package muc

import (
	"strconv"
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

// A mirror is the broker as an occupant of a room on another server. Service.mu guards all but its view.
type mirror struct {
	service *Service
	link    *peer.Peer
	self    stanza.JID
	view    atomic.Pointer[view]

	nick     string
	consumer *core.Consumer // nil unless it is in the room
	throttle *throttle
	jids     map[string]stanza.JID // by nick, where the room shows them
	due      time.Time             // of the next join or self-ping
	retry    time.Duration
	pinged   bool
}

// configureMirrorsLocked makes the mirrors agree with the rules and the link.
func (s *Service) configureMirrorsLocked() {
	wanted := map[stanza.JID]*view{}
	for _, rule := range s.rules.Fixed() {
		if jid, err := stanza.ParseJID(rule.Name); err == nil && rule.Remote() && s.link != nil {
			wanted[jid] = newView(s.broker, rule, jid)
		}
	}
	for jid, m := range s.mirrors {
		if v := wanted[jid]; v == nil || v.Filter != m.view.Load().Filter {
			m.send(stanza.Presence, "unavailable", "", m.nick, "")
			m.stopLocked()
			delete(s.mirrors, jid)
		}
	}
	for jid, v := range wanted {
		if s.mirrors[jid] == nil {
			self := stanza.JID{Local: ownNick, Domain: s.Domain.Domain, Resource: "mirror"}
			s.mirrors[jid] = &mirror{service: s, link: s.link, self: self, nick: ownNick, retry: firstRetry}
		}
		s.mirrors[jid].view.Store(v)
		s.mirrors[jid].tickLocked()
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
	switch now := time.Now(); {
	case now.Before(m.due):
	case m.consumer != nil && !m.pinged:
		m.due, m.pinged = now.Add(selfPingGap), true
		m.send(stanza.IQ, "get", selfPingID, m.nick, "<ping xmlns='"+stanza.PingSpace+"'/>")
	default:
		m.stopLocked()
		m.due, m.retry, m.jids = now.Add(m.retry), min(2*m.retry, longestRetry), map[string]stanza.JID{}
		m.send(stanza.Presence, "", "", m.nick, "<x xmlns='"+space+"'><history maxstanzas='0'/></x>")
	}
}

func (m *mirror) send(name, kind, id, nick string, content xmlstream.XML) {
	m.link.Send(stanza.Envelope{Name: name, Type: kind, ID: id, From: m.self, To: m.view.Load().jid.With(nick)}.Wrap(content))
}

func (m *mirror) stopLocked() {
	if m.consumer != nil {
		m.consumer.Close()
		m.throttle.stop()
	}
	m.consumer, m.pinged = nil, false
}

// Claim reports whether st comes from a mirrored room, and acts on it if so.
func (s *Service) Claim(st *stanza.Stanza) bool {
	if st.To.Local != ownNick {
		return false
	}
	s.mu.Lock()
	m := s.mirrors[st.From.Bare()]
	var line *core.Message
	if m != nil {
		line = m.handleLocked(st)
	}
	s.mu.Unlock()
	if line != nil {
		m.link.Publish(line, func(err error) xmlstream.XML {
			if err != nil {
				s.Log.Warn("a line from a mirrored room was refused", "room", m.view.Load().jid, "error", err)
			}
			return ""
		})
	}
	return m != nil
}

// handleLocked acts on a stanza from the room, and returns what it asks to publish.
func (m *mirror) handleLocked(st *stanza.Stanza) *core.Message {
	condition := st.Condition()
	switch {
	case st.Name == stanza.Presence:
		m.presenceLocked(st)
	case st.Asks(stanza.PingSpace, "ping"):
		m.link.Send(st.Envelope().Result(""))
	case st.Name == stanza.IQ && !st.IsAnswer():
		m.link.Refuse(st, stanza.ErrUnhandled)
	case st.ID == selfPingID && (condition == "" || condition == stanza.ServiceUnavailable || condition == stanza.NotImplemented):
		m.pinged, m.retry = false, firstRetry
	case st.ID == selfPingID, condition == stanza.NotAcceptable, condition == stanza.ItemNotFound:
		m.lostLocked(string(condition))
	case st.Type == "error":
		m.service.Log.Warn("a mirrored room refused a line", "room", st.From.Bare(), "condition", condition)
	case st.Type == "groupchat":
		return m.messageForLocked(st)
	}
	return nil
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
	case codes["110"] && m.consumer == nil:
		m.joinedLocked(nick, codes["201"])
	default:
		if jid, err := stanza.ParseJID(x.Child("item").Attr("jid")); err == nil && len(m.jids) < maxKnownJIDs {
			m.jids[nick] = jid.Bare()
		}
	}
}

func (m *mirror) joinedLocked(nick string, created bool) {
	v, log := m.view.Load(), m.service.Log
	if created { // it had gone with its last occupant, and would stay locked to all others
		m.send(stanza.IQ, "set", "unlock", "", "<query xmlns='"+space+"#owner'><x xmlns='jabber:x:data' type='submit'/></query>")
	}
	m.nick, m.due = nick, time.Now().Add(selfPingGap)
	m.throttle = &throttle{report: func(text string) {
		m.send(stanza.Message, "groupchat", "", "", "<body>"+xmlstream.Text(text)+"</body>")
	}}
	consumer, err := m.link.Client.Listen(core.ConsumerOptions{Encoder: mirrorEncoder{m, m.throttle}})
	m.consumer = consumer
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: v.Filter}, core.NoReplay)
	}
	if err != nil {
		log.Error("a room cannot be mirrored", "room", v.jid, "error", err)
		m.stopLocked()
		return
	}
	log.Info("mirroring into a room", "room", v.jid, "topic", v.Filter)
}

func (m *mirror) lostLocked(why string) {
	if m.consumer != nil {
		m.service.Log.Warn("no longer in a mirrored room", "room", m.view.Load().jid, "reason", why)
		m.stopLocked()
		m.due = time.Now().Add(m.retry / 2)
	}
}

// messageForLocked returns the message for a line that somebody has typed in the room, if they may publish it.
// Where the room hides their address, they count as whoever lists the room's, or as anonymous.
func (m *mirror) messageForLocked(st *stanza.Stanza) *core.Message {
	s, v, nick := m.service, m.view.Load(), st.From.Resource
	if v.PostTo == "" || nick == "" || nick == m.nick || st.Body() == "" || st.Find(stanza.DelaySpace, "delay") != nil {
		return nil
	}
	sender, shown := m.jids[nick]
	if !shown {
		sender = st.From
	}
	user, known := s.UserOf(sender.Bare())
	line, err := v.typed(st, nick, sender)
	if shown && !known {
		err = core.ErrDenied
	} else if err == nil {
		err = s.authorize(user, line)
	}
	if err != nil {
		s.Log.Info("a line from a mirrored room was refused", "room", v.jid, "jid", sender, "error", err)
		return nil
	}
	return line
}

// authorize does for a line what the core would, if it did not come from the trusted link.
func (s *Service) authorize(user core.Identity, line *core.Message) error {
	if to := line.ReplyTo; !to.IsZero() && s.broker.Authorize(user, core.ActionSubscribe, to) != nil {
		if err := s.broker.Authorize(user, core.ActionPublish, to); err != nil {
			return err
		}
	}
	return s.broker.Authorize(user, core.ActionPublish, line.To)
}

type mirrorEncoder struct {
	*mirror
	throttle *throttle
}

func (e mirrorEncoder) Encode(out *core.Buffer, d *core.Delivery) error {
	v, m := e.view.Load(), d.Message()
	if _, typed := v.typedHere(m); typed {
		return nil
	}
	text, shown := v.text(m)
	if !shown || !e.throttle.admits(v.MaxRate) {
		return nil
	}
	if !v.Formatted() { // all lines come under one nick
		text = m.To.Name + ": " + text
	}
	body := xmlstream.Text(text)
	if !e.link.Fits(body) {
		body = xmlstream.Text(e.link.Shortened(text, len(m.Body)))
	}
	envelope := stanza.Envelope{Name: stanza.Message, Type: "groupchat", ID: strconv.FormatUint(m.ID, 10), From: e.self, To: v.jid}
	e.link.AppendStanza(out, envelope.Wrap("<body>"+body+"</body>"))
	return nil
}
