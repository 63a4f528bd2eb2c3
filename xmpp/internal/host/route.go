package host

import (
	"slices"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

func (s *session) route(st *stanza.Stanza) error {
	h := s.host
	switch {
	case st.To.Domain == h.PubSub.Domain.Domain:
		return h.PubSub.Handle(s.Peer, st)
	case st.To.Domain == h.Rooms.Domain.Domain:
		return h.Rooms.Handle(s.Peer, st)
	case !st.To.IsZero() && st.To.Domain != h.Domain.Domain:
		return stanza.Errorf(stanza.RemoteServerNotFound, "this server does not talk to others")
	case st.To.Local != "" && h.blocks(s.JID, st.To):
		return errBlocked
	case st.Name == stanza.Presence:
		return s.presence(st)
	case st.Name == stanza.IQ && st.To.Resource == "":
		return s.request(st)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if st.Name == stanza.Message {
		return s.chatLocked(st)
	}
	if to := h.findLocked(st.To); to != nil {
		return to.Pass(st.Envelope(), st.Content())
	}
	return stanza.ErrUnhandled
}

// chatLocked passes a message to whoever is online. Nothing is kept for those who are not.
func (s *session) chatLocked(st *stanza.Stanza) error {
	if st.To.IsZero() {
		st.To = s.JID.Bare()
	}
	recipients := s.host.recipientsLocked(st)
	content := st.Content(stanza.CarbonsSpace)
	var err error = stanza.Errorf(stanza.ServiceUnavailable, "%s is not online, and this server keeps no chat", st.To.Bare())
	for _, to := range recipients {
		if passed := to.Pass(st.Envelope(), content); err != nil {
			err = passed
		}
	}
	private := st.Find(stanza.CarbonsSpace, "private") != nil || st.Find("urn:xmpp:hints", "no-copy") != nil
	if err == nil && !private && (st.Type == "chat" || st.Body() != "" && (st.Type == "" || st.Type == "normal")) {
		message, served := st.Envelope().Wrap(content), append([]*session{s}, recipients...)
		s.host.copyToLocked(st.From.Bare(), served, "sent", message)
		if st.To.Local != st.From.Local {
			s.host.copyToLocked(st.To.Bare(), served, "received", message)
		}
	}
	if st.Type == "headline" || st.Child("body") == nil {
		return nil // nobody wants an error for a typing notice
	}
	return err
}

func (h *Host) recipientsLocked(st *stanza.Stanza) []*session {
	if to := h.findLocked(st.To); to != nil {
		return []*session{to}
	}
	if st.Type == "error" || st.Type == "groupchat" || st.Type == "headline" && st.To.Resource != "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.sessions[st.To.Local]), func(to *session) bool { return !to.available || to.priority < 0 })
}

// copyToLocked sends the carbons of XEP-0280 to an account's sessions that want them and have not been served.
func (h *Host) copyToLocked(account stanza.JID, served []*session, direction, message xmlstream.XML) {
	for _, to := range h.sessions[account.Local] {
		if to.carbons && !slices.Contains(served, to) {
			carbon := xmlstream.Format("<%s xmlns='"+stanza.CarbonsSpace+"'>%s</%[1]s>", direction, stanza.Forwarded("", message))
			_ = to.Pass(stanza.Envelope{Name: stanza.Message, Type: "chat", From: account, To: to.JID}, carbon) // a slow device goes without
		}
	}
}
