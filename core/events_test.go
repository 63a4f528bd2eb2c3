package core_test

import (
	"encoding/json"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/event"
)

func TestEventIsJSONWithItsTimeAndKeepsItsOrder(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "$SYS/events/#"})
		r.Reporter().Emit(event.LinkDown, "link", "cloud", "reason", `it said "no"`)
		r.Reporter().Emit(event.LinkUp, "link", "cloud")
		got := p.take()
		equal(t, "events", len(got), 2)
		equal(t, "topics", got[0].message.To.Name+" "+got[1].message.To.Name, "$SYS/events/link/down $SYS/events/link/up")
		var down struct {
			Time         time.Time
			Link, Reason string
		}
		r.must(json.Unmarshal(got[0].message.Body, &down))
		equal(t, "fields", down.Link+": "+down.Reason, `cloud: it said "no"`)
		equal(t, "time", down.Time.Equal(time.Now()), true)
	})
}

func TestClientCannotPublishAnEvent(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		refused(t, r.connect("").try(persistent(core.TopicAddress(string(event.LinkUp)), "{}")), core.ErrDenied)
	})
}

func TestEventThatNothingWouldGetAllocatesNothing(t *testing.T) {
	r := newRig(t, t.TempDir(), core.Settings{})
	defer r.stop()
	equal(t, "allocations", testing.AllocsPerRun(1000, func() { r.Reporter().Emit(event.LinkUp, "link", r.dir) }), 0)
}

func TestEventReachesSubscribersAndRoutesInEveryPartitionOnce(t *testing.T) {
	audit := queueIn(2, "audit")
	routes := core.Settings{Routes: []core.Route{{From: core.TopicAddress("$SYS/events/#"), To: []core.Address{audit}}}}
	clusterScenario(t, routes, func(t *testing.T, c *cluster) {
		var listeners []*peer
		for n := range partitions {
			p := c.connect(n)
			p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "$SYS/events/link/+"})
			listeners = append(listeners, p)
		}
		for _, r := range c.rigs {
			r.Reporter().Emit(event.LinkUp, "link", "cloud")
		}
		pass(time.Second)
		for _, p := range listeners {
			equal(t, "events", len(p.take()), partitions)
		}
		equal(t, "routed", c.stats(audit.Name).Ready, partitions)
	})
}
