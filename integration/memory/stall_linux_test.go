//go:build long && !race

package memory

import (
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

func TestSlowSenderIsLeftAloneWhileNobodyWaits(t *testing.T) {
	t.Parallel()
	body := payload(3 * mb)
	b := start(t, 16*mb, busyConnectionBytes)
	d := b.dial(login{name: "slow"})
	_, err := (&net.Buffers{header(publish|qos1, len(body)+5), field("t"), {0, 1}, body[1:]}).WriteTo(d.Conn)
	peer.Check(t, err)
	b.awaitUsed(len(body), len(body)+kb)
	_ = d.SetReadDeadline(time.Now().Add(4 * time.Second))
	if _, err := d.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("in the middle of its message it got %v", err)
	}
	_, err = d.Write(body[:1])
	peer.Check(t, err)
	peer.Check(t, d.await(puback))
	b.awaitUsed(0, 0)
}

func TestSubscribersThatDoNotReadLiveMessages(t *testing.T) {
	t.Parallel()
	subscribers, messages, body := size(60, 200), 60_000, payload(200)
	b := start(t, size(16*mb, 64*mb), subscribers*busyConnectionBytes)
	for i := range subscribers {
		d := b.dial(login{name: fmt.Sprint("device", i)})
		peer.Check(t, d.subscribe("#", 0))
		peer.Check(t, d.await(suback))
	}
	factory := b.dial(login{name: "factory"})
	peer.Check(t, factory.publishMany(0, messages, func(int) string { return "news" }, body))
	peer.Check(t, factory.publish(qos1, "$queue/films", payload(3*mb)))
}

func TestSubscribersThatDoNotReadLargeMessagesGiveWay(t *testing.T) {
	t.Parallel()
	subscribers, body := size(6, 40), payload(size(7*mb, 15*mb))
	b := start(t, size(32*mb, 128*mb), subscribers*busyConnectionBytes)
	factory := b.dial(login{name: "factory"})
	for i := range subscribers {
		d := b.dial(login{name: fmt.Sprint("device", i)})
		peer.Check(t, d.subscribe(fmt.Sprint("to/", i), 0))
		peer.Check(t, d.await(suback))
		peer.Check(t, factory.publish(qos1, fmt.Sprint("to/", i), body))
	}
	b.AwaitLog("while others waited for limits.memory")
}
