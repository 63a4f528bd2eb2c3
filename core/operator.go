package core

import (
	"context"
	"iter"
	"maps"
	"math"

	"bridge/core/internal/report"
	"bridge/core/internal/roster"
	"bridge/core/operator"
)

// Operator returns the broker's API for operators.
func (b *Broker) Operator() operator.Operator { return b.operator }

// A localOperator is the Operator of one broker's own queues and clients.
// Its methods are the leaves' that it embeds, and those here and beside what they act on.
type localOperator struct {
	broker *Broker
	*roster.Roster
	*report.Reports
}

func newLocalOperator(b *Broker) localOperator { return localOperator{b, &b.clients, &b.reports} }

func (q *Queue) info() operator.QueueInfo {
	owner := q.Owner()
	return operator.QueueInfo{QueueStats: q.Stats(), Policy: q.Policy(), Owner: owner.Name, OwnerMethod: owner.Method}
}

func (o localOperator) Describe(_ context.Context, name string) (operator.QueueInfo, error) {
	q, err := o.broker.existing(name)
	if err != nil {
		return operator.QueueInfo{}, err
	}
	info := q.info()
	info.Subscriptions, info.Table = q.Subscriptions(), maps.Collect(q.table.All())
	info.LastID = q.lastID()
	return info, nil
}

func (o localOperator) Browse(ctx context.Context, name string, after uint64) iter.Seq2[*Message, error] {
	return messagesOf(o.Inspect(ctx, name, after))
}

func (o localOperator) Inspect(_ context.Context, name string, after uint64) iter.Seq2[operator.QueuedMessage, error] {
	q, err := o.broker.existing(name)
	if err != nil {
		return func(yield func(operator.QueuedMessage, error) bool) { yield(operator.QueuedMessage{}, err) }
	}
	return q.inspect(after)
}

func (o localOperator) Delete(ctx context.Context, name string) error {
	_, err := o.DeleteAtMost(ctx, name, math.MaxInt64)
	return err
}

func (o localOperator) DeleteAtMost(ctx context.Context, name string, most int64) (held int64, err error) {
	q, err := o.broker.existing(name)
	if err != nil {
		return 0, err
	}
	q.deleteIf(func() bool {
		held = q.usage.Count
		return held <= most
	})
	return held, o.broker.Sync(ctx)
}

func (o localOperator) Stats() operator.Stats { return o.broker.localStats() }

func (o localOperator) SyncAll(ctx context.Context) error { return o.broker.Sync(ctx) }

func (o localOperator) LastID() uint64 { return o.broker.ids.Last() }

func (o localOperator) IsDeadStore(queue string) bool {
	return o.broker.rules.Load().IsDeadStore(queue)
}

func (o localOperator) AskObservers(question []byte) ([][]byte, error) {
	answer, err := o.broker.reports.AskObserver(question)
	return [][]byte{answer}, err
}
