package core

import (
	"slices"
	"sync"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
)

// An Audience is a set of consumers that get the messages of Tx.Broadcast, such as a room's occupants.
// They come from Client.Listen and send no acks, and the rules on slow consumers hold for them.
// The zero Audience is empty.
type Audience struct {
	mu      sync.Mutex // is held to replace members
	members atomic.Pointer[[]*Consumer]
}

// Add makes k a member.
func (a *Audience) Add(k *Consumer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members.Store(new(append(slices.Clip(a.list()), k)))
}

// Remove reverses Add.
func (a *Audience) Remove(k *Consumer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members.Store(new(slices.DeleteFunc(slices.Clone(a.list()), func(member *Consumer) bool { return member == k })))
}

func (a *Audience) list() []*Consumer {
	if members := a.members.Load(); members != nil {
		return *members
	}
	return nil
}

// Broadcast adds a message for an audience, and for a log unless that is nil. No
// subscriber or route of its topic gets it, but the topic's TTL and purge apply. No permission is checked.
func (tx *Tx) Broadcast(m *Message, to *Audience, log *Log) {
	s := send{message: m, audience: to}
	if log != nil {
		s.queue = log.queue
	}
	tx.sends = append(tx.sends, s)
	tx.size += int64(m.Size()) + message.Overhead
}

// rateCost returns what tx counts for against its user's rate. A broadcast is free beside a publish.
func (tx *Tx) rateCost() (n int) {
	for i := range tx.sends {
		if tx.sends[i].audience == nil {
			n++
		}
	}
	return max(n, min(len(tx.sends), 1))
}

func (p *plan) addBroadcast(s *send, later *deferredWork) {
	m := s.message
	pm := plannedMessage{message: m, targeted: true, entries: span{from: len(p.entries)}, targets: span{from: len(p.targets)}}
	pm.deadline = p.rules.TopicRule(m.To.Name).Deadline(m, later.time())
	if s.queue != nil {
		p.entries = append(p.entries, plannedEntry{queue: s.queue, deadline: pm.deadline, flags: entrylist.Flags(m.Guarantee)})
	}
	for _, k := range s.audience.list() {
		p.targets = append(p.targets, directTarget{consumer: k})
	}
	pm.entries.to, pm.targets.to = len(p.entries), len(p.targets)
	p.messages = append(p.messages, pm)
}
