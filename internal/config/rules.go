package config

import (
	"regexp"
	"strings"

	"bridge/core"
	"bridge/internal/format"
	"bridge/internal/selector"
)

var parsers = core.Parsers{Selector: selector.Parse, Format: format.ParseCore}

// checkRules takes the keys one by one first, so that a refusal gets its key's line.
func (d *decoder) checkRules(c *Config) {
	for i, r := range c.Queues {
		d.checkRule(indexed("queues", i), core.QueueAddress(r.Match), r.QueueKeys)
	}
	for i, r := range c.Topics {
		d.checkRule(indexed("topics", i), core.TopicAddress(r.Match), r.QueueKeys)
	}
	for i, r := range c.Routes {
		path := indexed("routes", i)
		d.checkPattern(path+".from", r.From)
		for j, to := range r.To {
			d.refuseIf(indexed(path+".to", j), core.CheckRouteTarget(r.From, to))
		}
		if r.Selector != "" {
			_, err := selector.Parse(r.Selector)
			d.refuseIf(path+".selector", err)
		}
		if r.Format != "" {
			_, err := format.Parse(r.Format)
			d.refuseIf(path+".format", err)
		}
	}
	d.refuseEach(c.coreSettings(indexed).Check(parsers))
}

func (d *decoder) checkRule(path string, match core.Address, keys QueueKeys) {
	d.checkQueueKeys(path, keys)
	d.checkPattern(path+".match", match)
	if d.refused(path + ".match") {
		return
	}
	alone := core.Settings{Topics: []core.Rule{{Match: match.Name, DeadStore: keys.DeadStore}}}
	if match.Queue {
		alone = core.Settings{Queues: alone.Topics}
	}
	d.refuseIf(path+".dead_store", alone.Check(parsers))
}

func (d *decoder) checkQueueKeys(path string, keys QueueKeys) {
	path = join(path, "retry")
	switch r := keys.Retry; {
	case r == nil:
	case !d.given(path + ".delay"):
		d.refuse(path+".delay", "is missing; write a duration such as 1s, or none")
	case r.Factor != nil && *r.Factor < 1:
		d.refuse(path+".factor", "must be 1 or more")
	case r.Max != 0 && r.Max < r.Delay:
		d.refuse(path+".max", "must be at least the delay, %s", FormatDuration(r.Delay))
	}
}

var (
	foreignWildcard = regexp.MustCompile(`(^|[/.])[*>]($|[/.])`)
	foreignPrefix   = regexp.MustCompile(`^(queue:|topic:|\$queue/|/queue/|/topic/)`)
)

// checkPattern also warns of a glob or a filter that is written as somewhere
// else, since it is valid but would quietly match nothing.
func (d *decoder) checkPattern(path string, a core.Address) {
	if !a.Queue {
		d.refuseIf(path, core.CheckFilter(a.Name))
	} else if strings.ContainsAny(a.Name, "+#") && !strings.Contains(a.Name, ":") {
		d.refuse(path, "%.60q matches no queue; a glob's wildcards are * and ?", a.Name)
	}
	if prefix := foreignPrefix.FindString(a.Name); prefix != "" {
		d.warn(d.placeOf(path), path, "%s is taken as part of the name; leave it out", prefix)
	} else if !a.Queue && foreignWildcard.MatchString(a.Name) {
		d.warn(d.placeOf(path), path, "* and > are taken as they stand; a filter's wildcards are + and #, between slashes")
	}
}
