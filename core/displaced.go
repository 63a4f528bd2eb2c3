package core

import (
	"context"

	"bridge/core/internal/policy"
)

func (o localOperator) Displaced(_ context.Context, on Address, r Rule) (n int64, err error) {
	b := o.broker
	r.Match, r.Source = on.Name, declaredSource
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
	for _, q := range b.historiesOf(on.Name) {
		n += max(q.Stats().Ready-rules.For(TopicAddress(q.name)).History, 0)
	}
	// A backlog meets a topic rule's new capacity with the next message under that rule.
	if rule := rules.TopicRule(on.Name); rule.HasQuota() {
		for _, q := range b.everyQueue() {
			n += q.displacedUnder(rule)
		}
	}
	return n, nil
}

// displacedBy returns how many messages the queue would give up under another policy.
func (q *Queue) displacedBy(p policy.Queue) (n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	current := q.policy
	q.policy = &p
	defer func() { q.policy = current }()
	if p.FailureStore.IsZero() {
		n = q.held.count
	}
	return n + q.excessLocked(nil, ownCapacity)
}

// displacedUnder returns how many messages exceed a topic rule's capacity.
func (q *Queue) displacedUnder(rule *policy.TopicRule) int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.usage.quotas[rule.Quota] == nil {
		return 0
	}
	return q.excessLocked(rule, topicCapacity)
}

// The places in what capacitiesLocked returns.
const (
	topicCapacity = iota
	ownCapacity
)

// excessLocked counts what trimLocked would drop for one of the capacities.
func (q *Queue) excessLocked(rule *policy.TopicRule, which int) (n int64) {
	c := q.capacitiesLocked(rule)[which]
	yields := func(r *policy.TopicRule) bool {
		return c.covers(r) && (which == topicCapacity || q.capacitiesLocked(r)[which].whenFull == DropOldest)
	}
	var at walkPosition
	for c.whenFull == DropOldest {
		if key, _ := c.exceeded(amount{}); key == "" {
			break
		}
		oldest, found := q.nextOldestLocked(yields, &at)
		if !found {
			break
		}
		c.used.add(oldest.Size, -1)
		n++
	}
	return n
}
