package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	"bridge/core"
	"bridge/mqtt/internal/codec"
)

// groups knows this partition's sessions in each shared subscription. While there is one,
// connected or not, it claims the group's backlog, share:GROUP/FILTER, which ends with the last claim.
type groups struct {
	broker *core.Broker

	mu      sync.Mutex                        // held while a group's backlog is released
	members map[string]map[string]*core.Queue // by filter and client id: the session's backlog, or nil
	swept   bool                              // no group is claimed that members lacks
}

func newGroups(broker *core.Broker) *groups {
	return &groups{broker: broker, members: make(map[string]map[string]*core.Queue)}
}

func groupBacklog(filter string) string {
	return groupPrefix + strings.TrimPrefix(filter, codec.SharePrefix)
}

// join adds c's session to the group of $share/GROUP/FILTER, and returns its consumer. After an error, call leave.
func (g *groups) join(c *conn, f codec.Filter, o core.ConsumerOptions) (*core.Consumer, error) {
	group, filter, _ := strings.Cut(strings.TrimPrefix(f.Text, codec.SharePrefix), "/")
	if group == "" || filter == "" || strings.ContainsAny(group, "+#") {
		return nil, fmt.Errorf("%w filter %.80q: write $share/GROUP/FILTER, with no wildcard in GROUP", core.ErrInvalid, f.Text)
	}
	// Asked first, or whoever is refused would be offered the group's messages for a moment.
	if err := cmp.Or(core.CheckFilter(filter), g.broker.Authorize(c.user(), core.ActionSubscribe, core.TopicAddress(filter))); err != nil {
		return nil, err
	}
	g.mu.Lock()
	g.addLocked(f.Text, c.clientID(), c.backlog)
	g.mu.Unlock()
	consumer, err := c.client.Join(groupBacklog(f.Text), core.BacklogOptions{Durable: true, Claim: true}, o)
	if err != nil {
		return nil, err
	}
	// The group takes what its most demanding member wants; each member's share trims that.
	s := core.Subscription{Filter: filter, Guarantee: o.Guarantee, OnlyRaise: true, KeepRetain: true}
	if _, err := consumer.Subscribe(s, core.NoReplay); err != nil {
		consumer.Close()
		return nil, err
	}
	return consumer, nil
}

func (g *groups) addLocked(filter, id string, session *core.Queue) {
	if g.members[filter] == nil {
		g.members[filter] = make(map[string]*core.Queue)
	}
	g.members[filter][id] = session
}

// leave takes a session out of the groups of those filters that have one.
func (g *groups) leave(id string, filters ...string) {
	if len(filters) == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var deserted []string
	for _, filter := range filters {
		if g.removeLocked(filter, id) {
			deserted = append(deserted, groupBacklog(filter))
		}
	}
	g.releaseLocked(deserted...)
}

// removeLocked reports whether the session was the last of its group.
func (g *groups) removeLocked(filter, id string) (last bool) {
	members, ok := g.members[filter]
	delete(members, id)
	if !ok || len(members) > 0 {
		return false
	}
	delete(g.members, filter)
	return true
}

// releaseLocked leaves it to the next sweep if a backlog's partition cannot be reached.
func (g *groups) releaseLocked(backlogs ...string) {
	errs := make([]error, len(backlogs))
	g.broker.Overlap(len(backlogs), func(i int) { errs[i] = g.broker.Release(backlogs[i]) })
	if errors.Join(errs...) != nil {
		g.swept = false
	}
}

// sweep releases the groups whose last sessions an operator has deleted, or ended with the last run.
func (g *groups) sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for filter, members := range g.members {
		for id, session := range members {
			if session == nil || g.broker.Queue(session.Name()) == session {
				break
			}
			if g.removeLocked(filter, id) {
				g.releaseLocked(groupBacklog(filter))
			}
		}
	}
	if g.swept {
		return
	}
	backlogs, err := g.broker.Operator().List(groupPrefix)
	g.swept = err == nil
	for q := range backlogs {
		if g.members[codec.SharePrefix+strings.TrimPrefix(q.Name, groupPrefix)] == nil {
			g.releaseLocked(q.Name)
		}
	}
}

// restore notes the groups of a stored session.
func (g *groups) restore(id string, session *core.Queue) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range readState(session).shares {
		if strings.HasPrefix(f.Text, codec.SharePrefix) {
			g.addLocked(f.Text, id, session)
		}
	}
}
