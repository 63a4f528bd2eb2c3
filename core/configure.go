package core

import (
	"context"
	"fmt"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
)

// Configure replaces the settings, all or nothing, and evicts the clients that
// are no longer allowed. A message that is already waiting keeps its deadline
// and its topic's rule.
func (b *Broker) Configure(s Settings) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	rules, err := policy.Compile(s, b.rules.Load().Declared, Parsers{Selector: b.parseSelector, Format: b.parseFormat})
	if err != nil {
		return err
	}
	b.applyRulesLocked(rules, b.queues.All)
	b.clients.Review(rules, func(Identity) bool { return true })
	return nil
}

// applyRulesLocked makes rules current and applies them to the affected queues. It lists those only
// once the rules are current, so that a queue made meanwhile has them either way. b.configureMu is held.
func (b *Broker) applyRulesLocked(rules *policy.Rules, affected func() []*Queue) {
	if b.rules.Swap(rules) != rules {
		b.destinations.AddWeight(int64(len(rules.TopicRules) / 8))
		b.silence.Wake()
	}
	b.topics.Invalidate()
	if !b.begun {
		return
	}
	for _, q := range affected() {
		q.refresh()
	}
	b.store.Share.Check()
	b.temp.Share.Check()
}

// applyDeclaredLocked is applyRulesLocked for one declared rule, or for its end if rule is nil.
func (b *Broker) applyDeclaredLocked(on Address, rule *Rule) {
	rules := b.rules.Load()
	rules.Declared.Set(on, rule)
	if !on.Queue {
		b.applyRulesLocked(rules.Renewed(), func() []*Queue { return b.queues.Histories(on.Name) })
		return
	}
	b.applyRulesLocked(rules, func() []*Queue {
		if q := b.Queue(on.Name); q != nil {
			return []*Queue{q}
		}
		return nil
	})
}

func (o localOperator) Declare(ctx context.Context, on Address, r Rule) error {
	r.Match, r.Source = on.Name, record.DeclaredSource
	if err := r.Check(on); err != nil {
		return err
	}
	if err := o.broker.declare(on, r); err != nil {
		return err
	}
	return o.broker.Sync(ctx)
}

func (b *Broker) declare(on Address, r Rule) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	rules := b.rules.Load()
	rule, stored := &r, record.New(record.RuleKey(on), r)
	if !on.Queue && r == (Rule{Match: r.Match, Source: r.Source}) {
		rule, stored.Value = nil, nil
	} else if _, known := rules.Declared.Get(on); !known && policy.Exceeds(rules.Declared.Count()+1, rules.Limits.Queues) {
		return fault.LimitReached("limits.queues", rules.Limits.Queues)
	}
	for on.Queue && !b.keepQueue(on.Name) {
		if message.BacklogPrefix(on.Name) != "" || on.IsTemporary() {
			return fmt.Errorf("queue %q: %w", on.Name, ErrNotFound)
		}
		if _, err := b.namedQueue(on.Name); err != nil {
			return err
		}
	}
	if err := b.topology.storeRuleLocked(on, stored); err != nil {
		return err
	}
	b.applyDeclaredLocked(on, rule)
	if on.Queue && b.Queue(on.Name) == nil { // it was deleted meanwhile, and takes its rule along
		b.applyDeclaredLocked(on, nil)
		return b.topology.storeRuleLocked(on, State{Key: record.RuleKey(on)})
	}
	return nil
}

// Declared returns the rule that Declare stored for an address.
func (b *Broker) Declared(on Address) (Rule, bool) { return b.rules.Load().Declared.Get(on) }

// undeclare stores the end of a deleted queue's rule, unless there is a new one by now.
func (b *Broker) undeclare(on Address) {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	if _, again := b.Declared(on); !again {
		_ = b.topology.storeRuleLocked(on, State{Key: record.RuleKey(on)}) // a failure reaches everybody through Err
	}
}

// Limits returns the current limits, which the caller must not change.
func (b *Broker) Limits() *Limits { return &b.rules.Load().Limits }

// Selector compiles a selector. It returns nil for an empty one.
func (b *Broker) Selector(text string) (Selector, error) {
	if text == "" {
		return nil, nil //nolint:nilnil // no selector is what selects everything
	}
	if limit := b.Limits().SelectorSize; policy.Exceeds(len(text), limit) {
		return nil, fault.TooLarge("the selector's size", len(text), "limits.selector_size", limit)
	}
	return b.parseSelector(text)
}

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
