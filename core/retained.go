package core

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"
)

// retainedExpiryStep spaces the passes over all retained messages. A read skips an expired one meanwhile.
const retainedExpiryStep = 900 * time.Millisecond

// retained holds each topic's retained message.
type retained struct {
	broker *Broker

	mu      sync.RWMutex
	topics  tree[*retainedMessage]
	count   int64
	watches []*watch
	alarm   *time.Timer
	alarmAt Instant
}

type retainedMessage struct {
	topic string
	entry
}

// set retains m in a slot that clear has emptied. r.mu is held.
func (r *retained) set(m *Message, deadline Instant, inMemory bool) {
	en := entry{id: m.ID, deadline: deadline, size: m.cost, marks: marks(m.Guarantee) | markStored}
	if inMemory {
		en.msg = m
		r.broker.memory.hold(m)
	}
	r.put(m.To.Name, en)
}

func (r *retained) put(topic string, en entry) {
	r.topics.put(topic, &retainedMessage{topic, en})
	r.count++
	r.expireAt(en.deadline)
}

// clear empties a topic's slot. r.mu is held.
func (r *retained) clear(topic string, e *errands) {
	if old, ok := r.topics.get(topic); ok {
		r.topics.remove(topic)
		r.count--
		r.broker.forget(retainedHolder, &old.entry, e)
	}
}

// clearIf empties the slots under a filter, or all for "", that doomed picks.
func (r *retained) clearIf(filter string, doomed func(*retainedMessage) bool) int64 {
	var e errands
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.broker.finish(&e) // under the lock, or a slot's next message could reach the disk first
	var topics []string
	pick := func(m *retainedMessage) {
		if doomed(m) {
			topics = append(topics, m.topic)
		}
	}
	if filter == "" {
		r.topics.each(pick)
	} else {
		r.topics.topicsOf(filter, pick)
	}
	for _, topic := range topics {
		r.clear(topic, &e)
	}
	return int64(len(topics))
}

// expireAt sets the alarm, unless it is set for sooner. r.mu is held.
func (r *retained) expireAt(deadline Instant) {
	at := deadline.Add(retainedExpiryStep)
	if deadline == 0 || r.alarmAt != 0 && r.alarmAt <= at {
		return
	}
	if r.alarm != nil {
		r.alarm.Stop()
	}
	r.alarmAt, r.alarm = at, time.AfterFunc(time.Until(at.Time()), func() { r.broker.spawn(r.expire) })
}

func (r *retained) expire(context.Context) {
	r.mu.Lock()
	r.alarmAt = 0
	r.mu.Unlock()
	now := Now()
	r.clearIf("", func(m *retainedMessage) bool {
		if m.deadline.passed(now) {
			return true
		}
		r.expireAt(m.deadline)
		return false
	})
}

// matching returns the live retained messages under a filter, oldest first. r.mu is held.
func (r *retained) matching(filter string, allowed func(topic string) bool) []entry {
	var entries []entry
	now := Now()
	r.topics.topicsOf(filter, func(m *retainedMessage) {
		if !m.deadline.passed(now) && allowed(m.topic) {
			entries = append(entries, m.entry)
		}
	})
	slices.SortFunc(entries, byID)
	return entries
}

func byID(a, b entry) int { return cmp.Compare(a.id, b.id) }

// Retained returns the retained messages under a filter, oldest first.
// Like histories and logs, they are all in partition 0.
func (b *Broker) Retained(filter string) iter.Seq2[*Message, error] {
	b.retained.mu.RLock()
	defer b.retained.mu.RUnlock()
	return b.messages(b.retained.matching(filter, func(string) bool { return true }))
}
