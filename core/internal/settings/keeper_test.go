package settings

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A host lists what it is asked to do.
type host struct {
	Keeper
	queues   map[string]bool
	records  map[string][]byte
	changes  []Change
	reviewed []string // of ann and bob

	afterStore func()
}

func newHost(t *testing.T, limits policy.Limits) *host {
	h := &host{queues: map[string]bool{}, records: map[string][]byte{}, afterStore: func() {}}
	h.Keeper = Keeper{Rules: new(atomic.Pointer[policy.Rules]), Host: h}
	rules, err := policy.Compile(policy.Settings{Limits: limits}, new(policy.Declarations), policy.Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	h.Rules.Store(rules)
	return h
}

func (h *host) Apply(c Change)                            { h.changes = append(h.changes, c) }
func (h *host) HasQueue(name string) bool                 { return h.queues[name] }
func (h *host) KeepQueue(name string) bool                { return h.queues[name] }
func (h *host) StoreUser(_ string, r journal.State) error { return h.StoreRule(message.Address{}, r) }

func (h *host) MakeQueue(name string) error {
	h.queues[name] = true
	return nil
}

func (h *host) StoreRule(_ message.Address, r journal.State) error {
	h.records[r.Key] = r.Value
	maps.DeleteFunc(h.records, func(_ string, value []byte) bool { return value == nil })
	h.afterStore()
	return nil
}

func (h *host) Review(_ *policy.Rules, affected func(policy.Identity) bool) {
	for _, name := range []string{"ann", "bob"} {
		if affected(policy.Identity{Name: name}) {
			h.reviewed = append(h.reviewed, name)
		}
	}
}

var (
	jobs   = message.QueueAddress("jobs")
	news   = message.TopicAddress("news/#")
	anHour = policy.Rule{TTL: new(time.Hour)}
)

func TestDeclaredRuleIsStoredAndOutlastsNewSettings(t *testing.T) {
	h := newHost(t, policy.Limits{})
	if err := errors.Join(h.Declare(jobs, anHour), h.Declare(news, anHour), h.Configure(policy.Settings{}), h.Declare(news, policy.Rule{})); err != nil {
		t.Fatal(err)
	}
	if ttl := h.Rules.Load().For(jobs).TTL; ttl != time.Hour || !h.queues["jobs"] || len(h.records) != 1 {
		t.Errorf("the TTL is %v, the queues are %v, and the records %q", ttl, h.queues, h.records)
	}
	want := []Change{{On: jobs}, {On: news, Renewed: true}, {All: true, Renewed: true}, {On: news, Renewed: true}}
	if !slices.Equal(h.changes, want) {
		t.Errorf("it applied %+v", h.changes)
	}
}

func TestQueueThatIsDeletedDuringItsDeclarationTakesTheRuleAlong(t *testing.T) {
	h := newHost(t, policy.Limits{})
	h.afterStore = func() { clear(h.queues) }
	if err := h.Declare(jobs, anHour); err != nil || len(h.records) != 0 || h.Rules.Load().Declared.Count() != 0 {
		t.Errorf("%q are left, with %v", h.records, err)
	}
}

func TestDeclaredRulesCountAgainstTheLimitOnQueues(t *testing.T) {
	h := newHost(t, policy.Limits{Queues: 1})
	if first, again, other := h.Declare(news, anHour), h.Declare(news, anHour), h.Declare(jobs, anHour); first != nil || again != nil || !errors.Is(other, fault.ErrFull) {
		t.Errorf("got %v, %v and %v", first, again, other)
	}
}

func TestStoredUserRenewsTheRulesAndReviewsOnlyThatUser(t *testing.T) {
	h := newHost(t, policy.Limits{})
	var told []string
	h.UserStored = func(name string, _ []byte) { told = append(told, "stored "+name) }
	h.UserWatchers.Add(func(name string) { told = append(told, "watched "+name) })
	before := h.Rules.Load()
	if err := h.Keeper.StoreUser("ann", []byte("{}")); err != nil || h.Rules.Load() == before {
		t.Errorf("the rules are not renewed: %v", err)
	}
	if !slices.Equal(h.reviewed, []string{"ann"}) || !slices.Equal(told, []string{"stored ann", "watched ann"}) {
		t.Errorf("it reviewed %q, and told %q", h.reviewed, told)
	}
}
