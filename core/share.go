package core

import (
	"fmt"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/share"
	"bridge/core/internal/subqueue"
)

// This file has the steps that need a queue's lock, of keeping the backlogs within their share of a file.

// checkShares reports whether each backlog may grow. All of the plan's queues are locked.
func (p *plan) checkShares(mode admissionMode) error {
	b := p.broker
	if !b.store.share.Exceeded() && !b.temp.share.Exceeded() && !b.store.share.Outgrown(p.rules.Limits.Store) {
		return nil
	}
	for _, s := range p.entries {
		q, v := s.queue, b.volumeOf(s.flags)
		if q == nil || v == nil || q.kind != kind.Backlog {
			continue
		}
		if weighed := v.share.Weighed(); mode == ordinary && v == b.store && v.share.Outgrown(v.limit()) {
			return blocked{v.limitReached(v.limit()), weighed}
		}
		if !v.share.Exceeded() {
			continue
		}
		ceiling := v.share.Ceiling()
		switch {
		case mode == moving && q.yieldsLocked(v, s.rule, s.flags):
		case q.yieldsLocked(v, s.rule, s.flags), ceiling == 0, q.bytesInLocked(v) < ceiling:
			continue
		case mode == credited && q.pendingAcks > 0:
			continue // the publisher is draining this very backlog
		}
		refusal := fmt.Errorf("%w: backlogs fill their three quarters of %s, and %.200q is among the largest", ErrFull, b.shareOf("limits."+v.key), q.name)
		b.reportLimit("limits."+v.key, q.name)
		return full(p.rules.Limits.WhenFull, refusal, q.left.Next())
	}
	return nil
}

// yieldsLocked reports whether a backlog's message may be dropped to make room in a journal's file.
func (q *Queue) yieldsLocked(v *volume, rule *policy.TopicRule, flags entrylist.Flags) bool {
	if q.policy.WhenFullFor(rule) == DropOldest {
		return true
	}
	chosen := q.policy.ChosenWhenFull || rule != nil && rule.WhenFull != nil
	return !chosen && v == q.broker.temp && flags.Guarantee() == AtMostOnce
}

// weigh returns the backlogs that have messages in the file, and the bytes that the other queues are expected to take.
func (v *volume) weigh() (backlogs []share.Backlog[*Queue], others int64) {
	for _, q := range v.broker.queues.All() {
		q.mu.Lock()
		if bytes := q.bytesInLocked(v); bytes > 0 && (q.kind == kind.Backlog || q.kind == kind.Archive) {
			w := share.Backlog[*Queue]{Queue: q, Bytes: bytes}
			for _, l := range q.waiting.All() {
				if l.Deliverable() {
					w.Yields = w.Yields || q.yieldsLocked(v, l.Rule, entrylist.Flags(AtMostOnce))
					w.Keeps = w.Keeps || !q.yieldsLocked(v, l.Rule, entrylist.Flags(AtLeastOnce))
				}
			}
			backlogs = append(backlogs, w)
		} else {
			others += bytes
		}
		q.mu.Unlock()
	}
	return backlogs, others
}

// shed makes a backlog drop its oldest messages until it takes no more than level of the file, and returns the bytes that it gave up.
func (v *volume) shed(q *Queue, level int64) (freed int64) {
	for at, more := new(subqueue.Walk), true; more; {
		q.withLock(func(later *deferredWork) {
			before := q.bytesInLocked(v)
			more = q.shedStepLocked(v, level, at, later)
			freed += before - q.bytesInLocked(v)
		})
	}
	return freed
}

// bytesInLocked returns what the queue is expected to take of a journal's file.
func (q *Queue) bytesInLocked(v *volume) int64 {
	if v == q.broker.store {
		return q.usage.Stored
	}
	return q.usage.Spooled
}

// shedStepLocked drops some of the oldest messages in a journal's file, and reports whether it should go on.
func (q *Queue) shedStepLocked(v *volume, level int64, at *subqueue.Walk, later *deferredWork) (more bool) {
	mayYield := func(rule *policy.TopicRule) bool { return q.yieldsLocked(v, rule, entrylist.Flags(AtMostOnce)) }
	for range workStep {
		en, ok := at.Next(&q.waiting, mayYield)
		if !ok || q.bytesInLocked(v) <= level {
			return false
		}
		if c, _, _ := q.waiting.Find(en.ID); q.broker.volumeOf(en.Flags) == v && q.yieldsLocked(v, c.Rule, en.Flags) {
			q.overflowLocked(en.ID, later)
		}
	}
	return true
}
