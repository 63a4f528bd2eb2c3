package definition

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A host keeps queues by their ids, and the records that it is given.
type host struct {
	Catalog
	queues  map[string]uint64
	records map[string][]byte
	applied []string
	ready   int64 // in each queue
}

func newHost() *host {
	h := &host{queues: make(map[string]uint64), records: make(map[string][]byte)}
	h.Catalog = Catalog{Host: h, Lock: new(sync.Mutex), IDs: new(ids.Source), Rules: func() *policy.Rules { return new(policy.Rules) }, EndsExchanges: true}
	h.IDs.Init(0, 1)
	return h
}

func (h *host) FindQueue(name string) *Queue {
	if h.queues[name] == 0 {
		return nil
	}
	return &Queue{Terms: Terms{Name: name, Durable: true}, ID: h.queues[name]}
}

func (h *host) OpenQueue(name string, _ bool) (bool, error) {
	h.queues[name] = h.IDs.Next()
	return false, nil
}

func (h *host) Store(_ Change, records []journal.State) error {
	for _, r := range records {
		h.records[r.Key] = r.Value
	}
	maps.DeleteFunc(h.records, func(_ string, value []byte) bool { return value == nil })
	return nil
}

func (h *host) KeepQueue(name string) bool           { return h.queues[name] != 0 }
func (h *host) ApplyTerms(def *Queue)                { h.applied = append(h.applied, def.Name) }
func (*host) DeclareRule(string, *policy.Rule) error { return nil }
func (*host) TopicsMoved()                           {}

func (h *host) UseQueue(name string) QueueStatus                { return QueueStatus{Name: name, Ready: h.ready} }
func (*host) Subscribe(context.Context, *Queue, *Request) error { return nil }

func (h *host) DeleteQueue(found *Queue, allows func(QueueStatus) bool) {
	if allows(h.UseQueue(found.Name)) {
		delete(h.queues, found.Name)
	}
}

// bound returns a host whose queue q, made by its first use, is bound to an auto-delete exchange x.
func bound(t *testing.T) *host {
	h := newHost()
	h.queues["q"] = h.IDs.Next()
	err := errors.Join(
		h.changeExchangeLocked(&Request{Exchange: &exchange.Exchange{Name: "x", Kind: exchange.Fanout, AutoDelete: true}}),
		h.changeBindingLocked(&Request{Binding: &exchange.Binding{Source: "x", Destination: "q"}}))
	if err != nil || len(h.records) != 3 {
		t.Fatalf("it stored %q, with %v", h.records, err)
	}
	return h
}

func TestEndOfAQueueTakesItsBindingsAndTheirAutoDeleteExchangesAlong(t *testing.T) {
	h := bound(t)
	h.queues["q"] = h.IDs.Next() // another of that name
	if err := h.EndOutdatedLocked("q"); err != nil || len(h.records) != 0 {
		t.Errorf("%q are left, with %v", h.records, err)
	}
}

func TestOnlyAChangeNeedsThePermissionAndOnlyTheOwnerGetsAnExclusiveQueue(t *testing.T) {
	h, terms := newHost(), &Terms{Name: "q", Exclusive: true}
	for _, c := range []struct {
		request Request
		want    error
	}{
		{Request{Queue: terms, Client: 1, Refusal: "no"}, fault.ErrDenied},
		{Request{Queue: terms, Client: 1}, nil},
		{Request{Queue: terms, Client: 1, Refusal: "no"}, nil},
		{Request{Queue: terms, Client: 2}, fault.ErrLocked},
	} {
		if err := h.declareQueueLocked(&c.request); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v, want %v", c.request, err, c.want)
		}
	}
	if !slices.Equal(h.applied, []string{"q"}) {
		t.Errorf("it applied the terms of %q", h.applied)
	}
}

func TestRouteIsWorkedOutAnewAfterAChange(t *testing.T) {
	h, rules := bound(t), new(policy.Rules)
	r := Router{Set: &h.Set, Rules: func() *policy.Rules { return rules }}
	m := &message.Message{Via: &message.Via{Exchange: "x"}}
	if targets, err := r.Route(m, nil); err != nil || len(targets) != 1 || targets[0].Address != message.QueueAddress("q") {
		t.Fatalf("got %+v, %v", targets, err)
	}
	if err := h.changeExchangeLocked(&Request{Exchange: &exchange.Exchange{Name: "x"}, Remove: true}); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Route(m, nil); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("after the exchange's end: %v", err)
	}
}

func TestLifetimeEndsAfterTheLastConsumerOrTheIdleTime(t *testing.T) {
	if (&Terms{Durable: true}).Lifetime() != nil {
		t.Error("a plain queue has a lifetime")
	}
	autoDelete := (&Terms{AutoDelete: true}).Lifetime()
	early, _ := autoDelete.Over(1)
	autoDelete.Use(true, 2)
	if late, _ := autoDelete.Over(3); early || !late {
		t.Errorf("it is over before its first consumer: %t, and after it: %t", early, late)
	}
	expiring := (&Terms{Expires: time.Second}).Lifetime()
	expiring.Use(false, 1000)
	due := expiring.Use(false, 1500)
	early, again := expiring.Over(2000)
	if late, _ := expiring.Over(due); early || again != 2500 || !late {
		t.Errorf("it is over early: %t, asks again at %d, and is then over: %t", early, again, late)
	}
}

func TestQueueIsDeletedOnlyIfItsConditionsHold(t *testing.T) {
	h := bound(t)
	h.ready = 3
	for _, c := range []struct {
		request Request
		want    error
		ready   int64
	}{
		{Request{Existing: "q", Remove: true, Refusal: "no"}, fault.ErrDenied, 0},
		{Request{Existing: "q", Remove: true, IfEmpty: true}, fault.ErrInvalid, 3},
		{Request{Existing: "q", Remove: true, IfUnused: true}, nil, 3},
		{Request{Existing: "q", Remove: true}, nil, 0},
		{Request{Existing: "q"}, fault.ErrNotFound, 0},
	} {
		if status, err := h.Perform(t.Context(), &c.request); !errors.Is(err, c.want) || status.Ready != c.ready {
			t.Errorf("%+v: got %+v, %v", c.request, status, err)
		}
	}
}
