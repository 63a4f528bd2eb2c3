package core_test

import (
	"testing"

	"bridge/core"
)

func TestCountersFallOnlyToZero(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		received := func() (n int64) {
			for _, traffic := range c.rigs[0].Stats().Protocols {
				n += traffic.Received
			}
			return n
		}
		publishEverywhere := func() {
			for partition := range partitions {
				c.publish(partition, queueIn(partition, "q"), "a", "b")
			}
		}
		publishEverywhere()
		equal(t, "at first", received(), 6)

		c.crash(1)
		equal(t, "while a partition is away", received(), 6)
		c.rejoin(1)
		publishEverywhere()
		c.cut(2)
		c.rejoin(2)
		equal(t, "once it is back", received(), 12)
		equal(t, "recovered", c.stats(in(1, "q")).Recovered, 2)

		c.crash(0)
		c.rejoin(0)
		equal(t, "after the restart of the partition that is asked", received(), 0)
		publishEverywhere()
		equal(t, "from there on", received(), 6)
	})
}
