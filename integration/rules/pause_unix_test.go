//go:build unix

package rules

import (
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestPauseOfTheBrokerIsNotHeldAgainstASubscriberWithAFullBuffer(t *testing.T) {
	t.Parallel()
	sent := budgets[1].bulk(peer.Topic("ticks"), 16*mb)
	// On a busy machine the pause may come too late, or the subscriber be slow after it.
	harness.Eventually(t, "a subscriber loses nothing", func() bool {
		b := harness.Start(t, smallBuffers)
		defer b.Kill()
		admin := peer.AdminOf(b)
		c := peer.Listen(t, b, peer.MQTT3, peer.Options{Name: "subscriber"}, peer.Subscription{From: sent[0].To, NoAck: true})
		c.Stall()
		publisher := connect(t, b, peer.MQTT3, "publisher")
		written := publishMeanwhile(publisher, sent)
		harness.Eventually(t, "its buffer of 4 MB fills", func() bool {
			usage, err := admin.Usage()
			peer.Check(t, err)
			return usage.Memory.Used > 7*mb/2
		})
		time.Sleep(50 * time.Millisecond)
		resume := b.Pause()
		time.Sleep(1200 * time.Millisecond)
		resume()
		time.Sleep(50 * time.Millisecond)
		c.Resume()
		peer.Check(t, <-written)
		peer.Check(t, publisher.Ping())
		stats, err := admin.Stats()
		peer.Check(t, err)
		return len(stats.Dropped) == 0
	})
}
