package core_test

import (
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

var results = core.QueueAddress("results")

// blockedWorker has published a result that waits for room, and then acked its job.
func blockedWorker(r *rig) *peer {
	r.publish(results, "in the way")
	r.publish(jobs, "job", "next")
	p := r.connect("")
	p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
	job := p.expect("job")
	p.send(persistent(results, "result"))
	p.settle(p.Ack, job...)
	p.expect("next")
	pass(time.Second)
	return p
}

func TestAckDoesNotOutliveTheBlockedPublishBeforeIt(t *testing.T) {
	for name, end := range map[string]func(*rig, *peer){
		"the connection is lost": func(_ *rig, p *peer) { p.Close(io.EOF) },
		"the broker crashes":     func(r *rig, _ *peer) { r.crash() },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{Queues: holding("results", 1, core.Block)}, func(_ *testing.T, r *rig) {
				end(r, blockedWorker(r))
				r.holds("results", "in the way")
				r.holds("jobs", "job", "next")
			})
		})
	}
}

func TestDeferredAckTakesEffectWithThePublishThoughItsConsumerHasClosed(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("results", 1, core.Block)}, func(t *testing.T, r *rig) {
		r.publish(results, "in the way")
		r.publish(jobs, "job")
		p := r.connect("")
		k := p.consume("jobs", acking)
		job := p.expect("job")
		p.send(persistent(results, "result"))
		p.Ack(job[0].Delivery)
		k.Close()
		_, _, err := r.Fence(t.Context(), "results", "")
		r.must(err)
		p.rig.must(p.Drain())
		r.holds("results", "result")
		equal(t, "acked", r.stats("jobs").Acked, 1)
		r.checkNothingLeaks()
	})
}

func TestTransactionOfAcksWaitsForThePublishThatWaitsForItsRoom(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("jobs", 1, core.Block)}, func(_ *testing.T, r *rig) {
		p := r.connect("")
		p.consume("jobs", acking)
		p.send(persistent(jobs, "a"))
		p.send(persistent(jobs, "b"))
		var tx core.Tx
		tx.Ack(p.expect("a")[0].Delivery)
		p.submit(&tx)
		p.expect("b")
		p.Close(nil)
		r.holds("jobs", "b")
	})
}

func TestJobHasAResultOrComesBackWhicheverPartitionCrashes(t *testing.T) {
	for worker := range partitions {
		for home := range partitions {
			t.Run(fmt.Sprintf("worker in %d, results in %d", worker, home), func(t *testing.T) {
				clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
					to := queueIn(home, "results")
					c.publish(home, to, "first")
					c.publish(1, work, "job")
					p := c.connect(worker)
					p.consume(work.Name, acking)
					job := p.expect("job")
					c.rigs[home].disk.hold()
					p.post(persistent(to, "result"))
					p.settle(p.Ack, job...)
					pass(time.Second)
					c.crash(home)
					c.rejoin(home)
					if home != worker {
						refused(t, p.eviction(), core.ErrUnavailable)
					}
					p.Close(core.ErrUnavailable)
					pass(time.Second)
					c.holds(to.Name, "first")
					c.holds(work.Name, "job")
				})
			})
		}
	}
}

func TestUnconfirmedStreamLeavesAPrefixThroughAFailover(t *testing.T) {
	for name, later := range map[string]int{"to the same queue": 1, "to its own partition": 0, "to a third": 2} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
				p, to := c.connect(0), queueIn(later, "work")
				c.rigs[1].disk.hold()
				p.post(persistent(work, "lost"))
				synctest.Wait()
				if later != 1 {
					p.post(persistent(to, "later"))
					synctest.Wait()
				}
				c.crash(1)
				c.rejoin(1)
				p.post(persistent(to, "last"))
				pass(time.Second)
				refused(t, p.eviction(), core.ErrUnavailable)
				c.holds(work.Name)
				c.holds(to.Name)
			})
		})
	}
}

