package core

import (
	"context"

	"bridge/core/internal/capacity"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/subqueue"
)

// This file applies a queue's capacities, which package capacity works out.

func (q *Queue) capacityLocked() *capacity.Queue {
	return &capacity.Queue{Policy: q.policy, Terms: q.terms, Usage: &q.usage, Waiting: &q.waiting, Buffer: q.kind == kind.Buffer}
}

// checkRoomLocked returns nil if the queue would take a message, a blocked error if the
// publisher must wait, or a refusal.
func (q *Queue) checkRoomLocked(rule *policy.TopicRule, size uint32, mode admissionMode) error {
	mayDisplace := mode != moving || q.kind.IsReadOnly()
	if mayDisplace && !capacity.MayRefuse(q.policy, rule) {
		return nil
	}
	r := q.capacityLocked().Check(rule, size, q.reserved, mayDisplace)
	if r == nil {
		return nil
	}
	if rule == q.broker.rules.Load().TransientLetters {
		r.Quota = "" // No operator has written that rule.
	}
	if !r.TooLarge && !r.OnlyReserved {
		q.broker.reports.LimitReached(r.Key, q.name)
	}
	return r.Err(q.name, size, q.left.Next())
}

// placeWithinCapacityLocked is placeLocked for a new entry. It lets the entry die, or older ones, where a capacity says so.
func (q *Queue) placeWithinCapacityLocked(c subqueue.Class, en entrylist.Entry, m *Message, due Instant, later *deferredWork) {
	dies, refused := q.capacityLocked().TurnsAway(c.Rule, en.Size)
	if refused {
		message.MarkTurnedAway(m)
	}
	if dies {
		q.deadLetterLocked(c, en, Overflowed, later)
		return
	}
	q.placeLocked(c, en, due, later)
	q.trimLocked(c.Rule, later)
}

// trimLocked drops the oldest messages until the drop_oldest bounds on rule's messages hold.
// A queue that counts only its ready messages is left to dispatchLocked, since its consumers may take some first.
func (q *Queue) trimLocked(rule *policy.TopicRule, later *deferredWork) {
	if !q.terms.CountsOnlyReady() {
		q.dropExcessLocked(rule, later)
	}
}

func (q *Queue) dropExcessLocked(rule *policy.TopicRule, later *deferredWork) {
	for {
		id, found := q.capacityLocked().NextToDrop(rule)
		if !found {
			return
		}
		q.overflowLocked(id, later)
	}
}

func (q *Queue) overflowLocked(id uint64, later *deferredWork) {
	if q.kind == kind.History {
		q.noteDisplacedLocked(id)
	}
	c, en, _ := q.waiting.Take(id)
	q.deadLetterLocked(c, en, Overflowed, later)
}

func (o localOperator) Displaced(_ context.Context, on Address, r Rule) (n int64, err error) {
	b := o.broker
	r.Match, r.Source = on.Name, record.DeclaredSource
	if err := r.Check(on); err != nil {
		return 0, err
	}
	rules := b.rules.Load().With(on, &r)
	if on.Queue {
		if q := b.Queue(on.Name); q != nil {
			n = q.displacedBy(rules.For(on))
		}
		return n, nil
	}
	for _, q := range b.queues.Histories(on.Name) {
		n += max(q.Stats().Ready-rules.For(TopicAddress(q.name)).History, 0)
	}
	// A backlog meets a topic rule's new capacity with the next message under that rule.
	if rule := rules.TopicRule(on.Name); rule.HasQuota() {
		for q := range b.queues.All() {
			n += q.displacedUnder(rule)
		}
	}
	return n, nil
}

// displacedBy returns how many messages the queue would give up under another policy.
func (q *Queue) displacedBy(p policy.Queue) (n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.FailureStore.IsZero() {
		n = q.waiting.Held()
	}
	view := q.capacityLocked()
	view.Policy = &p
	return n + view.Excess()
}

// displacedUnder returns how many messages exceed a topic rule's capacity.
func (q *Queue) displacedUnder(rule *policy.TopicRule) int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.capacityLocked().ExcessUnder(rule)
}
