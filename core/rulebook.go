package core

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"bridge/core/internal/message"
)

const (
	defaultDeadStore     = "dead"
	defaultMaxDeliveries = 10
	defaultDeadLetters   = 100_000
	defaultDeadTTL       = 14 * 24 * time.Hour
)

// defaultRetry lets a passing fault pass at once, and keeps a worker that nacks
// everything for a few seconds from sending its whole queue to the dead store.
var defaultRetry = Retry{Immediate: 3, Delay: time.Second, Factor: 2, Max: time.Minute}

// A rulebook is one immutable version of the settings and the topics' declared rules.
type rulebook struct {
	Settings
	budgets
	declared   *declarations
	topicRules []*Rule // the file's, then the declared ones
	routes     []route

	// transientLetters bounds the non-persistent letters in the default dead
	// store by themselves, so that they displace no persistent one.
	transientLetters *topicRule

	merged sync.Map // the indexes of matching topicRules → *topicRule
}

type route struct {
	Route
	selector Selector
}

// A topicRule is all the rules that match a topic, merged. It goes with each
// message into every backlog. The nil topicRule sets nothing.
type topicRule struct {
	Rule
	quota string // the Match of the rule that gave it a capacity, whose messages share that
}

// fromNamedQueue goes with a named queue's message into a backlog, which must not lose what that would have kept.
var fromNamedQueue = &topicRule{Rule: Rule{WhenFull: new(Block)}}

// keptLetters takes a letter that must not give way out of the default dead store's default capacity.
var keptLetters = &topicRule{quota: "$kept"}

func newRulebook(s Settings, declared *declarations, routes []route) *rulebook {
	r := &rulebook{Settings: s, budgets: divideMemory(s.Limits.Memory), declared: declared, routes: routes}
	r.transientLetters = &topicRule{
		Rule:  Rule{MaxMessages: new(int64(defaultDeadLetters)), MaxBytes: new(s.Limits.Store / 10)},
		quota: "$transient",
	}
	for _, rule := range s.Topics {
		r.topicRules = append(r.topicRules, &rule)
	}
	r.topicRules = append(r.topicRules, declared.ofTopics()...)
	return r
}

// appliesTo reports whether the rule, from the list for a's kind, holds for a.
// It never does for its own dead store, where letters would die of it again.
func (r *Rule) appliesTo(a Address) bool {
	if r.DeadStore != nil && *r.DeadStore == a {
		return false
	}
	return matches(Address{Name: r.Match, Queue: a.Queue}, a)
}

func matches(pattern, a Address) bool {
	if a.Queue {
		return pattern.Queue && MatchQueue(pattern.Name, a.Name)
	}
	return !pattern.Queue && MatchFilter(pattern.Name, a.Name)
}

func (r *rulebook) rulesFor(a Address) (rules []Rule) {
	if !a.Queue {
		for _, rule := range r.topicRules {
			if rule.appliesTo(a) {
				rules = append(rules, *rule)
			}
		}
		return rules
	}
	for i := range r.Queues {
		if r.Queues[i].appliesTo(a) {
			rules = append(rules, r.Queues[i])
		}
	}
	if rule, ok := r.declared.get(a); ok {
		rules = append(rules, rule)
	}
	return rules
}

// isDeadStore reports whether a named queue is the default dead store, or some rule's.
func (r *rulebook) isDeadStore(queue string) bool {
	names := func(rule Rule) bool { return or(rule.DeadStore, Address{}) == QueueAddress(queue) }
	for _, rule := range r.declared.all {
		if names(*rule) {
			return true
		}
	}
	return queue == defaultDeadStore || slices.ContainsFunc(r.Queues, names) || slices.ContainsFunc(r.Topics, names)
}

func (r *rulebook) routesFrom(a Address) []*route {
	var routes []*route
	for i := range r.routes {
		if matches(r.routes[i].From, a) {
			routes = append(routes, &r.routes[i])
		}
	}
	return routes
}

func (r *rulebook) topicRule(topic string) *topicRule {
	var key []byte
	for i := range r.topicRules {
		if r.topicRules[i].appliesTo(TopicAddress(topic)) {
			key = binary.AppendUvarint(key, uint64(i))
		}
	}
	if key == nil {
		return nil
	}
	known, ok := r.merged.Load(string(key))
	if !ok {
		merged := new(topicRule)
		for _, rule := range r.rulesFor(TopicAddress(topic)) {
			merged.overlay(&rule)
			if rule.setsCapacity() {
				merged.quota = rule.Match
			}
		}
		known, _ = r.merged.LoadOrStore(string(key), merged)
	}
	rule, _ := known.(*topicRule)
	return rule
}

// A queuePolicy is a Policy that knows which of its keys an operator chose.
// Only those may cost a message that the broker would otherwise keep.
type queuePolicy struct {
	Policy
	chosenCapacity bool // it holds beside a topic rule's; a default one yields to that
	chosenWhenFull bool
	chosenTTL      bool
}

