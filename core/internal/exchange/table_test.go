package exchange_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
)

func tableOf(exchanges ...exchange.Exchange) *exchange.Table {
	table := new(exchange.Table)
	for _, e := range exchanges {
		e.ID = 1
		table.Declare(e)
	}
	return table
}

func bind(table *exchange.Table, source, key, queue string, arguments ...exchange.Argument) {
	table.Bind(exchange.Binding{Source: source, Key: key, Destination: queue, Arguments: arguments, SourceID: 1})
}

func expect(t *testing.T, table *exchange.Table, source, key string, headers []message.Header, want ...string) {
	t.Helper()
	var got []string
	for _, a := range new(exchange.Search).Route(table, source, strings.Split(key, ","), headers) {
		got = append(got, a.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("%s with %q and %v leads to %q, want %q", source, key, headers, got, want)
	}
}

// matches is the definition of a topic exchange's patterns.
func matches(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matches(pattern[1:], key) || len(key) > 0 && matches(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matches(pattern[1:], key[1:])
}

func TestTopicExchangesAndTheTopicSpaceMatchByTheDefinition(t *testing.T) {
	patterns := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "#"}), 1, 5)
	rapid.Check(t, func(t *rapid.T) {
		table, key := tableOf(exchange.Exchange{Name: "x", Kind: exchange.Topic}), rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 6).Draw(t, "key")
		want := make(map[message.Address]bool)
		for i, words := range rapid.SliceOfN(patterns, 1, 40).Draw(t, "patterns") {
			b := exchange.Binding{Source: "x", Key: strings.Join(words, "."), Destination: fmt.Sprint(i), SourceID: 1}
			table.Bind(b)
			if i%3 == 2 {
				table.Unbind(&b)
			} else if matches(words, key) {
				want[message.QueueAddress(b.Destination)] = true
			}
			filter, pattern := exchange.Namespace("").Filter(b.Key)
			topic := strings.Join(key, "/")
			if got := topictree.Match(filter, topic) && (pattern == "" || exchange.MatchPattern(pattern, topic)); got != matches(words, key) {
				t.Fatalf("the filter %q with the pattern %q says %t of %s", filter, pattern, got, topic)
			}
		}
		got := new(exchange.Search).Route(table, "x", []string{strings.Join(key, ".")}, nil)
		if len(got) != len(want) || slices.ContainsFunc(got, func(a message.Address) bool { return !want[a] }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestManyHashesTakeNoExponentialTime(t *testing.T) {
	table := tableOf(exchange.Exchange{Name: "x", Kind: exchange.Topic})
	bind(table, "x", strings.Repeat("#.a.", 60)+"z", "q")
	expect(t, table, "x", strings.Repeat("a.", 120)+"a", nil)
	expect(t, table, "x", strings.Repeat("a.", 120)+"z", nil, "q")
}

func TestHeadersExchangeMatchesAllOrAny(t *testing.T) {
	table := tableOf(exchange.Exchange{Name: "x", Kind: exchange.Headers})
	wanted := []exchange.Argument{{Name: "a", Value: "1"}, {Name: "b", AnyValue: true}, {Name: "x-c", Value: "3"}}
	for _, mode := range []string{"all", "any", "all-with-x", "any-with-x"} {
		bind(table, "x", "", mode, append([]exchange.Argument{{Name: "x-match", Value: mode}}, wanted...)...)
	}
	a, b, c := message.Header{Name: "a", Value: "1"}, message.Header{Name: "b", Value: "?"}, message.Header{Name: "x-c", Value: "3"}
	expect(t, table, "x", "", []message.Header{{Name: "a", Value: "2"}})
	expect(t, table, "x", "", []message.Header{c}, "any-with-x")
	expect(t, table, "x", "", []message.Header{a, b}, "all", "any", "any-with-x")
	expect(t, table, "x", "", []message.Header{a, b, c}, "all", "all-with-x", "any", "any-with-x")
}

func TestCirclesAndAlternatesYieldEachDestinationOnce(t *testing.T) {
	table := tableOf(exchange.Exchange{Name: "in", Kind: exchange.Direct, Alternate: "rest"}, exchange.Exchange{Name: "rest", Kind: exchange.Fanout},
		exchange.Exchange{Name: "loop", Kind: exchange.Fanout})
	bind(table, "in", "a", "qa")
	bind(table, "loop", "", "qa")
	bind(table, "rest", "", "unwanted")
	for _, pair := range [][2]string{{"in", "loop"}, {"loop", "in"}, {"loop", exchange.TopicSpace}} {
		table.Bind(exchange.Binding{Source: pair[0], Destination: pair[1], ToExchange: true, Key: "b.c", SourceID: 1})
	}
	expect(t, table, "in", "a", nil, "qa")
	expect(t, table, "in", "a,b.c", nil, "a", "b/c", "qa")
	expect(t, table, "in", "z", nil, "unwanted")
	if removed := table.Delete("loop"); len(removed) != 4 {
		t.Errorf("%d bindings have ended with the exchange, want 4", len(removed))
	}
	expect(t, table, "in", "b.c", nil, "unwanted")
}

func TestPartitionsAgreeInWhicheverOrderTheyHearOfABinding(t *testing.T) {
	for place := range 4 {
		table := new(exchange.Table)
		fromPrimary := []func(){
			func() { table.Declare(exchange.Exchange{Name: "x", Kind: exchange.Fanout, ID: 1}) },
			func() { table.Delete("x") },
			func() { table.Declare(exchange.Exchange{Name: "x", Kind: exchange.Fanout, ID: 2}) },
		}
		for _, step := range slices.Insert(fromPrimary, place, func() {
			table.Bind(exchange.Binding{Source: "x", Destination: "old", SourceID: 1})
			table.Bind(exchange.Binding{Source: "x", Destination: "new", SourceID: 2})
		}) {
			step()
		}
		expect(t, table, "x", "", nil, "new")
		if exchanges, bindings := table.Count(); exchanges != 1 || bindings != 1 {
			t.Errorf("the table counts %d exchanges and %d bindings", exchanges, bindings)
		}
	}
}

func init() { message.RegisterBacklogKind(message.BacklogKind{Prefix: "backlog:"}) }

func TestNoKeyLeadsOutOfItsNamespace(t *testing.T) {
	parts := rapid.SliceOfN(rapid.SampledFrom([]string{"$vhost", "$temp", "backlog:", "/", ".", "b", "+", "#"}), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.SampledFrom([]exchange.Namespace{"", exchange.NamespaceOf("b"), exchange.NamespaceOf("b/+")}).Draw(t, "namespace")
		key := strings.Join(parts.Draw(t, "key"), "")
		for _, a := range []message.Address{n.Queue(key), n.Topic(key)} {
			if back, within := n.Key(a); !within || back != key || a.Queue && message.BacklogPrefix(a.Name) != "" {
				t.Fatalf("%v comes back as %q, %t", a, back, within)
			}
		}
	})
}

func BenchmarkRoute(b *testing.B) {
	for _, kind := range []exchange.Kind{exchange.Direct, exchange.Topic} {
		b.Run(string(kind), func(b *testing.B) {
			table := tableOf(exchange.Exchange{Name: "x", Kind: kind})
			for i := range 10_000 {
				bind(table, "x", fmt.Sprintf("site.%d.temp", i), fmt.Sprint(i))
				bind(table, "x", fmt.Sprintf("#.%d.*", i), "all")
			}
			search, keys := new(exchange.Search), []string{"site.7.temp"}
			b.ReportAllocs()
			for b.Loop() {
				search.Route(table, "x", keys, nil)
			}
		})
	}
}
