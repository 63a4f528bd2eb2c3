package core

import (
	"slices"
	"strings"
	"testing"
)

func TestGlobReachesBacklogsAndDeadOnlyOnPurpose(t *testing.T) {
	for _, c := range []struct {
		glob, name string
		want       bool
	}{
		{"orders*", "orders", true}, {"*.eu", "a.eu.eu", true}, {"a?c", "aéc", true}, {"a*b", "ac", false},
		{"*", "mqtt:a", false}, {"mq*", "mqtt:a", false}, {"mqtt:*", "mqtt:a/b", true}, {"*", "a:b", true},
		{"*", "dead", false}, {"dea?", "dead", false}, {"dead", "dead", true}, {"*", "dead2", true},
	} {
		if got := MatchQueue(c.glob, c.name); got != c.want {
			t.Errorf("MatchQueue(%q, %q) = %v", c.glob, c.name, got)
		}
	}
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	a, b := QueueAddress("a"), TopicAddress("b/c")
	err := Settings{
		Queues: []Rule{{Match: "a", DeadStore: &a, Source: "f:1"}, {Match: "*", DeadStore: &a, Source: "f:2"}},
		Topics: []Rule{{Match: "a/#/b", Source: "f:3"}},
		Routes: []Route{{From: a, To: []Address{b}, Source: "f:4"}, {From: TopicAddress("b/#"), To: []Address{a}, Source: "f:5"}},
	}.Check(nil)
	want := []string{"f:1: invalid rule: queue:a is its own dead store", "f:3: invalid filter", "f:4: invalid routes: they form a cycle: topic:b/c -> queue:a -> topic:b/c"}
	if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), want, strings.HasPrefix) {
		t.Fatalf("got %v", err)
	}
}
