package crossing

import (
	"strconv"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A listener serves its first connections in another way than the rest, and most tests make only a few.
func TestClientsBeyondTheFirstHundredAreServedAlikeAndToldOfAStop(t *testing.T) {
	t.Parallel()
	harness.AtOnce(t, []peer.Protocol{peer.MQTT5, peer.STOMP, peer.AMQP}, func(t *testing.T, p peer.Protocol) {
		b, to := harness.Start(t, `amqp: {listen: "127.0.0.1:0"}`), peer.Queue("readings")
		for i := range 100 {
			peer.Connect(t, b, p, peer.Options{Name: "idle" + strconv.Itoa(i)})
		}
		readings := append(peer.Numbered(to, 0, 2000), peer.Message{To: to, Body: []byte(strings.Repeat("x", 4<<20))})
		worker := subscribe(t, b, p, to)
		peer.Check(t, peer.Connect(t, b, p, peer.Options{Name: "sensor"}).Publish(readings...))
		worker.Expect(t, readings...)

		b.Stop()
		if _, err := worker.Next(); err == nil || !strings.Contains(err.Error(), "stopping") {
			t.Errorf("the worker ended with %v", err)
		}
	})
}
