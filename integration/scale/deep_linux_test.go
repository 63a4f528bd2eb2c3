package scale

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/integration/stomptest"
)

// These benchmarks have STOMP clients work on one deep queue. The core's Deep benchmarks do more kinds of work, with no network.

const jobs = "/queue/jobs"

func dialSTOMP(b *testing.B, broker *harness.Broker) *stomptest.Client {
	return stomptest.Dial(b, broker.Addr("stomp")).Connect()
}

// measureDeep reports the CPU time of work, each time on a new broker whose queue has just been given n messages of 256 bytes.
func measureDeep(b *testing.B, n int, headers func(i int) []string, work func(*harness.Broker)) {
	var spent time.Duration
	for b.Loop() {
		broker := harness.Start(b, "")
		filler, body := dialSTOMP(b, broker), strings.Repeat("x", 256)
		var frames strings.Builder
		for i := range n {
			frames.WriteString(stomptest.Encode("SEND", body, append(headers(i), "destination:"+jobs, "persistent:true")...))
		}
		filler.Raw(frames.String())
		filler.Disconnect()
		before := cpuTime(b, broker)
		work(broker)
		spent += cpuTime(b, broker) - before
		broker.Stop()
	}
	reportCPU(b, spent)
}

func operate(b *testing.B, broker *harness.Broker, verb string) {
	_, err := peer.AdminOf(broker).Do(http.MethodPost, "/api/v1/queues/jobs/"+verb, "")
	peer.Check(b, err)
}

// drain has some consumers ack n messages, and returns once that is stored.
func drain(b *testing.B, broker *harness.Broker, consumers, n int) {
	var unacked, working sync.WaitGroup
	unacked.Add(n)
	operate(b, broker, "pause") // or the first consumer would claim most groups
	clients := make([]*stomptest.Client, consumers)
	for i := range clients {
		c := dialSTOMP(b, broker).Subscribe(jobs, "ack:client-individual")
		clients[i] = c
		working.Go(func() {
			for f := c.Read(); f.Command == "MESSAGE"; f = c.Read() {
				c.Write("ACK", f.ID())
				unacked.Done()
			}
		})
	}
	operate(b, broker, "resume")
	unacked.Wait()
	for _, c := range clients {
		c.Write("DISCONNECT", "receipt:last")
	}
	working.Wait()
}

func BenchmarkEightDrainGroupsWithPriorities(b *testing.B) {
	atBothSizes(b, 30_000, func(b *testing.B, n int) {
		random := rand.New(rand.NewPCG(1, 2))
		headers := func(int) []string {
			return []string{"JMSXGroupID:" + strconv.Itoa(random.IntN(1000)), "priority:" + strconv.Itoa(random.IntN(10))}
		}
		measureDeep(b, n, headers, func(broker *harness.Broker) { drain(b, broker, 8, n) })
	})
}

func BenchmarkSelectorFindsTheLast(b *testing.B) {
	atBothSizes(b, 50_000, func(b *testing.B, n int) {
		headers := func(i int) []string { return []string{"label:" + strconv.Itoa(n-i)} }
		measureDeep(b, n, headers, func(broker *harness.Broker) {
			dialSTOMP(b, broker).Subscribe(jobs, "selector:label = '1'").Next()
		})
	})
}
