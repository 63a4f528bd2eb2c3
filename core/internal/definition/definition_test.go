package definition

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

func TestRedeclarationMustRepeatTheTerms(t *testing.T) {
	durable := Terms{Name: "q", Durable: true}
	lettered := Terms{Name: "q", Durable: true, DeadLetters: &DeadLetterExchange{Exchange: "x"}}
	byPolicy := lettered
	byPolicy.ByPolicy = true
	for name, c := range map[string]struct {
		has     Queue
		asked   Terms
		changes bool
		err     error
	}{
		"the same":                  {has: Queue{Terms: lettered}, asked: lettered},
		"another argument":          {has: Queue{Terms: durable}, asked: lettered, err: fault.ErrInvalid},
		"exclusive":                 {has: Queue{Terms: durable}, asked: Terms{Name: "q", Exclusive: true}, err: fault.ErrLocked},
		"without the policy's":      {has: Queue{Terms: byPolicy}, asked: durable},
		"adopted":                   {has: Queue{Terms: durable, Adopted: true}, asked: lettered, changes: true},
		"adopted, with no argument": {has: Queue{Terms: durable, Adopted: true}, asked: durable, changes: true},
		"adopted, as transient":     {has: Queue{Terms: durable, Adopted: true}, asked: Terms{Name: "q"}, err: fault.ErrInvalid},
	} {
		if terms, err := c.has.Redeclare(c.asked); !errors.Is(err, c.err) || (terms != nil) != c.changes {
			t.Errorf("%s: got %v, %v", name, terms, err)
		}
	}
}

func TestAmendmentKeepsTheLifetime(t *testing.T) {
	q := Queue{Terms: Terms{Name: "q", Durable: true, Expires: time.Hour}}
	if terms := q.Amend(Terms{Name: "q", AutoDelete: true}); terms != nil {
		t.Errorf("it became %+v", terms)
	}
	want := Terms{Name: "q", Durable: true, Expires: time.Minute}
	if terms := q.Amend(Terms{Name: "q", Expires: time.Minute}); terms == nil || *terms != want {
		t.Errorf("it became %+v", terms)
	}
}

// apply passes a change through its JSON, as the store and the other partitions get it. It returns the keys of all that has changed.
func apply(t *testing.T, s *Set) func(*Change, error) []string {
	return func(c *Change, err error) (keys []string) {
		t.Helper()
		text, _ := json.Marshal(c)
		parsed, parseErr := ParseChange(text)
		if err != nil || parseErr != nil {
			t.Fatal(err, parseErr)
		}
		for _, change := range s.Apply(parsed) {
			keys = append(keys, change.Key())
			if end := s.AutoDelete(change); end != nil {
				keys = append(keys, apply(t, s)(end, nil)...)
			}
		}
		return keys
	}
}

func TestQueueTakesItsBindingsAndTheirAutoDeleteExchangeAlong(t *testing.T) {
	var s Set
	do := apply(t, &s)
	q := &Queue{Terms: Terms{Name: "q", Exclusive: true}, Owner: 7}
	binding := exchange.Binding{Source: "x", Destination: "q"}
	do(&Change{Queue: q}, nil)
	do(s.DeclareExchange(exchange.Exchange{Name: "x", Kind: exchange.Fanout, AutoDelete: true, ID: 1}, 0))
	do(s.Bind(binding, false, 0))
	if _, err := s.DeleteExchange("x", true); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("deleting it if unused: %v", err)
	}
	if err := s.CheckOwner("q", 8); !errors.Is(err, fault.ErrLocked) || len(s.ownedBy(7)) != 1 {
		t.Errorf("another client gets %v, and the owner has %v", err, s.ownedBy(7))
	}
	want := []string{"queue/q", "binding/" + binding.Identity(), "exchange/x"}
	if got := do(&Change{Queue: q, Remove: true}, nil); !slices.Equal(got, want) || len(s.owned) > 0 {
		t.Errorf("got %v, want %v; the owners are %v", got, want, s.owned)
	}
}

func TestLimitRefusesOnlyWhatIsNew(t *testing.T) {
	var s Set
	e, binding := exchange.Exchange{Name: "x", Kind: exchange.Direct, ID: 1}, exchange.Binding{Source: "x", Destination: "q"}
	apply(t, &s)(s.DeclareExchange(e, 1))
	apply(t, &s)(s.Bind(binding, false, 1))
	for _, want := range []error{nil, fault.ErrFull} {
		if c, err := s.DeclareExchange(e, 1); c != nil || !errors.Is(err, want) {
			t.Errorf("exchange %s: got %v, %v", e.Name, c, err)
		}
		if c, err := s.Bind(binding, false, 1); c != nil || !errors.Is(err, want) {
			t.Errorf("key %q: got %v, %v", binding.Key, c, err)
		}
		e.Name, binding.Key = "y", "y"
	}
}

func TestRequestsAskForThesePermissions(t *testing.T) {
	var s Set
	bind := func(b exchange.Binding) func(Access) error {
		return func(may Access) error { return may.Bind(&s, b) }
	}
	for want, request := range map[string]func(Access) error{
		"bind to all of topic:exchange/amq.direct/a/b, publish queue:q": bind(exchange.Binding{Source: "amq.direct", Destination: "q", Key: "a.b"}),
		"bind to all of topic:exchange/amq.fanout/#, publish queue:q":   bind(exchange.Binding{Source: "amq.fanout", Destination: "q", Key: "a"}),
		"bind to all of topic:a/+, publish topic:exchange/x/#":          bind(exchange.Binding{Source: "amq.topic", Destination: "x", Key: "a.*", ToExchange: true}),
		"manage topic:$vhost/h/exchange/x, publish topic:$vhost/h/#": func(may Access) error {
			return may.DeclareExchange(&s, exchange.Exchange{Name: "$vhost/h/x", Alternate: "$vhost/h/amq.topic"})
		},
		"manage queue:q, publish queue:letters": func(may Access) error {
			return may.SetTerms(&Terms{Name: "q", DeadLetters: &DeadLetterExchange{Key: new("letters")}})
		},
	} {
		for denied := range strings.SplitSeq(want, ", ") {
			err := request(func(action policy.Action, on message.Address) error {
				asked := string(action) + " " + on.String()
				if !strings.Contains(want, asked) {
					t.Errorf("it asks for %s, beside %s", asked, want)
				}
				if asked == denied {
					return fault.ErrDenied
				}
				return nil
			})
			if !errors.Is(err, fault.ErrDenied) {
				t.Errorf("without %s: %v", denied, err)
			}
		}
	}
}
