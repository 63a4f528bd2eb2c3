package core_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/deadstore"
	"bridge/purge"
)

func expiring(to core.Address, text string, ttl time.Duration) *core.Message {
	return with(persistent(to, text), func(m *core.Message) { m.Deadline = core.Now().Add(ttl) })
}

func TestMessageExpiresWhereverItStands(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		texts := numbered(1000, 1)
		r.publish(jobs, texts[:500]...)
		r.publishAll(expiring(jobs, "middle", 10*time.Second))
		r.publish(jobs, texts[500:]...)
		r.publishAll(with(expiring(jobs, "delayed", 10*time.Second), func(m *core.Message) { m.Due = core.Now().Add(time.Hour) }))
		pass(5 * time.Second)
		r.restart()
		pass(5*time.Second - time.Millisecond)
		r.holds("dead")
		pass(time.Second)
		r.holds("dead", "middle", "delayed")
		r.holds("jobs", texts...)
		letter := r.browse("dead")[0]
		equal(t, "the reason", header(letter, "dead-reason"), "expired")
		equal(t, "the origin", header(letter, "dead-origin"), "queue:jobs")
	})
}

func TestExpiredMessageIsNeverWrittenLate(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", acking)
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#"})
		p.stall()
		r.publishAll(expiring(jobs, "by the timer", time.Second), expiring(jobs, "by the writer", 2*time.Second), expiring(news, "live", time.Second))
		pass(2 * time.Second)
		r.holds("dead", "by the timer")
		p.resume()
		p.expect()
		r.holds("dead", "by the timer", "by the writer")
		equal(t, "dropped", r.Stats().Dropped[core.Expired], 1)
	})
}

func TestMessageOnTheWireExpiresOnlyIfItComesBack(t *testing.T) {
	scenario(t, core.Settings{Queues: []core.Rule{{Match: "jobs", TTL: new(time.Second)}}}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", acking)
		r.publish(jobs, "acked", "nacked")
		got := p.expect("acked", "nacked")
		pass(time.Minute)
		p.settle(p.Ack, got[0])
		p.settle(p.Requeue, got[1])
		p.expect()
		r.holds("dead", "nacked")
		equal(t, "acked", r.stats("jobs").Acked, 1)
	})
}

func TestRetainedMessagesAndHistoryExpire(t *testing.T) {
	s := core.Settings{Topics: []core.Rule{{Match: "#", History: new(int64(3)), TTL: new(10 * time.Second)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.archivesHold(t)
		r.publishAll(retained(news, "a"))
		pass(9 * time.Second)
		r.restart()
		r.archivesHold(t, "a")
		pass(2 * time.Second)
		r.archivesHold(t)
		equal(t, "retained", r.Stats().Retained, 0)
	})
}

func TestMoveToTheDeadStoreIsOneWrite(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "a", time.Second))
		r.disk.hold()
		pass(2 * time.Second)
		r.crash()
		pass(time.Second)
		r.crash()
		r.holds("jobs")
		r.holds("dead", "a")
	})
}

func TestLettersCircleOnlyWhileTheyAreDelivered(t *testing.T) {
	work, wait := core.QueueAddress("work"), core.QueueAddress("wait")
	s := core.Settings{Queues: []core.Rule{
		{Match: "work", DeadStore: &wait, TTL: new(time.Minute)},
		{Match: "wait", DeadStore: &work, TTL: new(100 * time.Millisecond)},
	}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		k := p.consume("work", acking)
		r.publish(work, "a")
		for range 3 {
			p.settle(p.Reject, p.expect("a")...)
			pass(time.Second)
		}
		equal(t, "the number of headers", len(p.expect("a")[0].message.Headers), 4)
		k.Close()
		pass(time.Hour)
		r.holds("work")
		r.holds("wait")
		equal(t, "dropped", r.stats("work").Dropped, 1)
	})
}

