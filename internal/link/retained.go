package link

import (
	"maps"
	"slices"
	"time"

	"bridge/core"
)

const (
	longestCatchUp = 30 * time.Second
	surveyBytes    = 32 << 20 // of changes; the rest wait for the next survey
	probeBatch     = 100
	// A remote that has none left of this many retained messages has lost them rather than cleared them.
	implausibleClearing = 10
)

// retainedDigest stands for what a topic retains after m: "" if m clears it.
func retainedDigest(m *core.Message) string {
	if len(m.Body) == 0 {
		return ""
	}
	return messageDigest(m)
}

// catchUp makes up for what a resumed session lacks.
func (s *session) catchUp() {
	if !s.conn.resumed || len(s.in) == 0 || !s.awaitLull() {
		return
	}
	if s.renewsLater() {
		if s.renew(); !s.awaitLull() {
			return
		}
	}
	s.surveyRetained()
}

// surveyRetained fetches the changes to the remote's retained messages that the
// link has missed. An MQTT broker keeps nothing of QoS 0 for an absent client,
// and that is how most tools retain and clear.
//
// A remote that has lost our session is not surveyed: it may have lost its
// retained messages too, and that is no reason to clear ours.
func (s *session) surveyRetained() {
	filters := slices.DeleteFunc(s.in.sources(), func(a core.Address) bool { return a.Queue })
	if !s.conn.retains || len(filters) == 0 {
		return
	}
	if s.skipSurvey {
		s.skipSurvey = false
		return
	}
	known := maps.Collect(s.memory.under(keyRetained))
	changes, err := s.findChanges(filters, known)
	// A remote that allows each user one connection has just closed the session's.
	s.skipSurvey = s.ctx.Err() != nil
	if err != nil && !s.skipSurvey {
		s.log.Warn("cannot compare retained messages with the remote's", "error", explain(err))
	}
	if err == nil {
		for _, m := range changes {
			s.adopt(m, known[m.To.Name])
		}
		s.client.Flush()
	}
}

// awaitLull lets the remote hand over what it has kept for us, which is older than what it retains now.
func (s *session) awaitLull() bool {
	for deadline := time.Now().Add(longestCatchUp); time.Now().Before(deadline); {
		before := s.arrivals.Load()
		if !sleep(s.ctx, lull) {
			return false
		}
		if s.arrivals.Load() == before {
			break
		}
	}
	return true
}

// findChanges returns what the remote retains other than is known, and an empty message for what it no longer does.
func (s *session) findChanges(filters []core.Address, known map[string]string) ([]*core.Message, error) {
	missing, changes, size := maps.Clone(known), map[string]*core.Message{}, 0
	see := func(m *core.Message) bool {
		delete(missing, m.To.Name)
		if retainedDigest(m) != known[m.To.Name] && size < surveyBytes {
			changes[m.To.Name], size = m, size+m.Size()
		}
		return true
	}
	if err := s.peek(s.ctx, "retained", filters, see); err != nil {
		return nil, err
	}
	// A broker may drop part of a long replay, so each absence is checked by name.
	for names := range slices.Chunk(slices.Collect(maps.Keys(missing)), probeBatch) {
		var topics []core.Address
		for _, name := range names {
			if _, mapped := s.in.find(core.TopicAddress(name)); mapped {
				topics = append(topics, core.TopicAddress(name))
			}
		}
		if len(topics) > 0 {
			if err := s.peek(s.ctx, "retained", topics, see); err != nil {
				return nil, err
			}
		}
	}
	if len(missing) == len(known) && len(known) >= implausibleClearing {
		s.log.Warn("the remote has none of its retained messages left; ours stay", "topics", len(known))
		for name := range missing {
			s.memory.noteRetained(name, "")
		}
		clear(missing)
	}
	for name := range missing {
		changes[name] = &core.Message{To: core.TopicAddress(name), Retain: true}
	}
	return slices.Collect(maps.Values(changes)), nil
}

// adopt makes m retained here, unless its topic has changed on this side too, or the session has brought news of it.
func (s *session) adopt(m *core.Message, known string) {
	s.inbound.Lock()
	defer s.inbound.Unlock()
	there := m.To
	if s.parting || s.memory.get(keyRetained+there.Name) != known {
		return
	}
	note := s.memory.newNote(m)
	defer note.write()
	here, err := s.in.translate(there)
	if err != nil || here.Queue || s.twins.push(there, here) {
		return
	}
	ours := ""
	for local, err := range s.broker.Retained(here.Name) {
		if err != nil {
			return
		}
		ours = digest(there.Name, local.Body)
	}
	if _, goesOut := s.out.find(here); ours == retainedDigest(m) || goesOut && ours != known || s.stamp(m, there) != nil {
		return
	}
	m.Guarantee = core.AtLeastOnce
	s.publish(event{message: m}, here, note)
}

// A retainedNote records what the remote retains. It is written only after
// the message is here, for a crash in between must not leave us thinking that we have it.
type retainedNote struct {
	memory        *memory
	topic, digest string
	postponed     bool
}

func (m *memory) newNote(retained *core.Message) *retainedNote {
	return &retainedNote{memory: m, topic: retained.To.Name, digest: retainedDigest(retained)}
}

func (n *retainedNote) write() {
	if !n.postponed {
		n.memory.noteRetained(n.topic, n.digest)
	}
}

// postpone is for a message that has found no room. Until it has arrived, the topic has a digest that matches nothing. n may be nil.
func (n *retainedNote) postpone() (arrived func()) {
	if n == nil {
		return func() {}
	}
	meanwhile := "parked " + n.digest
	n.postponed = true
	n.memory.noteRetained(n.topic, meanwhile)
	return func() {
		if n.memory.get(keyRetained+n.topic) == meanwhile { // else there has been news since
			n.memory.noteRetained(n.topic, n.digest)
		}
	}
}
