package muc

import (
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// sendPrivate passes a private message to an occupant.
func (s *Service) sendPrivate(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	o := s.occupantLocked(p, st.To)
	if o == nil {
		return errNotInRoom
	}
	content := st.Content(reservedSpaces...) + o.id + "<x xmlns='" + stanza.OccupantSpace + "'/>"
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
