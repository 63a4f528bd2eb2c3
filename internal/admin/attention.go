package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/cluster"
	"bridge/internal/link"
)

const (
	// mostConcernsOfAKind keeps a thousand growing backlogs from hiding one dead link.
	mostConcernsOfAKind = 5
)

// concerns gathers what needs attention.
type concerns struct {
	listed []api.Concern
	counts map[string]int // by kind, with those that are not listed
}

func (cs *concerns) add(urgent bool, kind, name, format string, args ...any) {
	cs.counts[kind]++
	if cs.counts[kind] <= mostConcernsOfAKind {
		cs.listed = append(cs.listed, api.Concern{Kind: kind, Name: name, Urgent: urgent, Text: fmt.Sprintf(format, args...)})
	}
}

func (cs *concerns) alarm(kind, name, format string, args ...any) {
	cs.add(true, kind, name, format, args...)
}

func (cs *concerns) warn(kind, name, format string, args ...any) {
	cs.add(false, kind, name, format, args...)
}

// urgentFirst ends the list with the number of each kind that it leaves out.
func (cs *concerns) urgentFirst() []api.Concern {
	all := append([]api.Concern{}, cs.listed...)
	slices.SortStableFunc(all, func(a, b api.Concern) int { return cmp.Compare(oneIf(b.Urgent), oneIf(a.Urgent)) })
	for _, kind := range slices.Sorted(maps.Keys(cs.counts)) {
		if more := cs.counts[kind] - mostConcernsOfAKind; more > 0 {
			all = append(all, api.Concern{Kind: kind, Text: fmt.Sprintf("%d more of this kind", more)})
		}
	}
	return all
}

func (h *Handler) attention(c *call) error {
	cs := &concerns{counts: map[string]int{}}
	cs.addCluster(h.clusterStatus(c))
	stats := h.broker.Operator().Stats()
	for _, b := range h.visibleBlockages(c, stats.Blockages) {
		cs.alarm("block", b.Queue, "%s blocked: %s", counted(b.Publishers, "publisher"), b.Cause)
	}
	cs.addLimit("limits.memory", stats.Usage.Memory)
	cs.addLimit("limits.store", stats.Usage.Store)
	cs.addLimit("limits.temp", stats.Usage.Temp)
	cs.addLinks(h.visibleLinks(c))
	if h.options.Components != nil {
		attached := h.options.Components()
		for _, domain := range slices.Sorted(maps.Keys(attached)) {
			if !attached[domain] {
				cs.alarm("component", domain, "domain %s is not attached to the other XMPP server", domain)
			}
		}
	}
	if h.options.CertificateWarning != nil {
		if warning := h.options.CertificateWarning(); warning != "" {
			cs.add(time.Now().After(h.options.CertificateExpiry()), "certificate", "", "%s", warning)
		}
	}
	h.addQueueConcerns(c, cs)
	return c.reply(api.Attention{Concerns: cs.urgentFirst()})
}

// visibleBlockages keeps the name of a queue from a caller who may not see it.
func (h *Handler) visibleBlockages(c *call, all []operator.Blockage) []api.Blockage {
	visible, hidden := []api.Blockage{}, int64(0)
	for _, b := range all {
		if queue := b.Queue(); queue == "" || h.sees(c, core.QueueAddress(queue)) {
			visible = append(visible, api.Blockage{Cause: b.Cause, Queue: queue, Publishers: b.Publishers})
		} else {
			hidden += b.Publishers
		}
	}
	if hidden > 0 {
		visible = append(visible, api.Blockage{Cause: "a queue that you may not see is full", Publishers: hidden})
	}
	return visible
}

func (cs *concerns) addCluster(status cluster.Status) {
	if status.Mismatch != "" {
		cs.alarm("node", "", "%s", status.Mismatch)
	}
	for _, n := range status.Nodes {
		if !n.Up {
			cs.alarm("node", n.Name, "node %s is down", n.Name)
		} else if !n.SameConfig {
			cs.warn("node", n.Name, "node %s has another configuration than %s", n.Name, status.Node)
		}
	}
	for _, p := range status.Partitions {
		if p.Health != cluster.Healthy {
			cs.add(p.Health == cluster.Unavailable, "partition", strconv.Itoa(p.Number), "partition %d is %s", p.Number, p.Health)
		}
	}
}

func (cs *concerns) addLimit(key string, g operator.Gauge) {
	if g.Limit > 0 && g.Used*100/g.Limit >= operator.NearlyFullPercent {
		cs.warn("limit", key, "%s is %d%% used", key, g.Used*100/g.Limit)
	}
}

func (cs *concerns) addLinks(links []link.Status) {
	for _, l := range links {
		if l.State == link.Connected {
			continue
		}
		text := fmt.Sprintf("link %s is %s, with %s waiting", l.Name, l.State, counted(l.Waiting, "message"))
		if l.LastError != "" {
			text += ": " + l.LastError
		}
		cs.add(l.State == link.Disconnected || l.State == link.Refused, "link", l.Name, "%s", text)
	}
}

// addQueueConcerns names the deepest queues of each kind.
func (h *Handler) addQueueConcerns(c *call, cs *concerns) {
	query := operator.SummaryQuery{Viewer: c.viewer()}
	query.Deepest[operator.AllQueues], query.Deepest[operator.DeadStores] = surveyedQueues, surveyedQueues
	for _, group := range []operator.QueueGroup{operator.HoldingQueues, operator.NearlyFullQueues, operator.PausedQueues} {
		query.Deepest[group] = mostConcernsOfAKind
	}
	sum, err := h.broker.Operator().Summarize(query)
	if err != nil {
		cs.alarm("partition", "", "some queues could not be looked at: %v", err)
	}
	holding, full, paused := sum.Groups[operator.HoldingQueues], sum.Groups[operator.NearlyFullQueues], sum.Groups[operator.PausedQueues]
	for _, q := range holding.Items {
		cs.alarm("held", q.Name, "%s holds %s, for which %s has no room", q.Name, counted(q.Held, "failed message"), q.Policy.FailureStore)
	}
	for _, q := range full.Items {
		cs.warn("full", q.Name, "%s is at %d%% of its capacity", q.Name, q.Fill())
	}
	for _, q := range paused.Items {
		cs.warn("paused", q.Name, "%s is paused, with %s waiting", q.Name, counted(q.Depth(), "message"))
	}
	cs.counts["held"], cs.counts["full"], cs.counts["paused"] = holding.Total, full.Total, paused.Total

	dead := map[string]bool{}
	for _, q := range sum.Groups[operator.DeadStores].Items {
		dead[q.Name] = true
		if q.Depth() > 0 {
			cs.warn("dead", q.Name, "%s holds %s", q.Name, counted(q.Depth(), "dead letter"))
		}
	}
	for _, q := range sum.Groups[operator.AllQueues].Items {
		if grown, since := h.trends.growth(q.Name, q.Depth()); grown >= leastGrowth && !q.Paused && !dead[q.Name] {
			cs.warn("growing", q.Name, "%s has grown by %d to %s in %s, and has %s",
				q.Name, grown, counted(q.Depth(), "message"), time.Since(since).Round(time.Second), counted(q.Consumers, "consumer"))
		}
	}
}

// counted writes n of a noun whose plural ends in s.
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
