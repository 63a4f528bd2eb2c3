package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
)

// Check reports all that is wrong with the rules and routes. Each fault starts with its Source.
func (s Settings) Check(parse Parsers) error {
	_, err := s.compile(parse)
	return err
}

func (s Settings) compile(parse Parsers) ([]CompiledRoute, error) {
	var faults []error
	note := func(source string, err error) {
		if err != nil && source != "" {
			err = fmt.Errorf("%s: %w", source, err)
		}
		faults = append(faults, err)
	}
	for _, rule := range s.Queues {
		note(rule.Source, rule.Check(message.QueueAddress(rule.Match)))
	}
	for _, rule := range s.Topics {
		note(rule.Source, rule.Check(message.TopicAddress(rule.Match)))
	}
	routes := make([]CompiledRoute, len(s.Routes))
	for i, r := range s.Routes {
		var errs []error
		routes[i], errs = r.compile(parse)
		for _, err := range errs {
			note(r.Source, err)
		}
	}
	if first, path := findCycle(s.Routes); path != nil {
		note(first.Source, fmt.Errorf("%w routes: they form a cycle: %s", fault.ErrInvalid, strings.Join(path, " -> ")))
	}
	return routes, errors.Join(faults...)
}

// Check reports what is wrong with the rule, as one for that glob or filter.
func (r *Rule) Check(on message.Address) error {
	if err := message.CheckPattern(on); err != nil {
		return err
	}
	dead, retry := Or(r.DeadStore, message.Address{}), Or(r.Retry, Retry{})
	switch {
	case dead == on:
		return fmt.Errorf("%w rule: %s is its own dead store; name another, or none", fault.ErrInvalid, on)
	case min(Or(r.MaxMessages, 0), Or(r.MaxBytes, 0), Or(r.MaxDeliveries, 0), Or(r.History, 0)) < 0,
		min(Or(r.TTL, 0), Or(r.ExpectEvery, 0), retry.Delay, retry.Max) < 0, retry.Factor < 0:
		return fmt.Errorf("%w rule for %s: no key may be negative", fault.ErrInvalid, on)
	case math.IsNaN(retry.Factor) || math.IsInf(retry.Factor, 0):
		return fmt.Errorf("%w rule for %s: the retry factor must be a number", fault.ErrInvalid, on)
	case !slices.Contains([]Overflow{Block, Reject, DropOldest}, Or(r.WhenFull, Block)):
		return fmt.Errorf("%w when_full %q: write block, reject or drop_oldest", fault.ErrInvalid, *r.WhenFull)
	case !slices.Contains([]Routing{RoundRobin, Exclusive}, Or(r.Router, RoundRobin)):
		return fmt.Errorf("%w router %q: write round_robin or exclusive", fault.ErrInvalid, *r.Router)
	case on.Queue && (r.History != nil || r.DeadIfNoConsumers != nil || r.ExpectEvery != nil):
		return fmt.Errorf("%w rule for %s: history, expect_every and dead_if_no_consumers are for topics", fault.ErrInvalid, on)
	case !dead.IsZero():
		return dead.Check()
	}
	return nil
}

// CheckMessage reports why the limits refuse m whatever room there is.
func (l *Limits) CheckMessage(m *message.Message) error {
	switch headers := m.HeaderSize(); {
	case Exceeds(len(m.Body), l.MessageSize):
		return fault.TooLarge("the message's size", len(m.Body), "limits.message_size", l.MessageSize)
	case Exceeds(len(m.Headers), l.Headers):
		return fault.TooLarge("the number of headers", len(m.Headers), "limits.headers", l.Headers)
	case Exceeds(headers, l.HeaderSize):
		return fault.TooLarge("the headers' size", headers, "limits.header_size", l.HeaderSize)
	case len(m.Body)+headers > maxMessageBytes:
		return fault.TooLarge("the message's size", len(m.Body)+headers, "the most that can be stored", maxMessageBytes)
	}
	return nil
}

const maxMessageBytes = 1 << 30

// CheckDepth reports whether a topic or a filter has too many levels.
func (l *Limits) CheckDepth(name string) error {
	if depth := strings.Count(name, "/") + 1; Exceeds(depth, l.TopicDepth) {
		return fault.TooLarge("the topic's depth", depth, "limits.topic_depth", l.TopicDepth)
	}
	return nil
}

// Exceeds reports whether n is over limit, where 0 is no limit.
func Exceeds[N int | int64](n N, limit int64) bool { return limit > 0 && int64(n) > limit }
