package core

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/partset"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

// A queueKind is stored with each durable queue: never rename one.
type queueKind string

const (
	namedKind   queueKind = "named"
	backlogKind queueKind = "backlog"
	historyKind queueKind = "history" // one topic's; it has no consumers
	logKind     queueKind = "log"     // likewise, for a filter
	archiveKind queueKind = "archive" // a log that operators see beside its backlog
	delayKind   queueKind = "delay"
	bufferKind  queueKind = "buffer" // one consumer's, so that it can ack without a backlog
	outboxKind  queueKind = "outbox" // the outbox records for the partition that it is named after
)

// A Queue holds what nobody has taken yet. Each of its messages is ready,
// delayed, or out with a consumer as a Delivery. Each stored session has one, so its size counts.
type Queue struct {
	broker     *Broker
	id         uint64
	name       string
	kind       queueKind
	durable    bool
	skipAbsent bool
	autoDelete bool
	buffer     *buffer                  // bounds a queue of bufferKind
	remote     *remoteQueue             // set if it only stands for another partition's
	lifetime   atomic.Pointer[lifetime] // nil unless its terms give it one
	subscriber subscriber
	table      Table
	left       wakeup.Signal // fires when a message leaves

	mu             sync.Mutex
	policy         *policy.Queue // shared with other queues
	terms          *appliedTerms
	owner          string            // the user whose backlog it is
	keep           int64             // how many messages a log, an archive or an inbox takes
	keepBytes      int64             // and how many bytes, for the last two
	readers        int               // the replays that have yet to read some of a history
	displaced      displacement      // a history's
	keys           map[string]uint64 // a history's ids by Key, once one was asked for; some are of messages that have left
	subqueues      []*subqueue       // by falling priority
	ready          int64
	delayed        int64
	held           heldMessages
	redelivery     redeliveryState
	replays        *replays    // nil unless a subscription is still owed retained messages or history
	pinned         []*Delivery // unacked, and waiting for their consumer to return
	router         router
	usage          queueUsage
	pendingAcks    int64           // deliveries whose acks wait for their clients' earlier publishes; the usage leaves them out
	reserved       amount          // room that two-phase commits hold
	fence          uint64          // ids up to this one are purged
	purge          *PurgeRecord    // nil before the first
	pendingLetters *sync.WaitGroup // counts dead entries on their way to a dead store
	timer          *time.Timer
	timerAt        Instant
	expiryAt       Instant          // when the timer next looks for expired messages
	purges         []*scanningPurge // those under way
	suspended      int32            // nothing is offered until this many steps are over, such as the sync of a fence
	unclaimed      partset.Set      // the partitions that do not need a backlog that lasts while it is claimed
	ownerMethod    LoginMethod
	ticking        bool // the timer is set again only when the tick is over
	paused         bool // by an operator; nothing is offered meanwhile
	deleted        bool
	kept           bool         // it is never removed as unused
	unused         *unusedEntry // nil while it is in use

	enqueued, acked, purged, dead, dropped int64
	recovered                              int64
	leaving                                int64 // count as ready until it is known whether the dead store takes them
}

// A class is what entries must share to stand in one subqueue.
type class struct {
	rule     *policy.TopicRule
	priority int8
}

// A subqueue is the part of a queue that is of one class. Most queues have one.
type subqueue struct {
	class
	ready, delayed, held entrylist.List
	passed               uint64 // no search has passed over a higher id
}

func (l *subqueue) lists() [3]*entrylist.List {
	return [...]*entrylist.List{&l.ready, &l.delayed, &l.held}
}

// listsLocked returns the lists of all the waiting entries.
func (q *Queue) listsLocked() (all entrylist.Lists) {
	for _, l := range q.subqueues {
		all = append(all, &l.ready, &l.delayed, &l.held)
	}
	return all
}

// QueueStats account for a queue since the broker started:
// Enqueued = Ready + Delayed + Unacked + Acked + Purged + Dead + Dropped.
type QueueStats struct {
	Name                                   string
	Ready, Delayed, Unacked                int64
	Held                                   int64 // of the delayed: they have failed, and wait for room in the dead store
	Bytes, Consumers                       int64
	Enqueued, Acked, Purged, Dead, Dropped int64
	Recovered                              int64 // the part of Enqueued that was in the store at the start
	LastPurge                              PurgeRecord
	Paused                                 bool
}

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
func (q *Queue) Stats() QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.held.count + q.held.retrying
	return QueueStats{
		Name: q.name, Ready: q.ready + q.leaving, Delayed: q.delayed + held, Held: held,
		Unacked: q.usage.total.count + q.pendingAcks - q.ready - q.delayed - q.held.count,
		Bytes:   q.usage.total.bytes, Consumers: int64(len(q.router.consumers)),
		Enqueued: q.enqueued, Acked: q.acked, Purged: q.purged, Dead: q.dead, Dropped: q.dropped,
		Recovered: q.recovered, LastPurge: policy.Or(q.purge, PurgeRecord{}), Paused: q.paused,
	}
}

