package subscription

import (
	"cmp"
	"slices"
	"strconv"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

var open = new(policy.Rules)

func add(x *Index[string], owner *Subscriber[string], s Subscription) bool {
	s.Key = cmp.Or(s.Key, s.Filter)
	return x.AddLocked(owner, &Compiled{Subscription: s, Identity: new(policy.Identity)})
}

func lookUp(x *Index[string], topic string) (*Version, []Receiver[string]) {
	v := new(Version)
	x.Begin(v)
	return v, x.Receivers(v, topic, open)
}

func TestSubscriberGetsOneCopyWithTheHighestGuaranteeThatSelectsIt(t *testing.T) {
	var x Index[string]
	a, b := &Subscriber[string]{ID: 2, To: "a"}, &Subscriber[string]{ID: 1, To: "b"}
	add(&x, a, Subscription{Filter: "t/#", KeepRetain: true})
	add(&x, a, Subscription{Filter: "t/+", Guarantee: message.AtLeastOnce})
	add(&x, a, Subscription{Filter: "t/1", Guarantee: message.ExactlyOnce, SkipOrigin: "me"})
	add(&x, b, Subscription{Filter: "#", SkipOrigin: "me"})
	add(&x, &Subscriber[string]{ID: 3}, Subscription{Filter: "#", Pattern: "#/2"})

	_, receivers := lookUp(&x, "t/1")
	if len(receivers) != 2 || receivers[0].To != "b" {
		t.Fatalf("the receivers are %+v", receivers)
	}
	m := &message.Message{To: message.TopicAddress("t/1"), Guarantee: message.ExactlyOnce, Retain: true, Origin: "me"}
	_, byB := receivers[0].Accepts(m)
	flags, byA := receivers[1].Accepts(m)
	if byB || !byA || flags != entrylist.Retained|entrylist.Flags(message.AtLeastOnce) || x.Granted(a, m) != message.AtLeastOnce || len(x.Matching(a, m)) != 2 {
		t.Errorf("b takes it: %t; a takes it: %t, with flags %b, by %v", byB, byA, flags, x.Matching(a, m))
	}
}

func TestVersionOutlastsOnlyTheChangesToOtherTopics(t *testing.T) {
	owner := new(Subscriber[string])
	for name, c := range map[string]struct {
		change func(*Index[string])
		holds  bool
	}{
		"another topic":  {func(x *Index[string]) { add(x, new(Subscriber[string]), Subscription{Filter: "u"}) }, true},
		"a new filter":   {func(x *Index[string]) { add(x, new(Subscriber[string]), Subscription{Filter: "+"}) }, false},
		"its filter":     {func(x *Index[string]) { x.RedirectedLocked(owner) }, false},
		"a filter's end": {func(x *Index[string]) { x.Close(owner) }, false},
		"everything":     {(*Index[string]).Invalidate, false},
	} {
		x := new(Index[string])
		*owner = Subscriber[string]{}
		add(x, owner, Subscription{Filter: "t"})
		v, _ := lookUp(x, "t")
		c.change(x)
		if x.Current(v) || x.Confirm(v, message.TopicAddress("t"), func() bool { return true }) != c.holds || x.Current(v) != c.holds {
			t.Errorf("after a change to %s it should hold: %t", name, c.holds)
		}
	}
}

func TestInterestIsToldOnlyWhenItChanges(t *testing.T) {
	var told []Interest
	x := &Index[string]{Changed: func(_ string, now Interest) { told = append(told, now) }}
	passive, active, queue := &Subscriber[string]{Passive: true}, new(Subscriber[string]), &Subscriber[string]{Queued: true}
	for _, owner := range []*Subscriber[string]{passive, active, queue} {
		add(x, owner, Subscription{Filter: "t"})
	}
	if !add(x, queue, Subscription{Filter: "t"}) || x.Len() != 3 {
		t.Errorf("a replacement has left %d subscriptions", x.Len())
	}
	for _, owner := range []*Subscriber[string]{active, queue, passive} {
		x.Close(owner)
	}
	if want := []Interest{PassiveInterest, ActiveInterest, QueuedInterest, PassiveInterest, NoInterest}; !slices.Equal(told, want) {
		t.Errorf("got %v, want %v", told, want)
	}
}

func BenchmarkReceiversAmongAFleet(b *testing.B) {
	var x Index[string]
	for n := range 10_000 {
		add(&x, &Subscriber[string]{ID: uint64(n)}, Subscription{Filter: "devices/" + strconv.Itoa(n) + "/#"})
	}
	for b.Loop() {
		lookUp(&x, "devices/77/command")
	}
}
