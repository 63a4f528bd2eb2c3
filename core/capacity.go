package core

import (
	"fmt"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
)

type tally struct{ count, bytes int64 }

func (t *tally) add(size uint32, sign int64) {
	t.count += sign
	t.bytes += sign * int64(size)
}

// A ledger counts what is in a queue, unacked messages included.
type ledger struct {
	total    tally
	quotas   map[string]*tally // of each topic rule with a capacity
	inQuotas tally
	stored   int64 // expected bytes in the store
	spooled  int64 // and in temp
	letters  int64
	fleeting int64 // entries that are AtMostOnce

	transient int64 // entries that a restart drops
}

func (l *ledger) add(rule *policy.TopicRule, en *entrylist.Entry, sign int64) {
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
		l.fleeting += sign
	}
	if en.Flags&(entrylist.Stored|entrylist.Volatile) != entrylist.Stored {
		l.transient += sign
	}
}

func (l *ledger) addSize(rule *policy.TopicRule, size uint32, sign int64) {
	l.total.add(size, sign)
	if rule.HasQuota() {
		l.quota(rule).add(size, sign)
		l.inQuotas.add(size, sign)
	}
}

func (l *ledger) quota(rule *policy.TopicRule) *tally {
	t := l.quotas[rule.Quota]
	if t == nil {
		if l.quotas == nil {
			l.quotas = make(map[string]*tally)
		}
		t = new(tally)
		l.quotas[rule.Quota] = t
	}
	return t
}

// A capacity is one bound on a queue: its own, or a topic rule's on that rule's messages.
type capacity struct {
	used, most tally
	whenFull   Overflow
	quota      string // empty for the queue's own
	everything bool   // the queue's own, counting the messages of topic rules with a capacity too
}

// capacities returns the bounds on a message with that topic rule. An unused one is zero. q.mu is held.
func (q *Queue) capacities(rule *policy.TopicRule) (all [2]capacity) {
	p := &q.policy
	whenFull := p.WhenFullFor(rule)
	if rule.HasQuota() && q.kind != bufferKind {
		most := tally{policy.Or(rule.MaxMessages, 0), policy.Or(rule.MaxBytes, 0)}
		all[0] = capacity{used: *q.ledger.quota(rule), most: most, whenFull: whenFull, quota: rule.Quota}
	}
	own := capacity{used: q.ledger.total, most: tally{p.MaxMessages, p.MaxBytes}, whenFull: whenFull, everything: true}
	switch {
	case p.ChosenCapacity && rule.HasQuota():
		own.whenFull = p.WhenFull
	case rule.HasQuota():
		return all
	case !p.ChosenCapacity:
		own.used = tally{own.used.count - q.ledger.inQuotas.count, own.used.bytes - q.ledger.inQuotas.bytes}
		own.everything = false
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
func (c *capacity) exceeded(more tally) (key string, limit int64) {
	switch {
	case policy.Exceeds(c.used.count+more.count, c.most.count):
		return "max_messages", c.most.count
	case policy.Exceeds(c.used.bytes+more.bytes, c.most.bytes):
		return "max_bytes", c.most.bytes
	}
	return "", 0
}

// room returns nil if the queue would take a message, a blocked error if the
// publisher must wait, or a refusal. q.mu is held.
func (q *Queue) room(rule *policy.TopicRule, size uint32, u urgency) error {
	mayDisplace := u != moving || q.archive()
	if mayDisplace && !q.mayRefuse(rule) {
		return nil
	}
	for _, c := range q.capacities(rule) {
		key, limit := c.exceeded(tally{q.reserved.count + 1, q.reserved.bytes + int64(size)})
		if key == "" || mayDisplace && c.whenFull == DropOldest {
			continue
		}
		key = fmt.Sprintf("%s of queue %.200q", key, q.name)
		if policy.Exceeds(int64(size), c.most.bytes) {
			return fault.TooLarge("the message's size", int(size), key, c.most.bytes)
		}
		if really, _ := c.exceeded(tally{1, int64(size)}); really == "" {
			c.whenFull = Block // what is only reserved may yet be given up
		}
		return full(c.whenFull, fault.LimitReached(key, limit), q.left.Next())
	}
	return nil
}

// mayRefuse reports whether room could ever say no. q.mu is held.
func (q *Queue) mayRefuse(rule *policy.TopicRule) bool {
	p := &q.policy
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

// hopeless reports whether a message would overflow even an empty queue, and
// so must not push the others out first. q.mu is held.
func (q *Queue) hopeless(rule *policy.TopicRule, size uint32) bool {
	if q.policy.MaxBytes == 0 && !rule.HasQuota() {
		return false
	}
	all := q.capacities(rule)
	return policy.Exceeds(int64(size), all[0].most.bytes) || policy.Exceeds(int64(size), all[1].most.bytes)
}

// trim drops the oldest messages until the drop_oldest bounds on rule's messages hold. q.mu is held.
func (q *Queue) trim(rule *policy.TopicRule, e *errands) {
	total := q.ledger.total
	if !rule.HasQuota() && !policy.Exceeds(total.count, q.policy.MaxMessages) && !policy.Exceeds(total.bytes, q.policy.MaxBytes) {
		return
	}
	for i := range 2 {
		for {
			c := q.capacities(rule)[i]
			yields := func(r *policy.TopicRule) bool {
				return c.covers(r) && (r == rule || q.capacities(r)[i].whenFull == DropOldest)
			}
			if key, _ := c.exceeded(tally{}); key == "" || c.whenFull != DropOldest || !q.dropOldest(yields, e) {
				break
			}
		}
	}
}

// dropOldest lets the oldest ready message among those covered die, or failing
// that the oldest delayed one. It reports whether there was any. q.mu is held.
func (q *Queue) dropOldest(covers func(*policy.TopicRule) bool, e *errands) bool {
	en, ok := q.nextOldest(covers, new(spot))
	if ok {
		q.overflow(en.ID, e)
	}
	return ok
}

func (q *Queue) overflow(id uint64, e *errands) {
	c, en, _ := q.take(id)
	q.die(c, en, Overflowed, e)
}

// A spot is how far a walk has come that goes through the ready messages and then the delayed ones, oldest first.
type spot struct {
	delayed bool
	id      uint64
}

// nextOldest moves on to the next message among those covered. q.mu is held.
func (q *Queue) nextOldest(covers func(*policy.TopicRule) bool, at *spot) (oldest entrylist.Entry, found bool) {
	for _, l := range q.lanes {
		from := &l.ready
		if at.delayed {
			from = &l.delayed
		}
		if en, ok := from.After(at.id); ok && (!found || en.ID < oldest.ID) && covers(l.rule) {
			oldest, found = en, true
		}
	}
	if at.id = oldest.ID; !found && !at.delayed {
		at.delayed = true
		return q.nextOldest(covers, at)
	}
	return oldest, found
}
