package core

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"bridge/core/internal/kind"
	"bridge/core/internal/record"
	"bridge/core/internal/retained"
	"bridge/core/operator"
)

// This file has what an operator does to topics.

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
	logs := slices.DeleteFunc(slices.Collect(b.queues.All()), func(q *Queue) bool { return !q.kind.IsLog() })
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

func (o localOperator) CopyHistory(ctx context.Context, c operator.HistoryCopy) (copied int64, err error) {
	b := o.broker
	to := QueueAddress(c.Queue)
	selects, err := b.Selector(c.Selector)
	err = cmp.Or(err, CheckFilter(c.Filter), to.Check(),
		b.Authorize(c.User, ActionSubscribe, TopicAddress(c.Filter)), b.Authorize(c.User, ActionPublish, to))
	if err != nil {
		return 0, err
	}
	if err := b.topology.makeQueue(ctx, c.Queue); err != nil {
		return 0, err
	}
	copied, err = b.histories.Copy(ctx, c, selects, func(messages []*Message) error {
		tx := &Tx{mode: moving}
		for _, m := range messages {
			tx.Enqueue(c.Queue, m)
		}
		return b.Commit(ctx, tx)
	})
	return copied, errors.Join(err, b.operator.SyncAll(ctx))
}

func (o localOperator) Foresee(m *Message) ([]Address, error) {
	listed := func(q *Queue) string {
		if !q.kind.IsListed() {
			return ""
		}
		return q.name
	}
	return o.broker.routing.Foresee(m, listed, o.mayHaveQueue)
}

// mayHaveQueue reports why the broker could not make a named queue that it lacks.
func (o localOperator) mayHaveQueue(name string) error {
	b := o.broker
	if !b.IsHome(name) || b.Queue(name) != nil || b.unused.Len() > 0 {
		return nil
	}
	b.queues.RLock()
	defer b.queues.RUnlock()
	return b.checkQueueCountLocked(record.Queue{Kind: kind.Named, Name: name})
}
