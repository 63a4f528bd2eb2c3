package muc

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	nickHeader = "nick"
	jidHeader  = "jid"
	ownNick    = "bridge" // the room's own; Gajim cannot show a line that has none

	maxIDBytes      = 200
	maxNickBytes    = 200
	maxSubjectBytes = 2000
)

// A view shows messages as the lines of one room under one rule.
type view struct {
	mapping.Room
	broker *core.Broker
	jid    stanza.JID
	origin string // starts the Origin of a line that was typed here; the sender's stanza id follows
}

func newView(broker *core.Broker, rule mapping.Room, jid stanza.JID) *view {
	return &view{Room: rule, broker: broker, jid: jid, origin: "xmpp:" + jid.String() + "/"}
}

// typedHere reports whether m was typed in this room. Unlike its headers, its origin cannot be forged.
func (v *view) typedHere(m *core.Message) (id string, ok bool) {
	id, ok = strings.CutPrefix(m.Origin, v.origin)
	return id, ok && m.To.Name == v.PostTo
}

// typed returns the message for a line that somebody has typed.
func (v *view) typed(st *stanza.Stanza, nick string, sender stanza.JID) (*core.Message, error) {
	m := core.NewMessage(core.TopicAddress(v.PostTo), []byte(st.Body()))
	m.Origin, m.Guarantee, m.ContentType, m.UTF8 = v.origin, core.AtLeastOnce, "text/plain", true
	if len(st.ID) <= maxIDBytes {
		m.Origin += st.ID
	}
	err := stanza.ReadHeaders(st.Element, m)
	theirs := slices.DeleteFunc(m.Headers, func(h core.Header) bool {
		return strings.EqualFold(h.Name, nickHeader) || strings.EqualFold(h.Name, jidHeader)
	})
	m.Headers = append([]core.Header{{Name: nickHeader, Value: nick}, {Name: jidHeader, Value: sender.String()}}, theirs...)
	return m, err
}

// text returns what m says, for a line that was not typed here. It reports false if the format gives no line.
func (v *view) text(m *core.Message) (string, bool) {
	text, shown := mapping.Line(v.Format, m, func(err error) { v.broker.FormatFailed("room "+v.Name, m, err) })
	if nick, ok := m.Header(nickHeader); ok && !v.Formatted() {
		text = nick + ": " + text
	}
	return text, shown
}

// Show implements peer.View. A message from elsewhere speaks under the name of its topic.
// The notice is empty if the format gives no line.
func (v *view) Show(m *core.Message) peer.Notice { return v.show(m, nil) }

// show is Show, shortened for a peer unless that is nil.
func (v *view) show(m *core.Message, shortenFor *peer.Peer) peer.Notice {
	stableID := strconv.FormatUint(m.ID, 10)
	var nick, text string
	var more xmlstream.XML
	id, typed := v.typedHere(m)
	if typed {
		nick, _ = m.Header(nickHeader)
		text = mapping.Text(m)
	} else {
		var shown bool
		if text, shown = v.text(m); !shown {
			return ""
		}
		id, nick = "", nickFor(m.To.Name)
	}
	if id != "" {
		more = xmlstream.Format("<origin-id xmlns='"+idSpace+"' id='%s'/>", id)
	}
	if shortenFor != nil {
		text = shortenFor.Shortened(text, len(m.Body))
	} else {
		more += stanza.Headers(m)
	}
	return peer.Notice(xmlstream.Format(" from='%s' type='groupchat' id='%s'><body>%s</body><stanza-id xmlns='"+idSpace+"' by='%s' id='%s'/>%s",
		v.jid.With(nick), cmp.Or(id, stableID), xmlstream.Text(text), v.jid, stableID, more))
}

// notice returns m as a line, shortened if it could not reach p otherwise.
func (r *room) notice(p *peer.Peer, m *core.Message) peer.Notice {
	v := r.view.Load()
	if n := r.service.notices.Show(v, m); p.Fits(xmlstream.XML(n)) {
		return n
	}
	return v.show(m, p)
}

