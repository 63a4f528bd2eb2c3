package link

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/format"
	"bridge/internal/selector"
)

// This file is what mappings do by a message's content: their selectors and formats.

// content is the part of a route that depends on more than a message's address.
type content struct {
	selector string
	selects  core.Selector  // nil if it has none
	format   *format.Format // likewise
}

func parseContent(m Mapping, key string, errs *keyErrors) (c content) {
	var err error
	if c.selector = strings.TrimSpace(m.Selector); c.selector != "" {
		c.selects, err = selector.Parse(m.Selector)
		errs.add(key+".selector", err)
	}
	if m.Format != "" {
		c.format, err = format.Parse(m.Format)
		errs.add(key+".format", err)
	}
	return c
}

var errSelectsFromQueue = errors.New("the link would take every message out of the remote queue, and discard those that do not match; " +
	"bring them all into a local queue, and select there")

// choose returns the first route that takes m by both its address and its selector.
func (rs routes) choose(m *core.Message) (route, bool) {
	for _, r := range rs {
		if r.matches(m.To) && (r.selects == nil || r.selects(m)) {
			return r, true
		}
	}
	return route{}, false
}

// carrier is translate by choose. If no selector wants m, it goes by the address alone: a message
// in the backlog was selected when it came in, and is sent even if the selector has changed since.
func (rs routes) carrier(m *core.Message) (core.Address, route, error) {
	if r, ok := rs.choose(m); ok {
		to, err := core.Rename(r.From, r.To, m.To)
		return to, r, err
	}
	return rs.translate(m.To)
}

// reshape returns a copy of m as r's format wants it, or nil if the format gives nothing.
func (l *link) reshape(r route, m *core.Message) (*core.Message, error) {
	if r.format == nil {
		return m.Copy(), nil
	}
	shaped, err := r.format.Reshape(m)
	if err != nil {
		l.broker.Reporter().FormatFailed("link "+l.Name, m, err)
		return nil, fmt.Errorf("it does not fit the format: %w", err)
	}
	return shaped, nil
}

// reshapeReceived returns nil if the format gives nothing. The remote is about to forget m, so a failure lets it in as it is.
func (l *link) reshapeReceived(r route, m *core.Message) *core.Message {
	if r.format == nil {
		return m
	}
	shaped, err := l.reshape(r, m)
	if err != nil {
		return core.Unformatted(m, err)
	}
	return shaped
}

// subscriptions returns what the backlog needs for the routes from topics. Their selectors keep out what is not to be sent.
func (rs routes) subscriptions(skipOrigin string) (all []core.Subscription) {
	for i, r := range rs {
		needless := false
		for j, other := range rs {
			needless = needless || i != j && other.selects == nil && (other.From == r.From || covers(other.From, r.From))
		}
		if r.From.Queue || needless {
			continue
		}
		s := core.Subscription{
			Key: r.From.Name, Filter: r.From.Name, Selector: r.selector, Guarantee: core.AtLeastOnce, SkipOrigin: skipOrigin, KeepRetain: true,
		}
		if r.selector != "" {
			s.Key += " " + digest(r.selector, nil)
		}
		all = append(all, s)
	}
	return all
}

// queueSelectors returns each queue that the routes take from, with the selector for all that they take.
func (rs routes) queueSelectors() map[string]string {
	selectors := map[string]string{}
	for _, r := range rs {
		switch earlier, seen := selectors[r.From.Name]; {
		case !r.From.Queue:
		case seen && r.selector != "":
			selectors[r.From.Name] = earlier + " OR (" + r.selector + ")"
		case r.selector != "":
			selectors[r.From.Name] = "(" + r.selector + ")"
		default:
			selectors[r.From.Name] = ""
		}
	}
	return selectors
}

// unconditional returns the routes that send each of their messages, and send it unchanged. Only those
// may be announced, since a reverse link leaves it to us to bring all that the announcement covers.
func (rs routes) unconditional() (sure routes) {
	var others routes
	for _, r := range rs {
		shadowed := slices.ContainsFunc(others, func(earlier route) bool { return earlier.From == r.From || overlap(earlier.From, r.From) })
		if r.selects == nil && r.format == nil && !shadowed {
			sure = append(sure, r)
		} else {
			others = append(others, r)
		}
	}
	return sure
}

// A Trace is what one out mapping would do with a message.
type Trace struct {
	Mapping  int // its index
	Selected bool
	To       string        // the remote address, or a webhook's URL with no secret
	Message  *core.Message // what is sent; nil if the format gives nothing
	Err      error         // why the message goes to the dead store instead
}

// Trace returns what the out mappings would do with m, up to the one that takes it. It sends nothing.
func (c Config) Trace(m *core.Message) (traces []Trace, err error) {
	s, err := c.compile()
	if err != nil {
		return nil, err
	}
	for i, r := range s.out {
		if !r.matches(m.To) {
			continue
		}
		if r.selects != nil && !r.selects(m) {
			traces = append(traces, Trace{Mapping: i})
			continue
		}
		to, err := core.Rename(r.From, r.To, m.To)
		t := Trace{Mapping: i, Selected: true, To: to.String(), Message: m, Err: err}
		if s.webhook {
			t.To = s.endpoints[0].publicURL()
		}
		if r.format != nil && err == nil {
			t.Message, t.Err = r.format.Reshape(m)
		}
		return append(traces, t), nil
	}
	return traces, nil
}
