// Package policy works out what the operator's settings say about a queue, a topic or a
// user: defaults, rules, routes, limits and permissions. It applies none of them.
package policy

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
)

// DefaultDeadStore is the queue that takes dead letters unless a rule names another.
const DefaultDeadStore = "dead"

// DefaultDeadStoreOf returns the default dead store for a queue or a topic. Each virtual host has its own.
func DefaultDeadStoreOf(name string) message.Address {
	if kind := message.BacklogKindOf(name); kind.Namespaced {
		name = name[len(kind.Prefix):]
	} else {
		name = strings.TrimPrefix(name, message.TemporaryQueuePrefix)
	}
	namespace, _ := message.SplitNamespace(name)
	return message.QueueAddress(namespace + DefaultDeadStore)
}

// IsDefaultDeadStore reports whether a named queue is the default dead store of its virtual host.
func IsDefaultDeadStore(queue string) bool {
	_, local := message.SplitNamespace(queue)
	return local == DefaultDeadStore
}

const (
	defaultMaxDeliveries = 10
	defaultDeadLetters   = 100_000
	defaultDeadTTL       = 14 * 24 * time.Hour
)

// DefaultRetry lets a passing fault pass at once, and keeps a worker that nacks
// everything for a few seconds from sending its whole queue to the dead store.
var DefaultRetry = Retry{Immediate: 3, Delay: time.Second, Factor: 2, Max: time.Minute}

// Rules are one immutable version of the settings and the topics' declared rules.
type Rules struct {
	Settings
	Budgets
	Declared   *Declarations
	TopicRules []*Rule // the file's, then the declared ones that have a wildcard
	compiled   []CompiledRoute
	deadStores map[string]bool // the queues that the settings name as such
	matches    map[string]bool // those of the settings' rules for queues

	// TransientLetters bounds the non-persistent letters in the default dead
	// store by themselves, so that they displace no persistent one.
	TransientLetters *TopicRule

	merged sync.Map // the indexes of matching TopicRules, and the topic if it has a declared rule → *TopicRule
}

// A TopicRule is all the rules that match a topic, merged. It goes with each
// message into every backlog. The nil TopicRule sets nothing.
type TopicRule struct {
	Rule
	Quota string // the Match of the rule that gave it a capacity, whose messages share that
}

// FromNamedQueue goes with a named queue's message into a backlog, which must not lose what that would have kept.
var FromNamedQueue = &TopicRule{Rule: Rule{WhenFull: new(Block)}}

// KeptLetters takes a letter that must not give way out of the default dead store's default capacity.
var KeptLetters = &TopicRule{Quota: "$kept"}

// Compile checks settings and returns their rules.
func Compile(s Settings, declared *Declarations, parse Parsers) (*Rules, error) {
	routes, err := s.compile(parse)
	if err != nil {
		return nil, err
	}
	return newRules(s, declared, routes), nil
}

// Renewed returns r with the topics' declared rules as they are now, and with no cached result.
func (r *Rules) Renewed() *Rules { return newRules(r.Settings, r.Declared, r.compiled) }

// With returns the rules as they would be if one more were declared. It changes nothing.
func (r *Rules) With(on message.Address, rule *Rule) *Rules {
	declared := new(Declarations)
	for a, other := range r.Declared.all {
		declared.Set(a, other)
	}
	declared.Set(on, rule)
	return newRules(r.Settings, declared, r.compiled)
}

func newRules(s Settings, declared *Declarations, routes []CompiledRoute) *Rules {
	r := &Rules{Settings: s, Budgets: divideMemory(s.Limits.Memory), Declared: declared, compiled: routes}
	r.TransientLetters = &TopicRule{
		Rule:  Rule{MaxMessages: new(int64(defaultDeadLetters)), MaxBytes: new(s.Limits.Store / 10)},
		Quota: "$transient",
	}
	for _, rule := range s.Topics {
		r.TopicRules = append(r.TopicRules, &rule)
	}
	r.TopicRules = append(r.TopicRules, declared.ofFilters()...)
	r.deadStores, r.matches = make(map[string]bool), make(map[string]bool)
	for _, rule := range s.Queues {
		r.matches[rule.Match] = true
	}
	for _, rule := range slices.Concat(s.Queues, s.Topics) {
		if queue := rule.deadQueue(); queue != "" {
			r.deadStores[queue] = true
		}
	}
	return r
}

// appliesTo reports whether the rule, from the list for a's kind, holds for a.
// It never does for its own dead store, where letters would die of it again.
func (r *Rule) appliesTo(a message.Address) bool {
	if r.DeadStore != nil && *r.DeadStore == a {
		return false
	}
	return matches(message.Address{Name: r.Match, Queue: a.Queue}, a)
}

