package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"bridge/core"
	"bridge/core/operator"
)

func namesOf(p operator.Page[operator.QueueInfo]) string {
	var names []string
	for _, q := range p.Items {
		names = append(names, q.Name)
	}
	return strings.Join(names, " ")
}

func TestPagesOfQueuesComeInOrderFromAllPartitions(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		for _, name := range []string{"e", "Ba", "ab", "d", "ac", "aa", "dead", "secret"} {
			c.publish(0, core.QueueAddress(name), "job")
		}
		for _, r := range c.rigs {
			r.settings.Permissions = denying{"queue:secret"}
			r.must(r.Configure(r.settings))
		}
		ann := operator.Viewer{User: core.Identity{Name: "ann"}, Actions: []core.Action{core.ActionBrowse}}
		for want, query := range map[string]operator.QueueQuery{
			"Ba aa ab true 8":    {},
			"ac d dead true 8":   {Cursor: operator.Cursor[string]{After: "ab"}},
			"dead e false 7":     {Cursor: operator.Cursor[string]{After: "d"}, Viewer: ann},
			"aa ab ac false 3":   {Glob: "a?"},
			"d dead false 2":     {Glob: "*d"},
			"Ba ab false 2":      {Search: operator.NewSearch("B")},
			"ab ac dead false 5": {Cursor: operator.Cursor[string]{After: "aa"}, Search: operator.NewSearch("a")},
			" false 0":           {Glob: "z*"},
		} {
			query.Limit, query.Count = 3, true
			page, err := c.rigs[1].FindQueues(query)
			c.rigs[1].must(err)
			equal(t, "the page", fmt.Sprint(namesOf(page), " ", page.More, " ", page.Total), want)
		}
	})
}

func TestSummaryRanksTheQueuesOfAllPartitions(t *testing.T) {
	rules := []core.Rule{{Match: "small", MaxMessages: new(int64(2)), DeadStore: new(core.QueueAddress("failed"))}}
	clusterScenario(t, core.Settings{Queues: rules}, func(t *testing.T, c *cluster) {
		for name, depth := range map[string]int{"small": 2, "deep": 5, "also deep": 5, "failed": 1, "resting": 3} {
			c.publish(0, core.QueueAddress(name), numbered(depth, 1)...)
		}
		r := c.rigs[2]
		r.must(r.SetPaused(t.Context(), "resting", true))
		c.connect(0).backlog(in(0, "mqtt:"), "news")
		c.connect(1).backlog(in(1, "mqtt:"), "news")

		var query operator.SummaryQuery
		for group := range query.Deepest {
			query.Deepest[group] = 3
		}
		sum, err := r.Summarize(query)
		r.must(err)
		equal(t, "what is ready", sum.Ready, 16)
		equal(t, "the absent sessions", sum.Unconsumed["mqtt:"], 2)
		for group, want := range map[operator.QueueGroup]string{
			operator.AllQueues: "also deep deep resting of 7", operator.OtherReadyQueues: "also deep deep resting of 4", operator.HoldingQueues: " of 0",
			operator.PausedQueues: "resting of 1", operator.NearlyFullQueues: "small of 1", operator.DeadStores: "failed of 1",
		} {
			equal(t, "the group", fmt.Sprint(namesOf(sum.Groups[group]), " of ", sum.Groups[group].Total), want)
		}
	})
}

func TestAPartitionSendsOnlyItsPageOfQueuesAndClients(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		const many = 500
		for n := range many {
			c.connect(1).backlog(in(1, fmt.Sprint("mqtt:", n, "-")), "news")
		}
		r, before := c.rigs[0], c.sent(1, 0)
		queues, err := r.FindQueues(operator.QueueQuery{Cursor: operator.Cursor[string]{Limit: 5, Count: true}})
		r.must(err)
		sum, err := r.Summarize(operator.SummaryQuery{})
		r.must(err)
		clients := r.FindClients(operator.ClientQuery{Cursor: operator.Cursor[uint64]{Limit: 5, Count: true}})
		if totals := []int{queues.Total, sum.Groups[operator.AllQueues].Total, clients.Total}; !slices.Equal(totals, []int{many, many, many}) {
			t.Errorf("the totals are %v", totals)
		}
		if sent := c.sent(1, 0) - before; sent > 8<<10 {
			t.Errorf("it sent %d bytes", sent)
		}
	})
}
