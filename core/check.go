package core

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
func (s Settings) Check(parse func(string) (Selector, error)) error {
	_, err := s.compile(parse)
	return err
}

func (s Settings) compile(parse func(string) (Selector, error)) ([]route, error) {
	var faults []error
	note := func(source string, err error) {
		if err != nil && source != "" {
			err = fmt.Errorf("%s: %w", source, err)
		}
		faults = append(faults, err)
	}
	for _, rule := range s.Queues {
		note(rule.Source, rule.check(QueueAddress(rule.Match)))
	}
	for _, rule := range s.Topics {
		note(rule.Source, rule.check(TopicAddress(rule.Match)))
	}
	routes := make([]route, len(s.Routes))
	for i, r := range s.Routes {
		routes[i].Route = r
		note(r.Source, r.check())
		if r.Selector != "" {
			var err error
			routes[i].selector, err = parse(r.Selector)
			note(r.Source, err)
		}
	}
	if first, path := findCycle(s.Routes); path != nil {
		note(first.Source, fmt.Errorf("%w routes: they form a cycle: %s", ErrInvalid, strings.Join(path, " -> ")))
	}
	return routes, errors.Join(faults...)
}

func (r *Rule) check(on Address) error {
	if err := message.CheckPattern(on); err != nil {
		return err
	}
	dead, retry := or(r.DeadStore, Address{}), or(r.Retry, Retry{})
	switch {
	case dead == on:
		return fmt.Errorf("%w rule: %s is its own dead store; name another, or none", ErrInvalid, on)
	case min(or(r.MaxMessages, 0), or(r.MaxBytes, 0), or(r.MaxDeliveries, 0), or(r.History, 0)) < 0,
		min(or(r.TTL, 0), retry.Delay, retry.Max) < 0, retry.Factor < 0:
		return fmt.Errorf("%w rule for %s: no key may be negative", ErrInvalid, on)
	case math.IsNaN(retry.Factor) || math.IsInf(retry.Factor, 0):
		return fmt.Errorf("%w rule for %s: the retry factor must be a number", ErrInvalid, on)
	case !slices.Contains([]Overflow{Block, Reject, DropOldest}, or(r.WhenFull, Block)):
		return fmt.Errorf("%w when_full %q: write block, reject or drop_oldest", ErrInvalid, *r.WhenFull)
	case !slices.Contains([]Routing{RoundRobin, Exclusive}, or(r.Router, RoundRobin)):
		return fmt.Errorf("%w router %q: write round_robin or exclusive", ErrInvalid, *r.Router)
	case on.Queue && (r.History != nil || r.DeadIfNoConsumers != nil):
		return fmt.Errorf("%w rule for %s: history and dead_if_no_consumers are for topics", ErrInvalid, on)
	case !dead.IsZero():
		return dead.Check()
	}
	return nil
}

func (r *Route) check() error {
	if len(r.To) == 0 {
		return fmt.Errorf("%w route from %s: it leads nowhere", ErrInvalid, r.From)
	}
	faults := []error{message.CheckPattern(r.From)}
	for _, to := range r.To {
		faults = append(faults, to.Check())
	}
	return errors.Join(faults...)
}

// findCycle returns a route on a cycle and the addresses along it, or a nil path.
func findCycle(routes []Route) (Route, []string) {
	clean := make(map[Address]bool)
	var trail []Address
	var visit func(a Address) (Route, []string)
	visit = func(a Address) (Route, []string) {
		if clean[a] {
			return Route{}, nil
		}
		trail = append(trail, a)
		for _, r := range routes {
			if !matches(r.From, a) {
				continue
			}
			for _, to := range r.To {
				if start := slices.Index(trail, to); start >= 0 {
					var path []string
					for _, step := range trail[start:] {
						path = append(path, step.String())
					}
					return r, append(path, to.String())
				}
				if on, path := visit(to); path != nil {
					return on, path
				}
			}
		}
		trail, clean[a] = trail[:len(trail)-1], true
		return Route{}, nil
	}
	for _, r := range routes {
		for _, to := range r.To {
			if on, path := visit(to); path != nil {
				return on, path
			}
		}
	}
	return Route{}, nil
}

// checkMessage reports why the limits refuse m whatever room there is.
func (l *Limits) checkMessage(m *Message) error {
	switch headers := m.HeaderSize(); {
	case exceeds(len(m.Body), l.MessageSize):
		return fault.TooLarge("the message's size", len(m.Body), "limits.message_size", l.MessageSize)
	case exceeds(len(m.Headers), l.Headers):
		return fault.TooLarge("the number of headers", len(m.Headers), "limits.headers", l.Headers)
	case exceeds(headers, l.HeaderSize):
		return fault.TooLarge("the headers' size", headers, "limits.header_size", l.HeaderSize)
	case len(m.Body)+headers > maxMessageBytes:
		return fault.TooLarge("the message's size", len(m.Body)+headers, "the most that can be stored", maxMessageBytes)
	}
	return nil
}

const maxMessageBytes = 1 << 30

func (l *Limits) checkDepth(name string) error {
	if depth := strings.Count(name, "/") + 1; exceeds(depth, l.TopicDepth) {
		return fault.TooLarge("the topic's depth", depth, "limits.topic_depth", l.TopicDepth)
	}
	return nil
}

// exceeds reports whether n is over limit, where 0 is no limit.
func exceeds[N int | int64](n N, limit int64) bool { return limit > 0 && int64(n) > limit }
