package core

import (
	"context"
	"slices"
	"strings"

	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/retained"
	"bridge/core/operator"
)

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

func (o localOperator) ClearTopics(ctx context.Context, filter string, allowed func(topic string) bool, scope operator.Scope) (int64, error) {
	b := o.broker
	if err := CheckFilter(filter); err != nil {
		return 0, err
	}
	if !scope.DryRun {
		b.silence.ForgetIf(func(topic string) bool { return MatchFilter(filter, topic) && allowed(topic) })
		defer b.topicPurges.Add(1)
	}
	cleared := make(map[uint64]bool) // one message can be in all three
	clears := func(topic string, id uint64) bool {
		if id <= scope.UpTo && int64(len(cleared)) < scope.Limit && MatchFilter(filter, topic) && allowed(topic) {
			cleared[id] = true
		}
		return cleared[id] && !scope.DryRun
	}
	b.retained.ClearIf(filter, func(m *retained.Message) bool { return clears(m.Topic, m.ID) })
	logs := slices.DeleteFunc(b.queues.All(), func(q *Queue) bool { return !q.kind.IsLog() })
	for _, q := range append(logs, b.queues.Histories(filter)...) {
		_, err := q.remove(ctx, operator.Unbounded(), 0, func(m *Message) bool { return !m.To.Queue && clears(m.To.Name, m.ID) })
		if err != nil {
			return int64(len(cleared)), err
		}
		q.deleteIfSpent()
	}
	return int64(len(cleared)), b.Sync(ctx)
}

func (o localOperator) Topics(filter string) []string { return o.broker.TopicsHere(filter) }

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
