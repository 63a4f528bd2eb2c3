package muc

import (
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	maxInvitees    = 100 // in one message
	maxReasonBytes = 500
)

func reasonIn(parent *xmlstream.Element) (string, error) {
	reason := parent.Child("reason").Text()
	if len(reason) > maxReasonBytes {
		return "", stanza.Errorf(stanza.NotAcceptable, "the reason is longer than %d bytes", maxReasonBytes)
	}
	return reason, nil
}

func reasonElement(reason string) xmlstream.XML {
	if reason == "" {
		return ""
	}
	return "<reason>" + xmlstream.Text(reason) + "</reason>"
}

// invite passes on the invitations in x. They grant nothing: an invitee joins under their own permissions.
func (s *Service) invite(p *peer.Peer, st *stanza.Stanza, x *xmlstream.Element) error {
	if !s.isOccupant(p, st.To) {
		return errNotInRoom
	}
	invites := slices.Collect(x.All("invite"))
	if len(invites) > maxInvitees {
		return stanza.Errorf(stanza.NotAcceptable, "one message may invite %d people", maxInvitees)
	}
	var failure error
	for _, invite := range invites {
		conference := xmlstream.Format("<x xmlns='jabber:x:conference' jid='%s'/>", st.To)
		if err := s.mediate(p, st, invite, " invited you to the room ", conference); err != nil {
			failure = err
		}
	}
	return failure
}

// decline tells an occupant that their invitation was turned down. Nobody else can be written to this way.
func (s *Service) decline(p *peer.Peer, st *stanza.Stanza, decline *xmlstream.Element) error {
	inviter, err := stanza.ParseJID(decline.Attr("to"))
	if err != nil {
		return err
	}
	s.mu.RLock()
	_, err = s.ruleForLocked(p, st.To.Local)
	r := s.rooms[st.To.Local]
	present := r != nil && len(r.withAccountLocked(inviter)) > 0
	s.mu.RUnlock()
	if err != nil || !present {
		return err
	}
	return s.mediate(p, st, decline, " declined your invitation to the room ", "")
}

// mediate sends an <invite/> or a <decline/> on in the room's name, with a body for clients that know neither.
func (s *Service) mediate(p *peer.Peer, st *stanza.Stanza, e *xmlstream.Element, deed string, more xmlstream.XML) error {
	to, err := stanza.ParseJID(e.Attr("to"))
	if err != nil {
		return err
	}
	reason, err := reasonIn(e)
	if err != nil {
		return err
	}
	text := p.JID.Bare().String() + deed + st.To.String()
	if reason != "" {
		text += " (" + reason + ")"
	}
	content := xmlstream.Format("<x xmlns='"+stanza.OccupantSpace+"'><%s from='%s'>%s</%[1]s></x>", e.Name, p.JID, reasonElement(reason))
	content += more + body(text)
	envelope := stanza.Envelope{Name: stanza.Message, From: st.To, To: to}
	if len(st.ID) <= maxIDBytes {
		envelope.ID = st.ID
	}
	if p.Relayed { // whomever p can name, its own server can find
		return p.Pass(envelope, content)
	}
	return s.Deliver(p, st.Element, envelope, content)
}
