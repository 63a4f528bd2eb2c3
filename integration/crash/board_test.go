package crash

import (
	"fmt"
	"sync"
	"time"

	"bridge/integration/internal/peer"
)

const boardTopics = 300

// A board is retained topics whose values keep rising, and a reader that subscribes to them again and again.
// Each time it must get every value that was confirmed before, or a later one, and none may fall.
type board struct {
	next int // the publisher's

	mu        sync.Mutex
	confirmed [boardTopics]int // each topic's value; 0 while it has none
	replays   int
}

func (b *board) update(r *run) error {
	c, err := r.dial(peer.MQTT5, peer.Options{Name: "board-sender"})
	if err != nil {
		return err
	}
	defer c.Drop()
	for r.producing.pause(10 * time.Millisecond) {
		batch := make([]peer.Message, 10)
		for i := range batch {
			b.next++
			batch[i] = peer.Message{To: peer.Topic(fmt.Sprint("board/", b.next%boardTopics)), Body: body(b.next, 0), Retain: true}
		}
		if err := c.Publish(batch...); err != nil {
			return err
		}
		b.mu.Lock()
		for i := range batch {
			b.confirmed[(b.next-i)%boardTopics] = b.next - i
		}
		b.mu.Unlock()
	}
	return nil
}

func (b *board) read(r *run) error {
	b.mu.Lock()
	want := b.confirmed
	b.mu.Unlock()
	c, err := r.dial(peer.MQTT5, peer.Options{Name: "board", Window: 20})
	if err != nil {
		return err
	}
	defer c.Drop()
	if err := c.Subscribe(peer.Subscription{From: peer.Topic("board/#")}); err != nil {
		return err
	}
	var got [boardTopics]int
	for topic := range want {
		for got[topic] < want[topic] {
			d, err := c.Next()
			if err != nil {
				return err
			}
			n, _, err := parseBody(d.Body)
			if err != nil {
				return err
			}
			if least := max(got[n%boardTopics], want[n%boardTopics]); n < least {
				r.Errorf("board: %s has the value %d, after %d", d.To.Name, n, least)
			}
			got[n%boardTopics] = max(got[n%boardTopics], n)
			if err := c.Ack(d); err != nil {
				return err
			}
		}
	}
	if want[0] > 0 {
		b.mu.Lock()
		b.replays++
		b.mu.Unlock()
	}
	r.producing.pause(100 * time.Millisecond)
	return nil
}

func (b *board) audit(r *run) {
	r.Logf("%-15s %7d whole replays", "board", b.replays)
	if b.replays == 0 {
		r.Error("board: no replay was whole")
	}
}
