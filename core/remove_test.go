package core_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/purge"
)

// beginPurge starts a purge of jobs, and returns once it can go no further. Its report comes if it succeeds.
func (r *rig) beginPurge(ctx context.Context, o purge.Options) <-chan purge.Report {
	reports, b := make(chan purge.Report, 1), r.Broker
	go func() {
		if report, err := purge.Queue(ctx, b, "jobs", o); err == nil {
			reports <- report
		}
	}()
	synctest.Wait()
	return reports
}

func TestConsumersGoOnDuringAPurgeWithASelectorAndGetNothingThatItTakes(t *testing.T) {
	scenario(t, mostlyOnDisk, func(t *testing.T, r *rig) {
		r.publishJobs(1000, unchanged)
		resume := r.stallLoadOf(r.browse("jobs")[400].ID)
		report := r.beginPurge(t.Context(), purge.Options{Selector: "n % 2 = 0"})
		first, last := r.connect(""), r.connect("")
		first.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 2})
		first.expectJobs(1, 3)
		r.publishAll(with(persistent(jobs, "urgent"), func(m *core.Message) { m.Priority = 1 }))
		last.consume("jobs", one(""))
		last.expect("urgent")
		resume()
		equal(t, "the messages purged", (<-report).Purged, 500)
	})
}

func TestConsumerAheadOfAPurgeGetsOnlyWhatThatWillLeave(t *testing.T) {
	for name, limit := range map[string]*int64{"with no limit": nil, "with a limit": new(int64(500))} {
		t.Run(name, func(t *testing.T) {
			scenario(t, mostlyOnDisk, func(t *testing.T, r *rig) {
				r.publishJobs(1000, func(i int, m *core.Message) { m.Priority = int8(i / 995) })
				resume := r.stallLoadOf(r.browse("jobs")[400].ID)
				report := r.beginPurge(t.Context(), purge.Options{Selector: "n % 2 = 0", Limit: limit})
				p := r.connect("")
				p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 3})
				if limit == nil {
					p.expectJobs(995, 997, 999)
					resume()
				} else {
					p.expectJobs(995) // Whether the limit spares the next is not known yet.
					resume()
					p.expectJobs(997, 999)
				}
				equal(t, "the messages purged", (<-report).Purged, 500)
			})
		})
	}
}

func TestDryRunStopsNoConsumer(t *testing.T) {
	scenario(t, mostlyOnDisk, func(t *testing.T, r *rig) {
		r.publishJobs(1000, unchanged)
		resume := r.stallLoadOf(r.browse("jobs")[400].ID)
		report := r.beginPurge(t.Context(), purge.Options{Selector: "n % 2 = 0", DryRun: true})
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 2})
		p.expectJobs(0, 1)
		resume()
		equal(t, "the count", (<-report).Purged, 500)
	})
}

func TestLaterMessagesGoOutDuringACountedPurgeWhichNothingThenUndoes(t *testing.T) {
	const counted = 17_000 // more than two commits of a purge remove
	for _, interruption := range []string{"cancel", "crash"} {
		t.Run(interruption, func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				r.publish(jobs, numbered(1+counted, 1)...)
				r.publish(jobs, "past the count")
				holder, p := r.connect(""), r.connect("")
				holder.consume("jobs", one(""))
				holder.expect("0")

				r.disk.hold()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				report := r.beginPurge(ctx, purge.Options{Limit: new(int64(counted)), KeepDead: true})
				p.consume("jobs", one(""))
				p.expect()
				r.disk.held <- struct{}{} // one commit
				p.expect("past the count")
				equal(t, "the reports so far", len(report), 0)

				if interruption == "cancel" {
					cancel()
					r.disk.release(nil)
					equal(t, "the report", <-report, purge.Report{Purged: counted, Unacked: 2})
				}
				r.crash()
				next := r.connect("")
				next.consume("jobs", acking)
				pass(time.Second)
				next.expect("0", "past the count")
				equal(t, "the messages left", r.stats("jobs").Ready, 0)
				for key := range r.Table("cuts").All() {
					t.Fatalf("the record %s is left", key)
				}
			})
		})
	}
}