func TestQueuesMadeDuringAReloadHaveTheNewRule(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		for round := range int64(20) {
			var making sync.WaitGroup
			making.Go(func() {
				for _, name := range numbered(50, 1) {
					r.publishAll(core.NewMessage(core.QueueAddress(fmt.Sprint(round, "-", name)), nil))
				}
			})
			r.must(r.Configure(core.Settings{Limits: core.DefaultLimits(), Queues: holding("*", 100+round, core.Block)}))
			making.Wait()
			for _, q := range r.Queues() {
				equal(t, "the capacity of "+q.Name(), q.Policy().MaxMessages, 100+round)
			}
		}
	})
}

func TestQueueMadeWhileItsNamesakeIsDeletedHasNoRule(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		for range 100 {
			r.must(r.Declare(t.Context(), jobs, core.Rule{TTL: new(time.Hour)}))
			old := r.Queue("jobs")
			var publishing sync.WaitGroup
			publishing.Go(func() {
				for q := old; q == old || q == nil; q = r.Queue("jobs") {
					r.publishAll(core.NewMessage(jobs, nil))
				}
			})
			old.Delete()
			publishing.Wait()
			equal(t, "the new queue's TTL", r.Queue("jobs").Policy().TTL, 0)
		}
	})
}

func TestDeniedPublishLeavesNoNameAmongTheTopics(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		refused(t, p.try(persistent(core.TopicAddress("$SYS/forged"), "")), core.ErrDenied)
		equal(t, "the topics", len(r.Topics("$SYS/#")), 0)
		equal(t, "refused", r.Clients()[0].Refused, 1)
	})
}

func TestAckBehindAPublishThatIsHeldBackAndThenRefusedBringsItsJobBack(t *testing.T) {
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.BlockTimeout = time.Second }),
		Queues: holding("results", 1, core.Block),
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		r.publish(results, "takes the room")
		r.publish(jobs, "job")
		p := r.connect("")
		p.consume("jobs", acking)
		job := p.expect("job")
		p.send(persistent(results, "result"))
		p.settle(p.Ack, job...)
		pass(2 * time.Second)
		p.settle(p.Ack, p.expect("job")...)
		equal(t, "acked", r.stats("jobs").Acked, 1)
	})
}

func TestTransactionOfAcksBehindARefusedPublishBringsItsJobBack(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("results", 1, core.Reject)}, func(t *testing.T, r *rig) {
		r.publish(results, "takes the room")
		r.publish(jobs, "job")
		p := r.connect("")
		p.consume("jobs", acking)
		ack := func(d *core.Delivery) {
			tx := new(core.Tx)
			tx.Ack(d)
			r.must(p.Submit(core.Request{Tx: tx}))
		}
		job := p.expect("job")
		p.send(persistent(results, "result"))
		p.settle(ack, job...)
		p.settle(ack, p.expect("job")...)
		equal(t, "acked", r.stats("jobs").Acked, 1)
	})
}

func TestOnlyTheJobWhoseResultIsRefusedGoesToTheDeadStore(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a", "bad", "b", "c")
		p := r.connect("")
		p.consume("jobs", acking)
		for range 200 {
			for _, job := range p.take() {
				to := results
				if string(job.message.Body) == "bad" {
					to = core.TopicAddress("$SYS/forged")
				}
				p.send(persistent(to, string(job.message.Body)))
				p.settle(p.Ack, job)
			}
			pass(time.Second)
		}
		r.holds("dead", "bad")
		equal(t, "acked", r.stats("jobs").Acked, 3)
	})
}

func TestSlowConsumerGoesOnBetweenRefusals(t *testing.T) {
	scenario(t, core.Settings{Queues: holding("results", 1, core.Reject)}, func(t *testing.T, r *rig) {
		r.publish(results, "takes the room")
		r.publish(jobs, "a", "b")
		p := r.connect("")
		p.consume("jobs", acking)
		held := p.expect("a", "b")
		p.send(persistent(results, "result"))
		for _, job := range held {
			pass(2 * time.Second)
			p.settle(p.Ack, job)
		}
		p.expect("a")
		equal(t, "acked", r.stats("jobs").Acked, 1)
	})
}