// isArchive reports whether the queue is only ever read, never consumed.
func (q *Queue) isArchive() bool { return q.kind == historyKind || q.isLog() }

// isLog reports whether the queue is a Log's. Nobody waits for room in it, and it counts as no consumer.
func (q *Queue) isLog() bool { return q.kind == logKind || q.kind == archiveKind }

// isNamed reports whether rules and operators know the queue by its name.
func (q *Queue) isNamed() bool {
	return q.kind != historyKind && q.kind != logKind && q.kind != bufferKind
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
	case historyKind:
		return policy.Queue{Policy: Policy{WhenFull: DropOldest, MaxMessages: q.historySizeLocked(rules.For(TopicAddress(q.name)).History)}}.Shared()
	case logKind:
		return policy.Queue{Policy: Policy{WhenFull: DropOldest, MaxMessages: q.keep}}.Shared()
	case bufferKind, outboxKind:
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
			q.router.rewind()
		}
		q.trimLocked(nil, later)
		q.retryHeldLocked(later)
		q.dispatchLocked(later)
	})
	if q.kind == historyKind { // the end of any other would need the lock that the caller holds
		q.deleteIfSpent()
	}
}

func (q *Queue) subqueueLocked(c class) *subqueue {
	for _, l := range q.subqueues {
		if l.class == c {
			return l
		}
	}
	q.subqueues = slices.DeleteFunc(q.subqueues, func(l *subqueue) bool {
		empty := l.ready.Len()+l.delayed.Len()+l.held.Len() == 0
		if empty {
			q.router.forget(l)
		}
		return empty
	})
	at := 0
	for at < len(q.subqueues) && q.subqueues[at].priority >= c.priority {
		at++
	}
	q.subqueues = slices.Insert(q.subqueues, at, &subqueue{class: c})
	return q.subqueues[at]
}

// keepsInMemoryLocked reports whether a new message that is on disk should stay in memory too.
// None does for an absent device: its entries can then be packed, and a fleet has many. Nor for an archive, which is seldom read.
func (q *Queue) keepsInMemoryLocked(windowBytes int64) bool {
	return q.usage.total.bytes < windowBytes && q.kind != archiveKind && (q.kind != backlogKind || len(q.router.consumers) > 0)
}

// admitLocked counts a new entry, which the caller then places.
func (q *Queue) admitLocked(c class, en *entrylist.Entry, later *deferredWork) {
	q.enqueued++
	q.usage.add(c.rule, en, +1)
	if q.buffer != nil {
		later.fill(q.buffer, en)
	}
}

// placeLocked puts an entry in line: ready, or delayed until due.
func (q *Queue) placeLocked(c class, en entrylist.Entry, due Instant, later *deferredWork) {
	l := q.subqueueLocked(c)
	if due != 0 && due > later.time() {
		l.delayed.InsertUntil(en, due)
		q.delayed++
		q.wakeAtLocked(due)
	} else {
		l.ready.Insert(en)
		q.ready++
		q.router.notice(l, &en)
	}
	q.expireAtLocked(en.Deadline)
}

// findLocked returns a waiting entry.
func (q *Queue) findLocked(id uint64) (class, entrylist.Entry, bool) {
	for _, l := range q.subqueues {
		for _, list := range l.lists() {
			if en, ok := list.After(id - 1); ok && en.ID == id {
				return l.class, en, true
			}
		}
	}
	return class{}, entrylist.Entry{}, false
}

// takeLocked removes a waiting entry from its list. The caller ends it.
func (q *Queue) takeLocked(id uint64) (class, entrylist.Entry, bool) {
	for _, l := range q.subqueues {
		if en, ok := l.ready.Remove(id); ok {
			q.ready--
			return l.class, en, true
		}
		if en, ok := l.delayed.Remove(id); ok {
			q.delayed--
			return l.class, en, true
		}
		if en, ok := l.held.Remove(id); ok {
			q.held.count--
			return l.class, en, true
		}
	}
	return class{}, entrylist.Entry{}, false
}

// leaveLocked takes an entry that is in no list out of the accounts.
func (q *Queue) leaveLocked(c class, en *entrylist.Entry) {
	q.usage.add(c.rule, en, -1)
	if q.buffer != nil {
		q.buffer.Empty(bufferBytes(en))
	}
	q.left.Fire()
}

// discardLocked ends an entry that is in no list. The caller counts it.
func (q *Queue) discardLocked(c class, en *entrylist.Entry, later *deferredWork) {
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
