package core

import (
	"encoding/json"
	"strconv"

	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/partset"
)

// The core's state records are JSON under these keys. Stored data must open in
// every later release, so a key or a field may be added but never changed.
//
//	queue/ID           a queueRecord; ID is decimal
//	sub/ID/KEY         one of that queue's subscriptions
//	item/ID/KEY        a value in that queue's Table, as the adapter wrote it; KEY $replay/SUB is a replayRecord
//	table/NAME/KEY     a value in one of the broker's tables, likewise
//	table/users/NAME   a user or a role that was added at run time, as Operator.StoreUser got it
//	table/silence/NAME a topic that expect_every watches: "active" or "silent"
//	table/cuts/ID      a cut: the messages that a counted purge has yet to remove
//	table/definitions/ a definition.Change that adds an exchange, a binding or a queue's terms
//	rule/queue:NAME    a declared Rule; rule/topic:FILTER for topics
//	receipt/PARTITION  the id of the last outbox record that was applied of another partition's, in decimal
const (
	queueRecords        = "queue"
	subscriptionRecords = "sub"
	itemRecords         = "item"
	tableRecords        = "table"
	ruleRecords         = "rule"
	receiptRecords      = "receipt"
)

// retainedHolder stands in Hold.Queue for the retained messages. No queue's id is that low.
const retainedHolder = 1

type queueRecord struct {
	Kind        queueKind    `json:"kind"`
	Name        string       `json:"name"`
	Owner       string       `json:"owner,omitempty"`
	OwnerMethod LoginMethod  `json:"owner_method,omitempty"`
	SkipAbsent  bool         `json:"skip_absent,omitempty"`
	Passive     bool         `json:"passive,omitempty"`
	Keep        int64        `json:"keep,omitempty"`
	KeepBytes   int64        `json:"keep_bytes,omitempty"`
	Fence       uint64       `json:"fence,omitempty"`
	Purge       *PurgeRecord `json:"purge,omitempty"`
	Unclaimed   partset.Set  `json:"unclaimed,omitempty"`
	Paused      bool         `json:"paused,omitempty"`
	Kept        bool         `json:"kept,omitempty"`
	Consumed    bool         `json:"consumed,omitempty"`
	Doubt       uint64       `json:"doubt,omitempty"`     // redeliveryState.upTo
	Displaced   uint64       `json:"displaced,omitempty"` // a history has been full, and has let this message go

	autoDelete bool // such a queue is never stored
}

func queueKey(id uint64) string       { return queueRecords + "/" + strconv.FormatUint(id, 10) }
func receiptKey(partition int) string { return receiptRecords + "/" + strconv.Itoa(partition) }
func ruleKey(on Address) string       { return ruleRecords + "/" + on.String() }

func subscriptionKey(queue uint64, key string) string {
	return subscriptionRecords + "/" + strconv.FormatUint(queue, 10) + "/" + key
}

func itemKey(queue uint64, key string) string {
	return itemRecords + "/" + strconv.FormatUint(queue, 10) + "/" + key
}

func tableKey(name, key string) string { return tableRecords + "/" + name + "/" + key }

func stateRecord[T queueRecord | Rule | *subscription | replayRecord | definition.Change](key string, v T) State {
	value, _ := json.Marshal(v) // only a NaN could fail, and Rule.check refuses it
	return State{Key: key, Value: value}
}

// parseRule reads a declared rule as stateRecord wrote it.
func parseRule(value []byte) (Rule, error) {
	r := Rule{Source: declaredSource}
	err := json.Unmarshal(value, &r)
	return r, err
}

// saveLocked writes a durable queue's record. q.mu is held, or q is new.
func (q *Queue) saveLocked() journal.Seq {
	if !q.durable || q.deleted {
		return 0
	}
	return q.broker.store.Write(nil, stateRecord(queueKey(q.id), queueRecord{
		Kind: q.kind, Name: q.name, Owner: q.owner, OwnerMethod: q.ownerMethod, SkipAbsent: q.skipAbsent, Keep: q.keep, KeepBytes: q.keepBytes,
		Fence: q.fence, Purge: q.purge, Paused: q.paused, Unclaimed: q.unclaimed, Consumed: q.redelivery.consumed, Doubt: q.redelivery.upTo,
		Displaced: q.displaced.id, Passive: q.subscriber.passive && !q.isLog(), Kept: q.kept,
	}))
}

// holdOf returns the stored form of a queue's entry.
func holdOf(en *entrylist.Entry, queue uint64) Hold {
	return Hold{Queue: queue, Deadline: en.Deadline, Failures: en.Failures, Marks: uint16(en.Flags & entrylist.PersistentFlags)}
}
