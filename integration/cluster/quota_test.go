//go:build long

package cluster_test

import (
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/integration/natstest"
)

func TestQuotaOfTheNATSAccountActsAsTheStoresLimit(t *testing.T) {
	t.Parallel()
	const quota = 12 << 20
	url, setQuota := natstest.ClusterWithQuota(t)
	setQuota(quota)
	b := harness.Start(t, "limits: {when_full: reject}\ncluster: {name: a, partitions: 1, nats: '"+url+"'}")
	b.AwaitReady()
	c := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "source"})
	job := peer.Message{To: work, Body: make([]byte, 50_000)}
	fill := func() (sent int) {
		var err error
		for ; err == nil && sent < quota/len(job.Body); sent++ {
			err = c.Publish(job)
		}
		if err == nil || !strings.Contains(err.Error(), "limits.store") {
			t.Fatalf("after %d messages: %v", sent, err)
		}
		return sent
	}
	if sent := fill(); sent*len(job.Body) < quota/8 {
		t.Errorf("only %d messages fitted", sent)
	}
	if purged := b.Run("purge", work.Name, "--yes"); purged.Status != 0 {
		t.Fatalf("the purge: %+v", purged)
	}
	harness.Eventually(t, "there is room again", func() bool { return c.Publish(job) == nil })

	fill()
	setQuota(2 * quota)
	harness.Eventually(t, "the larger quota is in use", func() bool { return c.Publish(job, job) == nil })
}
