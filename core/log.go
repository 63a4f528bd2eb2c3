package core

import (
	"iter"
	"slices"

	"bridge/core/internal/kind"
	"bridge/core/internal/record"
	"bridge/core/internal/subscription"
)

// A Log keeps the last messages under a filter, or those of Tx.Broadcast, such as a room's lines.
// A persistent message is confirmed once the log has it on disk, but no publisher waits for room
// in a log. It obeys TTL and the purge of a topic, and counts as no consumer.
type Log struct{ queue *Queue }

// OpenLog returns the log with that name, and makes it if there is none. It keeps at least one
// message. From now on it records what the subscription selects, or nothing if that has no filter.
func (b *Broker) OpenLog(name string, records Subscription, keep int64) (*Log, error) {
	records.Key, records.Guarantee = "log", ExactlyOnce
	selector, err := b.Selector(records.Selector)
	if err == nil && records.Filter != "" {
		err = CheckFilter(records.Filter)
	}
	if err != nil {
		return nil, err
	}
	keep = max(keep, 1)
	q, _, err := b.open(record.Queue{Kind: kind.Log, Name: name, Keep: keep}, true)
	if err != nil {
		return nil, err
	}
	q.withLock(func(later *deferredWork) {
		if q.keep != keep {
			q.keep = keep
			q.policy = q.currentPolicyLocked()
			q.saveLocked()
			q.trimLocked(nil, later)
		}
	})
	b.topics.Lock()
	defer b.topics.Unlock()
	switch old := q.subscriber.GetLocked(records.Key); {
	case records.Filter == "":
		b.topics.DeleteLocked(&q.subscriber, records.Key)
	case !q.subscriber.ClosedLocked() && (old == nil || old.Subscription != records):
		b.topics.PutLocked(&q.subscriber, &subscription.Compiled{Subscription: records, Identity: new(Identity), Trusted: true, Match: selector})
	}
	return &Log{q}, nil
}

// Lines returns what the log holds, oldest first. It loads messages only as they are asked for.
func (l *Log) Lines() iter.Seq2[*Message, error] { return l.queue.browse(0) }

// Delete removes the log.
func (l *Log) Delete() { l.queue.Delete() }

// logsPersistent reports whether a persistent message of the plan enters a log. Its confirmation
// then waits for the sync. Its receivers do not, just as they do not for a topic's history.
func (p *plan) logsPersistent() bool {
	return slices.ContainsFunc(p.entries, func(e plannedEntry) bool {
		return e.queue != nil && e.queue.kind.IsLog() && e.flags.Guarantee() > AtMostOnce
	})
}
