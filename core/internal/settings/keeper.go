// Package settings owns the rules that hold now. They are made of the operator's
// settings, the rules that were declared at run time, and the users that are stored.
package settings

import (
	"fmt"
	"sync"
	"sync/atomic"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/wakeup"
	"bridge/core/operator"
)

// A Host has the queues and clients that the rules hold for, and stores what is declared.
// All its methods run under the Keeper's lock.
type Host interface {
	// Apply follows each change, once that is current, so that a queue made meanwhile has the new rules either way.
	Apply(Change)
	// Review applies the rules to the clients of some users.
	Review(rules *policy.Rules, affected func(policy.Identity) bool)

	HasQueue(name string) bool
	// KeepQueue saves a queue from being removed as unused, and reports whether there is one.
	KeepQueue(name string) bool
	MakeQueue(name string) error

	StoreRule(on message.Address, record journal.State) error
	StoreUser(name string, record journal.State) error
}

// A Change says which queues new rules may concern.
type Change struct {
	All     bool
	On      message.Address // or else one queue, or the histories under a filter, or none
	Renewed bool            // what was worked out for topics is of no more use
}

// A Keeper replaces the rules. Set its exported fields first. Its lock is held for each change, and by those who must not overlap one.
type Keeper struct {
	sync.Mutex
	Rules   *atomic.Pointer[policy.Rules]
	Parsers policy.Parsers
	Host    Host

	// UserStored, if set, is told of each user in the store, and then of each change. A nil record removes the user.
	UserStored func(name string, record []byte)
	// UserWatchers are told after StoreUser, with no lock held.
	UserWatchers wakeup.Watchers[string]
}

// Configure replaces the settings, all or nothing.
func (k *Keeper) Configure(s policy.Settings) error {
	k.Lock()
	defer k.Unlock()
	rules, err := policy.Compile(s, k.Rules.Load().Declared, k.Parsers)
	if err != nil {
		return err
	}
	k.Rules.Store(rules)
	k.Host.Apply(Change{All: true, Renewed: true})
	k.Host.Review(rules, func(policy.Identity) bool { return true })
	return nil
}

// Selector compiles a selector. It returns nil for an empty one.
func (k *Keeper) Selector(text string) (policy.Selector, error) {
	if text == "" {
		return nil, nil //nolint:nilnil // no selector is what selects everything
	}
	if limit := k.Rules.Load().Limits.SelectorSize; policy.Exceeds(len(text), limit) {
		return nil, fault.TooLarge("the selector's size", len(text), "limits.selector_size", limit)
	}
	return k.Parsers.Selector(text)
}

// Declare stores a rule for one queue or one topic filter, in place of what was declared
// before. A named queue is made. For a filter, a rule with no key only removes the old one.
func (k *Keeper) Declare(on message.Address, r policy.Rule) error {
	r.Match, r.Source = on.Name, record.DeclaredSource
	if err := r.Check(on); err != nil {
		return err
	}
	k.Lock()
	defer k.Unlock()
	rules, rule := k.Rules.Load(), &r
	if !on.Queue && r == (policy.Rule{Match: r.Match, Source: r.Source}) {
		rule = nil
	} else if _, known := rules.Declared.Get(on); !known && policy.Exceeds(rules.Declared.Count()+1, rules.Limits.Queues) {
		return fault.LimitReached("limits.queues", rules.Limits.Queues)
	}
	for on.Queue && !k.Host.KeepQueue(on.Name) {
		if message.BacklogPrefix(on.Name) != "" || on.IsTemporary() {
			return fmt.Errorf("queue %q: %w", on.Name, fault.ErrNotFound)
		}
		if err := k.Host.MakeQueue(on.Name); err != nil {
			return err
		}
	}
	if err := k.storeLocked(on, rule); err != nil {
		return err
	}
	k.AdoptRuleLocked(on, rule)
	if on.Queue && !k.Host.HasQueue(on.Name) { // it was deleted meanwhile, and takes its rule along
		k.AdoptRuleLocked(on, nil)
		return k.storeLocked(on, nil)
	}
	return nil
}

// AmendLocked adds a rule's keys to what is declared for a queue.
func (k *Keeper) AmendLocked(queue string, keys *policy.Rule) error {
	on := message.QueueAddress(queue)
	rule, _ := k.Rules.Load().Declared.Get(on)
	rule.Overlay(keys)
	rule.Match, rule.Source = queue, record.DeclaredSource
	if err := k.storeLocked(on, &rule); err != nil {
		return err
	}
	k.AdoptRuleLocked(on, &rule)
	return nil
}

// ForgetLocked ends the rule of a queue that is gone, if it has one.
func (k *Keeper) ForgetLocked(queue string) error {
	on, declared := message.QueueAddress(queue), k.Rules.Load().Declared
	if _, known := declared.Get(on); !known || k.Host.HasQueue(queue) {
		return nil
	}
	declared.Set(on, nil)
	return k.storeLocked(on, nil)
}

// StoreEnd stores that a deleted queue has taken its rule along, unless there is a new one by now.
func (k *Keeper) StoreEnd(on message.Address) error {
	k.Lock()
	defer k.Unlock()
	if _, again := k.Rules.Load().Declared.Get(on); again {
		return nil
	}
	return k.storeLocked(on, nil)
}

func (k *Keeper) storeLocked(on message.Address, rule *policy.Rule) error {
	if rule == nil {
		return k.Host.StoreRule(on, journal.State{Key: record.RuleKey(on)})
	}
	return k.Host.StoreRule(on, record.New(record.RuleKey(on), rule))
}

// AdoptRuleLocked makes a declared rule hold that is stored already, or ends it for nil.
func (k *Keeper) AdoptRuleLocked(on message.Address, rule *policy.Rule) {
	rules := k.Rules.Load()
	rules.Declared.Set(on, rule)
	if !on.Queue {
		k.Rules.Store(rules.Renewed())
	}
	k.Host.Apply(Change{On: on, Renewed: !on.Queue})
}

// StoreUser stores a user's record, or removes it for nil, and evicts the clients that are no longer allowed.
func (k *Keeper) StoreUser(name string, stored []byte) error {
	k.Lock()
	err := k.Host.StoreUser(name, journal.State{Key: record.TableKey(record.UserTable, name), Value: stored})
	if err == nil {
		k.AdoptUserLocked(name, stored)
	}
	k.Unlock()
	if err == nil {
		k.UserWatchers.Tell(name)
	}
	return err
}

// RestoreUser passes on a user that recovery has found.
func (k *Keeper) RestoreUser(name string, stored []byte) {
	if k.UserStored != nil {
		k.UserStored(name, stored)
	}
}

// AdoptUserLocked is StoreUser for a record that is stored already. A new version of the rules outdates the permissions' cached answers.
func (k *Keeper) AdoptUserLocked(name string, stored []byte) {
	k.RestoreUser(name, stored)
	rules := k.Rules.Load().Renewed()
	k.Rules.Store(rules)
	k.Host.Apply(Change{Renewed: true})
	k.Host.Review(rules, func(user policy.Identity) bool { return operator.Affects(name, user) })
}
