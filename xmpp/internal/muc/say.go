package muc

import (
	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	maxSubjectBytes = 2000

	correctedCommand = "A correction runs no command. Type the command as a new line."
)

func (s *Service) message(p *peer.Peer, st *stanza.Stanza) error {
	x := st.Find(stanza.OccupantSpace, "x")
	switch {
	case st.Type != "groupchat" && st.To.Resource != "":
		return s.sendPrivate(p, st)
	case st.Type != "groupchat" && x.Child("invite") != nil:
		return s.invite(p, st, x)
	case st.Type != "groupchat" && x.Child("decline") != nil:
		return s.decline(p, st, x.Child("decline"))
	case st.Type != "groupchat" || st.To.Resource != "":
		return stanza.Errorf(stanza.BadRequest, "send groupchat to the room, and chat to an occupant")
	case st.Child("body") == nil && st.Child("subject") != nil:
		return s.setSubject(p, st)
	}
	kind := kindOf(st)
	if kind == transient {
		s.passTransient(p, st)
		return nil
	}
	t, err := s.beginTurn(p, st)
	if err != nil {
		return err
	}
	if kind == newLine {
		return t.sayLine()
	}
	return t.annotate(kind)
}

// A turn is one message of an occupant, with all that is needed to act on it without the lock.
type turn struct {
	view       *view
	audience   *core.Audience
	peer       *peer.Peer
	speaker    speaker
	cannotPost error // why its text may go neither to post_to nor to the others
	stanza     *stanza.Stanza
	extensions xmlstream.XML
}

func (s *Service) beginTurn(p *peer.Peer, st *stanza.Stanza) (*turn, error) {
	extensions, err := extensionsOf(st)
	if err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	o, err := s.speakerLocked(p, st)
	if err != nil {
		return nil, err
	}
	return &turn{
		view: o.room.view.Load(), audience: &o.room.audience, peer: p, speaker: speaker{o.nick, p.JID.Bare()},
		cannotPost: o.postErrorLocked(), stanza: st, extensions: extensions,
	}, nil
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

// sayLine publishes a new line, as a command or to post_to. The room shows the line only if that publish is accepted.
func (t *turn) sayLine() error {
	v, st := t.view, t.stanza
	command, err := v.command(st, t.speaker)
	if err != nil {
		return err
	}
	if command != nil {
		return t.commit(core.NewTx(command), t.commandLine(), v.roomLine(confirmationOf(command)))
	}
	if help := v.Help(ownText(st)); help != "" {
		echo := stanza.Envelope{Name: stanza.Message, Type: "groupchat", ID: st.ID, From: v.jid.With(t.speaker.nick), To: t.peer.JID}
		t.peer.Send(echo.Wrap(body(ownText(st)) + t.extensions + v.occupantID(t.speaker.jid.String())))
		t.peer.Send(v.privateRoomLine(t.peer.JID, help))
		return nil
	}
	if t.cannotPost != nil {
		return t.cannotPost
	}
	post, err := v.post(st, t.speaker)
	if err != nil {
		return err
	}
	if st.Find(stanza.HeadersSpace, "headers") != nil {
		t.extensions += stanza.Headers(post) // as they are published, so that none is forged
	}
	line := v.typedLine(st.ID, t.speaker, st.Body(), t.extensions)
	line.Deadline, line.Guarantee = post.Deadline, post.Guarantee
	return t.commit(core.NewTx(post), line)
}

func confirmationOf(command *core.Message) string { return "Published to " + mapping.Path(command.To) }

// privateRoomLine returns a line of the room itself for one reader. The history does not keep it.
func (v *view) privateRoomLine(to stanza.JID, text string) xmlstream.XML {
	return stanza.Envelope{Name: stanza.Message, Type: "groupchat", From: v.jid.With(ownNick), To: to}.Wrap(body(text))
}

// annotate passes on and keeps a correction, a reaction or the like. Nothing is published: post_to may lead to a device.
func (t *turn) annotate(kind messageKind) error {
	v, st := t.view, t.stanza
	if kind == correction {
		if command, _ := v.command(st, t.speaker); command != nil { // one with a bad value is only text
			return t.commit(new(core.Tx), t.commandLine(), v.roomLine(correctedCommand))
		}
		if t.cannotPost != nil {
			return t.cannotPost
		}
	}
	text := st.Body()
	if t.cannotPost != nil {
		text = ""
	}
	return t.commit(new(core.Tx), v.typedLine(st.ID, t.speaker, text, t.extensions))
}

// commandLine returns the line that shows a command. Of a speaker who may not post, it shows no quote, which could say anything.
func (t *turn) commandLine() *core.Message {
	text := t.stanza.Body()
	if t.cannotPost != nil && text != ownText(t.stanza) {
		return t.view.typedLine(t.stanza.ID, t.speaker, ownText(t.stanza), "")
	}
	return t.view.typedLine(t.stanza.ID, t.speaker, text, t.extensions)
}

// roomLine returns a line of the room itself, for all its occupants and the history.
func (v *view) roomLine(text string) *core.Message {
	return v.typedLine("", speaker{nick: ownNick}, text, "")
}

// commit adds lines for the room to tx, so that they precede any answer of a device, and submits it as the speaker.
func (t *turn) commit(tx *core.Tx, lines ...*core.Message) error {
	for _, line := range lines {
		if err := t.view.service.broker.Limits().CheckMessage(&core.Message{Body: line.Body}); err != nil {
			return err
		}
		tx.Broadcast(line, t.audience, t.view.typedLines)
	}
	envelope := t.stanza.Envelope()
	t.peer.Commit(tx, func(err error) xmlstream.XML {
		if err != nil {
			return envelope.Refusal(err)
		}
		return ""
	})
	return nil
}

// passTransient passes on a chat state or a read marker. Nobody wants an error for one, and those who are behind go without.
func (s *Service) passTransient(p *peer.Peer, st *stanza.Stanza) {
	extensions, err := extensionsOf(st)
	if err != nil || extensions == "" || len(st.ID) > maxIDBytes {
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	o, err := s.speakerLocked(p, st)
	if err != nil {
		return
	}
	v := o.room.view.Load()
	envelope := stanza.Envelope{Name: stanza.Message, Type: "groupchat", ID: st.ID, From: o.addressLocked()}
	for _, other := range o.room.occupants {
		if v.permits(other.User, v.typedTopic()) {
			envelope.To = other.JID
			_ = other.Pass(envelope, extensions+o.id)
		}
	}
}

func (s *Service) setSubject(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.occupantLocked(p, st.To)
	if o == nil {
		return errNotInRoom
	}
	if err := o.postErrorLocked(); err != nil && !o.moderator {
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
