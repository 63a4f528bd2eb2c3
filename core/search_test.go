package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"bridge/core"
)

// mostlyOnDisk leaves all but about the first hundred small messages of a queue on disk.
var mostlyOnDisk = core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 })}

// publishJobs publishes n messages of 1 KB, whose bodies begin with their numbers, as their header n does.
func (r *rig) publishJobs(n int, shape func(i int, m *core.Message)) {
	r.t.Helper()
	c := r.connect("")
	for i, text := range numbered(n, 1000) {
		m := persistent(jobs, text)
		m.Headers = []core.Header{{Name: "n", Value: strconv.Itoa(i)}}
		shape(i, m)
		c.post(m)
	}
	c.Wait()
	r.must(r.Sync(context.Background()))
}

func unchanged(int, *core.Message) {}

// expectJobs is expect for the numbers that publishJobs has given.
func (p *peer) expectJobs(want ...int) []received {
	p.rig.t.Helper()
	var texts []string
	for _, n := range want {
		texts = append(texts, fmt.Sprintf("%-1000d", n))
	}
	return p.expect(texts...)
}

// readsAtMost checks how many messages some work reads from the store.
func (r *rig) readsAtMost(most int64, work func()) {
	r.t.Helper()
	pass(0)
	before := r.disk.loaded.Load()
	work()
	pass(0)
	if read := r.disk.loaded.Load() - before; read > most {
		r.t.Fatalf("%d messages were read, want at most %d", read, most)
	}
}

// stallLoadOf holds up any read of one message until the function that it returns is called.
func (r *rig) stallLoadOf(id uint64) (resume func()) {
	resumed := make(chan struct{})
	r.disk.onLoad = func(ids []uint64) {
		if slices.Contains(ids, id) {
			<-resumed
		}
	}
	return func() { close(resumed) }
}

func one(selector string) core.ConsumerOptions {
	return core.ConsumerOptions{AckAll: true, Prefetch: 1, Selector: selector}
}

func TestWorkersPassABusyGroupWithoutReadingIt(t *testing.T) {
	scenario(t, mostlyOnDisk, func(_ *testing.T, r *rig) {
		r.publishJobs(1001, func(i int, m *core.Message) {
			if i < 1000 {
				m.Group = "busy"
			}
		})
		joinAndLeave := func() {
			busy := r.connect("")
			busy.consume("jobs", one(""))
			busy.expectJobs(0)
			for range 5 {
				p := r.connect("")
				k := p.consume("jobs", one(""))
				p.expectJobs(1000)
				k.Close()
			}
		}
		r.readsAtMost(5, joinAndLeave)
		r.restart()
		r.readsAtMost(1001+6, joinAndLeave) // The store does not know the groups, so each message is read once.
	})
}

func TestNackMakesASelectorLookAtThatMessageAlone(t *testing.T) {
	scenario(t, mostlyOnDisk, func(_ *testing.T, r *rig) {
		r.publishJobs(1000, unchanged)
		r.restart()
		r.connect("").consume("jobs", one("n < 0"))
		p := r.connect("")
		p.consume("jobs", one(""))
		r.readsAtMost(2*3, func() {
			for range 3 {
				p.settle(p.Requeue, p.expectJobs(0)...)
			}
		})
	})
}

func TestSelectorsShareTheirReads(t *testing.T) {
	scenario(t, mostlyOnDisk, func(t *testing.T, r *rig) {
		r.publishJobs(1000, unchanged)
		r.must(r.SetPaused(t.Context(), "jobs", true))
		var peers []*peer
		for i := range 10 {
			peers = append(peers, r.connect(""))
			peers[i].consume("jobs", one(fmt.Sprint("n = ", 990+i)))
		}
		r.readsAtMost(1000+10, func() { r.must(r.SetPaused(t.Context(), "jobs", false)) })
		for i, p := range peers {
			p.expectJobs(990 + i)
		}
	})
}

