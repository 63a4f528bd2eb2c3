package topictree

import (
	"fmt"
	"strings"
	"testing"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		filter, topic string
		want          bool
	}{
		{"a/#", "a", true}, {"a/#", "a/b/c", true}, {"a/+", "a", false}, {"a/+", "a/", true}, {"+/+", "/a", true},
		{"+", "/a", false}, {"a/b", "a/b/c", false}, {"#", "$SYS/a", false}, {"+/a", "$SYS/a", false}, {"$SYS/#", "$SYS/a", true},
	} {
		if got := Match(c.filter, c.topic); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.filter, c.topic, got)
		}
	}
}

// wellFormed reports whether wildcards fill their levels, and # comes last.
func wellFormed(filter string) bool {
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || i < len(levels)-1) {
			return false
		}
	}
	return true
}

func FuzzTreeAgreesWithMatch(f *testing.F) {
	for _, filter := range []string{"#", "+", "a/#", "+/+", "a/+/#", "$SYS/#", "/", "a#", "$temp/#"} {
		for _, topic := range []string{"a", "a/b", "/", "a//c", "$SYS/a", "$queue/a"} {
			f.Add(filter, topic)
		}
	}
	f.Fuzz(func(t *testing.T, filter, topic string) {
		if !wellFormed(filter) || strings.ContainsAny(topic, "+#") {
			return
		}
		var filters, topics Tree[int]
		filters.Put(filter, 1)
		topics.Put(topic, 1)
		var byFilter, byTopic, want int
		filters.FiltersOf(topic, func(n int) { byFilter += n })
		topics.TopicsOf(filter, func(n int) { byTopic += n })
		if Match(filter, topic) {
			want = 1
		}
		filters.Remove(filter)
		if byFilter != want || byTopic != want || !filters.empty() {
			t.Fatalf("%q and %q: %d by filter, %d by topic, want %d; left: %+v", filter, topic, byFilter, byTopic, want, filters)
		}
	})
}

func TestWalkEndsWhenItsVisitorSaysSo(t *testing.T) {
	var topics Tree[int]
	for n := range 10 {
		topics.Put(fmt.Sprint("a/", n, "/b"), n)
	}
	for _, filter := range []string{"#", "a/#", "a/+/b"} {
		visited := 0
		complete := topics.TopicsWhile(filter, func(int) bool {
			visited++
			return visited < 3
		})
		if complete || visited != 3 {
			t.Errorf("%s: complete is %v after %d visits", filter, complete, visited)
		}
	}
}

func BenchmarkFiltersOfATopicAmong100000(b *testing.B) {
	var filters Tree[int]
	for n := range 100_000 {
		filters.Put(fmt.Sprint("site/", n/100, "/", n%100, "/+"), n)
	}
	filters.Put("site/#", 0)
	for b.Loop() {
		filters.FiltersOf("site/500/50/temp", func(int) {})
	}
}
