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

// followRetained makes up for what a resumed session lacks, and then mends crossings.
func (s *session) followRetained() {
	if len(s.in) == 0 || !s.awaitLull() {
		return
	}
	if s.renewsLater() {
		if s.renew(); !s.awaitLull() {
			return
		}
	}
	if s.conn.resumed {
		s.surveyRetained()
	}
	if s.ctx.Err() == nil && s.conn.retains && len(s.out) > 0 {
		s.crossings.endHandOver()
		s.uncross()
	}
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
	v := newSurvey(maps.Collect(s.memory.under(keyRetained)))
	err := s.peek(s.ctx, "retained", filters, v.see)
	if err == nil {
		err = s.probe(v) // a broker may drop part of a long replay
	}
	// A remote that allows each user one connection has just closed the session's.
	s.skipSurvey = s.ctx.Err() != nil
	if err == nil && len(v.missing) == len(v.known) && len(v.known) >= implausibleClearing {
		s.log.Warn("the remote has none of its retained messages left; ours stay", "topics", len(v.known))
		for name := range v.missing {
			s.memory.noteRetained(name, "")
		}
		clear(v.missing)
	}
	s.conclude(v, err)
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

// A survey compares what the remote retains with what is known of it.
type survey struct {
	known, missing map[string]string // digests, by remote topic
	changes        map[string]*core.Message
	size           int
}

func newSurvey(known map[string]string) *survey {
	return &survey{known: known, missing: maps.Clone(known), changes: map[string]*core.Message{}}
}

func (v *survey) see(m *core.Message) (goOn bool) {
	delete(v.missing, m.To.Name)
	if retainedDigest(m) != v.known[m.To.Name] && v.size < surveyBytes {
		v.changes[m.To.Name], v.size = m, v.size+m.Size()
	}
	return true
}

// probe asks by name for each topic that v has not seen.
func (s *session) probe(v *survey) error {
	for names := range slices.Chunk(slices.Collect(maps.Keys(v.missing)), probeBatch) {
		var topics []core.Address
		for _, name := range names {
			if _, mapped := s.in.find(core.TopicAddress(name)); mapped {
				topics = append(topics, core.TopicAddress(name))
			}
		}
		if len(topics) > 0 {
			if err := s.peek(s.ctx, "retained", topics, v.see); err != nil {
				return err
			}
		}
	}
	return nil
}

// conclude adopts what v has found and clears what it has not, unless it ended with an error.
func (s *session) conclude(v *survey, err error) {
	if err != nil {
		if s.ctx.Err() == nil {
			s.log.Warn("cannot compare retained messages with the remote's", "error", explain(err))
		}
		return
	}
	for name := range v.missing {
		v.changes[name] = &core.Message{To: core.TopicAddress(name), Retain: true}
	}
	for name, m := range v.changes {
		s.adopt(m, v.known[name])
	}
	s.client.Flush()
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
	_, goesOut := s.out.find(here)
	if ours == retainedDigest(m) || goesOut && ours != known {
		return
	}
	if s.stamp(m, there) != nil && !goesOut { // after a crossing it is our own message that we need back
		return
	}
	m.Guarantee = core.AtLeastOnce
	s.publish(event{message: m}, here, note)
}
