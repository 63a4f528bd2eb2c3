package core_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/purge"
)

func (r *rig) purgeQueue(t *testing.T, name string, o purge.Options) purge.Report {
	t.Helper()
	report, err := purge.Queue(t.Context(), r.Broker, name, o)
	r.must(err)
	return report
}

func TestPurgeSparesUnackedMessage(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "acked", "nacked", "rejected", "lost", "ready")
		r.publishAll(with(persistent(jobs, "delayed"), func(m *core.Message) { m.Due = core.Now().Add(time.Second) }))
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 4})
		got := p.expect("acked", "nacked", "rejected", "lost")
		equal(t, "the report", r.purgeQueue(t, "jobs", purge.Options{User: core.Identity{Name: "ops"}}), purge.Report{Purged: 2, Unacked: 4})
		p.settle(p.Ack, got[0])
		p.settle(p.Requeue, got[1])
		p.settle(p.Reject, got[2])
		r.publish(jobs, "after")
		pass(time.Minute)
		p.settle(p.Ack, p.expect("after")...)
		p.Close(io.EOF)
		s := r.stats("jobs")
		equal(t, "acked and purged", [2]int64{s.Acked, s.Purged}, [2]int64{2, 5})
		r.holds("dead")
		r.restart()
		equal(t, "who purged", r.stats("jobs").LastPurge.User, "ops")
	})
}

func TestPurgeReachesIntoTheSendQueue(t *testing.T) {
	for name, o := range map[string]purge.Options{"fence": {}, "selector": {Selector: "TRUE"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				p := r.connect("")
				p.consume("jobs", acking)
				p.stall()
				r.publish(jobs, "a", "b")
				equal(t, "the report", r.purgeQueue(t, "jobs", o), purge.Report{Purged: 2})
				r.publish(jobs, "c")
				p.resume()
				p.expect("c")
			})
		})
	}
}

func TestPurgeHoldsAcrossACrashBeforeTheSweep(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, numbered(20_000, 100)...)
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
		p.take()
		r.purgeQueue(t, "jobs", purge.Options{})
		r.crash()
		r.holds("jobs")
		pass(5 * time.Second)
		if used := r.Usage().Store.Used; used > 100<<10 {
			t.Fatalf("the store still holds %d bytes", used)
		}
	})
}

func TestPurgeClearsOnlyItsOwnDeadLetters(t *testing.T) {
	scenario(t, core.Settings{Queues: []core.Rule{{Match: "*", TTL: new(time.Second)}}}, func(t *testing.T, r *rig) {
		r.publish(jobs, "mine")
		pass(2 * time.Second)
		forged := []core.Header{{Name: "dead-origin", Value: "queue:jobs"}}
		r.publishAll(with(persistent(core.QueueAddress("other"), "theirs"), func(m *core.Message) { m.Headers = forged }))
		pass(2 * time.Second)
		equal(t, "dead_purged", r.purgeQueue(t, "jobs", purge.Options{KeepDead: true}).DeadPurged, 0)
		equal(t, "dead_purged", r.purgeQueue(t, "jobs", purge.Options{}).DeadPurged, 1)
		r.crash()
		r.holds("dead", "theirs")
	})
}

func TestPurgeWithASelectorRemovesOnlyWhatMatches(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		for _, n := range numbered(5, 1) {
			r.publishAll(with(persistent(jobs, n), func(m *core.Message) { m.Headers = []core.Header{{Name: "n", Value: n}} }))
		}
		equal(t, "purged", r.purgeQueue(t, "jobs", purge.Options{Selector: "n BETWEEN 1 AND 3"}).Purged, 3)
		r.crash()
		r.holds("jobs", "0", "4")
	})
}

// archives are the places besides queues where a topic's messages stay.
func (r *rig) archives() (retained, history, lines []string) {
	pass(0)
	for m, err := range r.History().Retained("#") {
		r.must(err)
		retained = append(retained, string(m.Body))
	}
	kept := r.history("#")
	log, err := r.OpenLog("room", core.Subscription{Filter: "#"}, 200)
	r.must(err)
	var logged []*core.Message
	for m, err := range log.Lines() {
		r.must(err)
		logged = append(logged, m)
	}
	return retained, bodies(kept), bodies(logged)
}

func (r *rig) archivesHold(t *testing.T, want ...string) {
	t.Helper()
	retained, history, lines := r.archives()
	equal(t, "what is retained, in the history and in the room", brief(retained)+brief(history)+brief(lines), brief(want)+brief(want)+brief(want))
}

func retained(to core.Address, text string) *core.Message {
	return with(persistent(to, text), func(m *core.Message) { m.Retain = true })
}

var keepHistory = core.Settings{Topics: []core.Rule{{Match: "#", History: new(int64(3))}}}

func TestPurgingATopicLeavesBacklogsAlone(t *testing.T) {
	scenario(t, keepHistory, func(t *testing.T, r *rig) {
		r.archivesHold(t)
		r.connect("").backlog("mqtt:a", "#")
		r.publishAll(retained(news, "news"), retained(core.TopicAddress("other"), "other"))
		purged, err := purge.Topic(t.Context(), r.Broker, "news/#", core.Identity{}, operator.Unbounded())
		r.must(err)
		equal(t, "purged", purged, 1)
		r.crash()
		r.archivesHold(t, "other")
		r.holds("mqtt:a", "news", "other")
	})
}

func TestPurgeOnStartKeepsOnlySubscriptions(t *testing.T) {
	scenario(t, keepHistory, func(t *testing.T, r *rig) {
		r.archivesHold(t)
		r.connect("").backlog("mqtt:a", "#")
		r.publishAll(retained(news, "old"), persistent(jobs, "old"))
		r.purge = true
		r.restart()
		r.purge = false
		r.crash()
		r.archivesHold(t)
		r.holds("jobs")
		r.publish(news, "new")
		r.holds("mqtt:a", "new")
	})
}

func TestNothingOvertakesAPurgeThatACrashCouldUndo(t *testing.T) {
	for name, o := range map[string]purge.Options{"fence": {}, "selector": {Selector: "colour IS NULL"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
				r.publish(jobs, "a")
				r.disk.hold()
				go r.purgeQueue(t, "jobs", o)
				synctest.Wait()
				p := r.connect("")
				p.consume("jobs", acking)
				r.connect("").send(persistent(jobs, "b"))
				p.expect()
				r.disk.release(nil)
				p.expect("b")
			})
		})
	}
}

func TestDamagedLetterStopsNoPurgeAndNoRedrive(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		other := core.QueueAddress("other")
		r.publishAll(expiring(jobs, "damaged", time.Second), expiring(jobs, "whole", time.Second))
		r.publishAll(expiring(other, "redriven", 2*time.Second))
		pass(3 * time.Second)
		r.restart()
		r.disk.damaged.Store(r.browse("dead")[0].ID)
		equal(t, "the letters purged", r.purgeQueue(t, "jobs", purge.Options{}).DeadPurged, 1)
		_, err := deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		r.must(err)
		r.holds("other", "redriven")
	})
}

func TestDeleteLeavesAQueueThatHoldsMoreThanWasCounted(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		orders := queueIn(1, "orders")
		c.publish(0, orders, "a", "b")
		for _, most := range []int64{1, 2} {
			c.holds(orders.Name, "a", "b")
			held, err := c.rigs[0].DeleteAtMost(t.Context(), orders.Name, most)
			c.rigs[0].must(err)
			equal(t, "held", held, 2)
		}
		equal(t, "the queue", c.rigs[1].Queue(orders.Name), nil)
	})
}
