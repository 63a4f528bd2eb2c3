package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"bridge/core"
	"bridge/internal/config"
	"bridge/mapping"
)

// A ruleEntry is a queue rule of bridge.yaml.
type ruleEntry struct {
	Match         string `yaml:"match"`
	TTL           string `yaml:"ttl,omitempty"`
	MaxMessages   string `yaml:"max_messages,omitempty"`
	MaxBytes      string `yaml:"max_bytes,omitempty"`
	WhenFull      string `yaml:"when_full,omitempty"`
	MaxDeliveries string `yaml:"max_deliveries,omitempty"`
}

// The keys of a policy that become a rule, and those that go with the stored queues and exchanges.
var (
	ruleKeys   = []string{"message-ttl", "max-length", "max-length-bytes", "overflow", "delivery-limit"}
	storedKeys = []string{"dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange"}
)

func (p *policy) appliesTo(exchanges bool) bool {
	switch p.ApplyTo {
	case "", "all":
		return true
	case "exchanges":
		return exchanges
	}
	return !exchanges && p.ApplyTo != "streams"
}

// arguments returns some of the policy's keys as the arguments of a queue.
func (p *policy) arguments(keys []string) map[string]any {
	arguments := make(map[string]any)
	for _, key := range keys {
		if value, set := p.Definition[key]; set {
			arguments["x-"+key] = value
		}
	}
	return arguments
}

// translatePolicies puts those of a higher priority later, where they win. In RabbitMQ only one
// policy holds for a queue, so each rule also sets back the keys that an earlier one has set.
func (im *Import) translatePolicies() {
	slices.SortStableFunc(im.Policies, func(a, b policy) int { return cmp.Compare(a.Priority, b.Priority) })
	usual := core.Settings{}.Explain(core.QueueAddress("any")).Policy
	resets := make(map[string]core.Rule) // by virtual host
	for _, p := range im.Policies {
		what := fmt.Sprintf("policy %q in %q", p.Name, p.VHost)
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if slices.Contains(storedKeys, key) {
				im.note("the %s of %s holds only for what exists now", key, what)
			} else if !slices.Contains(ruleKeys, key) {
				im.note("the %s of %s is left out", key, what)
			}
		}
		if !p.appliesTo(false) {
			continue
		}
		terms := core.QueueTerms{Name: p.Pattern}
		if err := mapping.ApplyQueueArguments(&terms, p.arguments(ruleKeys)); err != nil {
			im.note("%s is left out: %v", what, err)
			continue
		}
		if terms.Length.Zero {
			im.note("the length of %s is 1, since a rule cannot say 0", what)
		}
		if terms.Length.DeadLettersRefused {
			im.note("the overflow of %s only refuses messages, and makes no dead letters of them", what)
		}
		if p.ApplyTo == "classic_queues" || p.ApplyTo == "quorum_queues" {
			im.note("%s now holds for queues of any type", what)
		}
		rule := resets[p.VHost]
		rule.Overlay(&terms.Rule)
		resets[p.VHost] = resetOf(rule, usual)
		if rule != (core.Rule{}) {
			for _, glob := range im.queueGlobs(parsePattern(cmp.Or(p.Pattern, ".*")), p.VHost, what) {
				im.document.Queues = append(im.document.Queues, entryOf(glob, rule))
			}
		}
	}
}

// resetOf returns a rule with the keys of r, at their usual values.
func resetOf(r core.Rule, usual core.Policy) core.Rule {
	return core.Rule{
		TTL: ifSet(r.TTL, usual.TTL), MaxMessages: ifSet(r.MaxMessages, usual.MaxMessages), MaxBytes: ifSet(r.MaxBytes, usual.MaxBytes),
		WhenFull: ifSet(r.WhenFull, usual.WhenFull), MaxDeliveries: ifSet(r.MaxDeliveries, usual.MaxDeliveries),
	}
}

func ifSet[T any](key *T, value T) *T {
	if key == nil {
		return nil
	}
	return &value
}

func entryOf(glob string, r core.Rule) ruleEntry {
	return ruleEntry{
		Match: glob, TTL: written(r.TTL, config.FormatDuration),
		MaxMessages: written(r.MaxMessages, config.FormatCount), MaxBytes: written(r.MaxBytes, config.FormatSize),
		WhenFull: written(r.WhenFull, func(o core.Overflow) string { return string(o) }), MaxDeliveries: written(r.MaxDeliveries, config.FormatCount),
	}
}

func written[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

// policyFinder returns a function that finds the policy which holds for a queue or an exchange. It may find an empty one.
func (im *Import) policyFinder() func(host, name string, exchange bool) *policy {
	patterns := make([]pattern, len(im.Policies))
	for i, p := range im.Policies {
		patterns[i] = parsePattern(cmp.Or(p.Pattern, ".*"))
	}
	return func(host, name string, exchange bool) *policy {
		for i := range slices.Backward(im.Policies) {
			if p := &im.Policies[i]; p.VHost == host && p.appliesTo(exchange) && patterns[i].matches(name) {
				return p
			}
		}
		return new(policy)
	}
}
