package link

import (
	"errors"
	"fmt"
	"time"

	"bridge/core"
)

// This file is the part of a session that acts on what retries decides.

// A connection that ends later than this after the oldest unconfirmed message was sent did not end because of it.
const attributionTime = 5 * time.Second

// refuse acts on the refusal of a message, and returns it in an operator's words.
func (s *session) refuse(m *outgoing, no *refusal, how attribution, now time.Time) error {
	// What was on the wire behind the first refusal tells us more only if it names another cause.
	if s.failure != nil && no.kind != invalid && (no.kind != denied || s.retries.holds.isHeld(m.from)) {
		s.updateStatus(func(st *Status) { st.Retries++ })
		return no
	}
	lastSent := m.id
	for _, other := range s.inFlight {
		lastSent = max(lastSent, other.id)
	}
	err := fmt.Errorf("the remote refused %.100q: %w", m.to, no)
	switch s.retries.refused(m, no, how, lastSent, now) {
	case deadLetter:
		s.refused.Add(1)
		s.local.deadLetter(m.delivery, no.reason)
		s.report("the remote refused a message for good", err)
		return err
	case holdTopic:
		err = fmt.Errorf("the remote refuses %.100q, whose messages wait: %w", m.to, no)
		s.pacer.lift()
		s.resumeAt = now.Add(minPause)
	case retrySlowly:
		recovery := recoveryTime
		if no.kind == unanswered { // each time that the link overshoots, it has to wait again
			recovery = max(recovery, s.AckTimeout/2)
		}
		s.pacer.slowDown(now, recovery)
		s.resumeAt = now.Add(s.retries.pause.next())
	case retry:
		if how != named && s.retries.strikes == 1 { // one broken connection is no refusal yet
			return errors.New(no.reason)
		}
		s.resumeAt = now.Add(s.retries.pause.next())
	}
	s.roundEnding, s.failure = true, err
	s.updateStatus(func(st *Status) { st.Retries++ })
	s.report("the remote refused a message, which the link keeps", err)
	return err
}

// checkAckTimeout ends the session if an answer is overdue: MQTT lets a message be sent again only on a new connection.
func (s *session) checkAckTimeout(now time.Time) {
	timeout := s.AckTimeout
	if s.overtaken { // a broker answers in order, or nearly
		timeout = min(timeout, max(timeout/10, time.Second))
	}
	expected := len(s.inFlight) > 0 || s.request != nil && !s.request.sent.IsZero()
	if expected && now.Sub(s.waitingSince) > timeout {
		s.end(&refusal{unanswered, fmt.Sprintf("no acknowledgement came in %v; see ack_timeout and max_rate", timeout)})
	}
}

// attribute puts the end of the session down to the request or the message that may have caused it.
// It returns the reason in an operator's words.
func (s *session) attribute(reason error) error {
	now := time.Now()
	no, spoken := errors.AsType[*refusal](reason)
	closed := isClosed(reason)
	reason = explain(reason)
	if !spoken && closed && now.Sub(s.waitingSince) <= attributionTime {
		no = &refusal{unexplained, reason.Error()}
	}
	// A rule that counts deliveries does so for a link as for any consumer. Without one, the message keeps its place.
	counts := !spoken && len(s.inFlight) > 0 && s.countsDeliveries(s.inFlight[0].from)
	switch {
	case no == nil:
	case s.request != nil && !s.request.sent.IsZero():
		reason = s.postpone(s.request, no, now)
	case s.failure != nil: // the remote has said why already
		reason, counts = s.failure, false
	case len(s.inFlight) == 1:
		reason = s.refuse(s.inFlight[0], no, onlyOne, now)
	case len(s.inFlight) > 1 && no.kind == unanswered:
		reason = s.refuse(s.inFlight[0], no, named, now)
	case len(s.inFlight) > 1:
		reason = s.refuse(s.inFlight[0], no, oldestOf, now)
	}
	if !errors.As(reason, new(*refusal)) {
		s.retries.holds.beginPass(now) // whatever comes back may take what it refused before
	}
	if !counts {
		s.local.requeue()
	}
	held := int64(len(s.retries.holds.topics))
	s.updateStatus(func(st *Status) { st.HeldTopics = held })
	return reason
}

func (s *session) countsDeliveries(from core.Address) bool {
	counts := func(p core.Policy) bool {
		return p.MaxDeliveries > 0 || p.Retry.Delay > 0 && p.Retry != core.DefaultRetry
	}
	return counts(s.local.backlog.Policy()) || !from.Queue && counts(s.broker.Explain(from).Policy)
}

// retryHeldTopics starts the next pass when that is due.
func (s *session) retryHeldTopics(now time.Time, idle bool) {
	holds := &s.retries.holds
	switch {
	case len(holds.topics) == 0:
	case idle: // they were purged, or have expired
		clear(holds.topics)
		s.roundEnding = true
	case !s.up || s.roundEnding || s.offered == nil || len(s.inFlight) > 0 && holds.has(s.inFlight[0].from):
		holds.busyAt.Store(now.UnixNano())
	case holds.passDue(now):
		holds.nextPass(now)
		s.roundEnding = true
	}
}
