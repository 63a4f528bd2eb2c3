package link

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"bridge/core"
	"bridge/mapping"
)

// A route is a Mapping in one direction. What the wildcards of From stand for
// fills those of To.
type route struct {
	From, To core.Address // an announcement holds these two
	group    string       // of the shared subscription to From, if it is one
	qos      byte
	retain   bool
	content
}

const sharePrefix = "$share/"

// routes are tried in order, and the first that matches carries the message.
type routes []route

// parseSide reads one side of a Mapping. The remote of a STOMP or AMQP link may also be
// written as that broker's own users write it.
func parseSide(text string, stomp bool) (core.Address, error) {
	a := mapping.ParsePath(text)
	switch {
	case text == "":
		return a, nil
	case strings.HasPrefix(text, "queue:"), strings.HasPrefix(text, "topic:"):
		if err := a.UnmarshalText([]byte(text)); err != nil {
			return a, err
		}
	case stomp && (strings.HasPrefix(text, "/queue/") || strings.HasPrefix(text, "/topic/")):
		var err error
		if a, err = mapping.ParseDestinationFilter(text); err != nil {
			return a, err
		}
	}
	if a.Queue {
		return a, a.Check()
	}
	return a, core.CheckFilter(a.Name)
}

// cutShareGroup splits $share/GROUP/FILTER. Any other text is a filter with no group.
func cutShareGroup(text string) (group, filter string, err error) {
	rest, shared := strings.CutPrefix(text, sharePrefix)
	if !shared {
		return "", text, nil
	}
	group, filter, _ = strings.Cut(rest, "/")
	if group == "" || filter == "" || strings.ContainsAny(group, "+#") {
		return "", "", fmt.Errorf("%.80q is not a shared subscription: write $share/GROUP/FILTER", text)
	}
	return group, filter, nil
}

// checkNext reports why r cannot follow rs.
func (rs routes) checkNext(r route) error {
	switch err := core.CheckRename(r.From, r.To); {
	case r.From.IsZero():
		return errors.New("give local, remote or both")
	case err != nil:
		return err
	case slices.ContainsFunc(rs, func(earlier route) bool {
		return earlier.From == r.From && (earlier.selects == nil || earlier.selector == r.selector)
	}):
		return fmt.Errorf("an earlier mapping already takes %s, and a link carries each message once", r.From)
	}
	return nil
}

// checkReturn refuses an inbound route that would fetch back what out puts on a remote queue.
func (rs routes) checkReturn(in route) error {
	if in.From.Queue && slices.ContainsFunc(rs, func(out route) bool { return out.To == in.From }) {
		return fmt.Errorf("the link also sends to the remote %s, so it would fetch its own messages back", in.From)
	}
	return nil
}

func (r route) matches(a core.Address) bool {
	return r.From == a || !r.From.Queue && !a.Queue && core.MatchFilter(r.From.Name, a.Name)
}

// find returns the route that carries what is sent to a.
func (rs routes) find(a core.Address) (route, bool) {
	for _, r := range rs {
		if r.matches(a) {
			return r, true
		}
	}
	return route{}, false
}

// translate returns the name that a has on the other side, and the route that carries it there.
func (rs routes) translate(a core.Address) (core.Address, route, error) {
	r, ok := rs.find(a)
	if !ok {
		return core.Address{}, r, fmt.Errorf("%w: no mapping takes %.200q", core.ErrInvalid, a)
	}
	to, err := core.Rename(r.From, r.To, a)
	return to, r, err
}

// replyTo returns the address on the other side that rs would carry to a, or
// else a itself. A reply then finds its way back across the link.
func (rs routes) replyTo(a core.Address) core.Address {
	for _, r := range rs {
		if back := (routes{{From: r.To, To: r.From}}); !a.IsZero() && core.CheckRename(r.To, r.From) == nil {
			if there, _, err := back.translate(a); err == nil {
				return there
			}
		}
	}
	return a
}

// sources returns the routes that need a subscription. It leaves out a filter that
// another covers, because some brokers send a copy for each subscription that matches.
func (rs routes) sources() (sources routes) {
	for i, r := range rs {
		covered := false
		for j, other := range rs {
			switch {
			case other.group != r.group:
			case other.From == r.From:
				covered, r.qos = covered || j < i, max(r.qos, other.qos)
			case covers(other.From, r.From):
				covered = true
			case covers(r.From, other.From):
				r.qos = max(r.qos, other.qos)
			}
		}
		if !covered {
			sources = append(sources, r)
		}
	}
	return sources
}

// source returns what to subscribe to for r.
func (r route) source() core.Address {
	if r.group == "" {
		return r.From
	}
	return core.TopicAddress(sharePrefix + r.group + "/" + r.From.Name)
}

// covers reports whether every topic that matches narrow matches wide.
func covers(wide, narrow core.Address) bool {
	if wide.Queue || narrow.Queue || !core.MatchFilter(wide.Name, narrow.Name) {
		return false
	}
	return !strings.HasSuffix(narrow.Name, "#") ||
		strings.HasSuffix(wide.Name, "#") && strings.Count(wide.Name, "/") <= strings.Count(narrow.Name, "/")
}

// overlap reports whether some topic matches both filters.
func overlap(a, b core.Address) bool {
	return !a.Queue && !b.Queue && core.FiltersOverlap(a.Name, b.Name)
}

// valid returns those of an announcement's routes that could stand in a configuration.
func (rs routes) valid() (good routes) {
	for _, r := range rs {
		if core.CheckFilter(r.From.Name) == nil && core.CheckFilter(r.To.Name) == nil && (routes{}).checkNext(r) == nil {
			good = append(good, r)
		}
	}
	return good
}
