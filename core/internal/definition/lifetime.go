package definition

import (
	"time"

	"bridge/core/internal/message"
)

// A Lifetime is what a queue that ends with its client, with its consumers or after an idle time keeps. The queue's lock guards it.
type Lifetime struct {
	Exclusive bool // It never changes.

	autoDelete bool
	expires    time.Duration
	consumed   bool            // It has had a consumer.
	idleSince  message.Instant // 0 while it has one
}

// Lifetime returns nil if the terms let a queue last until it is deleted or the broker restarts.
func (t *Terms) Lifetime() *Lifetime {
	if !t.Exclusive && !t.AutoDelete && t.Expires == 0 {
		return nil
	}
	return &Lifetime{Exclusive: t.Exclusive, autoDelete: t.AutoDelete, expires: t.Expires}
}

// Use starts the idle time anew, and returns when to ask Over, or 0.
func (l *Lifetime) Use(consumed bool, now message.Instant) message.Instant {
	switch {
	case consumed:
		l.consumed, l.idleSince = true, 0
	case l.expires > 0:
		l.idleSince = now
		return now.Add(l.expires)
	}
	return 0
}

// Over reports whether a queue that has no consumer must end now, or else when to ask again, or 0.
func (l *Lifetime) Over(now message.Instant) (over bool, again message.Instant) {
	switch {
	case l.autoDelete && l.consumed:
		return true, 0
	case l.expires == 0:
		return false, 0
	case l.idleSince == 0:
		l.idleSince = now
	}
	end := l.idleSince.Add(l.expires)
	if end.Passed(now) {
		return true, 0
	}
	return false, end
}
