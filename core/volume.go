package core

import (
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
	"bridge/core/internal/share"
)

// These types belong to package journal, which documents their fields and methods.
type (
	// A Store keeps records in partitions. A single node uses partition 0.
	Store = journal.Store
	// A Partition is an ordered, durable set of records with one writer.
	Partition = journal.Partition
	// A Batch is the unit of one sync.
	Batch = journal.Batch
	// A Stored message lives once, for as long as it has a Hold.
	Stored = journal.Stored
	// A Hold is one queue's claim on a message.
	Hold = journal.Hold
	// A Change replaces or releases a Hold.
	Change = journal.Change
	// A State record is a small value under a key.
	State = journal.State
	// A Summary is what start-up needs to know of a stored message.
	Summary = journal.Summary
)

// A volume is the store or temp: a journal, with the limit that bounds its file.
type volume struct {
	*journal.Journal
	broker    *Broker
	partition Partition
	key       string       // of that limit
	reserved  atomic.Int64 // the bytes of transactions that are admitted, but not yet decided
	share     share.Watch[*Queue]
}

func newVolume(b *Broker, p Partition, key string) *volume {
	v := &volume{broker: b, partition: p, key: key}
	v.Journal = journal.New(journal.Options{
		Name: key, Partition: p, Memory: &b.memory.Memory, Failure: b.failure,
		Owned: b.checkOwned, Committed: v.share.Check,
	})
	v.share.Options = share.Options[*Queue]{File: v.Journal, Limit: v.limit, Rules: b.rules.Load, Spawn: b.spawn, Weigh: v.weigh, Shed: v.shed}
	return v
}

func (v *volume) limit() int64 {
	if v == v.broker.store {
		return v.broker.Limits().Store
	}
	return v.broker.Limits().Temp
}

// congested reports whether writers must let the committer catch up. That bounds a batch.
func (v *volume) congested() bool {
	pending := v.Pending()
	return pending > 0 && (pending > v.broker.rules.Load().JournalBytes || policy.Exceeds(pending*16, v.limit()))
}

// volumeOf returns the journal that has a message with these flags, or nil.
func (b *Broker) volumeOf(flags entrylist.Flags) *volume {
	switch {
	case flags.Has(entrylist.Stored):
		return b.store
	case flags.Has(entrylist.Spooled):
		return b.temp
	}
	return nil
}

// limitReached is the refusal for a message that the volume has no room for.
func (v *volume) limitReached(limit int64) error {
	return fault.LimitReached(v.broker.shareOf("limits."+v.key), limit)
}
