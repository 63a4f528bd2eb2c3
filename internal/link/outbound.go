package link

import (
	"errors"
	"fmt"
	"time"

	"bridge/core"
)

const (
	// A remote that closes the connection this soon after one lone message, this
	// many times running, is refusing it: MQTT 3.1.1 has no other way to.
	strikeTime = 5 * time.Second
	strikes    = 5
)

var errNoRoom = errors.New("the remote has no room")

// doubts are the messages that earlier sessions could not get across.
type doubts struct {
	refused map[uint64]bool // once, by a remote that may only have been shutting down
	suspect uint64          // the oldest that was unconfirmed when the remote closed the connection
	strikes int             // how often in a row; it goes before any subscription, and from the second on alone
}

// Encode sends a message from the backlog.
func (s *session) Encode(out *core.Buffer, d *core.Delivery) error {
	local := d.Message()
	if !local.To.Queue && s.twins.brought(s.ctx, local) {
		s.skip(d)
		return nil
	}
	m, err := s.outgoing(d)
	if errors.Is(err, errLoop) && !local.To.Queue { // a queue's message has no other copy, so it goes to the dead store
		s.skip(d)
		return nil
	}
	if err == nil {
		err = s.send(out, d, m)
	}
	if err != nil {
		s.refused.Add(1)
		s.report("link cannot send a message", fmt.Errorf("sending %.100q: %w", local.To, err))
	}
	return err
}

func (s *session) skip(d *core.Delivery) {
	s.echoed.Add(1)
	s.client.Ack(d)
	s.client.Flush()
}

// outgoing returns d's message as the remote is to get it.
func (s *session) outgoing(d *core.Delivery) (m *core.Message, err error) {
	m = d.Message().Copy()
	if m.To, err = s.out.translate(m.To); err != nil {
		return nil, err
	}
	m.Deadline, m.Retain, m.ReplyTo = d.Deadline(), d.Retained() && !m.To.Queue, s.in.replyTo(m.ReplyTo)
	return m, s.stamp(m, m.To)
}

func (s *session) send(out *core.Buffer, d *core.Delivery, m *core.Message) (err error) {
	_, returns := s.in.find(m.To)
	r := request{delivery: d, from: d.Message().To, to: m.To, retains: m.Retain && returns, sent: time.Now()}
	if r.retains {
		r.retained = retainedDigest(m)
	}
	id := s.flight.add(r)
	if out.B, err = s.conn.appendMessage(out.B, id, m); err != nil {
		s.flight.take(id)
		return err
	}
	if s.conn.echoes && returns && s.subscribedTo(m.To) {
		s.echoes.expect(m)
	}
	return nil
}

// answer settles the request that the remote has answered. An id that is not due changes nothing.
func (s *session) answer(id uint16, no *refusal) {
	r, ok := s.flight.take(id)
	switch {
	case !ok:
	case r.answer != nil:
		r.answer <- no
	case no == nil:
		s.confirm(r)
	case no.kind == final, no.kind == doubtful && s.doubts.refused[r.delivery.ID()], no.kind == full && s.hasDeadStore(r.from):
		s.giveUp(r, no.why)
	case no.kind == full:
		s.windDown(fmt.Errorf("%w for %.100q: %s", errNoRoom, r.to, no.why))
	default:
		s.doubt(r, no)
	}
	if s.doubting != nil && s.flight.messages() == 0 {
		s.end(s.doubting)
	}
}

func (s *session) confirm(r request) {
	s.sent.Add(1)
	// After a crossing the note goes on naming the message that is here, so that a survey replaces it.
	if r.retains && !s.crossings.confirm(r.to.Name, s.backlog) {
		s.memory.noteRetained(r.to.Name, r.retained)
	}
	s.client.Ack(r.delivery)
	s.clear(r)
}

func (s *session) giveUp(r request, why string) {
	s.refused.Add(1)
	s.client.Refuse(r.delivery, why)
	s.report("the remote refused a message", fmt.Errorf("the remote refused %.100q: %s", r.to, why))
	s.clear(r)
}

func (s *session) clear(r request) {
	delete(s.doubts.refused, r.delivery.ID())
	if s.doubts.strikes > 0 {
		s.doubts.strikes = 0
		s.client.SetWindow(s.conn.window)
		signal(s.cleared)
	}
}

// doubt leaves a message for a new connection to ask about.
func (s *session) doubt(r request, no *refusal) {
	if s.doubts.refused == nil || len(s.doubts.refused) > 4*usualWindow { // purged ones would pile up
		s.doubts.refused = map[uint64]bool{}
	}
	s.doubts.refused[r.delivery.ID()] = true
	s.windDown(fmt.Errorf("the remote refused %.100q, which will be tried once more: %s", r.to, no.why))
}

// windDown ends the session once the others on the wire have their answers, so that none of them is sent twice.
func (s *session) windDown(reason error) {
	s.doubting = reason
	s.consumer.Stop()
}

// blame counts the end of a session against the oldest message on the wire, if that may have caused it.
func (s *session) blame(reason error) {
	r, waiting := s.flight.oldest()
	_, spoken := errors.AsType[*refusal](reason)
	if waiting == 0 || s.doubting != nil || !spoken && !isClosed(reason) || time.Since(r.sent) > strikeTime {
		return
	}
	if s.doubts.suspect != r.delivery.ID() {
		s.doubts.suspect, s.doubts.strikes = r.delivery.ID(), 0
	}
	if s.subscribing.Load() { // either may be at fault, and the next session will tell them apart
		s.doubts.strikes = max(s.doubts.strikes, 1)
		return
	}
	enough := strikes
	if !spoken && !s.hasDeadStore(r.from) {
		enough *= 2 // a mistake could not be undone
	}
	if s.doubts.strikes++; s.doubts.strikes >= enough && waiting == 1 {
		s.consumer.Stop()
		s.giveUp(r, fmt.Sprintf("%v, %d times in a row", explain(reason), enough))
		s.client.Flush()
	}
}

func (s *session) hasDeadStore(from core.Address) bool {
	return !s.backlog.Policy().DeadStore.IsZero() || !from.Queue && !s.broker.Explain(from).Policy.DeadStore.IsZero()
}
