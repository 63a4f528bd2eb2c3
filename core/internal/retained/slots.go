package retained

import (
	"context"
	"sync"
	"time"

	"bridge/core/internal/alarm"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/replay"
)

// Holder stands in journal.Hold.Queue for the retained messages. No queue's id is that low.
const Holder = 1

// expiryStep spaces the passes over all retained messages. A read skips an expired one meanwhile.
const expiryStep = 900 * time.Millisecond

// Slots hold each topic's retained message, until that is cleared or expires. A method whose name ends in Locked needs the lock.
type Slots struct {
	Store *journal.Journal
	Spawn func(func(context.Context)) // runs the passes that expire messages

	sync.RWMutex
	index   Index
	watches map[*replay.Replay]struct{}
	alarm   alarm.Alarm
}

// Len returns the number of topics that retain a message.
func (s *Slots) Len() int64 {
	s.RLock()
	defer s.RUnlock()
	return s.index.Len()
}

// AnyLocked reports whether a filter matches a retained message.
func (s *Slots) AnyLocked(filter string) bool { return s.index.Any(filter) }

// Topics returns those under a filter that retain a message.
func (s *Slots) Topics(filter string) (topics []string) {
	s.RLock()
	defer s.RUnlock()
	s.index.Each(filter, func(m *Message) { topics = append(topics, m.Topic) })
	return topics
}

// Page is Index.Next.
func (s *Slots) Page(c *replay.Cursor, allowed func(topic string) bool) []entrylist.Entry {
	s.RLock()
	defer s.RUnlock()
	return s.index.Next(c, allowed)
}

// PutLocked fills an empty slot with a stored entry, whose id is higher than all before it.
func (s *Slots) PutLocked(topic string, en entrylist.Entry) {
	s.index.Put(topic, en)
	s.expireAtLocked(en.Deadline)
}

// ClearLocked empties a topic's slot, and appends the release of its message for the caller to write.
func (s *Slots) ClearLocked(topic string, changes []journal.Change) []journal.Change {
	if old := s.index.Remove(topic); old != nil {
		return append(changes, journal.Change{ID: old.ID, Hold: journal.Hold{Queue: Holder}, Release: true})
	}
	return changes
}

// ClearIf empties the slots under a filter, or all for "", that doomed picks. It returns their number.
func (s *Slots) ClearIf(filter string, doomed func(*Message) bool) int {
	s.Lock()
	defer s.Unlock()
	var topics []string
	s.index.Each(filter, func(m *Message) {
		if doomed(m) {
			topics = append(topics, m.Topic)
		}
	})
	var changes []journal.Change
	for _, topic := range topics {
		changes = s.ClearLocked(topic, changes)
	}
	if len(changes) > 0 {
		s.Store.Write(changes) // under the lock, or a slot's next message could reach the disk first
	}
	return len(topics)
}

func (s *Slots) expireAtLocked(deadline message.Instant) {
	if deadline != 0 && s.alarm.Advance(deadline.Add(expiryStep)) {
		s.alarm.Arm(func() { s.Spawn(s.expire) })
	}
}

func (s *Slots) expire(context.Context) {
	s.Lock()
	s.alarm.Stop()
	s.Unlock()
	now := message.Now()
	s.ClearIf("", func(m *Message) bool {
		if m.Deadline.Passed(now) {
			return true
		}
		s.expireAtLocked(m.Deadline)
		return false
	})
}

// WatchLocked has TouchLocked fill in a replay's Superseded, until EndWatch.
func (s *Slots) WatchLocked(r *replay.Replay) {
	if s.watches == nil {
		s.watches = make(map[*replay.Replay]struct{})
	}
	s.watches[r], r.Superseded = struct{}{}, make(map[string]bool)
}

// TouchLocked tells the watches of a retained message that has come live.
func (s *Slots) TouchLocked(topic string) {
	for r := range s.watches {
		r.Superseded[topic] = true
	}
}

// EndWatch reverses WatchLocked.
func (s *Slots) EndWatch(r *replay.Replay) {
	s.Lock()
	defer s.Unlock()
	delete(s.watches, r)
}
