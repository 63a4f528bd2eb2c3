package content

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// reading returns a body of 256 bytes, whose last key is the one that the benchmarks read.
func reading() []byte {
	var body strings.Builder
	body.WriteString(`{"device":"sensor-0042","time":1767225600000,"place":{"site":"north","floor":3},"history":[20.5,21,21.5,22],"ok":true`)
	for i := range 7 {
		fmt.Fprintf(&body, `,"value%d":%d.25`, i, 10+i)
	}
	const end = `","temp":31.5}`
	body.WriteString(`,"note":"`)
	return []byte(body.String() + strings.Repeat("x", 256-body.Len()-len(end)) + end)
}

// flood publishes n readings at QoS 1, and returns once all are confirmed.
func flood(b *testing.B, broker *harness.Broker, n int) {
	c := peer.Connect(b, broker, peer.MQTT5, peer.Options{Name: "flood"})
	defer c.Close()
	some := slices.Repeat([]peer.Message{{To: sensor, Body: reading()}}, 10_000)
	for ; n > 0; n -= len(some) {
		peer.Check(b, c.Publish(some[:min(n, len(some))]...))
	}
}

// report gives the broker's processor time too, which depends on neither the publisher's speed nor the machine's load.
func report(b *testing.B, broker *harness.Broker) {
	seconds, err := peer.AdminOf(broker).Metric("process_cpu_seconds_total")
	peer.Check(b, err)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
	b.ReportMetric(seconds*1e9/float64(b.N), "broker-cpu-ns/op")
}

// BenchmarkRoute publishes through a route into a queue. Compare its two rates.
func BenchmarkRoute(b *testing.B) {
	for _, c := range [][2]string{{"plain", ""}, {"selector", `selector: "$.temp > 30"`}} {
		b.Run(c[0], func(b *testing.B) {
			broker := harness.Start(b, `routes: [{from: "topic:s/#", to: "queue:hot", `+c[1]+`}]`)
			b.ResetTimer()
			flood(b, broker, b.N)
			b.StopTimer()
			report(b, broker)
			stats, err := peer.AdminOf(broker).Queue("hot")
			peer.Check(b, err)
			equal(b, "routed", stats.Held(), b.N)
		})
	}
}

// BenchmarkWebhook times readings from their publisher, through a format, to a sink that does nothing.
func BenchmarkWebhook(b *testing.B) {
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer sink.Close()
	broker := harness.Start(b, hook(sink.URL, "batch: 500", `format: "reading,topic={{.Topic}} temp={{.JSON.temp}}"`))
	b.ResetTimer()
	flood(b, broker, b.N)
	awaitLink(b, broker, "all is sent", func(s linkStatus) bool { return s.Sent == b.N })
	b.StopTimer()
	report(b, broker)
}
