package core

import (
	"bridge/core/internal/disk"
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
	if !b.store.Share.Exceeded() && !b.temp.Share.Exceeded() && !b.store.Share.Outgrown(p.rules.Limits.Store) {
		return nil
	}
	for _, s := range p.entries {
		q, v := s.queue, b.disk.Of(s.flags)
		if q == nil || v == nil || q.kind != kind.Backlog {
			continue
		}
		if mode == ordinary && v == b.store {
			if err := v.CheckGrowth(); err != nil {
				return err
			}
		}
		if !v.Share.Exceeded() {
			continue
		}
		ceiling := v.Share.Ceiling()
		switch {
		case mode == moving && q.yieldsLocked(v, s.rule, s.flags):
		case q.yieldsLocked(v, s.rule, s.flags), ceiling == 0, q.bytesInLocked(v) < ceiling:
			continue
		case mode == credited && q.pendingAcks > 0:
			continue // the publisher is draining this very backlog
		}
		return v.RefuseBacklog(q.name, q.left.Next())
	}
	return nil
}

// yieldsLocked reports whether a backlog's message may be dropped to make room in a journal's file.
func (q *Queue) yieldsLocked(v *disk.Volume, rule *policy.TopicRule, flags entrylist.Flags) bool {
	if q.policy.WhenFullFor(rule) == DropOldest {
		return true
	}
	chosen := q.policy.ChosenWhenFull || rule != nil && rule.WhenFull != nil
	return !chosen && v == q.broker.temp && flags.Guarantee() == AtMostOnce
}

// weigh returns the backlogs that have messages in the file, and the bytes that the other queues are expected to take.
func (b *Broker) weigh(v *disk.Volume) (backlogs []share.Backlog, others int64) {
	for q := range b.queues.All() {
		q.mu.Lock()
		if bytes := q.bytesInLocked(v); bytes > 0 && (q.kind == kind.Backlog || q.kind == kind.Archive) {
			w := share.Backlog{Queue: backlogIn{q, v}, Bytes: bytes}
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

// A backlogIn is a backlog as a share.Queue of one file.
type backlogIn struct {
	*Queue
	volume *disk.Volume
}

func (q backlogIn) Shed(level int64) (freed int64) {
	for at, more := new(subqueue.Walk), true; more; {
		q.withLock(func(later *deferredWork) {
			before := q.bytesInLocked(q.volume)
			more = q.shedStepLocked(q.volume, level, at, later)
			freed += before - q.bytesInLocked(q.volume)
		})
	}
	return freed
}

// bytesInLocked returns what the queue is expected to take of a journal's file.
func (q *Queue) bytesInLocked(v *disk.Volume) int64 {
	if v == q.broker.store {
		return q.usage.Stored
	}
	return q.usage.Spooled
}

// shedStepLocked drops some of the oldest messages in a journal's file, and reports whether it should go on.
func (q *Queue) shedStepLocked(v *disk.Volume, level int64, at *subqueue.Walk, later *deferredWork) (more bool) {
	mayYield := func(rule *policy.TopicRule) bool { return q.yieldsLocked(v, rule, entrylist.Flags(AtMostOnce)) }
	for range workStep {
		en, ok := at.Next(&q.waiting, mayYield)
		if !ok || q.bytesInLocked(v) <= level {
			return false
		}
		if c, _, _ := q.waiting.Find(en.ID); q.broker.disk.Of(en.Flags) == v && q.yieldsLocked(v, c.Rule, en.Flags) {
			q.overflowLocked(en.ID, later)
		}
	}
	return true
}
