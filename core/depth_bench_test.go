//go:build unix

package core_test

import (
	"io"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/purge"
)

// The benchmarks in this file do one piece of work in a deep queue, at one size and at ten times
// that size. They report the CPU time of the whole process, which may rise at most fifteenfold,
// and the longest that another client waited for the queue's lock. Run them with -benchtime 1x.

// A deepQueue is the queue jobs, on a real store and the real clock.
type deepQueue struct {
	*rig
	b       *testing.B
	name    string // of the queue that is watched
	size    int
	random  *rand.Rand
	clients []*core.Client
	working sync.WaitGroup
	stopped chan struct{}
}

// atBothSizes runs a benchmark whose work fills the queue and then calls measure.
func atBothSizes(b *testing.B, small int, work func(q *deepQueue)) {
	for _, size := range []int{small, 10 * small} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				q := &deepQueue{rig: newRig(b, b.TempDir(), core.Settings{}), b: b, name: jobs.Name, size: size, random: rand.New(rand.NewPCG(1, 2)), stopped: make(chan struct{})}
				work(q)
				close(q.stopped)
				q.working.Wait()
				for _, c := range q.clients {
					c.Close(nil)
				}
				q.stop()
			}
		})
	}
}

// freshAndRestarted is atBothSizes for a queue that is filled first. The first 8 MB of a queue stay in
// memory, and that is most of the smaller one. After a restart, both are read from disk alike.
func freshAndRestarted(b *testing.B, small int, shape func(q *deepQueue, i int, m *core.Message), work func(q *deepQueue)) {
	for _, state := range []string{"fresh", "restarted"} {
		b.Run(state, func(b *testing.B) {
			atBothSizes(b, small, func(q *deepQueue) {
				q.fill(q.size, func(i int, m *core.Message) { shape(q, i, m) })
				if state == "restarted" {
					q.clients[0].Close(nil)
					q.restart()
				}
				q.measure(func() { work(q) })
			})
		})
	}
}

func (q *deepQueue) client() *core.Client {
	c, err := q.Connect(core.ClientInfo{Trusted: true}, io.Discard, nil)
	q.must(err)
	q.clients = append(q.clients, c)
	return c
}

// fill publishes n persistent messages of 256 bytes.
func (q *deepQueue) fill(n int, shape func(i int, m *core.Message)) {
	c, body := q.client(), make([]byte, 256)
	for i := range n {
		m := core.NewMessage(jobs, body)
		m.Guarantee = core.AtLeastOnce
		shape(i, m)
		q.must(c.Submit(core.Request{Message: m, Done: endIfRefused}))
		if i%batchMessages == 0 {
			c.Flush()
		}
	}
	c.Flush()
	c.Wait()
	q.must(q.Sync(q.b.Context()))
}

func (q *deepQueue) mixPriorities(_ int, m *core.Message) { m.Priority = int8(q.random.IntN(10) - 4) }

func label(m *core.Message, value string) { m.Headers = []core.Header{{Name: "label", Value: value}} }

// An inbox is an encoder that hands its deliveries to a goroutine.
type inbox chan *core.Delivery

func (in inbox) Encode(_ *core.Buffer, d *core.Delivery) error {
	in <- d
	return nil
}

// join adds a consumer with a client of its own. It needs a prefetch.
func (q *deepQueue) join(o core.ConsumerOptions) (*core.Client, *core.Consumer, inbox) {
	c, in := q.client(), make(inbox, o.Prefetch)
	o.Encoder, o.AckAll = in, true
	k, err := c.Consume(jobs.Name, o)
	q.must(err)
	return c, k, in
}

// work adds a consumer that acks each message, after it has given it back a number of times.
func (q *deepQueue) work(o core.ConsumerOptions, nacks int) {
	c, _, in := q.join(o)
	q.working.Go(func() {
		for {
			select {
			case d := <-in:
				if d.Attempts() < nacks {
					c.Requeue(d)
				} else {
					c.Ack(d)
				}
				if len(in) == 0 {
					c.Flush()
				}
			case <-q.stopped:
				return
			}
		}
	})
}

// workTogether adds consumers while the queue is paused, or the first would claim most groups.
func (q *deepQueue) workTogether(consumers int, options func(i int) core.ConsumerOptions) {
	q.must(q.SetPaused(q.b.Context(), jobs.Name, true))
	for i := range consumers {
		q.work(options(i), 0)
	}
	q.must(q.SetPaused(q.b.Context(), jobs.Name, false))
}

func (q *deepQueue) await(done func(operator.QueueStats) bool) {
	for !done(q.Queue(q.name).Stats()) {
		time.Sleep(2 * time.Millisecond)
	}
}

func (q *deepQueue) awaitAcks(n int) {
	q.await(func(s operator.QueueStats) bool { return s.Acked >= int64(n) })
}

func cpuTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // It fails only for a wrong argument.
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func (q *deepQueue) report(d time.Duration, unit string) { q.b.ReportMetric(d.Seconds()*1000, unit) }

// measure includes the sync of what the work has changed.
func (q *deepQueue) measure(work func()) {
	var longest time.Duration
	var over atomic.Bool
	var probing sync.WaitGroup
	runtime.GC()
	probing.Go(func() {
		for queue := q.Queue(q.name); !over.Load(); time.Sleep(5 * time.Millisecond) {
			asked := time.Now()
			queue.Stats()
			longest = max(longest, time.Since(asked))
		}
	})
	q.b.StartTimer()
	before := cpuTime()
	work()
	q.must(q.Sync(q.b.Context()))
	q.report(cpuTime()-before, "cpu-ms")
	q.b.StopTimer()
	over.Store(true)
	probing.Wait()
	q.report(longest, "lock-ms")
}

func BenchmarkDeepWorkersJoinBehindABusyGroup(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		q.fill(q.size, func(_ int, m *core.Message) { m.Group = "busy" })
		q.fill(10, func(i int, m *core.Message) { m.Group = strconv.Itoa(i) })
		_, _, busy := q.join(core.ConsumerOptions{Prefetch: 1})
		<-busy
		q.measure(func() {
			var workers []*core.Consumer
			for range 5 {
				_, k, in := q.join(core.ConsumerOptions{Prefetch: 1})
				<-in
				workers = append(workers, k)
			}
			for _, k := range workers {
				k.Close()
			}
		})
	})
}

func BenchmarkDeepEightDrainGroupsWithPriorities(b *testing.B) {
	shape := func(q *deepQueue, i int, m *core.Message) {
		m.Group = strconv.Itoa(q.random.IntN(1000))
		q.mixPriorities(i, m)
	}
	freshAndRestarted(b, 30_000, shape, func(q *deepQueue) {
		q.workTogether(8, func(int) core.ConsumerOptions { return core.ConsumerOptions{Prefetch: 100} })
		q.awaitAcks(q.size)
	})
}

func BenchmarkDeepDrainPriorities(b *testing.B) {
	freshAndRestarted(b, 30_000, (*deepQueue).mixPriorities, func(q *deepQueue) {
		q.work(core.ConsumerOptions{Prefetch: 1000}, 0)
		q.awaitAcks(q.size)
	})
}

func BenchmarkDeepSelectorFindsTheLast(b *testing.B) {
	shape := func(q *deepQueue, i int, m *core.Message) { label(m, strconv.Itoa(q.size-i)) }
	freshAndRestarted(b, 50_000, shape, func(q *deepQueue) {
		_, _, in := q.join(core.ConsumerOptions{Prefetch: 1, Selector: "label = '1'"})
		<-in
	})
}

func BenchmarkDeepTwentySelectorsDrain(b *testing.B) {
	shape := func(q *deepQueue, _ int, m *core.Message) { label(m, strconv.Itoa(q.random.IntN(20))) }
	freshAndRestarted(b, 30_000, shape, func(q *deepQueue) {
		q.workTogether(20, func(i int) core.ConsumerOptions {
			return core.ConsumerOptions{Prefetch: 100, Selector: "label = " + strconv.Itoa(i)}
		})
		q.awaitAcks(q.size)
	})
}

// Each message is nacked once, while another consumer waits for one that its selector takes.
func BenchmarkDeepNacksBesideASelector(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		q.fill(q.size+1, func(i int, m *core.Message) { label(m, strconv.Itoa(q.size-i)) })
		_, _, in := q.join(core.ConsumerOptions{Prefetch: 2, Selector: "label = '0'"})
		<-in
		q.measure(func() {
			q.work(core.ConsumerOptions{Prefetch: 100}, 1)
			q.awaitAcks(q.size)
		})
	})
}

// There is a consumer for every 20 messages, and each takes one at a time.
func BenchmarkDeepManyConsumers(b *testing.B) {
	freshAndRestarted(b, 20_000, func(*deepQueue, int, *core.Message) {}, func(q *deepQueue) {
		q.workTogether(q.size/20, func(int) core.ConsumerOptions { return core.ConsumerOptions{Prefetch: 1} })
		q.awaitAcks(q.size)
	})
}

func BenchmarkDeepConsumerLeavesWithAllUnacked(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		q.fill(q.size, unchanged)
		_, k, in := q.join(core.ConsumerOptions{Prefetch: q.size})
		for range q.size {
			<-in
		}
		q.measure(k.Close)
	})
}

// soon returns a time by which the queue will have been filled.
func (q *deepQueue) soon() core.Instant {
	return core.Now().Add(time.Second + time.Duration(q.size)*6*time.Microsecond)
}

