package operator

import (
	"cmp"

	"bridge/core/internal/listing"
)

// A QueueGroup is the queues that are in one state. A queue may be in several.
type QueueGroup uint8

// The groups.
const (
	AllQueues        QueueGroup = iota
	HoldingQueues               // they have failed messages for which the dead store has no room
	PausedQueues                // and not empty
	NearlyFullQueues            // see NearlyFullPercent
	DeadStores                  // the default ones, and those that a rule names
	OtherReadyQueues            // the other named queues that have a ready message

	QueueGroups // their number
)

// NearlyFullPercent is the Fill from which a queue is nearly full.
const NearlyFullPercent = 90

// A SummaryQuery asks for the totals of the queues, and for so many of the deepest in each group.
// Only AllQueues is sure to be counted if none of its queues is asked for.
type SummaryQuery struct {
	Viewer  Viewer
	Deepest [QueueGroups]int
}

// A QueueSummary describes all named queues and backlogs together.
type QueueSummary struct {
	Ready, Delayed, Unacked, Held, Bytes int64

	Unconsumed map[string]int64             // the backlogs that have no consumer, by their kind's prefix
	Groups     [QueueGroups]Page[QueueInfo] // the deepest first, and then by name
}

// Add counts one queue into the totals.
func (s *QueueSummary) Add(q *QueueStats) {
	s.Ready += q.Ready
	s.Delayed += q.Delayed
	s.Unacked += q.Unacked
	s.Held += q.Held
	s.Bytes += q.Bytes
}

// MergeSummaries makes one of the answers that several partitions have given to a query.
func MergeSummaries(each []QueueSummary, query SummaryQuery) QueueSummary {
	sum := QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [QueueGroups][]Page[QueueInfo]
	for _, s := range each {
		sum.Add(&QueueStats{Ready: s.Ready, Delayed: s.Delayed, Unacked: s.Unacked, Held: s.Held, Bytes: s.Bytes})
		for prefix, n := range s.Unconsumed {
			sum.Unconsumed[prefix] += n
		}
		for g, page := range s.Groups {
			groups[g] = append(groups[g], page)
		}
	}
	for g, pages := range groups {
		sum.Groups[g] = listing.Merge(pages, query.Deepest[g], func(a, b QueueInfo) int {
			return cmp.Or(cmp.Compare(b.Depth(), a.Depth()), cmp.Compare(a.Name, b.Name))
		})
	}
	return sum
}
