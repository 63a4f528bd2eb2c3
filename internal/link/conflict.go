package link

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"bridge/core"
)

// restoredOrigin marks a local message that the link has published again.
const restoredOrigin = backlogPrefix + "restored"

// Of two links that face each other, one sends a contested topic again after resendDelay, and the other after three times that.
const resendDelay = time.Second

// conflicts finds the topics on which a retained message of ours and one of the remote's
// have passed each other, which would leave each side with the other's. Topics go by their local names.
//
// If the remote's came in through this link, ours wins: it is published again, and so goes out again too.
//
// If the remote's was sent by a reverse link, then that link may see the same conflict from its side.
// Each waits, and then sends what its broker retains by then, unless the other has been first.
type conflicts struct {
	replacedAt map[string]core.Instant // when the remote's message became the retained one
	sentEarly  map[string]bool         // ours, from before the connection, is confirmed, but the remote's may still come
	resends    map[string]resend
}

type resend struct {
	digest string
	due    time.Time
}

func newConflicts() conflicts {
	return conflicts{replacedAt: map[string]core.Instant{}, sentEarly: map[string]bool{}, resends: map[string]resend{}}
}

// beforeReplacing is called before the remote's message becomes the retained one on
// here. It returns ours, if that reached the remote later and so must be restored.
func (s *session) beforeReplacing(here, there core.Address) *core.Message {
	if to, r, err := s.out.translate(here); err != nil || to != there || !r.retain {
		return nil
	}
	if len(s.conflicts.replacedAt) < maxTopics {
		s.conflicts.replacedAt[here.Name] = core.Now()
	}
	if !s.catchingUp || !s.conflicts.sentEarly[here.Name] {
		return nil
	}
	ours, err := retainedOn(s.broker, here)
	if err != nil || s.fromRemote(ours.Origin) {
		return nil
	}
	return ours
}

// confirmRetained is called when the remote has taken a retained message.
func (s *session) confirmRetained(m *outgoing, now time.Time) {
	c, topic := &s.conflicts, m.from.Name
	if here, _, err := s.in.translate(m.to); err == nil && !m.stale {
		s.table.setRetained(m.to.Name, retainedDigest(here, m.retainedBody))
	}
	if s.catchingUp && m.published.Time().Before(s.began) && len(c.sentEarly) < maxTopics {
		c.sentEarly[topic] = true
	}
	replacedAt := c.replacedAt[topic]
	replaced := replacedAt > m.published || replacedAt == m.published && m.origin != restoredOrigin
	if !replaced && !s.reverse.send(m.to, m.from) {
		return
	}
	current, err := retainedOn(s.broker, m.from)
	if err != nil {
		return
	}
	ours := len(current.Body) > 0 && !s.fromRemote(current.Origin)
	switch {
	case replaced && ours && current.Time >= replacedAt && current.Origin != restoredOrigin:
		// A newer one of ours is on its way.
	case replaced:
		s.restore(m.retained)
	case !ours && !bytes.Equal(current.Body, m.retained.Body) && len(c.resends) < maxTopics:
		delay := resendDelay
		if s.asCandidate().origin > s.origin() {
			delay *= 3
		}
		c.resends[topic] = resend{retainedDigest(m.from, current.Body), now.Add(delay)}
	}
}

// again returns a retained message like m, as if it were new.
func again(m *core.Message) *core.Message {
	c := m.Copy()
	c.Origin, c.Time, c.Retain, c.Guarantee = restoredOrigin, 0, true, core.AtLeastOnce
	return c
}

func (s *session) restore(ours *core.Message) {
	m := again(ours)
	s.local.publish(m, false, func(err error) []byte {
		s.reportConflict(m, err)
		return nil
	})
}

func (s *session) maintainConflicts(now time.Time, idle bool) {
	c := &s.conflicts
	if idle || len(c.replacedAt) >= maxTopics { // nothing, or too much, can conflict with these
		clear(c.replacedAt)
	}
	maps.DeleteFunc(c.resends, func(topic string, r resend) bool {
		if now.Before(r.due) {
			return false
		}
		current, err := retainedOn(s.broker, core.TopicAddress(topic))
		if err == nil && retainedDigest(current.To, current.Body) == r.digest {
			m := again(current)
			m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isVia)
			s.reportConflict(m, s.local.enqueue(m))
		}
		return true
	})
}

func (s *session) reportConflict(m *core.Message, err error) {
	if err != nil {
		s.report("cannot make both sides retain the same message", fmt.Errorf("publishing %.100q again: %w", m.To, err))
	}
}
