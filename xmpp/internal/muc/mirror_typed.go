package muc

import (
	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// hear acts on what somebody has typed in a mirrored room. The room shows their line whatever becomes of it,
// so a command is answered there, and a line that may not go to post_to is only logged.
func (m *mirror) hear(link *peer.Peer, st *stanza.Stanza, by speaker) {
	v, kind := m.view.Load(), kindOf(st)
	if st.Body() == "" || kind != newLine && kind != correction {
		return
	}
	answer := func(text string) xmlstream.XML { return m.line("", by.nick+": "+text) }
	command, err := v.command(st, by)
	help := v.Help(ownText(st))
	switch isCommand := command != nil || err != nil; {
	case kind == correction && isCommand:
		link.Send(answer(correctedCommand))
	case kind == correction:
	case err != nil:
		link.Send(answer(err.Error()))
	case isCommand:
		m.publish(link, by, command, func(err error) xmlstream.XML {
			if err != nil {
				return answer(err.Error())
			}
			return answer(confirmationOf(command))
		})
	case help != "":
		link.Send(m.line("", help))
	case v.PostTo != "":
		m.post(link, st, by)
	}
}

func (m *mirror) post(link *peer.Peer, st *stanza.Stanza, by speaker) {
	logRefusal := func(err error) xmlstream.XML {
		if err != nil {
			m.service.Log.Info("a line from a mirrored room was refused", "room", m.jid, "jid", by.jid, "error", err)
		}
		return ""
	}
	line, err := m.view.Load().post(st, by)
	if err != nil {
		logRefusal(err)
		return
	}
	m.publish(link, by, line, logRefusal)
}

// publish is Peer.Publish under the permissions of a speaker.
func (m *mirror) publish(link *peer.Peer, by speaker, line *core.Message, answer func(error) xmlstream.XML) {
	user, known := m.service.UserOf(by.jid.Bare())
	err := m.service.authorize(user, line)
	if !known && by.jid.Bare() != m.jid {
		err = core.ErrDenied
	}
	if err == nil {
		link.Publish(line, answer)
	} else if refusal := answer(err); refusal != "" {
		link.Send(refusal)
	}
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
