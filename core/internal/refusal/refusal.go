// Package refusal decides which of a client's acks a refused publish makes void.
//
// Some protocols refuse a publish and let the connection go on. A worker that did not wait has by then
// acked the job whose result was refused. Nothing says which job that was, so the ack of any
// delivery that the client held is void, and the message comes back.
//
// A denial is different, because no retry mends it: a device that may not report its status would get
// each command for ever. So it voids only the acks for named queues, where max_deliveries ends that.
package refusal

import (
	"sync/atomic"
	"time"

	"bridge/core/internal/kind"
	"bridge/core/internal/message"
)

// grace is how long a client may take to learn of a refusal. Later acks stand, or
// a slow consumer with a large window would never finish a message between two refusals.
const grace = time.Second

// A Count is one client's refused publishes. It is safe for concurrent use. The zero Count has none.
type Count struct {
	all, retryable atomic.Uint32
	graceEnds      atomic.Int64 // a message.Instant
	awaitsAck      atomic.Bool  // No ack has been made void since the last refusal.
}

// Add counts a refusal.
func (c *Count) Add(denied bool) {
	if !denied {
		c.retryable.Add(1)
	}
	c.all.Add(1)
	c.graceEnds.Store(int64(message.Now().Add(grace)))
	c.awaitsAck.Store(true)
}

// For returns the number of refusals that void acks for a kind of queue. A delivery keeps it, to learn whether any has come since.
func (c *Count) For(k kind.Kind) uint32 {
	if k == kind.Named {
		return c.all.Load()
	}
	return c.retryable.Load()
}

// Recent reports whether the client may not have read the last refusal when it sent its next ack.
func (c *Count) Recent() bool {
	return c.awaitsAck.Load() || !message.Instant(c.graceEnds.Load()).Passed(message.Now())
}

// Void notes that an ack is made void, and reports whether its delivery counts as failed. As when a
// connection is lost, only the first does, so that one bad job does not fail the whole window.
func (c *Count) Void() (failed bool) { return c.awaitsAck.Swap(false) }
