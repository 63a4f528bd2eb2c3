package core

import (
	"fmt"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
)

type amount struct{ count, bytes int64 }

func (t *amount) add(size uint32, sign int64) {
	t.count += sign
	t.bytes += sign * int64(size)
}

// A queueUsage counts what is in a queue, unacked messages included.
type queueUsage struct {
	total      amount
	quotas     map[string]*amount // of each topic rule with a capacity
	inQuotas   amount
	stored     int64 // expected bytes in the store
	spooled    int64 // and in temp
	letters    int64
	atMostOnce int64 // entries that are AtMostOnce

	transient int64 // entries that a restart drops
}

func (l *queueUsage) add(rule *policy.TopicRule, en *entrylist.Entry, sign int64) {
	l.addSize(rule, en.Size, sign)
	switch {
	case en.Flags.Has(entrylist.Stored):
		l.stored += sign * journal.DiskCost(en.Size, 1)
	case en.Flags.Has(entrylist.Spooled):
		l.spooled += sign * journal.DiskCost(en.Size, 1)
	}
	if en.Flags.Has(entrylist.Letter) {
		l.letters += sign
	}
	if en.Flags.Guarantee() == AtMostOnce {
		l.atMostOnce += sign
	}
	if en.Flags&(entrylist.Stored|entrylist.Volatile) != entrylist.Stored {
		l.transient += sign
	}
}

func (l *queueUsage) addSize(rule *policy.TopicRule, size uint32, sign int64) {
	l.total.add(size, sign)
	if rule.HasQuota() {
		l.quota(rule).add(size, sign)
		l.inQuotas.add(size, sign)
	}
}

func (l *queueUsage) quota(rule *policy.TopicRule) *amount {
	t := l.quotas[rule.Quota]
	if t == nil {
		if l.quotas == nil {
			l.quotas = make(map[string]*amount)
		}
		t = new(amount)
		l.quotas[rule.Quota] = t
	}
	return t
}

// A capacity is one bound on a queue: its own, or a topic rule's on that rule's messages.
type capacity struct {
	used, most amount
	whenFull   Overflow
	quota      string // empty for the queue's own
	everything bool   // the queue's own, counting the messages of topic rules with a capacity too
}

// capacitiesLocked returns the bounds on a message with that topic rule. An unused one is zero.
func (q *Queue) capacitiesLocked(rule *policy.TopicRule) (all [2]capacity) {
	p := q.policy
	whenFull := p.WhenFullFor(rule)
	if rule.HasQuota() && q.kind != bufferKind {
		most := amount{policy.Or(rule.MaxMessages, 0), policy.Or(rule.MaxBytes, 0)}
		all[0] = capacity{used: *q.usage.quota(rule), most: most, whenFull: whenFull, quota: rule.Quota}
	}
	own := capacity{used: q.usage.total, most: amount{p.MaxMessages, p.MaxBytes}, whenFull: whenFull, everything: true}
	switch {
	case p.ChosenCapacity && rule.HasQuota():
		own.whenFull = p.WhenFull
	case rule.HasQuota():
		return all
	case !p.ChosenCapacity:
		own.used = amount{own.used.count - q.usage.inQuotas.count, own.used.bytes - q.usage.inQuotas.bytes}
		own.everything = false
	}
	if q.terms.countsOnlyReady() {
		q.leaveOutDeliveredLocked(&own)
	}
	all[1] = own
	return all
}

func (c *capacity) covers(rule *policy.TopicRule) bool {
	if !rule.HasQuota() {
		return c.quota == ""
	}
	return c.everything || c.quota == rule.Quota
}

// exceeded returns the key that more would exceed, with its value.
func (c *capacity) exceeded(more amount) (key string, limit int64) {
	switch {
	case policy.Exceeds(c.used.count+more.count, c.most.count):
		return "max_messages", c.most.count
	case policy.Exceeds(c.used.bytes+more.bytes, c.most.bytes):
		return "max_bytes", c.most.bytes
	}
	return "", 0
}

