//go:build !race

package memory

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

func TestManyPublishersOfLargeMessages(t *testing.T) {
	publishers, body := size(24, 40), payload(size(3*mb, 15*mb))
	for _, limit := range []int{size(16*mb, 64*mb), size(32*mb, 512*mb)} {
		t.Run(fmt.Sprint(limit/mb, "MB"), func(t *testing.T) {
			b := start(t, limit, publishers*busyConnectionBytes)
			devices := make([]device, publishers)
			for i := range devices {
				devices[i] = b.dial(login{name: fmt.Sprint("camera", i)})
			}
			together(t, publishers, func(i int) error { return devices[i].publish(qos1, "$queue/films", body) })
			peer.Check(t, devices[0].subscribe("$queue/films", 1))
			peer.Check(t, devices[0].expect(publishers, body))
			b.awaitUsed(0, 0)
		})
	}
}

func TestStalledSendersGiveWay(t *testing.T) {
	t.Parallel()
	const stallers = 20
	body := payload(3 * mb)
	b := start(t, 16*mb, stallers*busyConnectionBytes)
	for i := range stallers {
		d := b.dial(login{name: fmt.Sprint("staller", i)})
		go func() { // it ends with the connection
			_, err := (&net.Buffers{header(publish, len(body)+3), field("t"), body[:len(body)-100*kb]}).WriteTo(d.Conn)
			for trickles := i%2 == 0; trickles && err == nil; time.Sleep(100 * time.Millisecond) {
				_, err = d.Write([]byte("x"))
			}
		}()
	}
	b.awaitUsed(6*mb, 16*mb)

	// It waits longer than its keep-alive allows it to be silent.
	hasty := b.dial(login{name: "hasty", keepAlive: 1})
	peer.Check(t, hasty.publish(qos1, "$queue/films", body))
	b.AwaitLog("arrived too slowly")
}

func TestWorkerIsReadWhileBlockedPublishersFillTheMemory(t *testing.T) {
	const publishers = 30
	body := payload(3 * mb)
	b := start(t, 16*mb, publishers*busyConnectionBytes, "queues: [{match: jobs, max_messages: 1, when_full: block}]")
	worker := peer.Listen(t, b.Broker, peer.STOMP, peer.Options{Name: "worker", Window: 1}, peer.Subscription{From: peer.Queue("jobs")})
	done := make(chan error, publishers)
	for i := range publishers {
		d := b.dial(login{name: fmt.Sprint("camera", i)})
		go func() { done <- d.publish(qos1, "$queue/jobs", body) }()
	}
	b.awaitUsed(14*mb, 24*mb)
	for i := range publishers {
		job := worker.Hold(t)
		if i < 2 { // the ack comes behind a large message
			worker.Send(peer.Message{To: peer.Queue("results"), Body: body})
		}
		peer.Check(t, worker.Ack(job))
		peer.Check(t, <-done)
	}
}

func TestOpenTransactionsAreCounted(t *testing.T) {
	b := start(t, 16*mb, busyConnectionBytes)
	send := "SEND\ndestination:q\ntransaction:t\n\n" + strings.Repeat("x", mb) + "\x00"
	conn := peer.Say(t, b.Broker, "stomp", "CONNECT\naccept-version:1.2\nhost:localhost\n\n\x00BEGIN\ntransaction:t\n\n\x00"+send+send+send)
	b.awaitUsed(3*mb, 3*mb+64*kb)
	peer.Check(t, conn.Close())
	b.awaitUsed(0, 0)
}
