//go:build !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/peer"
)

// Queues that nobody reads, sessions that return and do not read, and publishers of
// every size up to the largest, with a consumer each, all at once.
func TestEverythingAtOnce(t *testing.T) {
	limit, sessions, pairs := size(16*mb, 64*mb), size(20, 100), size(8, 40)
	b := start(t, limit, (sessions+2*pairs)*(busyConnectionBytes+queueBytes))
	factory, small, large := b.dial(login{name: "factory"}), payload(10*kb), payload(limit/4-kb)
	b.away(sessions)
	for i := range sessions {
		peer.Check(t, factory.publish(qos1, fmt.Sprint("to/", i), large))
	}
	for range limit / len(small) {
		peer.Check(t, factory.publish(0, "$queue/unread", small))
	}
	devices := b.comeBack(sessions)

	var clients []device
	var bodies [][]byte
	for i := range pairs {
		consumer := b.dial(login{name: fmt.Sprint("consumer", i)})
		peer.Check(t, consumer.subscribe(fmt.Sprint("$queue/q", i), 1))
		clients = append(clients, consumer, b.dial(login{name: fmt.Sprint("publisher", i)}))
		bodies = append(bodies, large[:len(large)>>(i%4*3)])
	}
	const each = 5
	together(t, len(clients), func(i int) (err error) {
		pair := i / 2
		if i%2 == 0 {
			return clients[i].expect(each, bodies[pair])
		}
		for n := 0; n < each && err == nil; n++ {
			err = clients[i].publish(byte(n%2)*qos1, fmt.Sprint("$queue/q", pair), bodies[pair])
		}
		return err
	})
	together(t, sessions, func(i int) error { return devices[i].expect(1, large) })
}
