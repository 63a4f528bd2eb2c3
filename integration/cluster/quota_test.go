//go:build long

package cluster_test

import (
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/integration/natstest"
)

const quota = 12 << 20

func TestQuotaOfTheNATSAccountActsAsTheStoresLimit(t *testing.T) {
	t.Parallel()
	harness.AtOnce(t, []natstest.Limits{{Quota: quota}, {Quota: quota, MaxBytesRequired: true}}, fillTheQuota)
}

func fillTheQuota(t *testing.T, limits natstest.Limits) {
	url, setLimits := natstest.ClusterWithLimits(t)
	setLimits(limits)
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
	sent := fill()
	if sent*len(job.Body) < quota/8 {
		t.Errorf("only %d messages fitted", sent)
	}
	if taken := streamBytes(t, url); taken > (sent+2)*len(job.Body) {
		t.Errorf("%d messages of %d bytes take %d bytes of the quota", sent, len(job.Body), taken)
	}
	if purged := b.Run("purge", work.Name, "--yes"); purged.Status != 0 {
		t.Fatalf("the purge: %+v", purged)
	}
	harness.Eventually(t, "there is room again", func() bool { return c.Publish(job) == nil })

	fill()
	limits.Quota *= 2
	setLimits(limits)
	harness.Eventually(t, "the larger quota is in use", func() bool { return c.Publish(job, job) == nil })
}

// streamBytes returns what NATS counts for one replica of partition 0.
func streamBytes(t *testing.T, url string) int {
	t.Helper()
	nc, err := nats.Connect(url)
	peer.Check(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	peer.Check(t, err)
	stream, err := js.Stream(t.Context(), "bridge-partition-0")
	peer.Check(t, err)
	return int(stream.CachedInfo().State.Bytes)
}

func TestStreamsThatNeedMaxBytesFollowTheStoresLimitAndLoseNothing(t *testing.T) {
	t.Parallel()
	url, setLimits := natstest.ClusterWithLimits(t)
	setLimits(natstest.Limits{Quota: -1, MaxBytesRequired: true})
	config := func(store string) string {
		return "limits: {when_full: reject, message_size: 100 kb, store: " + store + "}\ncluster: {name: a, partitions: 2, nats: '" + url + "'}"
	}
	b := harness.Start(t, config("2 mb"))
	b.AwaitReady()
	b.Reload(config("16 mb"))
	peer.AwaitService(t, b)

	c := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "source"})
	jobs := peer.Numbered(work, 0, 60) // more than the streams first reserved
	for i := range jobs {
		jobs[i].Body = append(jobs[i].Body, strings.Repeat(".", 50_000)...)
		harness.Eventually(t, "there is room", func() bool { return c.Publish(jobs[i]) == nil })
	}

	b.Stop()
	b.Write("bridge.yaml", config("2 mb"))
	peer.Check(t, os.RemoveAll(b.DataDir())) // so that the messages must come from the stream
	b.Start()
	b.AwaitReady()
	peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "worker"}, peer.Subscription{From: work}).Expect(t, jobs...)
}
