package core

import (
	"iter"
	"slices"

	"bridge/core/internal/policy"
	"bridge/core/internal/settings"
)

// This file applies to the queues what package settings decides, and answers questions about the rules.

// Configure replaces the settings, all or nothing, and evicts the clients that
// are no longer allowed. A message that is already waiting keeps its deadline
// and its topic's rule.
func (b *Broker) Configure(s Settings) error { return b.settings.Configure(s) }

// WatchUsers calls f, holding no lock, when Operator.StoreUser has changed or
// removed a user or a role. What f writes is synced before StoreUser returns.
func (b *Broker) WatchUsers(f func(name string)) (stop func()) { return b.settings.UserWatchers.Add(f) }

// Limits returns the current limits, which the caller must not change.
func (b *Broker) Limits() *Limits { return &b.rules.Load().Limits }

// Selector compiles a selector. It returns nil for an empty one.
func (b *Broker) Selector(text string) (Selector, error) { return b.settings.Selector(text) }

// Declared returns the rule that Declare stored for an address.
func (b *Broker) Declared(on Address) (Rule, bool) { return b.rules.Load().Declared.Get(on) }

// Explain returns what the settings and the declared rules say about an address.
func (b *Broker) Explain(a Address) Explanation { return b.rules.Load().Explain(a) }

// Authorize returns an error that wraps ErrDenied unless user may act on an address.
func (b *Broker) Authorize(user Identity, action Action, on Address) error {
	return b.rules.Load().Authorize(user, action, on)
}

// MayTakeOver reports whether user may use what belongs to owner. An open broker tells no users apart.
func (b *Broker) MayTakeOver(user, owner Identity) bool {
	return b.rules.Load().MayTakeOver(user, owner)
}

// A settingsHost is a Broker as a settings.Host.
type settingsHost struct{ *Broker }

func (b settingsHost) Apply(c settings.Change) {
	if c.Renewed {
		b.routing.NoteRenewal()
		b.silence.Wake()
	}
	b.topics.Invalidate()
	if !b.begun {
		return
	}
	for q := range b.concernedBy(c) {
		q.refresh()
	}
	b.store.Share.Check()
	b.temp.Share.Check()
}

func (b settingsHost) concernedBy(c settings.Change) iter.Seq[*Queue] {
	var some []*Queue
	switch {
	case c.All:
		return b.queues.All()
	case c.On.IsZero():
	case !c.On.Queue:
		some = b.queues.Histories(c.On.Name)
	default:
		if q := b.Queue(c.On.Name); q != nil {
			some = append(some, q)
		}
	}
	return slices.Values(some)
}

func (b settingsHost) Review(rules *policy.Rules, affected func(Identity) bool) {
	b.clients.Review(rules, affected)
}
func (b settingsHost) HasQueue(name string) bool           { return b.Queue(name) != nil }
func (b settingsHost) KeepQueue(name string) bool          { return b.keepQueue(name) }
func (b settingsHost) StoreRule(on Address, r State) error { return b.topology.storeRuleLocked(on, r) }
func (b settingsHost) StoreUser(name string, r State) error {
	return b.topology.storeUserLocked(name, r)
}

func (b settingsHost) MakeQueue(name string) error {
	_, err := b.namedQueue(name)
	return err
}
