package core_test

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"bridge/core"
)

// survivors returns how many of the values are still in memory once all is still.
func survivors[T any](all ...weak.Pointer[T]) int {
	pass(time.Minute)
	for range 3 { // pools let go in steps
		runtime.GC()
	}
	return len(slices.DeleteFunc(all, func(p weak.Pointer[T]) bool { return p.Value() == nil }))
}

type discarder struct{}

func (discarder) Encode(*core.Buffer, *core.Delivery) error { return nil }

// visit connects a client that subscribes to a topic and publishes there.
func (r *rig) visit(topic string) *core.Client {
	c, err := r.Connect(core.ClientInfo{}, io.Discard, nil)
	r.must(err)
	k, err := c.Listen(core.ConsumerOptions{Encoder: discarder{}})
	r.must(err)
	_, err = k.Subscribe(core.Subscription{Filter: topic}, core.NoReplay)
	r.must(err)
	r.must(c.Submit(core.Request{Message: core.NewMessage(core.TopicAddress(topic), nil)}))
	c.Flush()
	synctest.Wait()
	return c
}

func TestClientsThatHaveLeftAreNotKept(t *testing.T) {
	for name, topic := range map[string]func(int) string{
		"by each other": func(int) string { return "chat" },
		"by the cache":  func(n int) string { return fmt.Sprint("own/", n) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 8 << 20 })}, func(t *testing.T, r *rig) {
				var gone []weak.Pointer[core.Client]
				present := r.visit(topic(0))
				for n := range 1000 {
					next := r.visit(topic(n + 1))
					present.Close(nil)
					gone, present = append(gone, weak.Make(present)), next
				}
				if n := survivors(gone...); n > 150 {
					t.Errorf("%d are still in memory", n)
				}
				present.Close(nil)
			})
		})
	}
}

// A holdingEncoder holds its deliveries as an adapter does, after its client has gone too.
type holdingEncoder struct{ deliveries []*core.Delivery }

func (k *holdingEncoder) Encode(_ *core.Buffer, d *core.Delivery) error {
	k.deliveries = append(k.deliveries, d)
	return nil
}

func TestUnackedDeliveriesDoNotKeepTheClientsThatHaveLeft(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a", "b", "c", "d", "e")
		var gone []weak.Pointer[holdingEncoder]
		var last *holdingEncoder
		for range 30 {
			c, err := r.Connect(core.ClientInfo{}, io.Discard, nil)
			r.must(err)
			gone, last = append(gone, weak.Make(last)), new(holdingEncoder)
			_, err = c.Consume(jobs.Name, core.ConsumerOptions{Encoder: last, AckAll: true})
			r.must(err)
			synctest.Wait()
			c.Close(nil)
		}
		equal(t, "the number in memory", survivors(gone...), 0)
		equal(t, "what the last one has kept", len(last.deliveries), 5)
	})
}

func TestClosedConsumerOfAnotherPartitionIsNotKeptUntilItsMessagesDeadline(t *testing.T) {
	clusterScenario(t, core.Settings{Queues: []core.Rule{{Match: "work*", TTL: new(24 * time.Hour)}}}, func(t *testing.T, c *cluster) {
		c.publish(1, work, "job")
		p := c.connect(0)
		k := weak.Make(p.consume(work.Name, acking))
		p.settle(p.Ack, p.expect("job")...)
		k.Value().Close()
		equal(t, "the number in memory", survivors(k), 0)
	})
}

// It is not parallel, since it weighs the whole heap.
func TestDeclarationsTakeMemoryInProportion(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, t.TempDir(), core.Settings{})
		defer r.stop()
		before := heap()
		for n := range 600 {
			a := core.Address{Name: fmt.Sprint("a", n), Queue: n%2 == 0}
			r.must(r.Declare(t.Context(), a, core.Rule{TTL: new(time.Hour)}))
			r.connect("").send(core.NewMessage(a, nil))
		}
		if grown := heap() - before; grown > 10<<20 {
			t.Errorf("they take %d bytes", grown)
		}
	})
}

func TestTopicRuleWithNoKeyEndsTheDeclaredOne(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.must(r.Declare(t.Context(), news, core.Rule{TTL: new(time.Hour)}))
		r.must(r.Declare(t.Context(), news, core.Rule{}))
		r.crash()
		_, declared := r.Declared(news)
		equal(t, "whether it is declared", declared, false)
	})
}
