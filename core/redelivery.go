package core

import (
	"math"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
)

// consumerLinger is how long a queue still counts as consumed after a stopped consumer has
// settled its last delivery. By then the marks of what came back are written.
const consumerLinger = time.Second

// Nothing is stored when a message goes out, so after a crash the broker cannot tell which did.
// A durable queue stores only whether it is being consumed. If it was at the crash,
// all that it held then is marked as redelivered. The queue's lock guards this.
type redeliveryDoubt struct {
	consumed bool
	since    uint64      // messages up to this id were stored before consumed was,
	seq      journal.Seq // so they go out only once this is synced
	idleAt   Instant     // when its last consumer left
	upTo     uint64      // messages up to this id may have gone out before a crash
}

func (q *Queue) noteConsumerLocked() {
	q.doubt.idleAt = 0
	if q.durable && !q.doubt.consumed && q.kind != outboxKind {
		q.doubt.consumed, q.doubt.since = true, q.broker.ids.Load()
		q.doubt.seq = q.save()
	}
}

func (q *Queue) noteConsumerLeftLocked() {
	if q.doubt.consumed && q.idleLocked() && !q.deleted {
		q.doubt.idleAt = Now()
		q.wakeAt(q.doubt.idleAt.Add(consumerLinger))
	}
}

// saveLeavingLocked stores at once what a consumer's end has changed. e must be part of no transaction.
func (q *Queue) saveLeavingLocked(e *errands) {
	q.saveReplaysLocked()
	if q.doubt.idleAt != 0 {
		q.broker.writeChanges(e) // the marks of what came back
		q.endDoubtLocked(math.MaxInt64)
	}
}

func (q *Queue) idleLocked() bool { return len(q.router.consumers)+len(q.router.stopped) == 0 }

// endDoubtLocked stores that the queue is no longer consumed, if that has been so for long enough.
func (q *Queue) endDoubtLocked(now Instant) {
	switch due := q.doubt.idleAt.Add(consumerLinger); {
	case q.doubt.idleAt == 0:
	case due.Passed(now):
		q.doubt.consumed, q.doubt.idleAt = false, 0
		q.save()
	default:
		q.wakeAt(due)
	}
}

// endDoubts is for an orderly stop, once all that was unacked has come back.
func (b *Broker) endDoubts() {
	for _, q := range b.everyQueue() {
		q.mu.Lock()
		q.endDoubtLocked(math.MaxInt64)
		q.mu.Unlock()
	}
}

// seqFor returns what must be synced before an entry goes out.
func (d *redeliveryDoubt) seqFor(en *entrylist.Entry) journal.Seq {
	if en.ID <= d.since {
		return d.seq
	}
	return 0
}
