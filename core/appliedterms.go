package core

import (
	"slices"

	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// This file applies a declared queue's terms to its length and its priorities.

// appliedTerms are what a queue keeps of its definition. Its lock guards them. They are nil unless it was declared.
type appliedTerms struct {
	*definition.Queue
	delivered amount // what its consumers hold
}

func (q *Queue) applyTerms(def *definition.Queue) {
	if def.Adopted {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.terms = &appliedTerms{Queue: def}
	for _, k := range slices.Concat(q.router.consumers, q.router.stopped) {
		for d := range k.held.all {
			q.terms.countDelivered(d, +1)
		}
	}
}

func (t *appliedTerms) countDelivered(d *Delivery, sign int64) {
	if t != nil {
		t.delivered.add(d.entry.Size, sign)
	}
}

func (t *appliedTerms) countsOnlyReady() bool { return t != nil && t.Length.ReadyOnly }

func (t *appliedTerms) deadLettersRefused() bool {
	return t != nil && t.Length.DeadLettersRefused
}

// priorityOf returns an entry's place in line. Only a topic's message has yet to be told that.
func (t *appliedTerms) priorityOf(priority int8, ofTopic bool, flags entrylist.Flags) int8 {
	if t == nil || !ofTopic {
		return priority
	}
	return t.TopicPriority(priority, flags.Has(entrylist.Prioritized))
}

// leaveOutDeliveredLocked turns the queue's own capacity into one for its waiting messages.
func (q *Queue) leaveOutDeliveredLocked(c *capacity) {
	// Consumers may also hold what the usage leaves out, such as a replay's messages.
	c.used.count = max(c.used.count-q.terms.delivered.count, q.ready+q.delayed)
	c.used.bytes -= q.terms.delivered.bytes
	if q.terms.Length.Zero && c.most.count == 1 {
		c.used.count++
	}
}

// overflowsLocked reports whether the queue holds more than its own capacity, and answers that with whenFull.
func (q *Queue) overflowsLocked(whenFull Overflow) bool {
	c := q.capacitiesLocked(nil)[ownCapacity]
	key, _ := c.exceeded(amount{})
	return key != "" && c.whenFull == whenFull
}

// trimReadyLocked is trimLocked for a queue that counts only what its consumers have left.
func (q *Queue) trimReadyLocked(later *deferredWork) {
	for q.overflowsLocked(DropOldest) {
		if !q.dropOldestLocked(func(*policy.TopicRule) bool { return true }, later) {
			return
		}
	}
}

// TurnedAway reports whether a full queue has made a dead letter of one of an accepted
// request's messages, in place of refusing it. It knows of none in another partition.
func (r *Request) TurnedAway() bool {
	if r.Tx == nil {
		return message.IsTurnedAway(r.Message)
	}
	return slices.ContainsFunc(r.Tx.sends, func(s send) bool { return message.IsTurnedAway(s.message) })
}
