package core_test

import (
	"io"
	"testing"
	"time"

	"bridge/core"
	"bridge/deadstore"
)

// reject gives a queue's next messages to a consumer that rejects them.
func (r *rig) reject(queue string, texts ...string) {
	r.t.Helper()
	p := r.connect("")
	_, err := p.Attach(r.Queue(queue), core.ConsumerOptions{Encoder: p, AckAll: true})
	r.must(err)
	for _, got := range p.expect(texts...) {
		p.RejectBecause(got.Delivery, "no such customer")
	}
	p.Close(nil)
}

func TestRejectedLettersNeitherGiveWayNorExpire(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Store = smallStore })}, func(t *testing.T, r *rig) {
		orders := numbered(10, 1)
		r.publish(jobs, orders...)
		r.reject("jobs", orders...)
		r.publish(core.QueueAddress("dead"), "sent there by a client")
		r.restart()
		for _, text := range numbered(200, 5000) {
			r.publishAll(expiring(core.QueueAddress("readings"), text, time.Second))
		}
		pass(5 * time.Second)
		if s := r.stats("dead"); s.Dropped < 100 || s.Ready < 50 {
			t.Fatalf("the other letters are not bounded as they should be: %+v", s)
		}
		r.restartAfter(15 * 24 * time.Hour)
		r.holds("dead", append(orders, "sent there by a client")...)
	})
}

func TestNonPersistentLettersDisplaceNoPersistentOne(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Store = smallStore })}, func(t *testing.T, r *rig) {
		r.publishAll(expiring(jobs, "persistent", time.Second))
		for _, text := range numbered(200, 5000) {
			r.publishAll(with(expiring(jobs, text, 2*time.Second), func(m *core.Message) { m.Guarantee = core.AtMostOnce }))
		}
		pass(5 * time.Second)
		equal(t, "the oldest letter", bodies(r.browse("dead"))[0], "persistent")
		equal(t, "whether the others are bounded", r.stats("dead").Dropped > 100, true)
	})
}

func TestBoundsThatAnOperatorSetsOnDeadHoldForEveryLetter(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "dead", MaxMessages: new(int64(2)), TTL: new(time.Hour)}}}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publish(jobs, "a", "b", "c")
		r.reject("jobs", "a", "b", "c")
		r.holds("dead", "b", "c")
		r.restartAfter(2 * time.Hour)
		r.holds("dead")
	})
}

func TestMessageWhoseLetterHasNoRoomIsHeldUntilItHas(t *testing.T) {
	s := core.Settings{Queues: append(holding("dead", 1, core.Reject), holding("jobs", 3, core.Reject)...)}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.publishAll(persistent(jobs, "a"), expiring(jobs, "b", time.Second), persistent(jobs, "c"))
		r.reject("jobs", "a", "b", "c")
		pass(time.Minute)
		r.logged("queue=jobs reason=rejected held=2")
		r.crash()
		worker := r.connect("")
		worker.consume("jobs", acking)
		pass(time.Minute)
		worker.expect()
		equal(t, "held", r.stats("jobs").Held, 2)
		r.holds("jobs", "b", "c")
		r.publish(jobs, "d")
		refused(t, worker.try(persistent(jobs, "one too many")), core.ErrFull)

		r.must(r.Configure(core.Settings{Limits: core.DefaultLimits()}))
		pass(2 * time.Second)
		equal(t, "held", r.stats("jobs").Held, 0)
		letters := r.browse("dead")
		equal(t, "the letters", len(letters), 3)
		equal(t, "the last one's reason", header(letters[2], "dead-reason"), "rejected")
	})
}

func TestHeldMessageKeepsItsReceiversWordsAndCanBePurged(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("dead", 1, core.Block)}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a", "b", "c")
		r.reject("jobs", "a", "b", "c")
		p := r.connect("")
		p.consume("dead", acking)
		p.settle(p.Ack, p.expect("a")...)
		pass(1500 * time.Millisecond)
		equal(t, "the detail", header(p.take()[0].message, "dead-detail"), "no such customer")
		purged, _, err := r.Fence(t.Context(), "jobs", "")
		r.must(err)
		equal(t, "purged", purged, 1)
		r.checkNothingLeaks()
	})
}

