package operator

import (
	"math"
	"time"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
)

// QueueStats account for a queue since the broker started:
// Enqueued = Ready + Delayed + Unacked + Acked + Purged + Dead + Dropped.
type QueueStats struct {
	Name                                   string
	Ready, Delayed, Unacked                int64
	Held                                   int64 // of the delayed: they have failed, and wait for room in the dead store
	Bytes, Consumers                       int64
	Enqueued, Acked, Purged, Dead, Dropped int64
	Recovered                              int64 // the part of Enqueued that was in the store at the start
	LastPurge                              PurgeRecord
	Paused                                 bool
}

// Depth returns the number of messages in the queue.
func (s *QueueStats) Depth() int64 { return s.Ready + s.Delayed + s.Unacked }

// QueueInfo is a queue at one moment.
type QueueInfo struct {
	QueueStats
	Policy      policy.Policy
	Owner       string // the user whose backlog it is
	OwnerMethod policy.LoginMethod

	// List leaves these out.
	Subscriptions []subscription.Subscription
	Table         map[string][]byte
	LastID        uint64 // of its newest message, or 0 if it has none
}

// Fill returns how many percent of its capacity the queue uses, or 0 if it has none.
func (q *QueueInfo) Fill() int64 { return q.FillUnder(q.Policy) }

// FillUnder is QueueInfo.Fill for a queue with that policy.
func (s *QueueStats) FillUnder(p policy.Policy) int64 {
	return max(percentOf(s.Depth(), p.MaxMessages), percentOf(s.Bytes, p.MaxBytes))
}

func percentOf(used, limit int64) int64 {
	if limit == 0 {
		return 0
	}
	return 100 * used / limit
}

// A PurgeRecord says who last purged a queue, and when.
type PurgeRecord struct {
	Time time.Time `json:"time"`
	User string    `json:"user,omitempty"`
}

// A QueuedMessage is a message that waits in a queue.
type QueuedMessage struct {
	*message.Message
	Expires  message.Instant // by its own deadline or a rule's
	Attempts int             // the deliveries that have failed, as max_deliveries counts them
}

// A Scope bounds what an operator removes, so that a purge takes no more than was counted for it.
type Scope struct {
	UpTo   uint64 // the highest id that it takes; see QueueInfo.LastID
	Limit  int64  // the most messages that it takes, oldest first
	DryRun bool   // it only counts them
}

// Unbounded returns the Scope that takes everything. The zero Scope takes nothing.
func Unbounded() Scope { return Scope{UpTo: math.MaxUint64, Limit: math.MaxInt64} }

// NewScope returns a Scope from a caller's options. An upTo of zero and a nil limit are no bounds.
func NewScope(upTo uint64, limit *int64, dryRun bool) Scope {
	s := Unbounded()
	s.DryRun = dryRun
	if upTo != 0 {
		s.UpTo = upTo
	}
	if limit != nil {
		s.Limit = *limit
	}
	return s
}

// After returns what is left of s once it has taken n messages.
func (s Scope) After(n int64) Scope {
	s.Limit -= n
	return s
}
