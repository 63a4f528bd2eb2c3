package api

import (
	"net/url"
	"strings"

	"bridge/core"
	"bridge/internal/config"
	"bridge/mapping"
)

// Spellings returns a's name in each protocol. rooms gives the rooms that show a topic, and may be nil.
// A backlog has no name, since clients cannot address it.
func Spellings(a core.Address, rooms func(topic string) []string) []Spelling {
	path, concrete := url.URL{Path: "/topics/" + a.Name}, a.Check() == nil
	if a.Queue {
		if !concrete {
			return []Spelling{}
		}
		path.Path = "/queues/" + a.Name
	}
	names := []Spelling{{"MQTT", mapping.Path(a)}, {"STOMP", mapping.Destination(a)}, {"AMQP", mapping.AMQPName(a)}, {"XMPP node", mapping.Path(a)}}
	if rooms != nil && !a.Queue && concrete {
		for _, room := range rooms(a.Name) {
			names = append(names, Spelling{"XMPP room", room})
		}
	}
	return append(names, Spelling{"HTTP", strings.ReplaceAll(path.EscapedPath(), "+", "%2B")})
}

// NewTerms describes what holds for an address. It leaves out the names, and what depends on the caller.
func NewTerms(on core.Address, p core.Policy) Terms {
	return Terms{Policy: policyAsRule(on, p), FailureStore: p.FailureStore.String(), ImmediateRetries: p.Retry.Immediate}
}

func policyAsRule(on core.Address, p core.Policy) Rule {
	effective := core.Rule{
		TTL: &p.TTL, MaxMessages: &p.MaxMessages, MaxBytes: &p.MaxBytes, WhenFull: &p.WhenFull,
		DeadStore: &p.DeadStore, MaxDeliveries: &p.MaxDeliveries, Router: &p.Router,
	}
	if !on.Queue {
		effective.History, effective.DeadIfNoConsumers = &p.History, &p.DeadIfNoConsumers
		effective.ExpectEvery = &p.ExpectEvery
	}
	if p.Retry.Delay > 0 {
		effective.Retry = &p.Retry
	}
	return NewRule(effective)
}

// NewRule writes a rule so that config.ParseRule reads it back.
func NewRule(r core.Rule) Rule {
	rule := Rule{
		TTL:               written(r.TTL, config.FormatDuration),
		MaxMessages:       written(r.MaxMessages, config.FormatCount),
		MaxBytes:          written(r.MaxBytes, config.FormatSize),
		WhenFull:          written(r.WhenFull, func(o core.Overflow) string { return string(o) }),
		DeadStore:         written(r.DeadStore, core.Address.String),
		MaxDeliveries:     written(r.MaxDeliveries, config.FormatCount),
		Router:            written(r.Router, func(r core.Routing) string { return string(r) }),
		History:           written(r.History, config.FormatCount),
		DeadIfNoConsumers: r.DeadIfNoConsumers,
		ExpectEvery:       written(r.ExpectEvery, config.FormatDuration),
	}
	if retry := r.Retry; retry != nil {
		rule.Retry = Retry{Delay: config.FormatDuration(retry.Delay), Factor: retry.Factor, Max: config.FormatDuration(retry.Max)}
	}
	return rule
}

func written[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}
