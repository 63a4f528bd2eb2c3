package core

import (
	"cmp"
	"context"
	"iter"
	"math"
	"sync"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/retained"
)

// retainedExpiryStep spaces the passes over all retained messages. A read skips an expired one meanwhile.
const retainedExpiryStep = 900 * time.Millisecond

// retainedSlots holds each topic's retained message, until that is cleared or expires.
type retainedSlots struct {
	broker *Broker

	mu      sync.RWMutex
	index   retained.Index
	watches []*liveTopics
	timer   *time.Timer
	timerAt Instant
}

// setLocked retains m in a slot that clear has emptied.
func (r *retainedSlots) setLocked(m *Message, deadline Instant) {
	r.putLocked(m.To.Name, entrylist.Entry{ID: m.ID, Deadline: deadline, Size: message.SealedSize(m), Flags: entrylist.Flags(m.Guarantee) | entrylist.Stored})
}

// putLocked takes an entry with a higher id than all before it.
func (r *retainedSlots) putLocked(topic string, en entrylist.Entry) {
	r.index.Put(topic, en)
	r.expireAtLocked(en.Deadline)
}

// clearLocked empties a topic's slot.
func (r *retainedSlots) clearLocked(topic string, later *deferredWork) {
	if old := r.index.Remove(topic); old != nil {
		r.broker.forget(retainedHolder, old, later)
	}
}

// clearIf empties the slots under a filter, or all for "", that doomed picks.
func (r *retainedSlots) clearIf(filter string, doomed func(*retained.Message) bool) int64 {
	var later deferredWork
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.broker.finish(&later) // under the lock, or a slot's next message could reach the disk first
	var topics []string
	r.index.Each(filter, func(m *retained.Message) {
		if doomed(m) {
			topics = append(topics, m.Topic)
		}
	})
	for _, topic := range topics {
		r.clearLocked(topic, &later)
	}
	return int64(len(topics))
}

// expireAtLocked sets the timer, unless it is set for sooner.
func (r *retainedSlots) expireAtLocked(deadline Instant) {
	at := deadline.Add(retainedExpiryStep)
	if deadline == 0 || r.timerAt != 0 && r.timerAt <= at {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timerAt, r.timer = at, time.AfterFunc(time.Until(at.Time()), func() { r.broker.spawn(r.expire) })
}

func (r *retainedSlots) expire(context.Context) {
	r.mu.Lock()
	r.timerAt = 0
	r.mu.Unlock()
	now := Now()
	r.clearIf("", func(m *retained.Message) bool {
		if m.Deadline.Passed(now) {
			return true
		}
		r.expireAtLocked(m.Deadline)
		return false
	})
}

// page returns the cursor's next page, which may be empty, of the topics that allowed accepts.
func (r *retainedSlots) page(c *replayCursor, allowed func(topic string) bool) []entrylist.Entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	at := retained.Cursor{Filter: c.Filter, After: c.After, UpTo: cmp.Or(c.UpTo, r.broker.ids.Load()), Wide: c.Wide}
	page := r.index.Next(&at, allowed)
	c.After, c.UpTo, c.Wide, c.Done = at.After, at.UpTo, at.Wide, at.Done
	return page
}

// Retained returns the retained messages under a filter, oldest first. It loads them only as they
// are asked for, and goes on to those that are published meanwhile, since they may replace one
// that it has not reached. Like histories and logs, they are all in partition 0.
func (b *Broker) Retained(filter string) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for c := (replayCursor{Filter: filter, UpTo: math.MaxUint64}); !c.Done; {
			for m, err := range b.messages(b.retained.page(&c, func(string) bool { return true })) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}
