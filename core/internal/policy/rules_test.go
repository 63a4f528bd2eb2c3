package policy

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/core/internal/message"
)

func init() { message.RegisterBacklogKind(message.BacklogKind{Prefix: "mqtt:"}) }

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
	a, b := message.QueueAddress("a"), message.TopicAddress("b/c")
	err := Settings{
		Queues: []Rule{{Match: "a", DeadStore: &a, Source: "f:1"}, {Match: "*", DeadStore: &a, Source: "f:2"}},
		Topics: []Rule{{Match: "a/#/b", Source: "f:3"}},
		Routes: []Route{{From: a, To: []message.Address{b}, Source: "f:4"}, {From: message.TopicAddress("b/#"), To: []message.Address{a}, Source: "f:5"}},
	}.Check(Parsers{})
	want := []string{"f:1: invalid rule: queue:a is its own dead store", "f:3: invalid filter", "f:4: invalid routes: they form a cycle: topic:b/c -> queue:a -> topic:b/c"}
	if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), want, strings.HasPrefix) {
		t.Fatalf("got %v", err)
	}
}

func compiled(t testing.TB, s Settings) *Rules {
	t.Helper()
	r, err := Compile(s, new(Declarations), Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOnlyARuleMakesABacklogDropMessages(t *testing.T) {
	r := compiled(t, Settings{
		Queues: []Rule{
			{Match: "mqtt:bounded*", MaxMessages: new(int64(5))},
			{Match: "mqtt:bounded-strict", WhenFull: new(Reject)},
			{Match: "jobs", MaxMessages: new(int64(5))},
		},
		Topics: []Rule{{Match: "bounded", MaxBytes: new(int64(100))}, {Match: "timed", TTL: new(time.Hour)}},
	})
	for _, c := range []struct {
		queue, topic string
		want         Overflow
	}{
		{"mqtt:a", "other", Block}, {"mqtt:a", "timed", Block}, {"mqtt:a", "bounded", DropOldest},
		{"mqtt:bounded", "other", DropOldest}, {"mqtt:bounded-strict", "bounded", Reject}, {"jobs", "other", Block},
	} {
		p := r.For(message.QueueAddress(c.queue))
		if got := p.WhenFullFor(r.TopicRule(c.topic)); got != c.want {
			t.Errorf("%s with a message of %s: %s, want %s", c.queue, c.topic, got, c.want)
		}
	}
}

func TestLaterRuleWinsKeyByKeyAndADeclaredOneWinsOverAll(t *testing.T) {
	r := compiled(t, Settings{Queues: []Rule{
		{Match: "*", TTL: new(time.Hour), MaxDeliveries: new(int64(1)), MaxBytes: new(int64(1))},
		{Match: "j*", TTL: new(time.Minute), MaxDeliveries: new(int64(2))},
	}})
	r.Declared.Set(message.QueueAddress("jobs"), &Rule{TTL: new(time.Second)})
	if p := r.For(message.QueueAddress("jobs")); p.TTL != time.Second || p.MaxDeliveries != 2 || p.MaxBytes != 1 {
		t.Fatalf("got %+v", p)
	}
}

func TestRuleDoesNotApplyToItsOwnDeadStore(t *testing.T) {
	morgue := message.QueueAddress("morgue")
	r := compiled(t, Settings{Queues: []Rule{{Match: "*", TTL: new(time.Hour), DeadStore: &morgue}}})
	if p := r.For(morgue); p.TTL != 0 || !r.IsDeadStore("morgue") {
		t.Fatalf("got %+v", p)
	}
}

func TestRetryGrowsUpToItsMaximum(t *testing.T) {
	for failures, want := range map[uint16]message.Instant{1: 0, 3: 0, 4: 1001, 5: 2001, 10: 60_001, math.MaxUint16: 60_001} {
		if got := DefaultRetry.Due(failures, 1); got != want {
			t.Errorf("after %d failures: %d, want %d", failures, got, want)
		}
	}
}

func FuzzGlobAgreesWithARegularExpression(f *testing.F) {
	f.Add("a*b?", "axbé")
	f.Add("*a*a", "aaa")
	f.Fuzz(func(t *testing.T, glob, name string) {
		pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
		want, err := regexp.MatchString("(?s)^"+pattern+"$", name)
		if err == nil && !strings.Contains(glob, `\`) && MatchGlob(glob, name) != want {
			t.Fatalf("%q and %q: want %v", glob, name, want)
		}
	})
}
