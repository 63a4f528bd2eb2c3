package registry

import (
	"iter"
	"strings"
	"sync/atomic"

	"bridge/core/internal/kind"
	"bridge/core/internal/listing"
	"bridge/core/internal/policy"
	"bridge/core/operator"
)

// A Queue is what a Survey reads of a Q.
type Queue[Q any] interface {
	*Q
	Name() string
	Stats() operator.QueueStats
	Policy() policy.Policy
	Owner() policy.Identity
}

// A Survey finds the named queues and the backlogs for operators. It copies only what is asked for, and holds no lock for long.
type Survey[Q any, P Queue[Q]] struct {
	Queues *Registry[Q]
	Rules  *atomic.Pointer[policy.Rules]
	KindOf func(*Q) kind.Kind
}

// Info returns a queue as it is now.
func (Survey[Q, P]) Info(q *Q) operator.QueueInfo {
	owner := P(q).Owner()
	return operator.QueueInfo{QueueStats: P(q).Stats(), Policy: P(q).Policy(), Owner: owner.Name, OwnerMethod: owner.Method}
}

func (Survey[Q, P]) name(q *Q) string { return P(q).Name() }

func (s Survey[Q, P]) seenBy(v operator.Viewer) func(name string) bool {
	if len(v.Actions) == 0 {
		return anyName
	}
	return s.Rules.Load().QueueFilter(v.User, v.Actions)
}

func anyName(string) bool { return true }

// from visits in order the queues that have a prefix, from one name on.
func (s Survey[Q, P]) from(name, prefix string, wanted func(name string) bool) iter.Seq[*Q] {
	within := func(q *Q) bool { return prefix == "" || strings.HasPrefix(s.name(q), prefix) }
	return listing.Select(s.Queues.Ascend(max(name, prefix)), within, func(q *Q) bool { return wanted(s.name(q)) })
}

// List implements operator.Queues.
func (s Survey[Q, P]) List(prefix string) (iter.Seq[operator.QueueInfo], error) {
	return func(yield func(operator.QueueInfo) bool) {
		for q := range s.from("", prefix, anyName) {
			if !yield(s.Info(q)) {
				return
			}
		}
	}, nil
}

// FindQueues implements operator.Queues.
func (s Survey[Q, P]) FindQueues(query operator.QueueQuery) (operator.Page[operator.QueueInfo], error) {
	sees := s.seenBy(query.Viewer)
	wanted := func(name string) bool { return query.Finds(name) && sees(name) }
	from := func(name string) iter.Seq[*Q] { return s.from(name, query.Prefix(), wanted) }
	return listing.Map(listing.Take(query.Cursor, from, s.name), s.Info), nil
}

// Summarize implements operator.Queues.
func (s Survey[Q, P]) Summarize(query operator.SummaryQuery) (operator.QueueSummary, error) {
	rules := s.Rules.Load()
	sum := operator.QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [operator.QueueGroups]listing.Top[*Q]
	for g := range groups {
		groups[g].Limit = query.Deepest[g]
	}
	for q := range s.from("", "", s.seenBy(query.Viewer)) {
		stats, k := P(q).Stats(), s.KindOf(q)
		sum.Add(&stats)
		if k == kind.Backlog && stats.Consumers == 0 {
			sum.Unconsumed[stats.Name[:strings.IndexByte(stats.Name, ':')+1]]++
		}
		depth, dead := stats.Depth(), k == kind.Named && (policy.IsDefaultDeadStore(stats.Name) || rules.IsDeadStore(stats.Name))
		for g, in := range [operator.QueueGroups]bool{
			operator.AllQueues:        true,
			operator.HoldingQueues:    stats.Held > 0,
			operator.PausedQueues:     stats.Paused && depth > 0,
			operator.NearlyFullQueues: depth > 0 && query.Deepest[operator.NearlyFullQueues] > 0 && stats.FillUnder(P(q).Policy()) >= operator.NearlyFullPercent,
			operator.DeadStores:       dead,
			operator.OtherReadyQueues: k == kind.Named && !dead && stats.Ready > 0,
		} {
			if in {
				groups[g].Add(q, depth)
			}
		}
	}
	for g := range groups {
		sum.Groups[g] = listing.Map(groups[g].Page(), s.Info)
	}
	return sum, nil
}
