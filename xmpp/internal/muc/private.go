package muc

import (
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// sendPrivate passes a private message to an occupant. On the built-in server it is chat like any other, so it waits for a device that is lost.
func (s *Service) sendPrivate(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	o := s.occupantLocked(p, st.To)
	if o == nil {
		s.mu.RUnlock()
		return errNotInRoom
	}
	devices := o.room.withNickLocked(st.To.Resource)
	envelope := stanza.Envelope{Name: stanza.Message, Type: st.Type, ID: st.ID, From: o.addressLocked()}
	s.mu.RUnlock()

	content := st.Content(reservedSpaces...) + o.id + "<x xmlns='" + stanza.OccupantSpace + "'/>"
	var err error = stanza.Errorf(stanza.ItemNotFound, "nobody here is called %.200q", st.To.Resource)
	pass := func(outcome error) { // it is enough if one device is reached
		if err != nil {
			err = outcome
		}
	}
	var account stanza.JID // of the devices on the built-in server, with the resource if there is only one
	for _, device := range devices {
		switch {
		case device.Relayed:
			envelope.To = device.JID
			pass(device.Pass(envelope, content))
		case account.IsZero():
			account = device.JID
		default:
			account = account.Bare()
		}
	}
	if !account.IsZero() {
		envelope.To = account
		pass(s.Deliver(p, st.Element, envelope, content))
	}
	return err
}

// Bounce tells an occupant that a private message, which was not to be kept, has not arrived.
func (s *Service) Bounce(e stanza.Envelope, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := s.rooms[e.From.Local]
	if r == nil {
		return
	}
	for _, device := range r.withNickLocked(e.From.Resource) {
		if !device.Congested() {
			e.From, e.To = device.JID, r.jid // the recipient has left, so it has no nick
			device.Send(e.Refusal(err))
		}
	}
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
