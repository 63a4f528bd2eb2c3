package core

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"bridge/core/internal/alarm"
	"bridge/core/internal/capacity"
	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/history"
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/partset"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/redelivery"
	"bridge/core/internal/replay"
	"bridge/core/internal/router"
	"bridge/core/internal/subqueue"
	"bridge/core/internal/wakeup"
	"bridge/core/operator"
)

// A Queue holds what nobody has taken yet. Each of its messages is ready,
// delayed, or out with a consumer as a Delivery. Each stored session has one, so its size counts.
type Queue struct {
	// The fields are in order of use, since each line of the cache is a miss among many queues. These never change.
	broker     *Broker
	id         uint64
	name       string
	kind       kind.Kind
	durable    bool
	skipAbsent bool
	autoDelete bool

	// mu guards all that follows, up to buffer. The first part is what Stats reads.
	mu          sync.Mutex
	paused      bool // by an operator; nothing is offered meanwhile
	recheck     bool // an idle consumer waits for something other than a message
	deleted     bool
	kept        bool  // it is never removed as unused
	suspended   int32 // nothing is offered until this many steps are over, such as the sync of a fence
	waiting     subqueue.Set
	pendingAcks int64                 // deliveries whose acks wait for their clients' earlier publishes; the usage leaves them out
	leaving     int64                 // count as ready until it is known whether the dead store takes them
	retrying    int64                 // held messages that are taken out of the queue, for another attempt
	purge       *operator.PurgeRecord // nil before the first

	enqueued, recovered, acked, purged, dead, dropped int64

	usage  capacity.Usage
	router router.Router[Consumer]

	// Each message needs these too.
	policy     *policy.Queue // shared with other queues
	terms      *capacity.Terms
	replays    *replay.Set       // nil unless a subscription is still owed retained messages or history
	pinned     []*Delivery       // unacked, and waiting for their consumer to return
	unused     *unusedEntry      // nil while it is in use
	keys       map[string]uint64 // a history's ids by Key, once one was asked for; some are of messages that have left
	redelivery redelivery.State

	// These need no lock.
	buffer     *buffer                             // bounds a queue of kind.Buffer
	remote     *remoteQueue                        // see seams.go
	left       wakeup.Signal                       // fires when a message leaves
	lifetime   atomic.Pointer[definition.Lifetime] // nil unless its terms give it one
	subscriber subscriber
	table      Table

	// mu guards the rest, which is seldom needed.
	owner          string // the user whose backlog it is
	ownerMethod    LoginMethod
	unclaimed      partset.Set          // the brokers that do not need a backlog that lasts while it is claimed
	keep           int64                // how many messages a log, an archive or an inbox takes
	keepBytes      int64                // and how many bytes, for the last two
	readers        int                  // the replays that have yet to read some of a history
	displaced      history.Displacement // a history's
	held           heldMessages
	stopped        []*Consumer     // no longer offered anything, but still holding deliveries
	reserved       capacity.Amount // room that two-phase commits hold
	fence          uint64          // ids up to this one are purged
	pendingLetters *sync.WaitGroup // counts dead entries on their way to a dead store
	alarm          alarm.Alarm
	expiryAt       Instant // when the timer next looks for expired messages
}

// statsBytes is the part of a Queue that Stats reads. Of the router it needs only the first word or two.
const statsBytes = unsafe.Offsetof(Queue{}.router) + 16

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

// Owner returns the name and the method of the user whose backlog it is.
func (q *Queue) Owner() Identity {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Identity{Name: q.owner, Method: q.ownerMethod}
}

// Table returns adapter state that lives and dies with the queue.
func (q *Queue) Table() *Table { return &q.table }

// Policy returns what the rules say about the queue.
func (q *Queue) Policy() Policy {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.policy.Policy
}

// Stats returns the queue's counters, all from one moment.
func (q *Queue) Stats() operator.QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.waiting.Held() + q.retrying
	return operator.QueueStats{
		Name: q.name, Ready: q.waiting.Ready() + q.leaving, Delayed: q.waiting.Delayed() + held, Held: held,
		Unacked: q.usage.Count + q.pendingAcks - q.waiting.Len(),
		Bytes:   q.usage.Bytes, Consumers: int64(q.router.Len()),
		Enqueued: q.enqueued, Acked: q.acked, Purged: q.purged, Dead: q.dead, Dropped: q.dropped,
		Recovered: q.recovered, LastPurge: policy.Or(q.purge, operator.PurgeRecord{}), Paused: q.paused,
	}
}

// withLock runs step under the queue's lock, and then its deferred work.
func (q *Queue) withLock(step func(later *deferredWork)) {
	var later deferredWork
	q.mu.Lock()
	step(&later)
	q.mu.Unlock()
	q.broker.finish(&later)
}

