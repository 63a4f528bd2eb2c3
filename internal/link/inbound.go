package link

import (
	"errors"
	"fmt"

	"bridge/core"
)

// receive takes a message in, and acknowledges it once it is safe.
func (s *session) receive(e event) {
	s.arrivals.Add(1)
	s.twins.awaitVerdict(s.ctx)
	s.inbound.Lock()
	defer s.inbound.Unlock()
	m, there := e.message, e.message.To
	switch {
	case s.parting || s.ctx.Err() != nil: // unacknowledged, it will come again
		return
	case e.unfit != nil:
		s.acknowledge(e, e.unfit, s.client.Confirm)
		return
	case s.twins.update(m):
		s.client.Barrier()
		s.pass(e)
		return
	}
	here, err := s.in.translate(there)
	if err != nil {
		s.acknowledge(e, err, s.client.Confirm)
		return
	}
	var note *retainedNote
	if m.Retain && !there.Queue {
		note = s.memory.newNote(m)
		defer note.write()
	}
	// What a queue hands out has no other copy, wherever it has been before.
	if looped := s.stamp(m, there) != nil; !there.Queue && (looped || s.isReplay(m) || s.twins.push(there, here) || s.echoes.take(m)) {
		s.echoed.Add(1)
		s.pass(e)
		return
	}
	s.publish(e, here, note)
}

// pass acknowledges a message that nobody here is to get.
func (s *session) pass(e event) {
	if e.ack != nil {
		s.client.Confirm(e.ack)
	}
}

func (s *session) publish(e event, here core.Address, note *retainedNote) {
	m := e.message
	if m.Retain && !here.Queue {
		if _, goesOut := s.out.find(here); goesOut {
			defer s.crossings.hear(m.To.Name, s.backlog)
		}
	}
	m.To, m.Origin, m.Retain, m.ReplyTo = here, s.twins.origin(), m.Retain && !here.Queue, s.out.replyTo(m.ReplyTo)
	if err := s.client.Publish(m); !errors.Is(err, core.ErrBlocked) {
		if errors.Is(err, core.ErrFull) {
			note.postpone() // until a survey finds it again
		}
		s.acknowledge(e, err, s.client.Confirm)
		return
	}
	arrived := note.postpone()
	s.client.Park(core.NewTx(m), e.ack != nil, func(err error) {
		if err == nil {
			arrived()
		}
		s.acknowledge(e, err, s.client.Answer)
	})
}

// acknowledge tells the remote what became of a message. If there is no room
// for it at present, the session ends instead, and the remote keeps it.
func (s *session) acknowledge(e event, err error, confirm func([]byte)) {
	frame := e.ack
	if err == nil {
		s.received.Add(1)
	} else {
		err = fmt.Errorf("receiving %.100q: %w", e.message.To, err)
		if never := errors.Is(err, core.ErrInvalid) || errors.Is(err, core.ErrTooLarge) || errors.Is(err, core.ErrDenied); !never && frame != nil {
			s.end(err)
			return
		}
		s.refused.Add(1)
		s.report("link refused a message", err)
		frame = e.nack
	}
	if frame != nil && s.ctx.Err() == nil { // acks must keep their order, so none follows one that was withheld
		confirm(frame)
	}
}
