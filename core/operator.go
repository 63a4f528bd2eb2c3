package core

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math"

	"bridge/core/internal/definition"
	"bridge/core/internal/kind"
	"bridge/core/internal/registry"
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
	*definition.Catalog
	registry.Survey[Queue, *Queue]
}

func newLocalOperator(b *Broker) localOperator {
	queues := registry.Survey[Queue, *Queue]{
		Queues: &b.queues, Rules: &b.rules, KindOf: func(q *Queue) kind.Kind { return q.kind }, StatsBytes: statsBytes,
	}
	return localOperator{b, &b.clients, &b.reports, &b.definitions, queues}
}

func (o localOperator) Describe(_ context.Context, name string) (operator.QueueInfo, error) {
	q, err := o.broker.existing(name)
	if err != nil {
		return operator.QueueInfo{}, err
	}
	info := o.Info(q)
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

func (o localOperator) Declare(ctx context.Context, on Address, r Rule) error {
	if err := o.broker.settings.Declare(on, r); err != nil {
		return err
	}
	return o.broker.Sync(ctx)
}

func (o localOperator) StoreUser(ctx context.Context, name string, stored []byte) error {
	if err := o.broker.settings.StoreUser(name, stored); err != nil {
		return err
	}
	return o.broker.Sync(ctx)
}

func (o localOperator) DeleteExchange(ctx context.Context, name string) error {
	b := o.broker
	if _, err := b.Exchange(name); err != nil {
		return err
	}
	_, err := b.topology.define(ctx, &definition.Request{Exchange: &Exchange{Name: name}, Remove: true})
	return err
}

var everyClient = operator.ClientQuery{Cursor: operator.Cursor[uint64]{Limit: math.MaxInt}}

func (o localOperator) Clients() []operator.ClientStatus { return o.FindClients(everyClient).Items }

func (o localOperator) SetPaused(ctx context.Context, name string, paused bool) error {
	q, err := o.broker.existing(name)
	if err != nil {
		return err
	}
	var deleted bool
	q.withLock(func(later *deferredWork) {
		deleted, q.paused = q.deleted, paused
		q.saveLocked()
		if paused {
			for _, k := range q.router.Consumers() {
				q.recallAllLocked(k, later)
			}
		}
		q.dispatchLocked(later)
	})
	if deleted {
		return o.SetPaused(ctx, name, paused) // there may be a new one
	}
	var unreached error
	if paused {
		unreached = o.broker.topology.recall(q)
	}
	return cmp.Or(o.broker.Sync(ctx), unreached)
}
