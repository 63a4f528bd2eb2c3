package operator

import (
	"testing"

	"bridge/core/internal/connection"
)

func TestClientIsFoundByEitherNameOrItsID(t *testing.T) {
	info := &connection.Info{Protocol: "mqtt", Name: "Pump-7", StableName: "pump"}
	for query, want := range map[ClientQuery]bool{
		{}: true, {Name: "Pump-7"}: true, {Name: "pump"}: true, {Name: "42"}: true, {Search: NewSearch("MP-")}: true,
		{Name: "4"}: false, {Protocol: "stomp"}: false, {User: "u"}: false, {Blocked: true}: false,
	} {
		if query.Finds(42, info, false) != want {
			t.Errorf("%+v should find it: %t", query, want)
		}
	}
}

func TestMergedSummaryKeepsTheDeepestOfAll(t *testing.T) {
	one := func(name string, ready int64) QueueSummary {
		s := QueueSummary{Ready: ready, Unconsumed: map[string]int64{"mqtt:": 1}}
		s.Groups[AllQueues].Items = []QueueInfo{{QueueStats: QueueStats{Name: name, Ready: ready}}}
		return s
	}
	sum := MergeSummaries([]QueueSummary{one("a", 1), one("b", 5)}, SummaryQuery{Deepest: [QueueGroups]int{AllQueues: 1}})
	if deepest := sum.Groups[AllQueues].Items; sum.Ready != 6 || sum.Unconsumed["mqtt:"] != 2 || len(deepest) != 1 || deepest[0].Name != "b" {
		t.Errorf("got %+v", sum)
	}
}

func TestCounterThatHasRestartedTakesNothingAway(t *testing.T) {
	sum := NewStats()
	sum.AddGrowth(Stats{Refused: 2, Commits: 9}, Stats{Refused: 5, Commits: 1})
	if sum.Refused != 3 || sum.Commits != 0 {
		t.Errorf("it has grown by %d and %d", sum.Refused, sum.Commits)
	}
}
