package cluster_test

import (
	"flag"
	"strconv"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var jobCount = flag.Int("jobs", 1500, "how many jobs each worker has before it when a failover comes")

func TestFailoverCostsNoJobItsResultAndLeavesNoGapInAStream(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	home, doomed := c.OwnerOf(0), c.OwnerOf(1)
	admin := peer.AdminOf(home)
	var working sync.WaitGroup
	var clients []*peer.Client

	type line struct{ jobs, results peer.Address }
	var lines []line
	for _, p := range []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP} {
		l := line{peer.Queue(harness.NameIn(0, "", "jobs-"+string(p))), peer.Queue(harness.NameIn(1, "", "results-"+string(p)))}
		lines = append(lines, l)
		publish(t, home, peer.Numbered(l.jobs, 0, *jobCount)...)
		clients = append(clients, peer.Listen(t, home, p, peer.Options{Name: harness.NameIn(0, "mqtt:", string(p))}, peer.Subscription{From: l.jobs}))
	}
	stream, streamer := peer.Queue(harness.NameIn(1, "", "stream")), connect(t, home, peer.STOMP, "streamer")

	// The owner dies while all are in full flow, which is once a worker has done a third of its jobs.
	underWay := make(chan struct{})
	reached := sync.OnceFunc(func() { close(underWay) })
	for i, l := range lines {
		working.Go(func() {
			defer reached()
			for done := range *jobCount {
				d, err := clients[i].Next()
				if err != nil {
					return
				}
				clients[i].Send(peer.Message{To: l.results, Body: d.Body})
				_ = clients[i].Ack(d) // if the connection has ended, Next says so
				if done == *jobCount/3 {
					reached()
				}
				time.Sleep(100 * time.Microsecond)
			}
		})
	}
	working.Go(func() {
		for n := 0; n < *jobCount*2 && streamer.Post(text(stream, strconv.Itoa(n))) == nil; n++ {
			time.Sleep(100 * time.Microsecond)
		}
	})
	<-underWay
	doomed.Kill()
	peer.AwaitService(t, home)
	working.Wait()
	for _, client := range append(clients, streamer) {
		client.Close()
	}

	for _, l := range lines {
		harness.Eventually(t, "the worker has gone", func() bool {
			q, err := admin.Queue(l.jobs.Name)
			return err == nil && q.Consumers == 0 && q.Unacked == 0
		})
		accounted := map[string]bool{}
		for _, body := range append(drain(t, home, l.jobs), drain(t, home, l.results)...) {
			accounted[body] = true
		}
		if missing := *jobCount - len(accounted); missing > 0 {
			t.Errorf("%d of %s neither have a result nor came back", missing, l.jobs.Name)
		}
	}
	for n, body := range drain(t, home, stream) {
		if body != strconv.Itoa(n) {
			t.Fatalf("the stream has %s in the place of %d", body, n)
		}
	}
}

// drain takes all that a queue holds, and returns the bodies.
func drain(t *testing.T, b *harness.Broker, queue peer.Address) (bodies []string) {
	t.Helper()
	publish(t, b, text(queue, "the end"))
	c := consume(t, b, queue)
	defer c.Close()
	for d := c.Take(t); string(d.Body) != "the end"; d = c.Take(t) {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}
