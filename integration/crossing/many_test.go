package crossing

import (
	"strconv"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A listener serves its first MQTT connections in another way than the rest, and most tests make only a few.
func TestDevicesBeyondTheFirstHundredAreServedAlikeAndToldOfAStop(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	for i := range 100 {
		peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "idle" + strconv.Itoa(i)})
	}
	readings := append(peer.Numbered(peer.Topic("readings"), 0, 2000), peer.Message{To: peer.Topic("readings"), Body: []byte(strings.Repeat("x", 4<<20))})
	session := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "collector", Durable: true})
	peer.Check(t, session.Subscribe(peer.Subscription{From: peer.Topic("readings")}))
	worker := subscribe(t, b, peer.STOMP, peer.Topic("readings"))
	peer.Check(t, peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "sensor"}).Publish(readings...))
	session.Expect(t, readings...)
	worker.Expect(t, readings...)

	b.Stop()
	if _, err := session.Next(); err == nil || !strings.Contains(err.Error(), "stopping") {
		t.Errorf("the session ended with %v", err)
	}
}
