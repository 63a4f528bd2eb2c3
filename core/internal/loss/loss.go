// Package loss counts the messages that have died or were dropped, by reason, and has the log tell of those that were dropped.
package loss

import (
	"log/slog"
	"slices"
	"sync/atomic"

	"bridge/core/internal/loglimit"
	"bridge/core/internal/message"
)

// The further reasons for which a message is dropped. They make no dead letter.
const (
	SlowConsumer     message.Reason = "slow_consumer"
	ConsumerLeft     message.Reason = "consumer_left" // it was non-persistent when its consumer left
	NotPermitted     message.Reason = "not_permitted"
	Damaged          message.Reason = "damaged"
	DeadStoreRefused message.Reason = "dead_store_refused" // the dead store was full, or the letter would have looped
	PublisherLeft    message.Reason = "publisher_left"     // it was parked when its connection ended
)

var reasons = [...]message.Reason{
	message.Expired, message.Overflowed, message.Rejected, message.MaxDeliveries, message.NoConsumers, message.Undeliverable, message.Denied,
	SlowConsumer, ConsumerLeft, NotPermitted, Damaged, DeadStoreRefused, PublisherLeft,
}

// Counts are safe for concurrent use.
type Counts struct {
	log           loglimit.Drops
	dead, dropped [len(reasons)]atomic.Int64
}

// Init must come before any other call.
func (c *Counts) Init(log *slog.Logger) { c.log.Log = log }

// Held logs a failed message that stays in its queue, because its letter has found no room.
func (c *Counts) Held(queue string, why message.Reason) { c.log.Held(queue, why) }

// Report logs what the log has yet to tell of.
func (c *Counts) Report() { c.log.Report() }

// Dead counts a message whose dead letter was taken.
func (c *Counts) Dead(why message.Reason) { c.dead[slices.Index(reasons[:], why)].Add(1) }

// Dropped counts and logs messages that end with no letter. from is the queue or the client that had them, if any.
func (c *Counts) Dropped(from string, why message.Reason, n int64) {
	c.dropped[slices.Index(reasons[:], why)].Add(n)
	if why != ConsumerLeft && why != message.NoConsumers { // their sender asked for no more than that
		c.log.Dropped(from, why, n)
	}
}

// Read enters the counts that are not zero.
func (c *Counts) Read(dead, dropped map[message.Reason]int64) {
	for i, why := range reasons {
		if n := c.dead[i].Load(); n > 0 {
			dead[why] = n
		}
		if n := c.dropped[i].Load(); n > 0 {
			dropped[why] = n
		}
	}
}