func TestQueueWorksWhileASelectorWaitsForTheDisk(t *testing.T) {
	scenario(t, mostlyOnDisk, func(_ *testing.T, r *rig) {
		r.publishJobs(500, unchanged)
		resume := r.stallLoadOf(r.browse("jobs")[400].ID)
		picky, other := r.connect(""), r.connect("")
		picky.consume("jobs", one("n = 499"))
		picky.expect()
		r.publish(jobs, "new")
		other.consume("jobs", one(""))
		other.expectJobs(0)
		resume()
		picky.expectJobs(499)
	})
}

func TestSelectorGoesPastADamagedMessage(t *testing.T) {
	scenario(t, mostlyOnDisk, func(t *testing.T, r *rig) {
		r.publishJobs(3, func(_ int, m *core.Message) { m.Group = "g" })
		r.restart()
		r.disk.damaged.Store(r.browse("jobs")[1].ID)
		p := r.connect("")
		p.consume("jobs", one("n = 2"))
		p.expectJobs(2)
		equal(t, "the messages dropped", r.stats("jobs").Dropped, 1)
	})
}

// A worker is a consumer that takes the messages whose n is a multiple of every.
type worker struct {
	*peer
	consumer *core.Consumer
	every    int
	held     []received
}

const workerPrefetch = 8

func (w *worker) selects(m *core.Message) bool {
	n, _ := strconv.Atoi(header(m, "n"))
	return n%w.every == 0
}

// Consumers step out of turn while they have no room or want nothing, and must be woken when that changes.
func TestNoMessageWaitsWhileItsConsumersHaveRoom(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			scenario(t, mostlyOnDisk, func(_ *testing.T, r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				shape := func(_ int, m *core.Message) {
					m.Group, m.Priority = []string{"", "a", "b", "c"}[random.IntN(4)], int8(random.IntN(2))
					m.Due = core.Now().Add(time.Duration(random.IntN(2)) * time.Second)
				}
				r.publishJobs(150, shape)
				if seed%2 == 0 {
					r.restart()
				}
				var workers []*worker
				for range 80 {
					workers = r.stirWorkers(random, workers, shape)
					pass(2 * time.Second)
					for _, w := range workers {
						w.held = append(w.held, w.take()...)
					}
					r.checkNoneWaits(workers)
				}
			})
		})
	}
}

// stirWorkers has one worker join, leave or settle what it holds, or publishes.
func (r *rig) stirWorkers(random *rand.Rand, workers []*worker, shape func(int, *core.Message)) []*worker {
	step := random.IntN(10)
	if len(workers) == 0 || step == 0 {
		w := &worker{peer: r.connect(""), every: 1 + random.IntN(3)}
		selector := []string{"", "n % 2 = 0", "n % 3 = 0"}[w.every-1]
		w.consumer = w.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: workerPrefetch, Selector: selector})
		return append(workers, w)
	}
	at := random.IntN(len(workers))
	switch w := workers[at]; step {
	case 1:
		w.consumer.Close()
		return slices.Delete(workers, at, at+1)
	case 2:
		r.publishJobs(10, shape)
	case 3:
		w.settle(w.Return, w.held...)
		w.held = nil
	default:
		w.settle(w.Ack, w.held...)
		w.held = nil
	}
	return workers
}

// checkNoneWaits allows a message of a group to wait if any who select it is full, since that may be the group's owner.
func (r *rig) checkNoneWaits(workers []*worker) {
	r.t.Helper()
	for _, m := range r.browse("jobs") {
		var free, full bool
		for _, w := range workers {
			free = free || w.selects(m) && len(w.held) < workerPrefetch
			full = full || w.selects(m) && len(w.held) == workerPrefetch
		}
		if free && (m.Group == "" || !full) {
			r.t.Fatalf("message %s of group %q waits, though a consumer has room for it", header(m, "n"), m.Group)
		}
	}
}

func TestLargeWindowComesBackInOrder(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		texts := numbered(2500, 1)
		r.publish(jobs, texts...)
		leaving, staying := r.connect(""), r.connect("")
		k := leaving.consume("jobs", acking)
		leaving.settle(leaving.Return, leaving.expect(texts...)...)
		leaving.expect(texts...)
		staying.consume("jobs", acking)
		k.Close()
		staying.expect(texts...)
	})
}
