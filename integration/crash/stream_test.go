package crash

import (
	"sync"
	"time"

	"bridge/integration/internal/peer"
)

var streamed = peer.Queue("stream")

// A stream is SENDs that ask for no receipt. Of each connection's, a prefix must arrive.
type stream struct {
	mu      sync.Mutex
	arrived []map[int]bool // for each connection
}

func (s *stream) send(r *run) error {
	c, err := r.dial(peer.STOMP, peer.Options{Name: "streamer"})
	if err != nil {
		return err
	}
	defer c.Drop()
	s.mu.Lock()
	connection := len(s.arrived)
	s.arrived = append(s.arrived, map[int]bool{})
	s.mu.Unlock()
	for n := 0; c.Err() == nil && r.producing.pause(2*time.Millisecond); n++ {
		if err := c.Post(peer.Message{To: streamed, Body: body(n, connection)}); err != nil {
			return err
		}
	}
	return c.Err()
}

func (s *stream) receive(r *run) error {
	c, err := r.dial(peer.STOMP, peer.Options{Name: "stream"})
	if err != nil {
		return err
	}
	defer c.Drop()
	if err := c.Subscribe(peer.Subscription{From: streamed}); err != nil {
		return err
	}
	return r.receive(c, func(d peer.Delivery) error {
		n, connection, err := parseBody(d.Body)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.arrived[connection][n] = true
		s.mu.Unlock()
		return c.Ack(d)
	})
}

func (s *stream) audit(r *run) {
	total := 0
	for connection, arrived := range s.arrived {
		total += len(arrived)
		for n := range len(arrived) {
			if !arrived[n] {
				r.Errorf("stream: connection %d has a gap at %d, though %d arrived", connection, n, len(arrived))
				break
			}
		}
	}
	r.Logf("%-15s %7d delivered over %d connections", "stream", total, len(s.arrived))
	if total == 0 {
		r.Error("stream: nothing arrived")
	}
}
