package link

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// readAhead is how many small messages leave the backlog before their turn, so that they can be written together.
	readAhead    = 16
	smallMessage = 64 << 10

	// maxInFlightBytes stays below what the core lets wait for a connection that does not read.
	maxInFlightBytes = 4 << 20
)

// A sender is the part of a session that sends the backlog.
//
// It works in rounds. A round takes messages from the start of the backlog, but for
// the held topics. After a refusal it sends no more, and waits for the answers to
// what is on the wire. Then all that is not confirmed returns to its place.
type sender struct {
	offered     chan *outgoing // nil between rounds
	next        *outgoing      // offered, and not yet sent
	roundEnding bool
	failure     error // the refusal that has ended the round, until the next begins
	resumeAt    time.Time

	inFlight      []*outgoing // oldest first
	inFlightBytes int
	lastSize      int
	waitingSince  time.Time // for the answer to the oldest, or to a request
	overtaken     bool      // a later message than the oldest has been answered
	buffer        []byte

	prepared atomic.Uint64 // counted by the core's writer, for the packet ids
}

// offers returns where the next message will come from, or nil if none is wanted.
func (s *sender) offers() <-chan *outgoing {
	if s.next != nil {
		return nil
	}
	return s.offered
}

func (s *session) sendMessages(now time.Time) {
	if s.roundEnding {
		if len(s.inFlight) > 0 {
			return
		}
		if s.queueing && s.failure != nil { // a STOMP ERROR has ended the connection, and a new AMQP login makes a missing queue
			s.end(s.failure)
			return
		}
		s.local.requeue()
		s.offered, s.next, s.roundEnding = nil, nil, false
	}
	if s.offered == nil && !s.beginRound(now) {
		return
	}
	for s.nextMayGo(now) {
		s.send(s.next, now)
		s.next = nil
	}
	if len(s.buffer) > 0 {
		s.local.write(s.buffer)
	}
	s.buffer = s.buffer[:0]
	if cap(s.buffer) > readAhead*smallMessage {
		s.buffer = nil
	}
	s.pingForQoS0()
	s.local.flush() // so that the window counts nothing that is settled
	s.local.setWindow(s.window(now))
}

func (s *session) beginRound(now time.Time) bool {
	if now.Before(s.resumeAt) {
		s.wake.Reset(s.resumeAt.Sub(now))
		return false
	}
	s.offered, s.failure = make(chan *outgoing, maxInFlight), nil
	s.local.setWindow(1)
	if err := s.local.consume(s.retries.holds.filter(), s.offerTo(s.offered)); err != nil {
		s.end(err)
		return false
	}
	return true
}

// window returns how many messages may be out of the backlog. One that waits here is beyond a purge's reach, so few do.
func (s *session) window(now time.Time) int {
	ahead := readAhead
	if s.lastSize > smallMessage || s.pacer.interval(now) > timerSlack {
		ahead = 1
	}
	return min(len(s.inFlight)+ahead, s.conn.window)
}

// nextMayGo fills s.next if it can, and reports whether that may be sent now.
func (s *session) nextMayGo(now time.Time) bool {
	for s.next == nil || s.next.empty || s.next.looped || s.fromRemote(s.next.origin) && !s.next.from.Queue {
		if s.next != nil {
			if !s.next.empty {
				s.echoed.Add(1)
			}
			s.local.ack(s.next.delivery)
			s.next = nil
		}
		select {
		case s.next = <-s.offered:
		default:
			return false
		}
	}
	m := s.next
	m.alone = s.retries.goesAlone(m)
	if len(s.inFlight) > 0 {
		oldest := s.inFlight[0]
		if m.alone || oldest.alone || s.inFlightBytes+len(m.frame) > maxInFlightBytes || s.find(m.packetID) >= 0 {
			return false
		}
	}
	wait := s.pacer.take(now)
	if wait > 0 {
		s.wake.Reset(wait)
	}
	return wait == 0
}

func (s *session) send(m *outgoing, now time.Time) {
	if len(s.inFlight) == 0 {
		s.waitingSince, s.overtaken = now, false
	}
	s.buffer = append(s.buffer, m.frame...)
	s.inFlight, s.inFlightBytes, s.lastSize = append(s.inFlight, m), s.inFlightBytes+m.size, m.size
	m.sent, m.frame = now, nil
	if m.echo != "" && s.subscribedTo(m.to) {
		s.echoes.expect(m.echo)
	}
}

// pingForQoS0 has the remote confirm the QoS 0 messages that were written. One ping at a time serves for all.
func (s *session) pingForQoS0() {
	var ping uint64
	for _, m := range s.inFlight {
		switch {
		case m.qos > 0:
			continue
		case m.ping != 0:
			return
		case ping == 0:
			ping = s.ping()
		}
		m.ping = ping
	}
}

func (s *session) confirmUpToPing(now time.Time) {
	for i := 0; i < len(s.inFlight); {
		if m := s.inFlight[i]; m.ping != 0 && m.ping <= s.pings.answered {
			s.confirm(s.remove(i, now), now)
		} else {
			i++
		}
	}
	s.pingForQoS0()
}

// answerMessage settles the message that the remote has answered. An id that is not due changes nothing.
func (s *session) answerMessage(packetID uint16, no *refusal, now time.Time) {
	i := s.find(packetID)
	if i < 0 {
		return
	}
	if i > 0 && s.inFlight[0].qos > 0 {
		s.overtaken = true
	}
	m := s.remove(i, now)
	if no == nil {
		s.confirm(m, now)
	} else {
		_ = s.refuse(m, no, named, now) // it has been reported, and the session goes on
	}
}

func (s *sender) find(packetID uint16) int {
	return slices.IndexFunc(s.inFlight, func(m *outgoing) bool { return m.packetID == packetID })
}

func (s *sender) remove(i int, now time.Time) *outgoing {
	m := s.inFlight[i]
	if i == 0 {
		s.inFlight[0] = nil
		s.inFlight, s.waitingSince, s.overtaken = s.inFlight[1:], now, false
	} else {
		s.inFlight = slices.Delete(s.inFlight, i, i+1)
	}
	s.inFlightBytes -= m.size
	return m
}

func (s *session) confirm(m *outgoing, now time.Time) {
	s.sent.Add(1)
	s.local.ack(m.delivery)
	s.pacer.confirmed(now)
	if s.retries.confirmed(m, now) {
		s.roundEnding = true
	}
	if m.retained != nil {
		s.confirmRetained(m, now)
	}
}
