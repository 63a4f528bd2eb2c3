package link

import (
	"sync"

	"bridge/core"
)

// crossings finds the topics on which a retained message of ours and one of the
// remote's may have passed each other, which leaves each side with the other's.
// Only the remote can say which it took last. Topics go by their remote names.
type crossings struct {
	mu    sync.Mutex
	heard map[string]hearing
	// sent is nil except while the remote hands over what it has kept for us, which may be older than what we send meanwhile.
	sent map[string]bool
}

// A hearing is a retained message that has come in and may have replaced one of ours.
type hearing struct {
	ahead   int64 // the backlog had taken this many messages by then
	crossed bool
}

// beginHandOver is for a new connection to a remote that may have kept messages for us.
func (c *crossings) beginHandOver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent == nil { // else the last one was cut short
		c.sent = map[string]bool{}
	}
}

func (c *crossings) endHandOver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sent = nil
}

// hear records that the remote's message has become the retained one here.
func (c *crossings) hear(topic string, backlog *core.Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.heard == nil {
		c.heard = map[string]hearing{}
	}
	earlier, known := c.heard[topic]
	now := backlog.Stats()
	h := hearing{ahead: now.Enqueued, crossed: earlier.crossed || c.sent[topic]}
	if (h.crossed || !h.passed(now)) && (known || len(c.heard) < mostRetained) {
		c.heard[topic] = h
	}
}

// confirm records that the remote has taken our message, and reports whether one of the remote's has replaced it here.
func (c *crossings) confirm(topic string, backlog *core.Queue) (replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent != nil && len(c.sent) < mostRetained {
		c.sent[topic] = true
	}
	h, heard := c.heard[topic]
	if !heard || h.passed(backlog.Stats()) {
		delete(c.heard, topic)
		return false
	}
	h.crossed = true
	c.heard[topic] = h
	return true
}

// due forgets the hearings that nothing in the backlog can cross any more, and returns those that were crossed.
func (c *crossings) due(backlog *core.Queue) (topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := backlog.Stats()
	for topic, h := range c.heard {
		if !h.passed(now) {
			continue
		}
		if delete(c.heard, topic); h.crossed {
			topics = append(topics, topic)
		}
	}
	return topics
}

// passed reports whether all that waited at the hearing has left. A backlog that was deleted since counts anew.
func (h hearing) passed(now core.QueueStats) bool { return departed(now) >= min(h.ahead, now.Enqueued) }

// uncross adopts what the remote retains on each topic that was crossed, until the session ends.
func (s *session) uncross() {
	for sleep(s.ctx, lull) {
		known := map[string]string{}
		for _, topic := range s.crossings.due(s.backlog) {
			known[topic] = s.memory.get(keyRetained + topic)
		}
		v := newSurvey(known)
		s.conclude(v, s.probe(v))
	}
}