func matches(pattern, a message.Address) bool {
	if a.Queue {
		return pattern.Queue && MatchQueue(pattern.Name, a.Name)
	}
	return !pattern.Queue && topictree.Match(pattern.Name, a.Name)
}

func (r *Rules) rulesFor(a message.Address) (rules []Rule) {
	if !a.Queue {
		for _, rule := range r.TopicRules {
			if rule.appliesTo(a) {
				rules = append(rules, *rule)
			}
		}
		if rule, ok := r.Declared.ofTopic(a); ok {
			rules = append(rules, rule)
		}
		return rules
	}
	for i := range r.Queues {
		if r.Queues[i].appliesTo(a) {
			rules = append(rules, r.Queues[i])
		}
	}
	if rule, ok := r.Declared.Get(a); ok {
		rules = append(rules, rule)
	}
	return rules
}

// NamedTopics returns the topics that have a rule of their own, with no wildcard, for which wanted holds.
func (r *Rules) NamedTopics(wanted func(*Rule) bool) (topics []string) {
	add := func(rule *Rule) {
		if wanted(rule) && !message.HasWildcard(rule.Match) {
			topics = append(topics, rule.Match)
		}
	}
	for i := range r.Topics {
		add(&r.Topics[i])
	}
	for on, rule := range r.Declared.all {
		if !on.Queue {
			add(rule)
		}
	}
	return topics
}

// IsDeadStore reports whether a named queue is the default dead store, or some rule's.
func (r *Rules) IsDeadStore(queue string) bool {
	return queue == DefaultDeadStore || r.deadStores[queue] || r.Declared.namesDeadStore(queue)
}

// NamesQueue reports whether a rule is for that very queue, or makes it a dead store.
func (r *Rules) NamesQueue(queue string) bool {
	_, declared := r.Declared.Get(message.QueueAddress(queue))
	return declared || r.matches[queue] || IsDefaultDeadStore(queue) || r.IsDeadStore(queue)
}

// deadQueue returns the queue that the rule makes the dead store, or "".
func (r *Rule) deadQueue() string {
	if r == nil || r.DeadStore == nil || !r.DeadStore.Queue {
		return ""
	}
	return r.DeadStore.Name
}

// RoutesFrom returns the routes that begin at an address.
func (r *Rules) RoutesFrom(a message.Address) []*CompiledRoute {
	var routes []*CompiledRoute
	for i := range r.compiled {
		if matches(r.compiled[i].From, a) {
			routes = append(routes, &r.compiled[i])
		}
	}
	return routes
}

// TopicRule returns the rules that match a topic, merged. Topics with the same rules get the same pointer.
func (r *Rules) TopicRule(topic string) *TopicRule {
	var key []byte
	for i := range r.TopicRules {
		if r.TopicRules[i].appliesTo(message.TopicAddress(topic)) {
			key = binary.AppendUvarint(key, uint64(i)+1)
		}
	}
	if _, ok := r.Declared.ofTopic(message.TopicAddress(topic)); ok {
		key = append(append(key, 0), topic...)
	}
	if key == nil {
		return nil
	}
	known, ok := r.merged.Load(string(key))
	if !ok {
		merged := new(TopicRule)
		for _, rule := range r.rulesFor(message.TopicAddress(topic)) {
			merged.Overlay(&rule)
			if rule.setsCapacity() {
				merged.Quota = rule.Match
			}
		}
		known, _ = r.merged.LoadOrStore(string(key), merged)
	}
	rule, _ := known.(*TopicRule)
	return rule
}

// A Queue is a Policy that knows which of its keys an operator chose.
// Only those may cost a message that the broker would otherwise keep.
type Queue struct {
	Policy
	ChosenCapacity bool // it holds beside a topic rule's; a default one yields to that
	ChosenWhenFull bool
	ChosenTTL      bool
}

// For returns the defaults of a queue or a topic, with every matching rule applied.
func (r *Rules) For(a message.Address) Queue {
	dead := DefaultDeadStoreOf(a.Name)
	p := Queue{Policy: Policy{WhenFull: Block, Retry: DefaultRetry, Router: RoundRobin, FailureStore: dead}}
	dropsWhenBounded := true
	switch {
	case a == dead:
		p.MaxMessages, p.MaxBytes, p.TTL = defaultDeadLetters, r.Limits.Store/10, defaultDeadTTL
	case a.Queue && (message.BacklogPrefix(a.Name) == "" || a.Name == DelayQueue):
		p.MaxDeliveries, p.DeadStore = defaultMaxDeliveries, dead
		dropsWhenBounded = false
	}
	for _, rule := range r.rulesFor(a) {
		p.apply(&rule)
		p.ChosenCapacity = p.ChosenCapacity || rule.setsCapacity()
		p.ChosenWhenFull = p.ChosenWhenFull || rule.WhenFull != nil
		p.ChosenTTL = p.ChosenTTL || rule.TTL != nil
	}
	if dropsWhenBounded && p.Bounded() && !p.ChosenWhenFull {
		p.WhenFull = DropOldest
	}
	return p
}

