package muc

import (
	"strings"
	"time"

	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// People behind another server keep their connections when the broker, or its
// link to that server, goes down. A record of each is on disk, so that they can be
// told afterwards, and nobody is left in a room that has forgotten them.

func (o *occupant) recordKey() string { return o.room.jid.Local + " " + o.JID.String() }

func (o *occupant) saveRecordLocked() {
	if o.Relayed {
		o.room.service.remoteOccupants.Put(o.recordKey(), []byte(o.nick))
		o.HoldBack()
	}
}

func (o *occupant) deleteRecordLocked() {
	if o.Relayed {
		o.room.service.remoteOccupants.Delete(o.recordKey())
	}
}

// Linked tells those who were in a room when the last link ended to join again, and joins the mirrored rooms.
func (s *Service) Linked(link *peer.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = link
	for key, nick := range s.remoteOccupants.All() {
		name, address, _ := strings.Cut(key, " ")
		if jid, err := stanza.ParseJID(address); err == nil {
			envelope := stanza.Envelope{Name: stanza.Presence, Type: "unavailable", From: s.newRoom(name).jid.With(string(nick)), To: jid}
			link.Send(envelope.Wrap("<x xmlns='" + stanza.OccupantSpace + "'><item affiliation='none' role='none'>" +
				"<reason>" + rejoin + "</reason></item>" + statusShutdown + statusSelf + "</x>"))
		}
		s.remoteOccupants.Delete(key)
		link.Pace()
	}
	for _, m := range s.mirrors {
		m.tickLocked()
	}
}

const rejoin = "The service was restarted. Join again."

// Unlinked notes that nothing more may reach the other server.
func (s *Service) Unlinked() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.mirrors {
		m.sendLocked(stanza.Presence, "unavailable", "", m.nick, "")
		m.stopLocked()
		m.nick, m.due, m.retry = ownNick, time.Time{}, firstRetry
	}
	s.link = nil
}
