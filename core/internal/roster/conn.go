package roster

import (
	"context"
	"sync/atomic"
	"time"

	"bridge/core/internal/blocking"
	"bridge/core/internal/connection"
)

// A Conn is one client, as far as it holds no message. Roster.Begin sets it up. It is safe for concurrent use.
type Conn struct {
	// The fields that each message needs come first.
	traffic        *traffic
	quota          atomic.Pointer[quota] // nil unless its user has limits
	received, sent atomic.Int64
	evicted        atomic.Bool
	announced      atomic.Bool
	Info           connection.Info

	ID      uint64
	Context context.Context // ends when the client is evicted or closed
	Cancel  context.CancelCauseFunc
	Block   blocking.State // active while a limit holds its publishes back

	roster      *Roster
	owner       Owner
	since       time.Duration // when it connected, after the roster was opened
	evict       func(error)
	loginExpiry *time.Timer // nil unless its login has had an end

	troubles atomic.Pointer[troubles] // nil until it has had one
}

// troubles are apart from their Conn, because most clients never have any.
type troubles struct {
	dropped, refused atomic.Int64
	lastRefusal      atomic.Pointer[error]
}

func (c *Conn) troubled() *troubles {
	if c.troubles.Load() == nil {
		c.troubles.CompareAndSwap(nil, new(troubles))
	}
	return c.troubles.Load()
}

// Age returns how long ago the client connected.
func (c *Conn) Age() time.Duration { return time.Since(c.roster.opened) - c.since }

// Yield comes before the client's reader or writer is made to wait.
func (c *Conn) Yield() {
	if s := c.Info.Scheduler; s != nil {
		s.Yield()
	}
}

// Evict ends Context, and asks the adapter to end the connection. Only the first call counts.
func (c *Conn) Evict(reason error) {
	if c.evicted.CompareAndSwap(false, true) {
		c.Cancel(reason)
		if c.evict != nil {
			c.evict(reason)
		}
	}
}

// End is Evict for a connection that the adapter is ending already.
func (c *Conn) End(reason error) {
	c.evicted.Store(true)
	c.Cancel(reason)
}

// Evicted reports whether Evict or End has been called.
func (c *Conn) Evicted() bool { return c.evicted.Load() }

// Err returns their reason, or nil.
func (c *Conn) Err() error {
	if !c.Evicted() {
		return nil
	}
	return context.Cause(c.Context)
}

// Announce tells the events and the observer that the client has logged in, unless it is hidden.
func (c *Conn) Announce() {
	if !c.Info.Hidden {
		c.announced.Store(true)
		c.roster.Reports.Connected(c.Info)
	}
}

// CountReceived counts messages that the client has published, and the bytes of their bodies.
func (c *Conn) CountReceived(messages, bytes int64) {
	if messages > 0 {
		c.received.Add(messages)
		c.traffic.received.Add(messages)
		c.traffic.receivedBytes.Add(bytes)
	}
}

// CountSent is CountReceived for messages that were written to the client.
func (c *Conn) CountSent(messages, bytes int64) {
	if messages > 0 {
		c.sent.Add(messages)
		c.traffic.sent.Add(messages)
		c.traffic.sentBytes.Add(bytes)
	}
}

// CountDropped counts messages that the client was too slow for.
func (c *Conn) CountDropped(messages int64) { c.troubled().dropped.Add(messages) }

// CountRefusal counts one of the client's publishes as refused.
func (c *Conn) CountRefusal(why error) {
	t := c.troubled()
	t.lastRefusal.Store(&why)
	t.refused.Add(1)
	c.roster.CountRefusal()
}

// CountRefusal counts a refused publish that no client is known for.
func (r *Roster) CountRefusal() { r.refused.Add(1) }

// SetBlocked counts the client among the blocked publishers, or no longer.
func (c *Conn) SetBlocked(blocked bool) { c.roster.blocked.Set(&c.Block, blocked) }

// LogBlock tells the log why the client is blocked, unless that has named the cause lately.
func (c *Conn) LogBlock(refusal error) {
	if cause := blocking.Describe(&refusal); c.roster.blocked.IsNews(cause) {
		c.roster.Log.Warn("a publisher is blocked", "cause", cause, "protocol", c.Info.Protocol, "client", c.Info.Name, "user", c.Info.Identity.Name)
	}
}