// Bounded reports whether there is a capacity.
func (p *Policy) Bounded() bool { return p.MaxMessages > 0 || p.MaxBytes > 0 }

// WhenFullFor returns what happens to a message with that topic rule if the queue has no room for it.
func (p *Queue) WhenFullFor(rule *TopicRule) Overflow {
	switch {
	case rule == nil:
		return p.WhenFull
	case rule.WhenFull != nil:
		return *rule.WhenFull
	case !p.ChosenWhenFull && (Or(rule.MaxMessages, 0) > 0 || Or(rule.MaxBytes, 0) > 0):
		return DropOldest
	}
	return p.WhenFull
}

func (r *Rule) setsCapacity() bool { return r.MaxMessages != nil || r.MaxBytes != nil }

// Overlay sets the keys that a later rule sets.
func (r *Rule) Overlay(later *Rule) {
	r.TTL = cmp.Or(later.TTL, r.TTL)
	r.MaxMessages = cmp.Or(later.MaxMessages, r.MaxMessages)
	r.MaxBytes = cmp.Or(later.MaxBytes, r.MaxBytes)
	r.WhenFull = cmp.Or(later.WhenFull, r.WhenFull)
	r.DeadStore = cmp.Or(later.DeadStore, r.DeadStore)
	r.MaxDeliveries = cmp.Or(later.MaxDeliveries, r.MaxDeliveries)
	r.Retry = cmp.Or(later.Retry, r.Retry)
	r.Router = cmp.Or(later.Router, r.Router)
	r.ExpectEvery = cmp.Or(later.ExpectEvery, r.ExpectEvery)
	r.History = cmp.Or(later.History, r.History)
	r.DeadIfNoConsumers = cmp.Or(later.DeadIfNoConsumers, r.DeadIfNoConsumers)
}

func (p *Policy) apply(r *Rule) {
	p.TTL = Or(r.TTL, p.TTL)
	p.MaxMessages = Or(r.MaxMessages, p.MaxMessages)
	p.MaxBytes = Or(r.MaxBytes, p.MaxBytes)
	p.WhenFull = Or(r.WhenFull, p.WhenFull)
	p.DeadStore = Or(r.DeadStore, p.DeadStore)
	p.FailureStore = Or(r.DeadStore, p.FailureStore)
	p.MaxDeliveries = Or(r.MaxDeliveries, p.MaxDeliveries)
	p.Retry = Or(r.Retry, p.Retry)
	p.Router = Or(r.Router, p.Router)
	p.ExpectEvery = Or(r.ExpectEvery, p.ExpectEvery)
	p.History = Or(r.History, p.History)
	p.DeadIfNoConsumers = Or(r.DeadIfNoConsumers, p.DeadIfNoConsumers)
}

// Or returns the value of a rule's key, or fallback if the rule leaves it alone.
func Or[T any](key *T, fallback T) T {
	if key == nil {
		return fallback
	}
	return *key
}

// Over returns p with the topic rule's keys in place of its own.
func (r *TopicRule) Over(p Policy) Policy {
	if r != nil {
		p.apply(&r.Rule)
	}
	return p
}

// Deadline returns when m, published to a topic with this rule, expires.
func (r *TopicRule) Deadline(m *message.Message, now message.Instant) message.Instant {
	if r == nil {
		return m.Deadline
	}
	return WithTTL(m.Deadline, Or(r.TTL, 0), now)
}

// WithTTL returns the earlier of a deadline and the end of a TTL, of which either may be zero.
func WithTTL(deadline message.Instant, ttl time.Duration, now message.Instant) message.Instant {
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
func (s Settings) Explain(a message.Address) Explanation {
	return newRules(s, new(Declarations), nil).Explain(a)
}

// Explain returns what holds for an address, and why.
func (r *Rules) Explain(a message.Address) Explanation {
	e := Explanation{Policy: r.For(a).Policy, Rules: r.rulesFor(a)}
	for _, route := range r.Routes {
		if matches(route.From, a) {
			e.Routes = append(e.Routes, route)
		}
	}
	return e
}

// HasQuota reports whether the rule gives its messages a capacity of their own.
func (r *TopicRule) HasQuota() bool { return r != nil && r.Quota != "" }

// DelayQueue holds the topics' messages that are not yet due. Each is published
// when its time comes, to whoever is subscribed then.
const DelayQueue = "delay:topics"

// Full returns the answer to a message for which there is no room: the refusal itself, or else a wait for room.
func Full(whenFull Overflow, refusal error, room <-chan struct{}) error {
	if whenFull == Reject {
		return refusal
	}
	return fault.Blocked(refusal, room)
}
