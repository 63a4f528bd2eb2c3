package host

import "bridge/xmpp/internal/stanza"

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
	case st.Name == stanza.Message:
		return s.chat(st)
	case st.To.Resource == "":
		return s.request(st)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch to := h.findLocked(st.To); {
	case to == nil:
		return stanza.ErrUnhandled
	case st.IsAnswer():
		return to.Pass(st.Envelope(), st.Content())
	default:
		return to.Forward(st.Envelope(), st.Content())
	}
}

// bounce tells the senders of what an ended session never acked, and no inbox holds.
func (h *Host) bounce(undelivered []stanza.Envelope) {
	for _, e := range undelivered {
		err := stanza.Errorf(stanza.RecipientUnavailable, "the connection of %s ended before this arrived", e.To)
		if e.From.Domain == h.Rooms.Domain.Domain {
			h.BounceToRoom(e, err)
			continue
		}
		h.mu.Lock()
		sender := h.findLocked(e.From)
		h.mu.Unlock()
		if sender != nil && !sender.Congested() {
			sender.Send(e.Refusal(err))
		}
	}
}