func TestFullDeadStoreDropsAndCounts(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "dead", MaxMessages: new(int64(1)), WhenFull: new(core.Block)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "a", time.Second), expiring(jobs, "b", time.Second))
		pass(2 * time.Second)
		stats := r.stats("jobs")
		equal(t, "dead and dropped", [2]int64{stats.Dead, stats.Dropped}, [2]int64{1, 1})
		r.restart()
		r.holds("jobs")
		r.holds("dead", "a")
	})
}

func TestEachBacklogThatLosesAMessageGivesOneLetter(t *testing.T) {
	s := core.Settings{Topics: []core.Rule{{Match: "#", TTL: new(time.Second), DeadStore: new(core.TopicAddress("graveyard"))}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:twice", "news/#")
		p.backlog("mqtt:twice", "news/+")
		p.backlog("mqtt:other", "sport/#")
		p.backlog("mqtt:auditor", "graveyard")
		r.publish(news, "a")
		pass(time.Minute)
		r.holds("mqtt:auditor", "a")
		equal(t, "the origin", header(r.browse("mqtt:auditor")[0], "dead-origin"), "queue:mqtt:twice")
	})
}

func TestMessageThatNobodyHearsCanBeDeadStored(t *testing.T) {
	scenario(t, core.Settings{Topics: []core.Rule{{Match: "news/#", DeadIfNoConsumers: new(true)}}}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.listen(core.ConsumerOptions{Passive: true}, core.Subscription{Filter: "#"})
		r.publish(news, "unheard")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "#", Selector: "FALSE"})
		r.publish(news, "not selected")
		r.crash()
		r.holds("dead", "unheard")
		equal(t, "the origin", header(r.browse("dead")[0], "dead-origin"), "topic:news/a")
	})
}

func TestRedriveReturnsToTheBacklogWithAFreshTTL(t *testing.T) {
	s := core.Settings{Topics: []core.Rule{{Match: "#", TTL: new(time.Minute), DeadStore: new(core.QueueAddress("dead"))}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.connect("").backlog("mqtt:absent", "#")
		r.publishAll(expiring(news, "a", time.Second))
		pass(time.Hour)
		r.connect("").backlog("mqtt:newcomer", "#")
		moved, err := deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		r.must(err)
		equal(t, "redriven", moved, 1)
		r.crash()
		pass(59 * time.Second)
		r.holds("dead")
		r.holds("mqtt:newcomer")
		m := r.browse("mqtt:absent")[0]
		equal(t, "the address", m.To, news)
		equal(t, "the number of headers", len(m.Headers), 0)
		pass(2 * time.Second)
		r.holds("dead", "a")
	})
}

func TestRedriveStopsAtAFullQueueAndLosesNothing(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "a", time.Second), expiring(jobs, "b", time.Second))
		pass(2 * time.Second)
		r.must(r.Declare(t.Context(), jobs, core.Rule{MaxMessages: new(int64(1))}))
		_, err := deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		refused(t, err, core.ErrFull)
		r.holds("jobs", "a")
		r.holds("dead", "b")
	})
}

// Each bubble's clock starts in the year 2000, so the second is a year behind the first.
func TestClockThatGoesBackRevivesNothing(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		pass(365 * 24 * time.Hour)
		r := newRig(t, dir, core.Settings{})
		defer r.stop()
		r.publish(jobs, "purged")
		r.purgeQueue(t, "jobs", purge.Options{})
		r.publishAll(expiring(jobs, "expired", time.Second), persistent(jobs, "kept"))
		r.publishAll(with(expiring(news, "expired", time.Second), func(m *core.Message) { m.Retain = true }))
		pass(2 * time.Second)
	})
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, dir, core.Settings{})
		defer r.stop()
		equal(t, "retained", r.Stats().Retained, 0)
		r.publish(jobs, "new")
		r.crash()
		r.holds("jobs", "kept", "new")
		r.holds("dead", "expired")
	})
}

