package core

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync"
	"time"
)

const (
	defaultDeadStore     = "dead"
	defaultMaxDeliveries = 10
	defaultBacklog       = 100_000
	defaultDeadTTL       = 14 * 24 * time.Hour
)

// A rulebook is one immutable version of the settings and the topics' declared rules.
type rulebook struct {
	Settings
	budgets
	declared   *declarations
	topicRules []*Rule // the file's, then the declared ones
	routes     []route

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

func newRulebook(s Settings, declared *declarations, routes []route) *rulebook {
	r := &rulebook{Settings: s, budgets: divideMemory(s.Limits.Memory), declared: declared, routes: routes}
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

// A queuePolicy is a Policy that knows whether its capacity was chosen.
// A default capacity yields to a topic rule's; a chosen one holds beside it.
type queuePolicy struct {
	Policy
	chosenCapacity bool
}

func (r *rulebook) policy(a Address) queuePolicy {
	p := queuePolicy{Policy: Policy{WhenFull: DropOldest, Router: RoundRobin}}
	switch {
	case !a.Queue:
	case a.Name == defaultDeadStore:
		p.MaxMessages, p.MaxBytes, p.TTL = defaultBacklog, r.Limits.Store/10, defaultDeadTTL
	case backlogPrefix(a.Name) != "" && a.Name != delayQueue:
		p.MaxMessages = defaultBacklog
	default:
		p.WhenFull, p.MaxDeliveries, p.DeadStore = Block, defaultMaxDeliveries, QueueAddress(defaultDeadStore)
	}
	for _, rule := range r.rulesFor(a) {
		p.apply(&rule)
		p.chosenCapacity = p.chosenCapacity || rule.setsCapacity()
	}
	return p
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
	return earlier(deadline, now.Add(ttl))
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