// noticeWithin is notice for a line that goes out by Send, where no rule on slow consumers paces it.
func (r *room) noticeWithin(size int, p *peer.Peer, m *core.Message) peer.Notice {
	if n := r.notice(p, m); len(n) <= size {
		return n
	}
	return r.view.Load().show(m, p)
}

func (s *Service) message(p *peer.Peer, st *stanza.Stanza) error {
	switch {
	case st.Type != "groupchat" && st.To.Resource != "":
		return s.sendPrivate(p, st)
	case st.Type != "groupchat" || st.To.Resource != "":
		return stanza.Errorf(stanza.BadRequest, "send groupchat to the room, and chat to an occupant")
	case st.Child("body") != nil:
		return s.publishLine(p, st)
	case st.Child("subject") != nil:
		return s.setSubject(p, st)
	}
	return nil // a typing notice or a read marker
}

// publishLine publishes a line. It comes back to all occupants, its sender too, through their subscriptions.
func (s *Service) publishLine(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	o, err := s.speakerLocked(p, st)
	if err != nil {
		s.mu.RUnlock()
		return err
	}
	v, nick := o.room.view.Load(), o.nick
	s.mu.RUnlock()

	m, err := v.typed(st, nick, p.JID.Bare())
	if err != nil {
		return err
	}
	envelope := st.Envelope()
	p.Publish(m, func(err error) xmlstream.XML {
		if err != nil {
			return envelope.Refusal(err)
		}
		return ""
	})
	return nil
}

// speakerLocked returns the occupant that sent st, if it has a voice.
func (s *Service) speakerLocked(p *peer.Peer, st *stanza.Stanza) (*occupant, error) {
	switch o := s.occupantLocked(p, st.To); {
	case o == nil:
		return nil, errNotInRoom
	case o.muted != "":
		return nil, &stanza.Error{Condition: stanza.Forbidden, Text: o.muted}
	default:
		return o, nil
	}
}

func (s *Service) setSubject(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, err := s.speakerLocked(p, st)
	if err != nil {
		return err
	}
	r, subject := o.room, st.Child("subject").Text()
	if len(subject) > maxSubjectBytes {
		return stanza.Errorf(stanza.NotAcceptable, "the subject is longer than %d bytes", maxSubjectBytes)
	}
	r.record.Subject, r.record.SubjectBy, r.record.SubjectAt = subject, o.nick, core.Now()
	if subject == "" {
		r.record.SubjectBy = ""
	}
	r.saveLocked()
	for _, other := range r.occupants {
		if other == o || !other.Congested() {
			other.sendSubjectLocked(0)
		}
	}
	return nil
}

// sendPrivate passes a private message to an occupant.
func (s *Service) sendPrivate(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	o := s.occupantLocked(p, st.To)
	if o == nil {
		return errNotInRoom
	}
	content := st.Content(stanza.OccupantSpace, stanza.DelaySpace, idSpace) + "<x xmlns='" + stanza.OccupantSpace + "'/>"
	var err error = stanza.Errorf(stanza.ItemNotFound, "nobody here is called %.200q", st.To.Resource)
	for _, other := range o.room.withNickLocked(st.To.Resource) {
		passed := other.Pass(stanza.Envelope{Name: stanza.Message, Type: st.Type, ID: st.ID, From: o.addressLocked(), To: other.JID}, content)
		if err != nil {
			err = passed
		}
	}
	return err
}

// askOccupant answers a request to an occupant. Only the self-ping of XEP-0410 is served.
func (s *Service) askOccupant(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch o := s.occupantLocked(p, st.To); {
	case o == nil:
		return errNotInRoom
	case len(o.room.withNickLocked(st.To.Resource)) == 0:
		return stanza.Errorf(stanza.ItemNotFound, "nobody here is called %.200q", st.To.Resource)
	case o.nick == st.To.Resource && st.Asks(stanza.PingSpace, "ping"):
		return p.Reply(st, "")
	}
	return stanza.ErrUnhandled
}
