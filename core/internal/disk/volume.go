package disk

import (
	"fmt"
	"sync/atomic"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
	"bridge/core/internal/share"
)

const storeName = "store"

// A Volume is the store or temp: a journal, with the limit that bounds its file.
type Volume struct {
	*journal.Journal
	Partition journal.Partition
	Reserved  atomic.Int64 // the bytes of transactions that are admitted, but not yet decided
	Share     share.Watch

	options *Options
	key     string // of its limit
	isStore bool
}

func newVolume(o *Options, p journal.Partition, name string, failure *journal.Failure) *Volume {
	v := &Volume{Partition: p, options: o, key: "limits." + name, isStore: name == storeName}
	v.Journal = journal.New(journal.Options{
		Name: name, Partition: p, Memory: &o.Memory.Memory, Failure: failure, Owned: o.Owned, Committed: v.Share.Check,
	})
	v.Share.Options = share.Options{
		File: v.Journal, Limit: v.Limit, Rules: o.Rules.Load, Spawn: o.Spawn,
		Weigh: func() ([]share.Backlog, int64) { return o.Weigh(v) },
	}
	return v
}

// Limit returns the most bytes that the file may have, or 0.
func (v *Volume) Limit() int64 {
	limits := &v.options.Rules.Load().Limits
	if v.isStore {
		return limits.Store
	}
	return limits.Temp
}

func (v *Volume) congested() bool {
	pending := v.Pending()
	return pending > 0 && v.tooMuchPending(pending)
}

func (v *Volume) tooMuchPending(pending int64) bool {
	return pending > v.options.Rules.Load().JournalBytes || policy.Exceeds(pending*16, v.Limit())
}

// Behind reports whether the next dead letter should wait for a sync. Otherwise
// letters would pile up in memory, or find the file full of the messages that they replace.
func (v *Volume) Behind() bool {
	return v.congested() || policy.Exceeds(v.Pending()*100, v.Limit()) && policy.Exceeds(v.Used(), v.Limit())
}

// An Overshoot is how far a file may grow past its limit: by the larger of the two.
type Overshoot struct{ Percent, Bytes int64 }

// CheckRoom returns nil if the file can take that much more, and otherwise a refusal or a wait.
func (v *Volume) CheckRoom(bytes int64, over Overshoot) error {
	if bytes <= 0 {
		return nil
	}
	o, limit := v.options, v.Limit()
	switch {
	case limit == 0 || v.Used()+v.Reserved.Load()+bytes <= limit+max(limit/100*over.Percent, over.Bytes):
		return nil
	case bytes > limit/4*3:
		return fault.TooLarge("the size to be kept", int(bytes), o.Describe(v.key), limit)
	}
	o.LimitReached(v.key, "")
	return policy.Full(o.Rules.Load().Limits.WhenFull, fault.LimitReached(o.Describe(v.key), limit), v.Advanced())
}

// CheckGrowth returns a wait for the next weighing of the backlogs, if the file has outgrown the last.
func (v *Volume) CheckGrowth() error {
	weighed, limit := v.Share.Weighed(), v.Limit()
	if !v.Share.Outgrown(limit) {
		return nil
	}
	return fault.Blocked(fault.LimitReached(v.options.Describe(v.key), limit), weighed)
}

// RefuseBacklog returns a refusal, or a wait for room, for a backlog that is among the largest while they fill their share.
func (v *Volume) RefuseBacklog(name string, room <-chan struct{}) error {
	o := v.options
	o.LimitReached(v.key, name)
	refusal := fmt.Errorf("%w: backlogs fill their three quarters of %s, and %.200q is among the largest", fault.ErrFull, o.Describe(v.key), name)
	return policy.Full(o.Rules.Load().Limits.WhenFull, refusal, room)
}
