package routing

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"bridge/core/internal/definition"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
)

// A queue and a consumer are only their names.
type (
	table       = Table[string, string]
	target      = Target[string, string]
	subscriber  = subscription.Subscriber[target]
	destination = Destination[string, string]
)

var topic, queue = message.TopicAddress, message.QueueAddress

func newTable(t testing.TB, routes ...policy.Route) *table {
	rules, err := policy.Compile(policy.Settings{Routes: routes}, new(policy.Declarations), policy.Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	x := &table{Rules: new(atomic.Pointer[policy.Rules]), Topics: new(subscription.Index[target]), Definitions: new(definition.Set)}
	x.Rules.Store(rules)
	return x
}

func subscribe(x *table, filter string, s *subscriber) {
	x.Topics.AddLocked(s, &subscription.Compiled{Subscription: subscription.Subscription{Key: filter, Filter: filter}, Trusted: true})
}

func find(t testing.TB, x *table, name string) *destination {
	dest, err := x.Find(topic(name))
	if err != nil {
		t.Fatal(err)
	}
	return dest
}

func TestDestinationIsKeptUntilASubscriptionToItsTopicChanges(t *testing.T) {
	x := newTable(t)
	subscribe(x, "a/#", &subscriber{ID: 1, To: target{Consumer: new("k")}})
	first := find(t, x, "a/b")
	subscribe(x, "other", &subscriber{ID: 2, To: target{Queue: new("q")}})
	if find(t, x, "a/b") != first || !first.Direct {
		t.Errorf("another topic's subscription has replaced %+v", first)
	}
	subscribe(x, "a/+", &subscriber{ID: 3, To: target{Queue: new("q")}})
	if next := find(t, x, "a/b"); len(next.Receivers) != 2 || next.Direct {
		t.Errorf("with a queue among its subscribers it is %+v", next)
	}
}

func TestQueuesShareARoutedMessageAndEachTopicGetsACopy(t *testing.T) {
	x := newTable(t, policy.Route{From: topic("old/#"), To: []message.Address{topic("new/#"), queue("a"), queue("b")}, Move: true})
	m := &message.Message{To: topic("old/x")}
	all, err := x.Follow(nil, m, find(t, x, "old/x"), message.Now(), nil)
	if err != nil || len(all) != 2 {
		t.Fatalf("got %+v, %v", all, err)
	}
	if own := all[0]; own.Message != m || own.Destination != nil || len(own.Queues) != 2 || !own.Queued {
		t.Errorf("the message itself goes as %+v", own)
	}
	if moved := all[1]; moved.Message == m || moved.Message.To != topic("new/x") || moved.Destination.Address != topic("new/x") {
		t.Errorf("its copy goes as %+v", moved)
	}
}

func TestSubscriberThatOnlyMeasuresIsNoReceiver(t *testing.T) {
	x := newTable(t)
	foresee := func() ([]message.Address, error) {
		return x.Foresee(&message.Message{To: topic("a")}, func(q *string) string { return *q }, nil)
	}
	subscribe(x, "#", &subscriber{ID: 1, To: target{Consumer: new("meter")}, Passive: true, Metering: true})
	if _, err := foresee(); !errors.Is(err, fault.ErrNoReceiver) || x.Reaches(topic("a"), nil) || !x.Listens("a") {
		t.Errorf("with only a meter: %v", err)
	}
	subscribe(x, "a", &subscriber{ID: 2, To: target{Queue: new("q")}})
	if queues, err := foresee(); !slices.Equal(queues, []message.Address{queue("q")}) || !x.Reaches(topic("a"), nil) {
		t.Errorf("with a queue: %v, %v", queues, err)
	}
}

func BenchmarkFind(b *testing.B) {
	x := newTable(b)
	subscribe(x, "fleet/#", &subscriber{ID: 1, To: target{Consumer: new("k")}})
	for b.Loop() {
		find(b, x, "fleet/device/temperature")
	}
}
