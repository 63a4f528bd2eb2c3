package core

import (
	"iter"
	"math"
	"strings"

	"bridge/core/internal/kind"
	"bridge/core/internal/listing"
	"bridge/core/internal/policy"
	"bridge/core/operator"
)

// This file finds queues and clients for operators. It copies only what is asked for, and holds no lock for long.

func (b *Broker) seenBy(v operator.Viewer) func(*Queue) bool {
	if len(v.Actions) == 0 {
		return anyQueue
	}
	allows := b.rules.Load().QueueFilter(v.User, v.Actions)
	return func(q *Queue) bool { return allows(q.name) }
}

// queuesFrom visits in order the named queues and backlogs that have a prefix, from one name on.
func (b *Broker) queuesFrom(name, prefix string, wanted func(*Queue) bool) iter.Seq[*Queue] {
	within := func(q *Queue) bool { return strings.HasPrefix(q.name, prefix) }
	return listing.Select(b.queues.Ascend(max(name, prefix)), within, wanted)
}

func anyQueue(*Queue) bool { return true }

func (o localOperator) List(prefix string) (iter.Seq[operator.QueueInfo], error) {
	return func(yield func(operator.QueueInfo) bool) {
		for q := range o.broker.queuesFrom("", prefix, anyQueue) {
			if !yield(q.info()) {
				return
			}
		}
	}, nil
}

func (o localOperator) FindQueues(query operator.QueueQuery) (operator.Page[operator.QueueInfo], error) {
	sees := o.broker.seenBy(query.Viewer)
	wanted := func(q *Queue) bool { return query.Finds(q.name) && sees(q) }
	from := func(name string) iter.Seq[*Queue] { return o.broker.queuesFrom(name, query.Prefix(), wanted) }
	return listing.Map(listing.Take(query.Cursor, from, (*Queue).Name), (*Queue).info), nil
}

func (o localOperator) Summarize(query operator.SummaryQuery) (operator.QueueSummary, error) {
	rules := o.broker.rules.Load()
	sum := operator.QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [operator.QueueGroups]listing.Top[*Queue]
	for g := range groups {
		groups[g].Limit = query.Deepest[g]
	}
	for q := range o.broker.queuesFrom("", "", o.broker.seenBy(query.Viewer)) {
		s := q.Stats()
		sum.Add(&s)
		if q.kind == kind.Backlog && s.Consumers == 0 {
			sum.Unconsumed[q.name[:strings.IndexByte(q.name, ':')+1]]++
		}
		depth, dead := s.Depth(), q.kind == kind.Named && (policy.IsDefaultDeadStore(q.name) || rules.IsDeadStore(q.name))
		for g, in := range [operator.QueueGroups]bool{
			operator.AllQueues:        true,
			operator.HoldingQueues:    s.Held > 0,
			operator.PausedQueues:     s.Paused && depth > 0,
			operator.NearlyFullQueues: depth > 0 && query.Deepest[operator.NearlyFullQueues] > 0 && s.FillUnder(q.Policy()) >= operator.NearlyFullPercent,
			operator.DeadStores:       dead,
			operator.OtherReadyQueues: q.kind == kind.Named && !dead && s.Ready > 0,
		} {
			if in {
				groups[g].Add(q, depth)
			}
		}
	}
	for g := range groups {
		sum.Groups[g] = listing.Map(groups[g].Page(), (*Queue).info)
	}
	return sum, nil
}

var everyClient = operator.ClientQuery{Cursor: operator.Cursor[uint64]{Limit: math.MaxInt}}

func (o localOperator) Clients() []operator.ClientStatus { return o.FindClients(everyClient).Items }
