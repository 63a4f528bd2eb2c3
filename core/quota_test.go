package core_test

import (
	"testing"
	"time"

	"bridge/core"
)

// rated holds each user to ten publishes a second.
type rated struct{ denying }

func (rated) Limits(core.Identity) core.UserLimits {
	return core.UserLimits{Publishes: 10, Period: time.Second}
}

func TestUsersRateSlowsAllItsPublishesTogetherAndDropsNone(t *testing.T) {
	scenario(t, core.Settings{Permissions: rated{}}, func(t *testing.T, r *rig) {
		start, jobs := time.Now(), core.QueueAddress("jobs")
		for range 3 {
			p := r.connect("ann")
			for range 10 {
				r.must(p.try(persistent(jobs, "x")))
			}
			p.Close(nil)
		}
		for range 10 {
			r.must(r.Publish(t.Context(), core.ClientInfo{Identity: core.Identity{Name: "ann"}}, persistent(jobs, "x")))
		}
		r.must(r.Publish(t.Context(), core.ClientInfo{Identity: core.Identity{Name: "bob"}}, persistent(jobs, "x")))
		equal(t, "the time", time.Since(start).Round(time.Second), 3*time.Second)
		equal(t, "the messages", r.stats("jobs").Ready, 41)
	})
}
