package core_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/purge"
)

// These tests are about what a lost partition must not do to the others.

func TestRoomThatALostPartitionHadReservedIsFreeAtOnce(t *testing.T) {
	tight := core.Settings{Queues: []core.Rule{{Match: "work*", MaxMessages: new(int64(1))}}}
	clusterScenario(t, tight, func(_ *testing.T, c *cluster) {
		answers := c.pipes[[2]int{1, 2}]
		release := answers.hold() // so that the reservation is never concluded
		c.connect(2).send(persistent(work, "doomed"))
		synctest.Wait()
		_ = answers.Close()
		release()
		synctest.Wait()
		c.publish(0, work, "unhindered")
	})
}

func TestClientThatWaitsForALostPartitionsReceiptCanClose(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		c.publish(1, work, "job")
		p := c.connect(0)
		p.consume(work.Name, acking)
		p.expect("job")
		c.rigs[2].disk.hold()
		p.submit(core.NewTx(persistent(queueIn(0, "q"), "x"), persistent(queueIn(2, "q"), "x")))
		c.cut(2)
		go p.Close(nil)
		pass(time.Second)
		equal(t, "what has come back", c.stats(work.Name).Ready, 1)
		c.rigs[2].disk.release(nil)
		c.rejoin(2)
	})
}

func TestEvictedClientClosesOnlyOnceItsOutboxRecordsHaveArrived(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		p, far := c.connect(0), queueIn(2, "q")
		c.rigs[0].disk.hold()
		p.submit(core.NewTx(persistent(queueIn(0, "q"), "x"), persistent(far, "first")))
		release := c.pipes[[2]int{0, 2}].hold()
		c.rigs[0].disk.release(nil)
		p.Evict(core.ErrSlow)
		go func() {
			p.Close(nil)
			c.connect(1).send(persistent(far, "from its next connection"))
		}()
		pass(time.Second)
		release()
		pass(time.Second)
		c.holds(far.Name, "first", "from its next connection")
	})
}

func TestClientThatUsedAPartitionLongAgoOutlivesIt(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		p.post(persistent(work, "with no receipt"))
		pass(time.Minute)
		c.cut(1)
		p.send(persistent(queueIn(0, "q"), "with one"))
		p.confirmed(1)
		equal(t, "the eviction", p.eviction(), nil)
	})
}

func TestEveryPurgeNamesAPartitionWhoseConsumersMayStillBeServed(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		c.connect(2).consume(work.Name, acking)
		c.cut(2)
		for _, o := range []purge.Options{{KeepDead: true}, {Selector: "JMSPriority >= 0"}} {
			c.publish(1, work, "doomed")
			report, err := purge.Queue(t.Context(), c.rigs[0].Broker, work.Name, o)
			if report.Purged != 1 || err == nil || !strings.Contains(err.Error(), "partition 2 is unavailable") {
				t.Errorf("with %+v: got %+v and %v", o, report, err)
			}
		}
	})
}

func TestPublisherWithNoConnectionDoesNotStayCountedAsBlocked(t *testing.T) {
	routes := core.Settings{Routes: []core.Route{{From: queueIn(0, "q"), To: []core.Address{work}}}}
	clusterScenario(t, routes, func(t *testing.T, c *cluster) {
		c.rigs[1].disk.hold()
		c.running.Go(func() { _ = c.rigs[0].Publish(t.Context(), core.ClientInfo{}, persistent(queueIn(0, "q"), "x")) })
		synctest.Wait()
		c.cut(1)
		pass(time.Second)
		c.rigs[1].disk.release(nil)
		c.rejoin(1)
		pass(time.Second)
		equal(t, "the blocked clients", c.rigs[0].Stats().Blocked, 0)
	})
}
