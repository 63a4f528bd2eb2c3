// Package kind names the kinds of queue. Every backlog is a queue, so that purge, TTL, capacity and dead stores are written once.
package kind

// A Kind is stored with each durable queue: never rename one.
type Kind string

// The kinds.
const (
	Named   Kind = "named"   // clients address it by its name
	Backlog Kind = "backlog" // a stored subscription's
	History Kind = "history" // one topic's; it has no consumers
	Log     Kind = "log"     // likewise, for a filter
	Archive Kind = "archive" // a log that operators see beside its backlog
	Delay   Kind = "delay"   // the topics' messages that are not yet due
	Buffer  Kind = "buffer"  // one consumer's, so that it can ack without a backlog
	Outbox  Kind = "outbox"  // the outbox records for the partition that it is named after
)

// IsReadOnly reports whether such a queue is only ever read, never consumed.
func (k Kind) IsReadOnly() bool { return k == History || k.IsLog() }

// IsLog reports whether nobody waits for room in such a queue, and it counts as no consumer.
func (k Kind) IsLog() bool { return k == Log || k == Archive }

// IsListed reports whether rules and operators know such a queue by its name.
func (k Kind) IsListed() bool { return k != History && k != Log && k != Buffer }
