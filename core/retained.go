package core

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
)

const (
	// retainedExpiryStep spaces the passes over all retained messages. A read skips an expired one meanwhile.
	retainedExpiryStep = 900 * time.Millisecond

	// A filter with more than narrowMatches is not looked up in the tree for each page, but
	// tried on all retained messages in order, at most scanStep of them under one hold of the lock.
	narrowMatches = 4 * loadEntries
	scanStep      = 64 * 1024
)

// retained knows each topic's retained message. Their bodies are only in the store.
type retained struct {
	broker *Broker

	mu      sync.RWMutex
	topics  topictree.Tree[*retainedMessage]
	byID    []*retainedMessage // oldest first; at most half of them are cleared
	count   int64
	watches []*liveTopics
	timer   *time.Timer
	timerAt Instant
}

type retainedMessage struct {
	topic string // empty once it is cleared
	entrylist.Entry
}

// setLocked retains m in a slot that clear has emptied.
func (r *retained) setLocked(m *Message, deadline Instant) {
	r.putLocked(m.To.Name, entrylist.Entry{ID: m.ID, Deadline: deadline, Size: message.SealedSize(m), Flags: entrylist.Flags(m.Guarantee) | entrylist.Stored})
}

// putLocked takes an entry with a higher id than all before it.
func (r *retained) putLocked(topic string, en entrylist.Entry) {
	m := &retainedMessage{topic, en}
	r.topics.Put(topic, m)
	r.byID = append(r.byID, m)
	r.count++
	r.expireAtLocked(en.Deadline)
}

// clearLocked empties a topic's slot.
func (r *retained) clearLocked(topic string, later *deferredWork) {
	old, ok := r.topics.Get(topic)
	if !ok {
		return
	}
	r.topics.Remove(topic)
	r.count--
	r.broker.forget(retainedHolder, &old.Entry, later)
	old.topic = ""
	if int64(len(r.byID)) > 2*r.count+loadEntries {
		r.byID = slices.Clone(slices.DeleteFunc(r.byID, func(m *retainedMessage) bool { return m.topic == "" }))
	}
}

// clearIf empties the slots under a filter, or all for "", that doomed picks.
func (r *retained) clearIf(filter string, doomed func(*retainedMessage) bool) int64 {
	var later deferredWork
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.broker.finish(&later) // under the lock, or a slot's next message could reach the disk first
	var topics []string
	pick := func(m *retainedMessage) {
		if doomed(m) {
			topics = append(topics, m.topic)
		}
	}
	if filter == "" {
		r.topics.Each(pick)
	} else {
		r.topics.TopicsOf(filter, pick)
	}
	for _, topic := range topics {
		r.clearLocked(topic, &later)
	}
	return int64(len(topics))
}

// expireAtLocked sets the timer, unless it is set for sooner.
func (r *retained) expireAtLocked(deadline Instant) {
	at := deadline.Add(retainedExpiryStep)
	if deadline == 0 || r.timerAt != 0 && r.timerAt <= at {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timerAt, r.timer = at, time.AfterFunc(time.Until(at.Time()), func() { r.broker.spawn(r.expire) })
}

func (r *retained) expire(context.Context) {
	r.mu.Lock()
	r.timerAt = 0
	r.mu.Unlock()
	now := Now()
	r.clearIf("", func(m *retainedMessage) bool {
		if m.Deadline.Passed(now) {
			return true
		}
		r.expireAtLocked(m.Deadline)
		return false
	})
}

// anyLocked reports whether filter matches a retained message.
func (r *retained) anyLocked(filter string) bool {
	return !r.topics.TopicsWhile(filter, func(*retainedMessage) bool { return false })
}

// nextLocked returns the cursor's next page, which may be empty, of the topics that allowed accepts.
func (r *retained) nextLocked(c *replayCursor, allowed func(topic string) bool) (page []entrylist.Entry) {
	c.UpTo = cmp.Or(c.UpTo, r.broker.ids.Load())
	candidates := r.byID
	if !c.Wide {
		var matches []*retainedMessage
		c.Wide = !r.topics.TopicsWhile(c.Filter, func(m *retainedMessage) bool {
			matches = append(matches, m)
			return len(matches) <= narrowMatches
		})
		if !c.Wide {
			slices.SortFunc(matches, func(a, b *retainedMessage) int { return entrylist.ByID(a.Entry, b.Entry) })
			candidates = matches
		}
	}
	first, _ := slices.BinarySearchFunc(candidates, c.After+1, func(m *retainedMessage, id uint64) int { return cmp.Compare(m.ID, id) })
	now := Now()
	for i, m := range candidates[first:] {
		if m.ID > c.UpTo {
			break
		}
		if len(page) == loadEntries || i == scanStep {
			return page
		}
		c.After = m.ID
		if m.topic != "" && !m.Deadline.Passed(now) && MatchFilter(c.Filter, m.topic) && allowed(m.topic) {
			page = append(page, m.Entry)
		}
	}
	c.Done = true
	return page
}

func (r *retained) page(c *replayCursor, allowed func(topic string) bool) []entrylist.Entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nextLocked(c, allowed)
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
