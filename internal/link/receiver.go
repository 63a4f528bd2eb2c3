package link

import (
	"errors"
	"fmt"

	"bridge/core"
)

// This file is the part of a session that takes messages in.

// receive publishes a message here, and acknowledges it once it is safe.
func (s *session) receive(f frame) {
	m, there := f.message, f.message.To
	if s.disconnected { // unacknowledged, it will come again
		return
	}
	here, r, err := s.in.carrier(m)
	if s.isProof(there) && f.malformed == nil {
		s.reverse.receive(m)
		s.followReverseLinks()
		if err != nil {
			s.skip(f, s.local.writeOnceStored)
			return
		}
	}
	if err == nil && f.malformed != nil {
		m.To = here // where a redrive should send it
	}
	if f.malformed != nil {
		err = f.malformed
	}
	switch {
	case err != nil:
		if answer := s.answerFor(f, there, err); answer != nil {
			s.local.writeOnceSafe(answer)
		}
	case there == core.TopicAddress(s.StateTopic): // our own will, which is no longer true
		s.skip(f, s.local.writeOnceSafe)
	case r.selects != nil && !r.selects(m):
		s.skip(f, s.local.writeOnceSafe)
	case s.hasCrossed(m, here):
		s.echoed.Add(1)
		s.skip(f, s.local.writeOnceSafe)
	default:
		s.publishReceived(f, here, r)
	}
}

func (s *session) isProof(a core.Address) bool {
	return isAnnouncement(a) || !a.Queue && core.MatchFilter(mosquittoStates, a.Name)
}

// hasCrossed stamps m, and reports whether it is here already or will come by another way.
func (s *session) hasCrossed(m *core.Message, here core.Address) bool {
	there := m.To
	looped := s.stamp(m, there) != nil
	if there.Queue { // what a queue hands out has no other copy, wherever it has been before
		return false
	}
	replayed := m.Retain && s.replays.take(there.Name) && s.table.get(keyRetained+there.Name) == retainedDigest(here, m.Body)
	if !looped && !replayed && !s.reverse.send(there, here) && !s.echoes.take(m) {
		return false
	}
	if m.Retain {
		s.table.setRetained(there.Name, retainedDigest(here, m.Body))
	}
	return true
}

// skip acknowledges a message that nobody here is to get.
func (s *session) skip(f frame, write func([]byte)) {
	if f.ack != nil {
		write(f.ack)
	}
}

func (s *session) publishReceived(f frame, here core.Address, r route) {
	m, there := f.message, f.message.To
	record := s.newRetainedRecord(m, here)
	if m = s.reshapeReceived(r, m); m == nil {
		s.skip(f, s.local.writeOnceSafe)
		return
	}
	m.To, m.Origin, m.ReplyTo = here, s.origin(), s.out.replyTo(m.ReplyTo)
	m.Retain = m.Retain && r.retain && !here.Queue
	var ours *core.Message
	if m.Retain {
		ours = s.beforeReplacing(here, there)
	}
	f.message = m
	s.local.publish(m, f.ack != nil, func(err error) []byte {
		record.end(err)
		return s.answerFor(f, there, err)
	})
	record.markIfWaiting()
	if ours != nil {
		s.restore(ours)
	}
}

// answerFor returns the frame that tells the remote what became of a message, or nil. One that can never be accepted
// goes to the dead store first. If there is no room for it at present, the session ends instead, and the remote keeps it.
// It may be called from any goroutine.
func (s *session) answerFor(f frame, there core.Address, outcome error) []byte {
	answer := f.ack
	if outcome == nil {
		s.received.Add(1)
	} else {
		answer = s.refuseReceived(f, there, outcome)
	}
	if s.ctx.Err() != nil { // acks must keep their order, so none follows one that was withheld
		return nil
	}
	return answer
}

// refuseReceived returns the answer for a message that was not accepted, or ends the session.
func (s *session) refuseReceived(f frame, there core.Address, why error) (answer []byte) {
	why = fmt.Errorf("receiving %.100q: %w", there, why)
	kept, obstacle := false, why
	if errors.Is(why, core.ErrInvalid) || errors.Is(why, core.ErrTooLarge) || errors.Is(why, core.ErrDenied) {
		if kept, obstacle = s.deadStoreReceived(f, why); obstacle != nil {
			obstacle = fmt.Errorf("receiving %.100q: %w", there, obstacle)
		}
	}
	if obstacle != nil && f.ack != nil {
		s.end(obstacle)
		return nil
	}
	if f.part != nil && !f.part.last {
		return nil
	}
	s.refused.Add(1)
	s.report("link refused a message", why)
	if kept {
		return f.ack
	}
	return f.nack
}
