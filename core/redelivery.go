package core

import (
	"math"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
)

// consumerLinger is how long a queue still counts as consumed after a stopped consumer has
// settled its last delivery. By then the flags of what came back are written.
const consumerLinger = time.Second

// Nothing is stored when a message goes out, so after a crash the broker cannot tell which did.
// A durable queue stores only whether it is being consumed. If it was at the crash,
// all that it held then is marked as redelivered. The queue's lock guards this.
type redeliveryState struct {
	consumed bool
	since    uint64      // messages up to this id were stored before consumed was,
	seq      journal.Seq // so they go out only once this is synced
	idleAt   Instant     // when its last consumer left
	upTo     uint64      // messages up to this id may have gone out before a crash

	// Messages above this id go out only once that commit is synced, because a purge has removed earlier ones in
	// it. After a crash, those would otherwise come back and be delivered behind later messages.
	purgedFrom uint64
	purgeSeq   journal.Seq
}

func (q *Queue) noteConsumerLocked() {
	q.redelivery.idleAt = 0
	if q.durable && !q.redelivery.consumed && q.kind != outboxKind {
		q.redelivery.consumed, q.redelivery.since = true, q.broker.ids.Load()
		q.redelivery.seq = q.saveLocked()
	}
}

func (q *Queue) noteConsumerLeftLocked() {
	if q.redelivery.consumed && q.idleLocked() && !q.deleted {
		q.redelivery.idleAt = Now()
		q.wakeAtLocked(q.redelivery.idleAt.Add(consumerLinger))
	}
}

// saveLeavingLocked stores at once what a consumer's end has changed. e must be part of no transaction.
func (q *Queue) saveLeavingLocked(later *deferredWork) {
	q.saveReplaysLocked()
	if q.redelivery.idleAt != 0 {
		q.broker.writeChanges(later) // the flags of what came back
		q.noteIdleLocked(math.MaxInt64)
	}
}

func (q *Queue) idleLocked() bool { return len(q.router.consumers)+len(q.router.stopped) == 0 }

// noteIdleLocked stores that the queue is no longer consumed, if that has been so for long enough.
func (q *Queue) noteIdleLocked(now Instant) {
	switch due := q.redelivery.idleAt.Add(consumerLinger); {
	case q.redelivery.idleAt == 0:
	case due.Passed(now):
		q.redelivery.consumed, q.redelivery.idleAt = false, 0
		q.saveLocked()
	default:
		q.wakeAtLocked(due)
	}
}

// noteAllIdle is for an orderly stop, once all that was unacked has come back.
func (b *Broker) noteAllIdle() {
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		q.noteIdleLocked(math.MaxInt64)
		q.mu.Unlock()
	}
}

// holdBackLocked keeps the messages above an id off the wire until a purge's commit is synced.
func (q *Queue) holdBackLocked(id uint64, seq journal.Seq) {
	d := &q.redelivery
	if !q.broker.store.IsSynced(d.purgeSeq) {
		id = min(id, d.purgedFrom)
	}
	d.purgedFrom, d.purgeSeq = id, seq
}

// seqFor returns what must be synced before an entry goes out.
func (d *redeliveryState) seqFor(en *entrylist.Entry) (seq journal.Seq) {
	if en.ID <= d.since {
		seq = d.seq
	}
	if en.ID > d.purgedFrom {
		seq = max(seq, d.purgeSeq)
	}
	return seq
}
