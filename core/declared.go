package core

import (
	"cmp"
	"slices"
	"sync"
)

// declarations are the rules that came through Declare. All rulebooks share them, because
// old ones live on in channels and clients, and a copy in each would grow with the square of their number.
type declarations struct {
	mu    sync.RWMutex
	rules map[Address]*Rule
}

func (d *declarations) get(on Address) (Rule, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if rule := d.rules[on]; rule != nil {
		return *rule, true
	}
	return Rule{}, false
}

// set replaces the rule for an address, or removes it if rule is nil.
func (d *declarations) set(on Address, rule *Rule) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rules == nil {
		d.rules = make(map[Address]*Rule)
	}
	if delete(d.rules, on); rule != nil {
		d.rules[on] = rule
	}
}

func (d *declarations) count() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.rules)
}

// all holds the lock while it visits.
func (d *declarations) all(yield func(Address, *Rule) bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for on, rule := range d.rules {
		if !yield(on, rule) {
			return
		}
	}
}

// ofTopics returns those rules by name, which puts # and + before what they cover.
func (d *declarations) ofTopics() (rules []*Rule) {
	for on, rule := range d.all {
		if !on.Queue {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b *Rule) int { return cmp.Compare(a.Match, b.Match) })
	return rules
}
