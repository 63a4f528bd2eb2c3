package registry

import (
	"slices"
	"sync/atomic"
	"testing"

	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/operator"
)

type queue struct {
	kind  kind.Kind
	stats operator.QueueStats
}

func (q *queue) Stats() operator.QueueStats { return q.stats }
func (*queue) Policy() policy.Policy        { return policy.Policy{MaxMessages: 10} }
func (*queue) Owner() policy.Identity       { return policy.Identity{} }

func newSurvey(t *testing.T) Survey[queue, *queue] {
	s := Survey[queue, *queue]{Queues: new(Registry[queue]), Rules: new(atomic.Pointer[policy.Rules]), KindOf: func(q *queue) kind.Kind { return q.kind }}
	rules, err := policy.Compile(policy.Settings{}, new(policy.Declarations), policy.Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	s.Rules.Store(rules)
	for _, q := range []*queue{
		{kind.Named, operator.QueueStats{Name: "dead", Ready: 1}},
		{kind.Named, operator.QueueStats{Name: "jobs", Ready: 9}},
		{kind.Backlog, operator.QueueStats{Name: "mqtt:a", Ready: 2}},
		{kind.Backlog, operator.QueueStats{Name: "mqtt:b", Unacked: 3, Consumers: 1}},
		{kind.History, operator.QueueStats{Name: "mqtt:topic", Ready: 100}},
	} {
		s.Queues.AddLocked(q.kind, q.stats.Name, q)
	}
	return s
}

func names(p operator.Page[operator.QueueInfo]) (all []string) {
	for _, q := range p.Items {
		all = append(all, q.Name)
	}
	return all
}

func TestPageHasOnlyListedQueuesThatTheGlobFinds(t *testing.T) {
	page, _ := newSurvey(t).FindQueues(operator.QueueQuery{Cursor: operator.Cursor[string]{Limit: 1, Count: true}, Glob: "mqtt:*"})
	if !slices.Equal(names(page), []string{"mqtt:a"}) || !page.More || page.Total != 2 {
		t.Errorf("got %+v", page)
	}
}

func TestSummaryRanksEachGroup(t *testing.T) {
	var query operator.SummaryQuery
	for g := range query.Deepest {
		query.Deepest[g] = 2
	}
	sum, _ := newSurvey(t).Summarize(query)
	if sum.Ready != 12 || sum.Unacked != 3 || sum.Unconsumed["mqtt:"] != 1 {
		t.Errorf("the totals are %+v", sum)
	}
	for g, want := range map[operator.QueueGroup][]string{
		operator.AllQueues: {"jobs", "mqtt:b"}, operator.NearlyFullQueues: {"jobs"}, operator.DeadStores: {"dead"}, operator.PausedQueues: nil,
	} {
		if got := names(sum.Groups[g]); !slices.Equal(got, want) {
			t.Errorf("group %d has %q, want %q", g, got, want)
		}
	}
}
