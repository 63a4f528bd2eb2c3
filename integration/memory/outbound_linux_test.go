//go:build !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/peer"
)

const withTLS = "mqtt: {listen: [127.0.0.1:0, tls://127.0.0.1:0]}"

func TestSlowReadersShareOneCopyOfARetainedMessage(t *testing.T) {
	readers, body := size(12, 50), payload(size(8*mb, 15*mb))
	for _, over := range []string{"tcp", "tls", "websocket"} {
		t.Run(over, func(t *testing.T) {
			b := start(t, size(32*mb, 64*mb), readers*busyConnectionBytes, withTLS)
			peer.Check(t, b.dial(login{name: "factory", over: over}).publish(qos1|retain, "firmware", body))
			devices := make([]device, readers)
			for i := range devices {
				devices[i] = b.dial(login{name: fmt.Sprint("device", i), over: over})
				peer.Check(t, devices[i].subscribe("firmware", byte(i%2)))
				peer.Check(t, devices[i].awaitBytes(100))
			}
			b.awaitUsed(len(body), len(body)+readers*busyConnectionBytes)
			together(t, readers, func(i int) error { return devices[i].expect(1, body) })
		})
	}
}

// away makes stored sessions, each with a topic of its own and one for all, and leaves them.
func (b broker) away(sessions int) {
	b.t.Helper()
	devices := make([]device, sessions)
	for i := range devices {
		devices[i] = b.dial(login{name: fmt.Sprint("device", i), stored: true})
		peer.Check(b.t, devices[i].send(subscribe, []byte{0, 1}, field(fmt.Sprint("to/", i)), []byte{1}, field("all"), []byte{1}))
	}
	for _, d := range devices {
		peer.Check(b.t, d.await(suback))
		peer.Check(b.t, d.Close())
	}
}

// comeBack returns once each of the sessions has begun to get its backlog.
func (b broker) comeBack(sessions int) []device {
	b.t.Helper()
	devices := make([]device, sessions)
	for i := range devices {
		devices[i] = b.dial(login{name: fmt.Sprint("device", i), stored: true})
	}
	together(b.t, sessions, func(i int) error { return devices[i].awaitBytes(100) })
	return devices
}

func TestReadersThatStopDoNotHoldUpTheOthers(t *testing.T) {
	sessions, body := size(16, 200), payload(size(6*mb, 15*mb))
	b := start(t, size(24*mb, 64*mb), sessions*(busyConnectionBytes+queueBytes))
	b.away(sessions)
	factory := b.dial(login{name: "factory"})
	for i := range sessions {
		peer.Check(t, factory.publish(qos1, fmt.Sprint("to/", i), body))
	}
	devices := b.comeBack(sessions)

	peer.Check(t, factory.publish(qos1, "$queue/films", body))
	peer.Check(t, factory.subscribe("$queue/films", 1))
	peer.Check(t, factory.expect(1, body))
	together(t, sessions, func(i int) error { return devices[i].expect(1, body) })
	b.awaitUsed(0, 0)
}

func TestReturningSessions(t *testing.T) {
	sessions := size(60, 3000)
	for _, c := range []struct{ messages, bytes int }{{size(40, 50), 100 * kb}, {size(300, 500), 10 * kb}} {
		t.Run(fmt.Sprint(c.bytes/kb, "KB"), func(t *testing.T) {
			b := start(t, size(8*mb, 64*mb), sessions*(busyConnectionBytes+queueBytes+c.messages*waitingMessageBytes))
			b.away(sessions)
			body := payload(c.bytes)
			peer.Check(t, b.dial(login{name: "factory"}).publishMany(0, c.messages, func(int) string { return "all" }, body))
			devices := b.comeBack(sessions)
			for _, d := range devices[:size(10, 30)] {
				peer.Check(t, d.expect(c.messages, body))
			}
		})
	}
}
