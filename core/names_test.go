package core

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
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

func TestLineKeepsEntriesInOrderThroughPacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l line
		want := make(map[uint64]entry)
		run := func(t *rapid.T, do func(id uint64)) {
			from, n, step := rapid.Uint64Range(1, 3000).Draw(t, "from"), rapid.Uint64Range(1, 700).Draw(t, "n"), rapid.Uint64Range(1, 3).Draw(t, "step")
			for i := range n {
				do(from + i*step)
			}
		}
		insert := func(id uint64) {
			if _, there := want[id]; !there {
				want[id] = entry{id: id, deadline: Instant(id * 7 % 50), size: uint32(id % 300), failures: uint16(id % 3), marks: marks(id % 2048)}
				l.insert(want[id])
			}
		}
		remove := func(id uint64) {
			if got, _ := l.remove(id); got != want[id] {
				t.Fatalf("removed %v, want %v", got, want[id])
			}
			delete(want, id)
		}
		for range 8 {
			switch rapid.IntRange(0, 3).Draw(t, "kind") {
			case 0:
				run(t, remove)
			case 1:
				now := Instant(rapid.IntRange(1, 20).Draw(t, "now"))
				l.expire(now, new(1<<20), func(entry) {})
				maps.DeleteFunc(want, func(_ uint64, en entry) bool { return en.deadline.Passed(now) })
			default:
				run(t, insert)
			}
		}
		var got []entry
		for en, ok := l.after(0); ok; en, ok = l.after(en.id) {
			got = append(got, en)
		}
		if !slices.Equal(got, slices.SortedFunc(maps.Values(want), byID)) || l.length != int64(len(got)) {
			t.Fatalf("the line has %d entries and counts %d, want %d", len(got), l.length, len(want))
		}
	})
}
