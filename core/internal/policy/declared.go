package policy

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"bridge/core/internal/message"
)

// Declarations are the rules that came through Declare. All versions of the Rules share them, because
// old ones live on in destinations and clients, and a copy in each would grow with the square of their number.
type Declarations struct {
	mu      sync.RWMutex
	rules   map[message.Address]*Rule
	filters map[string]*Rule // those for topics that have a wildcard; the others are found by name, however many there are

	deadStores map[string]int // how many rules name each queue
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
		d.rules, d.filters = make(map[message.Address]*Rule), make(map[string]*Rule)
		d.deadStores = make(map[string]int)
	}
	d.countDeadStoreLocked(d.rules[on], -1)
	d.countDeadStoreLocked(rule, +1)
	delete(d.rules, on)
	if rule != nil {
		d.rules[on] = rule
	}
	if !on.Queue && message.HasWildcard(on.Name) {
		delete(d.filters, on.Name)
		if rule != nil {
			d.filters[on.Name] = rule
		}
	}
}

func (d *Declarations) countDeadStoreLocked(rule *Rule, sign int) {
	queue := rule.deadQueue()
	d.deadStores[queue] += sign
	if queue == "" || d.deadStores[queue] == 0 {
		delete(d.deadStores, queue)
	}
}

func (d *Declarations) namesDeadStore(queue string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.deadStores[queue] > 0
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

// ofFilters returns the rules that have a wildcard by name, which puts # before the + that it covers.
func (d *Declarations) ofFilters() []*Rule {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.SortedFunc(maps.Values(d.filters), func(a, b *Rule) int { return cmp.Compare(a.Match, b.Match) })
}

// ofTopic returns the rule for exactly one topic.
func (d *Declarations) ofTopic(topic message.Address) (Rule, bool) {
	rule, ok := d.Get(topic)
	return rule, ok && !message.HasWildcard(topic.Name) && rule.appliesTo(topic)
}
