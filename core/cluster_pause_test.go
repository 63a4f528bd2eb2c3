package core_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/store"
)

func TestPauseHoldsBackWhatWouldCrossPartitions(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		p.consume(work.Name, acking)
		c.publish(1, work, "dying")
		resume, err := c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		p.settle(p.Reject, p.expect("dying")...)
		p.submit(core.NewTx(persistent(morgue, "x"), persistent(queueIn(1, "q"), "x")))
		pass(time.Second)
		c.holds(morgue.Name)
		c.rigs[0].must(resume())
		pass(time.Second)
		equal(t, "what has arrived", c.stats(morgue.Name).Ready, 2)

		resume, err = c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		pass(time.Minute)
		refused(t, resume(), core.ErrUnavailable)
	})
}

func TestPauseHoldsBackAllConfirmations(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		resume, err := c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		p := c.connect(1)
		p.send(persistent(work, "after its partition's copy"))
		pass(time.Second)
		p.confirmed(0)
		c.rigs[0].must(resume())
		p.confirmed(1)
	})
}

func TestPartitionClosesWhileAPurgeOfAPausedLetterIsUnderWay(t *testing.T) {
	clusterScenario(t, toThere, func(t *testing.T, c *cluster) {
		p := c.connect(1)
		p.consume(work.Name, acking)
		c.publish(1, work, "dying")
		_, err := c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		p.settle(p.Reject, p.expect("dying")...)
		c.running.Go(func() { _, _, _ = c.rigs[0].Fence(t.Context(), work.Name, "") })
		pass(time.Second)
		c.rigs[1].restart()
		c.cut(1)
		c.rejoin(1)
		pass(2 * time.Second)
		c.holds(work.Name) // it was held for the pause, and purged there
		c.holds(morgue.Name)
	})
}

func repartition(t *testing.T, from []string, to []string) {
	open := func(dirs []string) (all []core.Partition) {
		for n, dir := range dirs {
			s, err := store.Open(dir+"/store", store.Options{})
			equal(t, "the error", err, nil)
			p, err := s.Open(n)
			equal(t, "the error", err, nil)
			all = append(all, closingStore{p, s})
		}
		return all
	}
	sources, targets := open(from), open(to)
	equal(t, "the error", core.Repartition(sources, targets), nil)
	for _, p := range append(sources, targets...) {
		equal(t, "the error", p.Close(), nil)
	}
}

func TestRepartitionTakesASingleNodeToAClusterAndBack(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		texts := numbered(600, 10_000)
		for n := range partitions {
			r.connect("").backlog(in(n, "mqtt:"), "news/#").Table().Put("key", []byte{byte(n)})
		}
		r.publish(news, texts...)
		r.publishAll(with(persistent(core.TopicAddress("state"), "kept"), func(m *core.Message) { m.Retain = true }))
		r.must(r.Declare(t.Context(), work, core.Rule{TTL: new(time.Hour)}))
		r.Table("own").Put("key", []byte("value"))
		r.stop()

		dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
		repartition(t, []string{r.dir}, dirs)
		c := newCluster(t, core.Settings{}, dirs...)
		c.publish(1, news, "later")
		c.connect(0).submit(core.NewTx(persistent(work, "x"), persistent(morgue, "x"))) // so that there are outboxes and receipts
		for n, r := range c.rigs {
			c.holds(in(n, "mqtt:"), append(texts, "later")...)
			equal(t, "the rule", r.Explain(work).Policy.TTL, time.Hour)
		}
		c.stop()

		r.dir = t.TempDir()
		repartition(t, dirs, []string{r.dir})
		r.start()
		r.publish(news, "last")
		for n := range partitions {
			r.holds(in(n, "mqtt:"), append(texts, "later", "last")...)
			value, _ := r.Queue(in(n, "mqtt:")).Table().Get("key")
			equal(t, "its table", string(value), string([]byte{byte(n)}))
		}
		r.holds(work.Name, "x")
		equal(t, "the rule", r.Explain(work).Policy.TTL, time.Hour)
		equal(t, "the retained messages", r.Stats().Retained, 1)
		value, _ := r.Table("own").Get("key")
		equal(t, "the table", string(value), "value")
	})
}

type closingStore struct {
	core.Partition
	store *store.Store
}

func (c closingStore) Close() error { return errors.Join(c.Partition.Close(), c.store.Close()) }

func TestPauseEndsAtOnceWithItsCallerOrWithTheBroker(t *testing.T) {
	for name, end := range map[string]func(*cluster){"caller": func(c *cluster) { c.cut(0) }, "broker": func(c *cluster) { c.rigs[1].Stop() }} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
				_, err := c.rigs[0].Member().Pause(t.Context())
				c.rigs[0].must(err)
				p := c.connect(1)
				p.send(persistent(work, "held"))
				end(c)
				p.confirmed(1)
			})
		})
	}
}

func TestDeathInAPausedPartitionKeepsNoResumeFromBeingRead(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		c.publish(1, work, "dying")
		p := c.connect(0)
		p.consume(work.Name, acking)
		resume, err := c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		c.running.Go(func() { c.rigs[1].publish(queueIn(1, "q"), strings.Repeat("congesting", 1<<20)) })
		p.settle(p.Reject, p.expect("dying")...)
		synctest.Wait()
		c.rigs[0].must(resume())
	})
}

func TestLettersOfAPausedPartitionDoNotPileUpInMemory(t *testing.T) {
	here := queueIn(1, "morgue")
	settings := core.Settings{
		Limits: limits(func(l *core.Limits) { l.Memory = 2 << 20 }),
		Queues: []core.Rule{{Match: "work*", TTL: new(time.Minute), DeadStore: &here}},
	}
	clusterScenario(t, settings, func(t *testing.T, c *cluster) {
		texts := numbered(100, 100_000)
		c.publish(1, work, texts...)
		pass(59 * time.Second)
		resume, err := c.rigs[0].Member().Pause(t.Context())
		c.rigs[0].must(err)
		pass(5 * time.Second)
		if used := c.rigs[1].Usage().Memory; used.Used > 2<<20 {
			t.Errorf("the memory is %+v", used)
		}
		c.rigs[0].must(resume())
		c.holds(here.Name, texts...)
	})
}