// within returns a random time in the second after start.
func (q *deepQueue) within(start core.Instant) core.Instant {
	return start.Add(time.Duration(q.random.Int64N(int64(time.Second))))
}

// measureUntil measures what happens from start, and reports how long after the next second it was over.
func (q *deepQueue) measureUntil(start core.Instant, done func(operator.QueueStats) bool) {
	if start.Passed(core.Now()) {
		q.b.Skip("the machine is too busy to fill the queue in time")
	}
	time.Sleep(time.Until(start.Time()) - 200*time.Millisecond)
	q.measure(func() {
		q.await(done)
		q.report(time.Since(start.Time())-time.Second, "late-ms")
	})
}

func BenchmarkDeepDelaysEnd(b *testing.B) {
	atBothSizes(b, 100_000, func(q *deepQueue) {
		start := q.soon()
		q.fill(q.size, func(_ int, m *core.Message) { m.Due = q.within(start) })
		q.measureUntil(start, func(s operator.QueueStats) bool { return s.Delayed == 0 })
	})
}

// A topic's delayed message is published again when it is due.
func BenchmarkDeepDelaysEndOnATopic(b *testing.B) {
	atBothSizes(b, 100_000, func(q *deepQueue) {
		k, err := q.client().Listen(core.ConsumerOptions{Encoder: &sink{n: batchMessages, batch: make(chan []*core.Delivery, q.size/batchMessages)}})
		q.must(err)
		_, err = k.Subscribe(core.Subscription{Filter: news.Name}, core.NoReplay)
		q.must(err)
		start := q.soon()
		q.name = "delay:topics"
		q.fill(q.size, func(_ int, m *core.Message) { m.To, m.Due = news, q.within(start) })
		q.measureUntil(start, func(s operator.QueueStats) bool { return s.Acked == int64(q.size) })
	})
}

func BenchmarkDeepMixedTTLsExpire(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		start := q.soon()
		q.fill(q.size, func(_ int, m *core.Message) { m.Deadline = q.within(start) })
		q.measureUntil(start, func(s operator.QueueStats) bool { return s.Ready == 0 })
	})
}

func BenchmarkDeepDropOldestWithPriorities(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		q.must(q.Declare(q.b.Context(), jobs, core.Rule{MaxMessages: new(int64(q.size)), WhenFull: new(core.DropOldest)}))
		q.fill(q.size, q.mixPriorities)
		q.measure(func() { q.fill(q.size, q.mixPriorities) })
	})
}

func BenchmarkDeepBrowse(b *testing.B) {
	freshAndRestarted(b, 50_000, (*deepQueue).mixPriorities, func(q *deepQueue) {
		for _, err := range q.Browse(q.b.Context(), jobs.Name, 0) {
			q.must(err)
		}
	})
}

func BenchmarkDeepMove(b *testing.B) {
	atBothSizes(b, 30_000, func(q *deepQueue) {
		q.fill(q.size, q.mixPriorities)
		q.measure(func() {
			_, err := deadstore.Move(q.b.Context(), q.Broker, jobs.Name, deadstore.Options{To: core.QueueAddress("later")})
			q.must(err)
		})
	})
}

// A consumer takes a message each millisecond, and a publisher sends one. The gap is the consumer's longest wait.
func BenchmarkDeepPurge(b *testing.B) {
	for name, selector := range map[string]string{"selector": "label = 1", "counted": ""} {
		b.Run(name, func(b *testing.B) {
			atBothSizes(b, 50_000, func(q *deepQueue) {
				q.fill(q.size, func(i int, m *core.Message) { label(m, strconv.Itoa(i%2)) })
				o := purge.Options{Selector: selector, UpTo: q.LastID(), Limit: new(int64(q.size))}
				c, _, in := q.join(core.ConsumerOptions{Prefetch: 1})
				var gap atomic.Int64
				q.working.Go(func() {
					for last := time.Now(); ; time.Sleep(time.Millisecond) {
						select {
						case d := <-in:
							gap.Store(max(gap.Load(), int64(time.Since(last))))
							last = time.Now()
							c.Ack(d)
							_ = c.Submit(core.Request{Message: persistent(jobs, "new"), NoWait: true}) // A refusal shows as a gap.
							c.Flush()
						case <-q.stopped:
							return
						}
					}
				})
				q.awaitAcks(1)
				q.measure(func() {
					_, err := purge.Queue(q.b.Context(), q.Broker, jobs.Name, o)
					q.must(err)
				})
				q.fill(1, unchanged)
				q.awaitAcks(int(q.Queue(jobs.Name).Stats().Acked) + 2)
				q.report(time.Duration(gap.Load()), "gap-ms")
			})
		})
	}
}
