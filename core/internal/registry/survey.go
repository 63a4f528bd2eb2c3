package registry

import (
	"iter"
	"strings"
	"sync/atomic"

	"bridge/core/internal/kind"
	"bridge/core/internal/listing"
	"bridge/core/internal/policy"
	"bridge/core/operator"
	"bridge/internal/prefetch"
)

// A Queue is what a Survey reads of a Q.
type Queue[Q any] interface {
	*Q
	Stats() operator.QueueStats
	Policy() policy.Policy
	Owner() policy.Identity
}

// A Survey finds the named queues and the backlogs for operators. It copies only what is asked for, and holds no lock for long.
type Survey[Q any, P Queue[Q]] struct {
	Queues *Registry[Q]
	Rules  *atomic.Pointer[policy.Rules]
	KindOf func(*Q) kind.Kind

	// StatsBytes is how much of the start of a Q its Stats and KindOf read.
	StatsBytes uintptr
}

// Info returns a queue as it is now.
func (Survey[Q, P]) Info(q *Q) operator.QueueInfo {
	owner := P(q).Owner()
	return operator.QueueInfo{QueueStats: P(q).Stats(), Policy: P(q).Policy(), Owner: owner.Name, OwnerMethod: owner.Method}
}

// seenBy returns nil for a viewer who sees all.
func (s Survey[Q, P]) seenBy(v operator.Viewer) func(name string) bool {
	if len(v.Actions) == 0 {
		return nil
	}
	return s.Rules.Load().QueueFilter(v.User, v.Actions)
}

// from visits in order the queues that have a prefix, from one name on. A nil wanted takes all.
func (s Survey[Q, P]) from(name, prefix string, wanted func(name string) bool, readsStats bool) iter.Seq[listing.Entry[string, *Q]] {
	type entry = listing.Entry[string, *Q]
	warm := func(e entry) {
		if readsStats {
			prefetch.Head(e.Value, s.StatsBytes)
		}
		if readsStats || wanted != nil {
			prefetch.Text(e.Key)
		}
	}
	within := func(e entry) bool { return strings.HasPrefix(e.Key, prefix) }
	return listing.Select(s.Queues.ascend(max(name, prefix)), warm, within, func(e entry) bool { return wanted == nil || wanted(e.Key) })
}

// List implements operator.Queues.
func (s Survey[Q, P]) List(prefix string) (iter.Seq[operator.QueueInfo], error) {
	return func(yield func(operator.QueueInfo) bool) {
		for e := range s.from("", prefix, nil, true) {
			if !yield(s.Info(e.Value)) {
				return
			}
		}
	}, nil
}

// FindQueues implements operator.Queues.
func (s Survey[Q, P]) FindQueues(query operator.QueueQuery) (operator.Page[operator.QueueInfo], error) {
	type entry = listing.Entry[string, *Q]
	wanted := s.seenBy(query.Viewer)
	if sees := wanted; query.Glob != "" || query.Search != "" {
		wanted = func(name string) bool { return query.Finds(name) && (sees == nil || sees(name)) }
	}
	from := func(name string) iter.Seq[entry] { return s.from(name, query.Prefix(), wanted, false) }
	page := listing.Take(query.Cursor, from, func(e entry) string { return e.Key })
	return listing.Map(page, func(e entry) operator.QueueInfo { return s.Info(e.Value) }), nil
}

// Summarize implements operator.Queues.
func (s Survey[Q, P]) Summarize(query operator.SummaryQuery) (operator.QueueSummary, error) {
	rules := s.Rules.Load()
	sum := operator.QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [operator.QueueGroups]listing.Top[*Q]
	for g := range groups {
		groups[g].Limit = query.Deepest[g]
	}
	for e := range s.from("", "", s.seenBy(query.Viewer), true) {
		q := e.Value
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
