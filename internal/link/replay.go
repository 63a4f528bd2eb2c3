package link

import (
	"crypto/rand"
	"sync"
	"time"

	"bridge/core"
)

// A subscription makes the remote replay its retained messages. That is how a link
// learns what was retained at QoS 0 in an outage, for no broker keeps those for an
// absent client. This file tells such news from what has crossed before.

const (
	// maxRefresh is the most retained messages that the link asks for again. A replay
	// shares the remote's queue for the link with live messages, and Mosquitto's holds 1,000.
	maxRefresh = 500

	// replayTimeout is how long after its last sign a replay is taken to be over.
	replayTimeout = 10 * time.Second
)

// replays are the remote topics whose next retained message is likely to be a replay.
type replays struct {
	due   map[string]bool
	until time.Time
}

// expectReplay returns how many of the topics under filter have had a retained message cross.
func (s *session) expectReplay(filter core.Address, now time.Time) (topics int) {
	if filter.Queue || s.queueing && s.stored[filter] {
		return 0
	}
	if s.replays.due == nil {
		s.replays.due = map[string]bool{}
	}
	for topic := range s.table.under(keyRetained) {
		if core.MatchFilter(filter.Name, topic) {
			s.replays.due[topic] = true
			topics++
		}
	}
	s.replays.until = now.Add(s.AckTimeout)
	return topics
}

func (rs *replays) take(topic string) bool {
	if !rs.due[topic] {
		return false
	}
	delete(rs.due, topic)
	rs.extend(time.Now())
	return true
}

func (rs *replays) extend(now time.Time) { rs.until = now.Add(replayTimeout) }

func (rs *replays) expire(now time.Time) {
	if now.After(rs.until) {
		rs.due = nil
	}
}

// retainedDigest stands for a retained body under its local name. It is "" for one that clears its topic.
func retainedDigest(here core.Address, body []byte) string {
	if len(body) == 0 {
		return ""
	}
	return digest(here.String(), body)
}

// A retainedRecord notes in the table that a retained message has come in. That follows
// the message itself, for a crash in between must not leave us thinking that we have it.
type retainedRecord struct {
	table         *table // nil if the message is not retained
	topic, digest string

	mu          sync.Mutex // a message that waits ends on another goroutine
	placeholder string     // stands in the table while the message waits for room
	ended       bool
}

func (s *session) newRetainedRecord(m *core.Message, here core.Address) *retainedRecord {
	if !m.Retain || m.To.Queue {
		return &retainedRecord{}
	}
	return &retainedRecord{table: s.table, topic: m.To.Name, digest: retainedDigest(here, m.Body)}
}

// markIfWaiting follows the publish. If the message has to wait, no replay matches until it is here.
func (r *retainedRecord) markIfWaiting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.table != nil && !r.ended {
		r.placeholder = "waiting " + rand.Text()
		r.table.setRetained(r.topic, r.placeholder)
	}
}

func (r *retainedRecord) end(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	if err != nil {
		r.digest = ""
	}
	switch {
	case r.table == nil:
	case r.placeholder != "":
		r.table.swapRetained(r.topic, r.placeholder, r.digest) // unless there has been news since
	default:
		r.table.setRetained(r.topic, r.digest)
	}
}
