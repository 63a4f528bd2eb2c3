package core_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"bridge/core"
	"bridge/core/publisher"
)

// use sends one message through a queue, and leaves it empty and with no consumer.
func (p *peer) use(queue string) {
	p.rig.t.Helper()
	k := p.consume(queue, acking)
	p.rig.publish(core.QueueAddress(queue), "job")
	p.settle(p.Ack, p.expect("job")...)
	k.Close()
}

func (r *rig) queueNames() string {
	var names []string
	for _, q := range r.Queues() {
		names = append(names, q.Name())
	}
	return strings.Join(names, " ")
}

func TestAnUnusedQueueLeavesNothingInMemoryOrInTheStore(t *testing.T) {
	scenario(t, core.Settings{Queues: []core.Rule{{Match: "expired*", TTL: new(time.Second), DeadStore: new(core.Address)}}}, func(t *testing.T, r *rig) {
		p := r.connect("")
		p.use("consumed")
		r.publish(core.QueueAddress("expired"), "job")
		r.publish(core.QueueAddress("purged"), "job")
		_, _, err := r.Fence(t.Context(), "purged", "")
		r.must(err)
		p.Close(nil)
		var queues []weak.Pointer[core.Queue]
		for _, q := range r.Queues() {
			queues = append(queues, weak.Make(q))
		}
		r.peers = nil

		pass(50 * time.Second)
		equal(t, "what is there", r.queueNames(), "consumed expired purged")
		equal(t, "the number in memory", survivors(queues...), 0)
		records, err := r.disk.State()
		r.must(err)
		equal(t, "the number of records", len(records), 0)
	})
}

func TestAQueueThatIsDeclaredPausedOrInUseStaysAcrossARestart(t *testing.T) {
	rules := []core.Rule{{Match: "configured", DeadStore: new(core.QueueAddress("failed"))}}
	scenario(t, core.Settings{Queues: rules}, func(t *testing.T, r *rig) {
		p := r.connect("")
		for _, name := range []string{"configured", "failed", "dead", "declared", "defined", "inspected", "routed", "paused", "bound", "unused"} {
			p.use(name)
		}
		r.must(r.Declare(t.Context(), core.QueueAddress("declared"), core.Rule{}))
		r.must(r.SetPaused(t.Context(), "paused", true))
		for _, name := range []string{"defined", "new"} {
			_, err := p.Declarer().DeclareQueue(core.QueueTerms{Name: name, Durable: true})
			r.must(err)
		}
		_, err := p.Declarer().InspectQueue("inspected")
		r.must(err)
		_, err = publisher.New(p.Client).Route(&core.Message{Via: &core.Via{Exchange: core.DefaultExchange, Key: "routed"}}, nil)
		r.must(err)
		_, err = r.Queue("bound").Subscribe(p.Client, core.Subscription{Filter: "news/#"}, core.NoReplay)
		r.must(err)
		r.publish(core.QueueAddress("waiting"), "job")
		p.consume("consumed", acking)

		pass(2 * time.Minute)
		equal(t, "what is there", r.queueNames(), "bound configured consumed dead declared defined failed inspected new paused routed waiting")
		r.restart()
		pass(2 * time.Minute)
		equal(t, "what is there", r.queueNames(), "bound configured dead declared defined failed inspected new paused routed waiting")

		r.must(r.SetPaused(t.Context(), "paused", false))
		r.must(r.connect("").Unbind("bound"))
		r.settings.Queues = nil
		r.must(r.Configure(r.settings))
		pass(2 * time.Minute)
		equal(t, "what is there", r.queueNames(), "dead declared defined inspected new routed waiting")
	})
}

func TestEachUseOfAQueueStartsItsTimeAnew(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		for range 3 {
			p.use("jobs")
			pass(50 * time.Second)
		}
		equal(t, "what is acked", r.stats("jobs").Acked, 3)
	})
}

func TestUnusedQueuesDoNotCountTowardsTheLimit(t *testing.T) {
	scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Queues = 2 })}, func(t *testing.T, r *rig) {
		p := r.connect("")
		r.publish(jobs, "job")
		for n := range 10 {
			p.use(fmt.Sprint("reply", n))
		}
		refused(t, p.commit(core.NewTx(persistent(core.QueueAddress("a"), ""), persistent(core.QueueAddress("b"), ""))), core.ErrFull)
		pass(time.Second)
		p.backlog("mqtt:device", "news")
		equal(t, "what is there", r.queueNames(), "jobs mqtt:device")
	})
}

func TestNoMessageIsLostWhileItsQueueIsRemoved(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		var queues []core.Address
		for n := range 30 {
			queues = append(queues, queueIn(n%partitions, fmt.Sprint("jobs", n, "-")))
		}
		worker := c.connect(0)
		for _, q := range queues {
			worker.consume(q.Name, acking).Close()
		}
		var racing sync.WaitGroup
		for n, q := range queues {
			p := c.connect(n % 2)
			racing.Go(func() {
				time.Sleep(time.Minute) // the very moment
				p.send(persistent(q, "job"))
			})
		}
		racing.Wait()
		pass(2 * time.Minute)
		for _, q := range queues {
			k := worker.consume(q.Name, acking)
			worker.settle(worker.Ack, worker.expect("job")...)
			k.Close()
		}
		pass(2 * time.Minute)
		for _, r := range c.rigs {
			equal(t, "what is there", r.queueNames(), "")
		}
	})
}

// BenchmarkUnusedQueues gives what is left of queues that were used once. Its round makes them and lets them end.
func BenchmarkUnusedQueues(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			l := newLoop(b, 1)
			l.settings.Limits.Queues = 100 // so that each needs the place of another, and none takes a minute to end
			l.must(l.Configure(l.settings))
			before := heapBytes()
			for b.Loop() {
				for i := range n {
					k, err := l.consumer.Consume(fmt.Sprint("reply-", i), core.ConsumerOptions{Encoder: discarder{}})
					l.must(err)
					k.Close()
				}
				l.must(l.Sync(b.Context()))
			}
			b.ReportMetric((heapBytes()-before)/(1<<20), "MB")
		})
	}
}
