package muc

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const maxStatusBytes = 4 << 10

func (s *Service) presence(p *peer.Peer, st *stanza.Stanza) error {
	// These can wait, for a slow consumer or another partition, which must not happen under the lock.
	p.Client.Flush()
	p.Client.Wait()
	if st.Type == "" && st.To.Local != "" && !s.isOccupant(p, st.To) {
		if err := p.Client.Reach(core.TopicAddress("#")); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	o, nick := s.occupantLocked(p, st.To), st.To.Resource
	switch {
	case st.Type == "unavailable" && st.To.Local == "":
		for _, o := range s.joined[p] {
			o.leaveLocked(statusOf(st))
		}
	case st.Type == "unavailable" && o != nil:
		o.leaveLocked(statusOf(st))
	case st.Type != "" || st.To.Local == "":
	case strings.TrimSpace(nick) == "" || len(nick) > maxNickBytes:
		return stanza.Errorf(stanza.JIDMalformed, "join with a nick of at most %d bytes: %s/NICK", maxNickBytes, st.To.Bare())
	case o == nil:
		return s.joinLocked(p, st)
	case nick != o.nick:
		return o.renameLocked(st)
	case st.Find(space, "x") != nil: // it has lost track, and wants all again
		o.status = statusOf(st)
		return o.sendJoinStateLocked(st, func() error { return nil })
	default:
		o.updateLocked(statusOf(st))
	}
	return nil
}

func (s *Service) isOccupant(p *peer.Peer, in stanza.JID) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.occupantLocked(p, in) != nil
}

// statusOf returns what others may see of a presence.
func statusOf(st *stanza.Stanza) xmlstream.XML {
	if status := st.Content(reservedSpaces...); len(status) <= maxStatusBytes {
		return status
	}
	return ""
}

func (r *room) checkNickLocked(p *peer.Peer, nick string) error {
	taken := func(o *occupant) bool { return strings.EqualFold(o.nick, nick) && o.JID.Bare() != p.JID.Bare() }
	switch {
	case slices.ContainsFunc(r.occupants, taken), strings.EqualFold(nick, ownNick):
		return stanza.Errorf(stanza.Conflict, "somebody else is called %q here", nick)
	case strings.Contains(nick, "/") && core.MatchFilter(r.rule().Filter, nick):
		return stanza.Errorf(stanza.Conflict, "the topic %q speaks under that name here", nick)
	}
	return nil
}

func (s *Service) joinLocked(p *peer.Peer, st *stanza.Stanza) error {
	rule, err := s.ruleForLocked(p, st.To.Local)
	if err != nil {
		return err
	}
	if r := s.rooms[rule.Name]; r != nil {
		return r.admitLocked(p, st)
	}
	if s.fullLocked() {
		return fmt.Errorf("%w: limits.rooms is %d", core.ErrFull, s.maxRooms)
	}
	r := s.newRoom(rule.Name)
	s.rooms[rule.Name] = r
	if err = r.applyLocked(rule); err == nil {
		err = r.admitLocked(p, st)
	}
	if err != nil { // else it would record its topics for somebody who was refused them
		r.destroyLocked()
	}
	return err
}

func (r *room) admitLocked(p *peer.Peer, st *stanza.Stanza) (err error) {
	s := r.service
	if err := r.checkNickLocked(p, st.To.Resource); err != nil {
		return err
	}
	o := &occupant{Peer: p, room: r, nick: st.To.Resource, status: statusOf(st)}
	o.id = r.view.Load().occupantID(p.JID.Bare().String())
	o.silenced = slices.ContainsFunc(r.withAccountLocked(p.JID), func(device *occupant) bool { return device.silenced })
	o.standing, o.throttle.report = o.currentStandingLocked(), o.sendSkipped
	if o.consumer, err = p.Client.Listen(core.ConsumerOptions{Encoder: o}); err != nil {
		return err
	}
	subscribe := func() error {
		r.audience.Add(o.consumer)
		return o.subscribeLocked()
	}
	if err := o.sendJoinStateLocked(st, subscribe); err != nil {
		r.audience.Remove(o.consumer)
		o.consumer.Close()
		return err
	}
	if s.joined[p] == nil {
		s.joined[p] = map[*room]*occupant{}
	}
	s.joined[p][r] = o
	r.occupants = append(r.occupants, o)
	if r.record.EmptySince != 0 {
		r.record.EmptySince = 0
		r.saveLocked()
	}
	return nil
}

// sendJoinStateLocked runs subscribe, and then sends what a client expects on joining, in
// the order that it expects and before any new line.
func (o *occupant) sendJoinStateLocked(st *stanza.Stanza, subscribe func() error) (err error) {
	o.Client.HoldDeliveries(func() {
		// A message is stamped a moment before it is routed, so the overlap starts a little earlier.
		overlap := core.Now().Add(-10 * time.Second)
		var history []pastLine
		if err = subscribe(); err == nil {
			history, err = o.room.view.Load().recent(o.Peer, st.Find(space, "x").Child("history"))
		}
		if err != nil {
			return
		}
		o.saveRecordLocked()
		o.exchangePresenceLocked(st.ID)
		shown := map[uint64]bool{}
		for _, line := range history {
			o.Send(o.Message(line.notice, stanza.Delay(o.room.jid, line.at)))
			if line.at >= overlap {
				shown[line.id] = true
			}
		}
		if len(shown) > 0 {
			o.shown.Store(&shown)
		}
		o.sendSubjectLocked(o.room.record.SubjectAt)
	})
	return err
}

func (o *occupant) exchangePresenceLocked(id string) {
	for _, other := range o.room.peopleLocked() {
		if other.nick != o.nick {
			other.sendPresenceLocked(o, change{})
		}
	}
	for _, other := range o.room.occupants {
		if other != o {
			o.sendPresenceLocked(other, change{})
		}
	}
	o.sendPresenceLocked(o, change{id: id, codes: statusNonAnonymous, reason: o.muted})
}

// renameLocked gives o, and the same person's other devices under its nick, another nick.
func (o *occupant) renameLocked(st *stanza.Stanza) error {
	r, nick := o.room, st.To.Resource
	if err := r.checkNickLocked(o.Peer, nick); err != nil {
		return err
	}
	for _, to := range r.occupants {
		o.sendPresenceLocked(to, change{gone: true, newNick: nick, codes: statusNewNick})
	}
	for _, device := range r.withNickLocked(o.nick) {
		device.nick = nick
		device.saveRecordLocked()
	}
	o.status = statusOf(st)
	o.broadcastPresenceLocked(change{})
	return nil
}