func (r *rulebook) policy(a Address) queuePolicy {
	dead := QueueAddress(defaultDeadStore)
	p := queuePolicy{Policy: Policy{WhenFull: Block, Retry: defaultRetry, Router: RoundRobin, FailureStore: dead}}
	dropsWhenBounded := true
	switch {
	case a == dead:
		p.MaxMessages, p.MaxBytes, p.TTL = defaultDeadLetters, r.Limits.Store/10, defaultDeadTTL
	case a.Queue && (message.BacklogPrefix(a.Name) == "" || a.Name == delayQueue):
		p.MaxDeliveries, p.DeadStore = defaultMaxDeliveries, dead
		dropsWhenBounded = false
	}
	for _, rule := range r.rulesFor(a) {
		p.apply(&rule)
		p.chosenCapacity = p.chosenCapacity || rule.setsCapacity()
		p.chosenWhenFull = p.chosenWhenFull || rule.WhenFull != nil
		p.chosenTTL = p.chosenTTL || rule.TTL != nil
	}
	if dropsWhenBounded && p.bounded() && !p.chosenWhenFull {
		p.WhenFull = DropOldest
	}
	return p
}

func (p *Policy) bounded() bool { return p.MaxMessages > 0 || p.MaxBytes > 0 }

// whenFull returns what happens to a message with that topic rule if the queue has no room for it.
func (p *queuePolicy) whenFull(rule *topicRule) Overflow {
	switch {
	case rule == nil:
		return p.WhenFull
	case rule.WhenFull != nil:
		return *rule.WhenFull
	case !p.chosenWhenFull && (or(rule.MaxMessages, 0) > 0 || or(rule.MaxBytes, 0) > 0):
		return DropOldest
	}
	return p.WhenFull
}

func (r *Rule) setsCapacity() bool { return r.MaxMessages != nil || r.MaxBytes != nil }

func (r *Rule) overlay(later *Rule) {
	r.TTL = cmp.Or(later.TTL, r.TTL)
	r.MaxMessages = cmp.Or(later.MaxMessages, r.MaxMessages)
	r.MaxBytes = cmp.Or(later.MaxBytes, r.MaxBytes)
	r.WhenFull = cmp.Or(later.WhenFull, r.WhenFull)
	r.DeadStore = cmp.Or(later.DeadStore, r.DeadStore)
	r.MaxDeliveries = cmp.Or(later.MaxDeliveries, r.MaxDeliveries)
	r.Retry = cmp.Or(later.Retry, r.Retry)
	r.Router = cmp.Or(later.Router, r.Router)
	r.History = cmp.Or(later.History, r.History)
	r.DeadIfNoConsumers = cmp.Or(later.DeadIfNoConsumers, r.DeadIfNoConsumers)
}

func (p *Policy) apply(r *Rule) {
	p.TTL = or(r.TTL, p.TTL)
	p.MaxMessages = or(r.MaxMessages, p.MaxMessages)
	p.MaxBytes = or(r.MaxBytes, p.MaxBytes)
	p.WhenFull = or(r.WhenFull, p.WhenFull)
	p.DeadStore = or(r.DeadStore, p.DeadStore)
	p.FailureStore = or(r.DeadStore, p.FailureStore)
	p.MaxDeliveries = or(r.MaxDeliveries, p.MaxDeliveries)
	p.Retry = or(r.Retry, p.Retry)
	p.Router = or(r.Router, p.Router)
	p.History = or(r.History, p.History)
	p.DeadIfNoConsumers = or(r.DeadIfNoConsumers, p.DeadIfNoConsumers)
}

// or returns the value of a rule's key, or fallback if the rule leaves it alone.
func or[T any](key *T, fallback T) T {
	if key == nil {
		return fallback
	}
	return *key
}

// over returns p with the topic rule's keys in place of its own.
func (r *topicRule) over(p Policy) Policy {
	if r != nil {
		p.apply(&r.Rule)
	}
	return p
}

// deadline returns when m, published to a topic with this rule, expires.
func (r *topicRule) deadline(m *Message, now Instant) Instant {
	if r == nil {
		return m.Deadline
	}
	return withTTL(m.Deadline, or(r.TTL, 0), now)
}

func withTTL(deadline Instant, ttl time.Duration, now Instant) Instant {
	if ttl == 0 {
		return deadline
	}
	return message.Earlier(deadline, now.Add(ttl))
}

// An Explanation says what holds for a name, and why.
type Explanation struct {
	Policy Policy
	Rules  []Rule // in the order in which they apply
	Routes []Route
}

// Explain returns what the settings say about an address.
func (s Settings) Explain(a Address) Explanation {
	return newRulebook(s, new(declarations), nil).explain(a)
}

// Explain returns what the settings and the declared rules say about an address.
func (b *Broker) Explain(a Address) Explanation { return b.rules.Load().explain(a) }

func (r *rulebook) explain(a Address) Explanation {
	e := Explanation{Policy: r.policy(a).Policy, Rules: r.rulesFor(a)}
	for _, route := range r.Routes {
		if matches(route.From, a) {
			e.Routes = append(e.Routes, route)
		}
	}
	return e
}