func TestRedriveToAnAbsentSessionLosesNothing(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "mqtt:*", DeadStore: new(core.QueueAddress("dead"))}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		q, _, err := p.OpenBacklog("mqtt:a", core.BacklogOptions{Durable: true, SkipAbsent: true})
		r.must(err)
		k, err := p.Attach(q, core.ConsumerOptions{Encoder: p, AckAll: true})
		r.must(err)
		_, err = k.Subscribe(core.Subscription{Filter: "#"}, core.NoReplay)
		r.must(err)
		r.publishAll(core.NewMessage(news, []byte("a")))
		p.settle(p.Reject, p.expect("a")...)
		p.Close(nil)
		_, err = deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		r.must(err)
		r.holds("mqtt:a", "a")
	})
}

func TestFarthestDeadlineSetsNoAlarmRinging(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		forever := func(m *core.Message) { m.Deadline = math.MaxInt64 }
		r.publishAll(with(persistent(jobs, "a"), forever), with(retaining("b"), forever))
		pass(time.Hour) // simulated time stands still while anything runs
		r.holds("jobs", "a")
		r.retains("b")
	})
}

func TestBacklogThatExpiresAtOnceLosesNoLetterToTheStoreLimit(t *testing.T) {
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.Store = 4 << 20 }),
		Queues: []core.Rule{{Match: "jobs", TTL: new(time.Minute), DeadStore: new(core.QueueAddress("late"))}},
	}
	scenario(t, s, func(_ *testing.T, r *rig) {
		texts := numbered(150, 20_000)
		r.publish(jobs, texts...)
		pass(2 * time.Minute)
		r.holds("late", texts...)
	})
}

func TestDeadStoreIsMadeEvenAtTheLimitOnQueues(t *testing.T) {
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.Queues = 1 }),
		Queues: []core.Rule{{Match: "jobs", DeadStore: new(core.QueueAddress("late"))}},
	}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "a", time.Second))
		pass(2 * time.Second)
		r.holds("late", "a")
	})
}

func TestLettersOnATopicDoNotMultiplyAmongItsBacklogs(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "mqtt:*", TTL: new(time.Second), DeadStore: new(core.TopicAddress("dead"))}}}
	rules.Routes = []core.Route{{From: core.TopicAddress("dead"), To: []core.Address{core.TopicAddress("news/dead")}}}
	scenario(t, rules, func(t *testing.T, r *rig) {
		const sessions = 5
		for n := range sessions {
			r.connect("").backlog(fmt.Sprint("mqtt:", n), "news/#")
		}
		r.publish(news, "once")
		pass(time.Minute)
		equal(t, "the message and the others' letters", r.stats("mqtt:0").Enqueued, sessions)
	})
}

func TestRedrivenLetterKeepsToItsSubscriptionsGuarantee(t *testing.T) {
	rules := core.Settings{Queues: []core.Rule{{Match: "mqtt:*", TTL: new(time.Second), DeadStore: new(core.QueueAddress("dead"))}}}
	scenario(t, rules, func(t *testing.T, r *rig) {
		p := r.connect("")
		_, err := p.backlog("mqtt:device", "news/#").Subscribe(p.Client, core.Subscription{Filter: "news/#", Guarantee: core.AtLeastOnce}, core.NoReplay)
		r.must(err)
		r.publishAll(with(persistent(news, "x"), func(m *core.Message) { m.Guarantee = core.ExactlyOnce }))
		pass(time.Minute)
		_, err = deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		r.must(err)
		p.attach("mqtt:device")
		equal(t, "the guarantee", p.expect("x")[0].Guarantee(), core.AtLeastOnce)
	})
}

func TestRejectInATransactionOutlastsACrashBeforeItsLetter(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "job")
		p := r.connect("")
		p.consume(jobs.Name, acking)
		tx := core.NewTx(persistent(core.QueueAddress("results"), "it failed"))
		tx.Reject(p.expect("job")[0].Delivery)
		r.onLetter = sync.OnceFunc(func() {
			time.Sleep(time.Second)
			r.disk.release(errDisk)
		})
		_ = p.commit(tx) // the store fails under it
		p.Flush()
		r.crash()
		pass(time.Second)
		r.holds("results", "it failed")
		r.holds(jobs.Name)
		r.holds("dead", "job")
		equal(t, "the reason", header(r.browse("dead")[0], "dead-reason"), "rejected")
	})
}
