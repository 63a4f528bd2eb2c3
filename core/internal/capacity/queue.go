package capacity

import (
	"fmt"

	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

// A Queue is a view of one queue, which holds for as long as that queue's lock does.
type Queue struct {
	Policy  *policy.Queue
	Terms   *Terms
	Usage   *Usage
	Waiting *subqueue.Set
	Buffer  bool // No topic rule bounds it.
}

// A bound is one capacity of a queue. The zero bound is none.
type bound struct {
	used, most Amount
	whenFull   policy.Overflow
	quota      string // empty for the queue's own
	everything bool   // the queue's own, counting the messages of topic rules with a capacity too
}

// A boundKind says whose a bound is.
type boundKind int

const (
	ofTopicRule boundKind = iota // It holds for that rule's messages in the queue.
	ofQueue
	boundKinds
)

// bound returns one of the bounds on a message with that topic rule.
func (q *Queue) bound(kind boundKind, rule *policy.TopicRule) bound {
	p := q.Policy
	if kind == ofTopicRule {
		if !rule.HasQuota() || q.Buffer {
			return bound{}
		}
		most := Amount{policy.Or(rule.MaxMessages, 0), policy.Or(rule.MaxBytes, 0)}
		return bound{used: policy.Or(q.Usage.quotas[rule.Quota], Amount{}), most: most, whenFull: p.WhenFullFor(rule), quota: rule.Quota}
	}
	own := bound{used: q.Usage.Amount, most: Amount{p.MaxMessages, p.MaxBytes}, whenFull: p.WhenFullFor(rule), everything: true}
	switch {
	case p.ChosenCapacity && rule.HasQuota():
		own.whenFull = p.WhenFull
	case rule.HasQuota():
		return bound{}
	case !p.ChosenCapacity:
		own.used = Amount{own.used.Count - q.Usage.inQuotas.Count, own.used.Bytes - q.Usage.inQuotas.Bytes}
		own.everything = false
	}
	if q.Terms.CountsOnlyReady() {
		q.leaveOutDelivered(&own)
	}
	return own
}

func (q *Queue) leaveOutDelivered(own *bound) {
	// Consumers may also hold what the usage leaves out, such as a replay's messages.
	own.used.Count = max(own.used.Count-q.Terms.delivered.Count, q.Waiting.Ready()+q.Waiting.Delayed())
	own.used.Bytes -= q.Terms.delivered.Bytes
	if q.Terms.Length.Zero && own.most.Count == 1 {
		own.used.Count++
	}
}

func (b *bound) covers(rule *policy.TopicRule) bool {
	if !rule.HasQuota() {
		return b.quota == ""
	}
	return b.everything || b.quota == rule.Quota
}

// exceeded returns the key that more would exceed, with its value.
func (b *bound) exceeded(more Amount) (key string, limit int64) {
	switch {
	case policy.Exceeds(b.used.Count+more.Count, b.most.Count):
		return "max_messages", b.most.Count
	case policy.Exceeds(b.used.Bytes+more.Bytes, b.most.Bytes):
		return "max_bytes", b.most.Bytes
	}
	return "", 0
}

// overflows reports whether the bound is exceeded now, and answers that with whenFull.
func (b *bound) overflows(whenFull policy.Overflow) bool {
	key, _ := b.exceeded(Amount{})
	return key != "" && b.whenFull == whenFull
}

// MayRefuse reports whether Check could ever refuse a message that may displace others.
func MayRefuse(p *policy.Queue, rule *policy.TopicRule) bool {
	return p.Bounded() && p.WhenFull != policy.DropOldest || (p.Bounded() || rule.HasQuota()) && p.WhenFullFor(rule) != policy.DropOldest
}

// A Refusal names the bound that has no room for a message.
type Refusal struct {
	Key      string // max_messages or max_bytes
	Limit    int64
	Quota    string // the filter of the topic rule that sets it, if one does
	WhenFull policy.Overflow

	TooLarge     bool // The message would not fit the empty queue. Limit is then max_bytes.
	OnlyReserved bool // It would fit but for the room that is reserved, which may yet be given up.
}

// Check returns nil if the queue would take a message besides those that it has reserved room for.
// If the message may not displace others, a bound that would drop its oldest refuses it too.
func (q *Queue) Check(rule *policy.TopicRule, size uint32, reserved Amount, mayDisplace bool) *Refusal {
	if mayDisplace && q.Terms.DeadLettersRefused() && q.Policy.WhenFull == policy.Reject {
		return nil
	}
	for kind := range boundKinds {
		b := q.bound(kind, rule)
		key, limit := b.exceeded(Amount{reserved.Count + 1, reserved.Bytes + int64(size)})
		if key == "" || mayDisplace && b.whenFull == policy.DropOldest {
			continue
		}
		r := &Refusal{Key: key, Limit: limit, Quota: b.quota, WhenFull: b.whenFull}
		if policy.Exceeds(int64(size), b.most.Bytes) {
			r.TooLarge, r.Limit = true, b.most.Bytes
		}
		really, _ := b.exceeded(Amount{1, int64(size)})
		r.OnlyReserved = really == ""
		return r
	}
	return nil
}

// TurnsAway reports whether a message that has just been counted must die at once. Either the queue's terms say
// so of what it refuses, or the message would overflow even an empty queue, and must not push the others out first.
func (q *Queue) TurnsAway(rule *policy.TopicRule, size uint32) (dies, refused bool) {
	if q.Terms.DeadLettersRefused() {
		if own := q.bound(ofQueue, nil); own.overflows(policy.Reject) {
			return true, true
		}
	}
	for kind := range boundKinds {
		dies = dies || policy.Exceeds(int64(size), q.bound(kind, rule).most.Bytes)
	}
	return dies, false
}

// NextToDrop returns the message that must give way for the drop_oldest bounds on rule's messages to hold.
func (q *Queue) NextToDrop(rule *policy.TopicRule) (id uint64, found bool) {
	for kind := range boundKinds {
		b := q.bound(kind, rule)
		if !b.overflows(policy.DropOldest) {
			continue
		}
		yields := func(r *policy.TopicRule) bool {
			return b.covers(r) && (r == rule || q.bound(kind, r).whenFull == policy.DropOldest)
		}
		if en, ok := new(subqueue.Walk).Next(q.Waiting, yields); ok {
			return en.ID, true
		}
	}
	return 0, false
}

// Excess returns how many messages would give way to the queue's own capacity.
func (q *Queue) Excess() int64 { return q.excess(ofQueue, nil) }

// ExcessUnder returns how many messages would give way to a topic rule's capacity.
func (q *Queue) ExcessUnder(rule *policy.TopicRule) int64 { return q.excess(ofTopicRule, rule) }

func (q *Queue) excess(kind boundKind, rule *policy.TopicRule) (n int64) {
	b := q.bound(kind, rule)
	yields := func(r *policy.TopicRule) bool {
		return b.covers(r) && (kind == ofTopicRule || q.bound(kind, r).whenFull == policy.DropOldest)
	}
	for walk := new(subqueue.Walk); b.overflows(policy.DropOldest); n++ {
		oldest, found := walk.Next(q.Waiting, yields)
		if !found {
			break
		}
		b.used.Add(oldest.Size, -1)
	}
	return n
}

// Err returns a queue's answer: the refusal, or a wait until room is closed.
func (r *Refusal) Err(queue string, size uint32, room <-chan struct{}) error {
	named := fmt.Sprintf("%s of queue %.200q", r.Key, queue)
	if r.Quota != "" {
		named += fmt.Sprintf(", by the rule for topic %.200q,", r.Quota)
	}
	switch {
	case r.TooLarge:
		return fault.TooLarge("the message's size", int(size), named, r.Limit)
	case r.OnlyReserved:
		return fault.Blocked(fault.LimitReached(named, r.Limit), room)
	}
	return policy.Full(r.WhenFull, fault.LimitReached(named, r.Limit), room)
}
