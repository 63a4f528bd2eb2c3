package crossing

import (
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// oddNames maps topics to the way STOMP writes them.
var oddNames = map[string]string{
	"foo.bar/bar.foo": "/topic/foo/bar.bar/foo",
	"/a":              "/topic/.a",
	"a//b":            "/topic/a..b",
	"a/":              "/topic/a.",
	"a/../b":          "/topic/a.//.b",
	"a,b":             "/topic/a%2Cb",
	"a%2Cb":           "/topic/a%252Cb",
	"50%":             "/topic/50%",
	"c%2B%2B":         "/topic/c++",
	"Ünï <&'> @:?":    "/topic/Ünï <&'> @:?",
}

func TestOddNamesSurviveEveryProtocolAndTheWayBack(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "amqp: {}")
	for name, destination := range oddNames {
		t.Run(name, func(t *testing.T) {
			clients := map[peer.Protocol]*peer.Client{}
			for _, p := range peer.WithAMQP {
				clients[p] = subscribe(t, b, p, peer.Topic(name))
			}
			// Each in turn sends to the name under which it last received.
			heard := map[peer.Protocol]peer.Address{peer.WithAMQP[0]: peer.Topic(name)}
			for _, in := range peer.WithAMQP {
				peer.Check(t, clients[in].Publish(peer.Message{To: heard[in], Body: []byte(in)}))
				for out, c := range clients {
					d := c.Take(t)
					if heard[out] = d.To; d.To.Name != name || string(d.Body) != string(in) {
						t.Fatalf("from %s, %s received %q under the name %q", in, out, d.Body, d.To.Name)
					}
					if got := d.Headers["destination"]; out == peer.STOMP && got != destination {
						t.Fatalf("STOMP's destination is %q, want %q", got, destination)
					}
				}
			}
		})
	}
}

func TestDotInALevelDoesNotSplitIt(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "amqp: {}")
	var receivers []*peer.Client
	for _, p := range peer.WithAMQP {
		receivers = append(receivers, subscribe(t, b, p, peer.Topic("foo/bar/#")))
	}
	for _, p := range peer.WithAMQP {
		matching := peer.Message{To: peer.Topic("foo/bar/baz"), Body: []byte("matches")}
		dotted := peer.Message{To: peer.Topic("foo.bar/bar.foo"), Body: []byte("does not match")}
		peer.Check(t, peer.Connect(t, b, p, peer.Options{Name: "sender"}).Publish(dotted, matching))
		for _, c := range receivers {
			if d := c.Take(t); d.To != matching.To {
				t.Fatalf("from %s came %q under the name %q", p, d.Body, d.To.Name)
			}
		}
	}
}