// resumeLocked ends a step that has suspended the offers.
func (q *Queue) resumeLocked(later *deferredWork) {
	q.suspended--
	q.left.Fire() // for Pull
	q.dispatchLocked(later)
}

// currentPolicyLocked works out the queue's policy from the rules. q.mu is held, or q is new.
func (q *Queue) currentPolicyLocked() *policy.Queue {
	rules := q.broker.rules.Load()
	switch q.kind {
	case kind.History:
		keep := rules.For(TopicAddress(q.name)).History
		if q.readers > 0 {
			keep = history.ProtectedSize(keep)
		}
		return policy.Queue{Policy: Policy{WhenFull: DropOldest, MaxMessages: keep}}.Shared()
	case kind.Log:
		return policy.Queue{Policy: Policy{WhenFull: DropOldest, MaxMessages: q.keep}}.Shared()
	case kind.Buffer, kind.Outbox:
		return policy.Queue{Policy: Policy{WhenFull: DropOldest, Retry: policy.DefaultRetry}}.Shared()
	default:
		return q.withOwnCapacityLocked(rules.For(QueueAddress(q.name))).Shared()
	}
}

// refresh applies the current rules.
func (q *Queue) refresh() {
	q.withLock(func(later *deferredWork) {
		before := q.policy.Router
		q.policy = q.currentPolicyLocked()
		if q.policy.Router != before {
			q.router.Rewind()
		}
		q.trimLocked(nil, later)
		q.retryHeldLocked(later)
		q.dispatchLocked(later)
	})
	if q.kind == kind.History { // the end of any other would need the lock that the caller holds
		q.deleteIfSpent()
	}
}

// keepsInMemoryLocked reports whether a new message that is on disk should stay in memory too.
// None does for an absent device: its entries can then be packed, and a fleet has many. Nor for an archive, which is seldom read.
func (q *Queue) keepsInMemoryLocked(windowBytes int64) bool {
	return q.usage.Bytes < windowBytes && q.kind != kind.Archive && (q.kind != kind.Backlog || q.router.Len() > 0)
}

// admitLocked counts a new entry, which the caller then places.
func (q *Queue) admitLocked(c subqueue.Class, en *entrylist.Entry, later *deferredWork) {
	q.enqueued++
	q.usage.AddEntry(c.Rule, en, +1)
	if q.buffer != nil {
		later.fill(q.buffer, en)
	}
}

// placeLocked puts an entry in line: ready, or delayed until due.
func (q *Queue) placeLocked(c subqueue.Class, en entrylist.Entry, due Instant, later *deferredWork) {
	if due != 0 && due > later.time() {
		q.waiting.PutDelayed(c, en, due)
		q.wakeAtLocked(due)
	} else {
		q.router.Notice(q.waiting.PutReady(c, en), &en)
	}
	q.expireAtLocked(en.Deadline)
}

// leaveLocked takes an entry that is in no list out of the accounts.
func (q *Queue) leaveLocked(c subqueue.Class, en *entrylist.Entry) {
	q.usage.AddEntry(c.Rule, en, -1)
	if q.buffer != nil {
		q.buffer.Empty(bufferBytes(en))
	}
	q.left.Fire()
}

// discardLocked ends an entry that is in no list. The caller counts it.
func (q *Queue) discardLocked(c subqueue.Class, en *entrylist.Entry, later *deferredWork) {
	q.leaveLocked(c, en)
	q.broker.forget(q.id, en, later)
}

// forget releases an entry's record and its message.
func (b *Broker) forget(queue uint64, en *entrylist.Entry, later *deferredWork) {
	later.change(en.Flags, Change{ID: en.ID, Hold: Hold{Queue: queue}, Release: true})
	if en.Message != nil {
		b.memory.Release(en.Message)
	}
}

// saveLocked writes a durable queue's record. q.mu is held, or q is new.
func (q *Queue) saveLocked() journal.Seq {
	if !q.durable || q.deleted {
		return 0
	}
	return q.broker.store.Write(nil, record.New(record.QueueKey(q.id), record.Queue{
		Kind: q.kind, Name: q.name, Owner: q.owner, OwnerMethod: q.ownerMethod, SkipAbsent: q.skipAbsent, Keep: q.keep, KeepBytes: q.keepBytes,
		Fence: q.fence, Purge: q.purge, Paused: q.paused, Unclaimed: q.unclaimed, Consumed: q.redelivery.Consumed, Doubt: q.redelivery.Doubt,
		Displaced: q.displaced.ID, Passive: q.subscriber.Passive && !q.kind.IsLog(), Kept: q.kept,
	}))
}

// holdOf returns the stored form of a queue's entry.
func holdOf(en *entrylist.Entry, queue uint64) Hold {
	return Hold{Queue: queue, Deadline: en.Deadline, Failures: en.Failures, Marks: uint16(en.Flags & entrylist.PersistentFlags)}
}
