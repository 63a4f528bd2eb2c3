package mapping_test

import (
	"errors"
	"strings"
	"testing"

	"bridge/core"
	"bridge/mapping"
)

var destinations = map[string]core.Address{
	"/topic/site.a.temp":     core.TopicAddress("site/a/temp"),
	"/topic/spBv1/0.x":       core.TopicAddress("spBv1.0/x"),
	"/topic/foo/bar.bar/foo": core.TopicAddress("foo.bar/bar.foo"),
	"/topic/.a":              core.TopicAddress("/a"),
	"/topic/a..b":            core.TopicAddress("a//b"),
	"/topic/a%2Cb":           core.TopicAddress("a,b"),
	"/topic/a%252Cb":         core.TopicAddress("a%2Cb"),
	"/topic/50%":             core.TopicAddress("50%"),
	"/topic/a%20b":           core.TopicAddress("a%20b"),
	"/topic/c++":             core.TopicAddress("c%2B%2B"),
	"/topic/c#":              core.TopicAddress("c%23"),
	"/topic/a.+":             core.TopicAddress("a/%2B"),
	"/topic/a.%23":           core.TopicAddress("a/%23"),
	"/topic/%2A.%3E":         core.TopicAddress("*/>"),
	"/topic/%252A":           core.TopicAddress("%2A"),
	"/topic/a*":              core.TopicAddress("a*"),
	"/queue/orders.eu":       core.QueueAddress("orders.eu"),
	"/queue/a/b%2Cc":         core.QueueAddress("a/b,c"),
}

func TestNamesSurviveTheWayThroughStomp(t *testing.T) {
	for destination, address := range destinations {
		if got := mapping.Destination(address); got != destination {
			t.Errorf("%v is written %q, want %q", address, got, destination)
		}
		if got, err := mapping.ParseDestination(destination); err != nil || got != address {
			t.Errorf("%q is read as %v, %v; want %v", destination, got, err, address)
		}
	}
}

func TestSubscriptionsTakeBothDialects(t *testing.T) {
	for destination, want := range map[string]string{
		"/topic/site.*.temp":      "topic:site/+/temp",
		"/topic/site.>":           "topic:site/#",
		"/topic/site.#":           "topic:site/#",
		"/exchange/amq.topic/a.*": "topic:a/+",
		"topic://a.b":             "topic:a/b",
		"/amq/queue/jobs":         "queue:jobs",
		"queue://jobs":            "queue:jobs",
		"jobs":                    "queue:jobs",
	} {
		if got, err := mapping.ParseDestinationFilter(destination); err != nil || got.String() != want {
			t.Errorf("%q is read as %v, %v; want %s", destination, got, err, want)
		}
	}
	if got := mapping.Destination(core.TopicAddress("a/+/#")); got != "/topic/a.*.>" {
		t.Errorf("the filter is written %q", got)
	}
}

func TestImpossibleDestinationsAreRefused(t *testing.T) {
	for _, destination := range []string{
		"", "/topic/", "/queue/", "/exchange/logs/x", "/topic/$queue.jobs", "/queue/mqtt:device",
		"/topic/a.>.b", "/queue/a.*", "/topic/\xff",
	} {
		if got, err := mapping.ParseDestinationFilter(destination); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("%q is read as %v, %v", destination, got, err)
		}
	}
}

func FuzzDestination(f *testing.F) {
	for destination, address := range destinations {
		f.Add(destination, address.Queue)
		f.Add(address.Name, address.Queue)
	}
	f.Fuzz(func(t *testing.T, name string, queue bool) {
		if a, err := mapping.ParseDestination("/topic/" + name); err == nil && (a.Queue || strings.ContainsAny(a.Name, "+#")) {
			t.Fatalf("the STOMP topic %q expands to %v", name, a)
		}
		address := core.Address{Name: name, Queue: queue}
		if address.Check() != nil {
			return
		}
		destination := mapping.Destination(address)
		sent, sendErr := mapping.ParseDestination(destination)
		subscribed, subscribeErr := mapping.ParseDestinationFilter(destination)
		if sent != address || subscribed != address || strings.Contains(destination, ",") {
			t.Fatalf("%v is written %q and read as %v (%v) and %v (%v)", address, destination, sent, sendErr, subscribed, subscribeErr)
		}
	})
}

func FuzzCorrelationText(f *testing.F) {
	for _, id := range []string{"", "request-1", "\x00\xff\n", "base64:AA==", "base64:aGk=", "base64:?"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		text := mapping.CorrelationText(id)
		if got := mapping.ParseCorrelationText(text); got != id || strings.ContainsAny(text, "\x00\r\n") {
			t.Fatalf("%q is written %q and read as %q", id, text, got)
		}
	})
}

// The MQTT adapter does this in the program.
func init() { core.RegisterBacklogKind(core.BacklogKind{Prefix: "mqtt:"}) }