// checkRoomLocked returns nil if the queue would take a message, a blocked error if the
// publisher must wait, or a refusal.
func (q *Queue) checkRoomLocked(rule *policy.TopicRule, size uint32, mode admissionMode) error {
	mayDisplace := mode != moving || q.isArchive()
	if mayDisplace && (!q.mayRefuseLocked(rule) || q.terms.deadLettersRefused() && q.policy.WhenFull == Reject) {
		return nil
	}
	for _, c := range q.capacitiesLocked(rule) {
		key, limit := c.exceeded(amount{q.reserved.count + 1, q.reserved.bytes + int64(size)})
		if key == "" || mayDisplace && c.whenFull == DropOldest {
			continue
		}
		named := fmt.Sprintf("%s of queue %.200q", key, q.name)
		if c.quota != "" && rule != q.broker.rules.Load().TransientLetters {
			named += fmt.Sprintf(", by the rule for topic %.200q,", c.quota)
		}
		if policy.Exceeds(int64(size), c.most.bytes) {
			return fault.TooLarge("the message's size", int(size), named, c.most.bytes)
		}
		if really, _ := c.exceeded(amount{1, int64(size)}); really == "" {
			c.whenFull = Block // what is only reserved may yet be given up
		} else {
			q.broker.reportLimit(key, q.name)
		}
		return full(c.whenFull, fault.LimitReached(named, limit), q.left.Next())
	}
	return nil
}

// mayRefuseLocked reports whether room could ever say no.
func (q *Queue) mayRefuseLocked(rule *policy.TopicRule) bool {
	p := q.policy
	return p.Bounded() && p.WhenFull != DropOldest || (p.Bounded() || rule.HasQuota()) && p.WhenFullFor(rule) != DropOldest
}

// blocked is ErrBlocked with the refusal that it turns into after block_timeout.
type blocked struct {
	refusal error
	room    <-chan struct{} // closes when it is worth trying again
}

func (b blocked) Error() string        { return ErrBlocked.Error() + " (" + b.refusal.Error() + ")" }
func (b blocked) Is(target error) bool { return target == ErrBlocked }

func full(whenFull Overflow, refusal error, room <-chan struct{}) error {
	if whenFull == Reject {
		return refusal
	}
	return blocked{refusal, room}
}

// neverFitsLocked reports whether a message would overflow even an empty queue, and
// so must not push the others out first.
func (q *Queue) neverFitsLocked(rule *policy.TopicRule, size uint32) bool {
	if q.policy.MaxBytes == 0 && !rule.HasQuota() {
		return false
	}
	all := q.capacitiesLocked(rule)
	return policy.Exceeds(int64(size), all[0].most.bytes) || policy.Exceeds(int64(size), all[1].most.bytes)
}

// trimLocked drops the oldest messages until the drop_oldest bounds on rule's messages hold.
func (q *Queue) trimLocked(rule *policy.TopicRule, later *deferredWork) {
	total := q.usage.total
	if !rule.HasQuota() && !policy.Exceeds(total.count, q.policy.MaxMessages) && !policy.Exceeds(total.bytes, q.policy.MaxBytes) {
		return
	}
	if q.terms.countsOnlyReady() {
		return // dispatchLocked trims it, once the consumers have taken what they can.
	}
	for i := range 2 {
		for {
			c := q.capacitiesLocked(rule)[i]
			yields := func(r *policy.TopicRule) bool {
				return c.covers(r) && (r == rule || q.capacitiesLocked(r)[i].whenFull == DropOldest)
			}
			if key, _ := c.exceeded(amount{}); key == "" || c.whenFull != DropOldest || !q.dropOldestLocked(yields, later) {
				break
			}
		}
	}
}

// dropOldestLocked lets the oldest ready message among those covered die, or failing
// that the oldest delayed one. It reports whether there was any.
func (q *Queue) dropOldestLocked(covers func(*policy.TopicRule) bool, later *deferredWork) bool {
	en, ok := q.nextOldestLocked(covers, new(walkPosition))
	if ok {
		q.overflowLocked(en.ID, later)
	}
	return ok
}

func (q *Queue) overflowLocked(id uint64, later *deferredWork) {
	if q.kind == historyKind {
		q.noteDisplacedLocked(id)
	}
	c, en, _ := q.takeLocked(id)
	q.deadLetterLocked(c, en, Overflowed, later)
}

// A walkPosition is how far a walk has come that goes through the ready messages and then the delayed ones, oldest first.
type walkPosition struct {
	delayed bool
	id      uint64
}

// nextOldestLocked moves on to the next message among those covered.
func (q *Queue) nextOldestLocked(covers func(*policy.TopicRule) bool, at *walkPosition) (oldest entrylist.Entry, found bool) {
	for _, l := range q.subqueues {
		from := &l.ready
		if at.delayed {
			from = &l.delayed
		}
		if en, ok := from.After(at.id); ok && (!found || en.ID < oldest.ID) && covers(l.rule) {
			oldest, found = en, true
		}
	}
	at.id = oldest.ID
	if !found && !at.delayed {
		at.delayed = true
		return q.nextOldestLocked(covers, at)
	}
	return oldest, found
}
