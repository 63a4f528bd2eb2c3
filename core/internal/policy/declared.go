package policy

import (
	"cmp"
	"slices"
	"sync"

	"bridge/core/internal/message"
)

// Declarations are the rules that came through Declare. All versions of the Rules share them, because
// old ones live on in channels and clients, and a copy in each would grow with the square of their number.
type Declarations struct {
	mu    sync.RWMutex
	rules map[message.Address]*Rule
}

// Get returns the rule for an address.
func (d *Declarations) Get(on message.Address) (Rule, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if rule := d.rules[on]; rule != nil {
		return *rule, true
	}
	return Rule{}, false
}

// Set replaces the rule for an address, or removes it if rule is nil.
func (d *Declarations) Set(on message.Address, rule *Rule) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rules == nil {
		d.rules = make(map[message.Address]*Rule)
	}
	delete(d.rules, on)
	if rule != nil {
		d.rules[on] = rule
	}
}

// Count returns the number of rules.
func (d *Declarations) Count() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.rules)
}

// all holds the lock while it visits.
func (d *Declarations) all(yield func(message.Address, *Rule) bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for on, rule := range d.rules {
		if !yield(on, rule) {
			return
		}
	}
}

// ofTopics returns those rules by name, which puts # and + before what they cover.
func (d *Declarations) ofTopics() (rules []*Rule) {
	for on, rule := range d.all {
		if !on.Queue {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b *Rule) int { return cmp.Compare(a.Match, b.Match) })
	return rules
}
