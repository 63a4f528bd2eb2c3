package core_test

import (
	"fmt"
	"testing"
	"time"

	"bridge/core"
)

// rounds returns how many round trips between the partitions step takes. It counts them by a
// latency on the test's own clock, on which nothing else takes any time.
func (c *cluster) rounds(step func()) int {
	const latency = 7 * time.Microsecond
	pass(time.Minute)
	for _, p := range c.pipes {
		p.delay(latency)
		defer p.delay(0)
	}
	began := time.Now()
	step()
	return int(time.Since(began) / (2 * latency))
}

func TestManySubscriptionsAndTheirRetainedMessagesTakeOneRound(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		var topics, retained []string
		for i := range 200 {
			topics = append(topics, fmt.Sprint("state/", i))
			if i%2 == 0 {
				retained = append(retained, topics[i])
				c.rigs[0].publishAll(retainedOn(topics[i], topics[i]))
			}
		}
		for partition := range partitions {
			p := c.connect(partition)
			k := p.listen(core.ConsumerOptions{})
			equal(t, "the rounds", c.rounds(func() {
				batch := p.NewSubscriptionBatch()
				for _, topic := range topics {
					_, err := batch.Add(k, core.Subscription{Filter: topic}, core.ReplayAlways)
					p.rig.must(err)
				}
				p.rig.must(batch.Finish())
				p.expect(retained...)
			}), 1)
			c.publish((partition+1)%partitions, core.TopicAddress(topics[199]), "live")
			p.expect("live")
			p.Close(nil)
		}
	})
}

func TestRetainedMessageThatReachesPartition0DuringTheRoundIsReplayed(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		p := c.connect(1)
		release := c.pipes[[2]int{1, 2}].hold() // so that partition 0 answers first, and 2 routes in ignorance
		c.running.Go(func() { p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "state"}) })
		pass(time.Millisecond)
		c.connect(2).send(retainedOn("state", "state"))
		pass(time.Millisecond)
		release()
		p.expect("state")
	})
}

func TestOverlappingConsumersTakeOneRound(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p := c.connect(0)
		rounds := c.rounds(func() {
			c.rigs[0].Overlap(200, func(i int) { p.consume(fmt.Sprint("q", i), acking) })
		})
		equal(t, "the rounds", rounds, 1)
	})
}
