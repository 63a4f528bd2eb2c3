package core

import (
	"context"
	"slices"
	"strings"

	"bridge/core/internal/history"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/retained"
	"bridge/core/internal/subqueue"
)

// A History reads the topics' retained messages and histories. Package history documents its methods.
type History = history.View

// History returns the broker's.
func (b *Broker) History() History { return &b.histories }

// history returns the queue that keeps a topic's history, and makes it on first use.
func (b *Broker) history(topic string) (*Queue, error) {
	q, _, err := b.open(record.Queue{Kind: kind.History, Name: topic}, true)
	return q, err
}

// removeKeyLocked takes the message with that key out of a history.
func (q *Queue) removeKeyLocked(key string, later *deferredWork) {
	if id, ok := q.idOfKeyLocked(key); ok {
		q.purgeOneLocked(id, later)
	}
}

// Replaced returns the message in a topic's history that a new one with that Key would replace, or ErrNotFound.
func (b *Broker) Replaced(topic, key string) (*Message, error) {
	q := b.queues.Get(kind.History, topic)
	if q == nil {
		return nil, ErrNotFound
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if id, ok := q.idOfKeyLocked(key); ok {
		if _, en, kept := q.waiting.Find(id); kept {
			return b.disk.Loader.One(en)
		}
	}
	return nil, ErrNotFound
}

// idOfKeyLocked may return the id of a message that has left the history.
func (q *Queue) idOfKeyLocked(key string) (id uint64, ok bool) {
	if q.keys == nil || int64(len(q.keys)) > 2*q.waiting.Ready() {
		q.keys = make(map[string]uint64)
		for en, err := range q.broker.disk.Loader.Each(q.waiting.Above(0, int(q.waiting.Ready()))) {
			if err == nil && en.Message.Key != "" {
				q.keys[strings.Clone(en.Message.Key)] = en.ID
			}
		}
	}
	id, ok = q.keys[key]
	return id, ok
}

// Retract removes a message from its topic's history and retained slot, syncs
// that, and reports whether it was in either.
func (b *Broker) Retract(ctx context.Context, topic string, id uint64) (bool, error) {
	if err := TopicAddress(topic).Check(); err != nil {
		return false, err
	}
	found := b.retained.ClearIf(topic, func(m *retained.Message) bool { return m.ID == id }) > 0
	for _, q := range b.queues.Histories(topic) {
		q.withLock(func(later *deferredWork) { found = q.purgeOneLocked(id, later) || found })
		q.deleteIfSpent()
	}
	return found, b.Sync(ctx)
}

// TopicsHere is Operator.Topics for this broker alone, so it never waits.
func (b *Broker) TopicsHere(filter string) []string {
	topics := b.routing.RecentTopics(filter)
	topics = append(topics, b.rules.Load().NamedTopics(func(r *Rule) bool { return policy.Or(r.History, 0) > 0 && MatchFilter(filter, r.Match) })...)
	for _, q := range b.queues.Histories(filter) {
		topics = append(topics, q.name)
	}
	topics = append(topics, b.retained.Topics(filter)...)
	topics = slices.DeleteFunc(topics, func(topic string) bool { return TopicAddress(topic).IsTemporary() })
	slices.Sort(topics)
	return slices.Compact(topics)
}

func (b *Broker) historiesUnder(filter string) (all []history.History) {
	for _, q := range b.queues.Histories(filter) {
		all = append(all, historyQueue{q})
	}
	return all
}

// A historyQueue is a Queue as a history.History.
type historyQueue struct{ *Queue }

func (q historyQueue) Lock()                                 { q.mu.Lock() }
func (q historyQueue) Unlock()                               { q.mu.Unlock() }
func (q historyQueue) Topic() string                         { return q.name }
func (q historyQueue) EntriesLocked() *subqueue.Set          { return &q.waiting }
func (q historyQueue) DisplacedLocked() history.Displacement { return q.displaced }

func (q historyQueue) ProtectLocked() {
	q.readers++
	q.policy = q.currentPolicyLocked()
}

func (q historyQueue) Unprotect() {
	q.withLock(func(later *deferredWork) {
		q.readers--
		q.policy = q.currentPolicyLocked()
		q.trimLocked(nil, later)
	})
}

// noteDisplacedLocked stores only the first displacement, since restoreDisplaced needs no more.
func (q *Queue) noteDisplacedLocked(id uint64) {
	first := q.displaced.ID == 0
	q.displaced = history.Displacement{ID: id, At: q.broker.ids.Last()}
	if first {
		q.saveLocked()
	}
}

// restoreDisplaced assumes the worst of a recovered history that has been full: that its
// newest message displaced the one just before its oldest. Nothing else runs meanwhile.
func (q *Queue) restoreDisplaced() {
	if q.displaced.ID == 0 {
		return
	}
	if oldest, ok := new(subqueue.Walk).Next(&q.waiting, nil); ok {
		q.displaced = history.Displacement{ID: oldest.ID - 1, At: q.lastID()}
	}
}
