package auth

import (
	"slices"
	"strings"
	"time"

	"bridge/core"
)

// Rights are what a user, a role or everyone is given. Their JSON is part of the store's format.
type Rights struct {
	Admin          bool          `json:"admin,omitempty"` // may do all that no Deny forbids
	Allow          []Grant       `json:"allow,omitempty"`
	Deny           []Grant       `json:"deny,omitempty"`
	MaxConnections *int64        `json:"max_connections,omitempty"` // nil leaves it to others, and zero is no limit
	MaxRate        *int64        `json:"max_rate,omitempty"`        // likewise: the publishes in each RatePeriod
	RatePeriod     time.Duration `json:"rate_period,omitempty"`
	Source         string        `json:"-"` // where they were written
}

// A Verdict answers whether a user may do something.
type Verdict struct {
	Allowed bool
	Source  string // of the grant or the admin that decided; empty if nothing allows it
}

// A rightsList is all the rights that one client has: its own, which may be empty, then those of its roles, then everyone's.
type rightsList []*Rights

func (l rightsList) decide(user *core.Identity, action core.Action, on core.Address) Verdict {
	q := question{*user, action, on}
	switch action {
	case core.ActionSubscribe:
		if !on.Queue && strings.ContainsAny(on.Name, "+#") {
			return l.decideAny(q)
		}
	case core.ActionSubscribeAll:
		q.action = core.ActionSubscribe
	case core.ActionBind:
		q.action = core.ActionSubscribe
		return l.decideAll(&q, overlapping)
	case core.ActionPurge, core.ActionRedrive, core.ActionManage:
		return l.decideAll(&q, overlapping)
	case core.ActionPublish, core.ActionBrowse:
	}
	// What is denied inside a filter is held back topic by topic.
	return l.decideAll(&q, covering)
}

// decideAll allows an address that lies within one grant, unless a deny stands in a relation to it.
func (l rightsList) decideAll(q *question, denied relation) Verdict {
	for i, rights := range l {
		for j := range rights.Deny {
			if g := &rights.Deny[j]; g.concerns(q, true) && g.reaches(q, denied) {
				if i > 0 {
					if own := l[0].allowing(q, true); own != nil {
						return Verdict{true, own.Source}
					}
				}
				return Verdict{false, g.Source}
			}
		}
	}
	for _, rights := range l {
		if rights.Admin {
			return Verdict{true, rights.Source}
		}
		if g := rights.allowing(q, false); g != nil {
			return Verdict{true, g.Source}
		}
	}
	return Verdict{}
}

func (r *Rights) allowing(q *question, overriding bool) *Grant {
	for i := range r.Allow {
		if g := &r.Allow[i]; (g.Override || !overriding) && g.concerns(q, false) && g.reaches(q, covering) {
			return g
		}
	}
	return nil
}

// decideAny allows a filter if some part of it is allowed.
func (l rightsList) decideAny(q question) Verdict {
	refusal := l.decideAll(&q, covering)
	if refusal.Allowed {
		return refusal
	}
	for _, rights := range l {
		for i := range rights.Allow {
			g := &rights.Allow[i]
			if !g.concerns(&q, false) {
				continue
			}
			for _, pattern := range g.Topics {
				filter, ok := g.fill(nil, pattern, &q.user, topicEscapes)
				if !ok || !overlaps(filter, q.on.Name) {
					continue
				}
				part := question{q.user, q.action, core.TopicAddress(intersection(filter, q.on.Name))}
				verdict := l.decideAll(&part, covering)
				if verdict.Allowed {
					return verdict
				}
				refusal = verdict
			}
		}
	}
	return refusal
}

func (l rightsList) admin() bool {
	for _, rights := range l {
		if rights.Admin {
			return true
		}
	}
	return false
}

// limits takes each limit from the first rights that set it.
func (l rightsList) limits() (limits core.UserLimits) {
	for _, rights := range slices.Backward(l) {
		if rights.MaxConnections != nil {
			limits.Connections = *rights.MaxConnections
		}
		if rights.MaxRate != nil {
			limits.Publishes, limits.Period = *rights.MaxRate, rights.RatePeriod
		}
	}
	return limits
}