func TestLetterThatIsRejectedInDeadStaysThere(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a")
		r.reject("jobs", "a")
		r.reject("dead", "a")
		r.restart()
		pass(time.Minute)
		equal(t, "held", r.stats("dead").Held, 1)
		_, err := deadstore.Redrive(t.Context(), r.Broker, "dead", deadstore.Options{})
		r.must(err)
		r.holds("jobs", "a")
	})
}

func TestBacklogSendsWhatFailsToDeadUnlessItsRuleSaysNone(t *testing.T) {
	s := core.Settings{Queues: []core.Rule{{Match: "mqtt:careless", DeadStore: new(core.Address)}}}
	scenario(t, s, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.backlog("mqtt:device", "news/#")
		p.backlog("mqtt:careless", "news/#")
		r.publishAll(persistent(news, "rejected"), expiring(news, "expired", time.Second))
		pass(2 * time.Second)
		r.reject("mqtt:device", "rejected")
		r.reject("mqtt:careless", "rejected")
		r.holds("dead", "rejected")
		equal(t, "its origin", header(r.browse("dead")[0], "dead-origin"), "queue:mqtt:device")
	})
}

func TestOnlyLettersOfMessagesTooLargeForTheirClientStayBounded(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.encode = func(d *core.Delivery) (*core.Delivery, error) {
			if string(d.Message().Body) == "large" {
				return nil, core.ErrTooLarge
			}
			return nil, core.ErrInvalid
		}
		p.backlog("mqtt:device", "news/#")
		p.attach("mqtt:device")
		r.publish(news, "large", "odd")
		r.holds("dead", "large", "odd")
		r.restartAfter(15 * 24 * time.Hour)
		r.holds("dead", "odd")
	})
}

func TestNackWithNoRuleComesBackAtOnceThreeTimesAndThenBacksOff(t *testing.T) {
	scenario(t, core.Settings{Queues: []core.Rule{{Match: "jobs", MaxDeliveries: new(int64(0))}}}, func(_ *testing.T, r *rig) {
		r.publish(jobs, "a")
		p := r.connect("")
		p.consume("jobs", acking)
		for _, seconds := range []int{0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60} {
			p.settle(p.Requeue, p.expect("a")...)
			if seconds > 0 {
				pass(time.Duration(seconds)*time.Second - time.Millisecond)
				p.expect()
				pass(time.Millisecond)
			}
		}
	})
}

func TestLostConnectionsDelayNothingWithoutARetryRule(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		r.connect("").backlog("mqtt:device", "news/#")
		r.publish(news, "a", "b")
		for range 6 {
			p := r.connect("")
			p.attach("mqtt:device")
			p.expect("a", "b")
			p.Close(io.EOF)
		}
	})
}

func TestRedriveDisplacesNothingAndEndsOnlyWhereSomethingKeepsIt(t *testing.T) {
	s := core.Settings{Queues: holding("small*", 5, core.DropOldest)}
	clusterScenario(t, s, func(t *testing.T, c *cluster) {
		letters := numbered(20, 1)
		c.publish(0, jobs, letters...)
		c.home("jobs").reject("jobs", letters...)
		c.holds("dead", letters...)
		redrive := func(to core.Address) (int64, error) {
			return deadstore.Redrive(t.Context(), c.rigs[0].Broker, "dead", deadstore.Options{To: to})
		}
		for partition := range partitions {
			picky := c.connect(partition)
			picky.listen(core.ConsumerOptions{}, core.Subscription{Filter: "picky", Selector: "absent = 'x'"})
			for _, topic := range []string{"nobody", "picky"} {
				_, err := redrive(core.TopicAddress(topic))
				refused(t, err, core.ErrNoReceiver)
			}
			c.holds("dead", letters...)

			small := queueIn(partition, "small")
			c.publish(0, small, "v", "w", "x", "y")
			moved, err := redrive(small)
			refused(t, err, core.ErrFull)
			equal(t, "moved", moved, 1)
			c.holds(small.Name, "v", "w", "x", "y", letters[0])
			letters = letters[1:]
		}
		p := c.connect(2)
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "picky"})
		_, err := redrive(core.TopicAddress("picky"))
		c.rigs[0].must(err)
		p.expect(letters...)
	})
}
