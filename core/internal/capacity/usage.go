// Package capacity counts what one queue holds, and says what its bounds make of that: whether
// another message fits, and which one gives way. It changes no queue, and has no lock.
package capacity

import (
	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// An Amount is some messages.
type Amount struct{ Count, Bytes int64 }

// Add counts one message in, or with a sign of -1 out.
func (a *Amount) Add(size uint32, sign int64) {
	a.Count += sign
	a.Bytes += sign * int64(size)
}

// A Usage counts what is in a queue, unacked messages included. The zero Usage is that of an empty queue.
type Usage struct {
	Amount
	Stored     int64 // expected bytes in the store
	Spooled    int64 // and in temp
	Letters    int64
	AtMostOnce int64
	Transient  int64 // entries that a restart drops

	quotas   map[string]*Amount // of each topic rule with a capacity
	inQuotas Amount
}

// AddEntry counts an entry in, or with a sign of -1 out.
func (u *Usage) AddEntry(rule *policy.TopicRule, en *entrylist.Entry, sign int64) {
	u.AddSize(rule, en.Size, sign)
	switch {
	case en.Flags.Has(entrylist.Stored):
		u.Stored += sign * journal.DiskCost(en.Size, 1)
	case en.Flags.Has(entrylist.Spooled):
		u.Spooled += sign * journal.DiskCost(en.Size, 1)
	}
	if en.Flags.Has(entrylist.Letter) {
		u.Letters += sign
	}
	if en.Flags.Guarantee() == message.AtMostOnce {
		u.AtMostOnce += sign
	}
	if en.Flags&(entrylist.Stored|entrylist.Volatile) != entrylist.Stored {
		u.Transient += sign
	}
}

// AddSize is the part of AddEntry that counts against capacities.
func (u *Usage) AddSize(rule *policy.TopicRule, size uint32, sign int64) {
	u.Add(size, sign)
	if !rule.HasQuota() {
		return
	}
	if u.quotas == nil {
		u.quotas = make(map[string]*Amount)
	}
	if u.quotas[rule.Quota] == nil {
		u.quotas[rule.Quota] = new(Amount)
	}
	u.quotas[rule.Quota].Add(size, sign)
	u.inQuotas.Add(size, sign)
}

// Terms are what a declared queue keeps of its definition. The methods take nil for a queue that has none.
type Terms struct {
	*definition.Queue
	delivered Amount
}

// CountDelivered counts a message that a consumer holds in, or with a sign of -1 out.
func (t *Terms) CountDelivered(size uint32, sign int64) {
	if t != nil {
		t.delivered.Add(size, sign)
	}
}

// CountsOnlyReady reports whether the queue's own capacity leaves out what its consumers hold.
func (t *Terms) CountsOnlyReady() bool { return t != nil && t.Length.ReadyOnly }

// DeadLettersRefused reports whether a message that does not fit becomes a dead letter in place of being refused.
func (t *Terms) DeadLettersRefused() bool { return t != nil && t.Length.DeadLettersRefused }

// PriorityOf returns an entry's place in line. Only a topic's message has yet to be told that.
func (t *Terms) PriorityOf(priority int8, ofTopic bool, flags entrylist.Flags) int8 {
	if t == nil || !ofTopic {
		return priority
	}
	return t.TopicPriority(priority, flags.Has(entrylist.Prioritized))
}
