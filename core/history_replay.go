package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// This file reads the histories from a time on, for a subscription with Since and for CopyHistory.

const (
	// clockSkew is how far ahead of partition 0 the clock of the node that stamped a message may be.
	clockSkew = 10 * time.Second

	// historyReaderIdle is how long a replay's place in the histories is kept between two pages.
	historyReaderIdle = time.Minute

	// While a replay reads it, a history may grow to twice its size, or by this many messages if that is more.
	leastHistoryOverrun = 10_000

	historyHeadBytes = 32 // with the room that its slice has to spare
)

// clockID returns the id that stands for a time. A message that enters a
// history gets an id above its second's, so a time can be found with no index.
func clockID(at Instant) uint64 { return uint64(max(at.Time().Unix(), 0)) * 1e6 << 4 }

// HistoryStart returns an id up to which the history under a filter has only messages from before since.
func (b *Broker) HistoryStart(filter string, since Instant) uint64 {
	start := clockID(since.Add(-clockSkew))
	for m, err := range b.HistoryBefore(filter, start+1) {
		if err != nil || m.Time >= since { // it was stored before ids followed the clock
			return 0
		}
		break
	}
	return start
}

// A historyCut lets a subscription begin between two commits to the
// histories, so that each of their messages is either replayed or delivered live.
type historyCut struct {
	mu    sync.RWMutex // a commit to a history holds it to read
	count atomic.Uint64
}

func (c *historyCut) begin() { c.mu.Lock() }

// end outdates the plans that were made before the subscription.
func (c *historyCut) end() {
	c.count.Add(1)
	c.mu.Unlock()
}

// protectLocked keeps new messages from pushing out those that a replay has yet to read, within a bound.
func (q *Queue) protectLocked() {
	q.readers++
	q.policy = q.currentPolicyLocked()
}

func (q *Queue) unprotectLocked(later *deferredWork) {
	q.readers--
	q.policy = q.currentPolicyLocked()
	q.trimLocked(nil, later)
}

// historySizeLocked returns how many messages a history holds for now, if its rule says keep.
func (q *Queue) historySizeLocked(keep int64) int64 {
	if q.readers == 0 || keep == 0 {
		return keep
	}
	return max(keep, keep+max(keep, leastHistoryOverrun)) // the sum may overflow
}

// A displacement is the last time that a full history let a message go.
type displacement struct {
	id uint64 // the message's
	at uint64 // the broker's latest id then
}

// noteDisplacedLocked stores only the first displacement, since restoreDisplaced needs no more.
func (q *Queue) noteDisplacedLocked(id uint64) {
	first := q.displaced.id == 0
	q.displaced = displacement{id, q.broker.ids.Load()}
	if first {
		q.saveLocked()
	}
}

// restoreDisplaced assumes the worst of a recovered history that has been full: that its
// newest message displaced the one just before its oldest. Nothing else runs meanwhile.
func (q *Queue) restoreDisplaced() {
	if q.displaced.id == 0 {
		return
	}
	if oldest, ok := q.nextOldestLocked(func(*policy.TopicRule) bool { return true }, new(walkPosition)); ok {
		q.displaced = displacement{oldest.ID - 1, q.lastID()}
	}
}

// An overtakenError tells a subscriber of a gap in its replay. It is an ErrSlow.
type overtakenError struct{ filter string }

func (e overtakenError) Is(target error) bool { return target == ErrSlow }

func (e overtakenError) Error() string {
	return fmt.Sprintf("the history of %.80q has moved past this replay, which has missed messages", e.filter)
}

// historyPage returns the cursor's next page with its messages, of the topics that allowed accepts.
// It may be empty. It ends before the first message that is lost, and the cursor then says so.
func (b *Broker) historyPage(c *replayCursor, bytes int, allowed func(topic string) bool) (page []entrylist.Entry, err error) {
	reader := b.historyReaders.take(*c)
	if reader == nil {
		reader = b.openHistoryReader(c, allowed)
	}
	// The messages are loaded now, since a history that the reader has left may drop them.
	run := reader.take(bytes)
	err = b.load(run)
	reader.release()
	c.After, c.Overtaken = reader.passed, reader.overtaken
	for _, en := range run {
		if en.Message == nil {
			c.After, c.Overtaken = en.ID, true
			break
		}
		if en.Message.Time >= c.Since && allowed(en.Message.To.Name) {
			page = append(page, en)
		}
	}
	c.Done = reader.Len() == 0 && !c.Overtaken
	if c.Done || c.Overtaken {
		reader.close()
	} else {
		b.historyReaders.put(b, *c, reader)
	}
	return page, err
}

// openHistoryReader returns a reader that stands at c, and completes a new c.
func (b *Broker) openHistoryReader(c *replayCursor, allowed func(topic string) bool) *historyCursor {
	if c.After == 0 {
		c.After = b.HistoryStart(c.Filter, c.Since)
	}
	if c.UpTo == 0 {
		c.UpTo = b.ids.Load()
	}
	reader := &historyCursor{last: c.UpTo, protects: true, began: c.Began}
	reader.open(slices.DeleteFunc(b.historiesOf(c.Filter), func(q *Queue) bool { return !allowed(q.name) }), c.After)
	if c.Began == 0 { // what the histories have let go until now was never part of this replay
		c.Began = b.nextID()
		reader.began = c.Began
	}
	return reader
}

// historyReaders keeps each replay's historyCursor from one page to the next, since making one takes a step for each
// topic. A replay whose cursor is not here makes a new one, which finds out whether anything was displaced meanwhile.
type historyReaders struct {
	mu    sync.Mutex
	idle  map[replayCursor]idleReader
	heads int
}

type idleReader struct {
	*historyCursor
	expiry *time.Timer
}

// take returns the reader that stands at c, or nil.
func (r *historyReaders) take(c replayCursor) *historyCursor {
	r.mu.Lock()
	defer r.mu.Unlock()
	reader, ok := r.idle[c]
	if ok {
		delete(r.idle, c)
		r.heads -= reader.Len()
		reader.expiry.Stop()
	}
	return reader.historyCursor
}

// put keeps a reader, unless the others take a sixteenth of the memory already.
func (r *historyReaders) put(b *Broker, c replayCursor, reader *historyCursor) {
	r.mu.Lock()
	_, taken := r.idle[c]
	limit := b.Limits().Memory / 16
	fits := !taken && (limit == 0 || int64(r.heads)*historyHeadBytes <= limit)
	if fits {
		if r.idle == nil {
			r.idle = make(map[replayCursor]idleReader)
		}
		r.idle[c] = idleReader{reader, time.AfterFunc(historyReaderIdle, func() { b.closeHistoryReader(c) })}
		r.heads += reader.Len()
	}
	r.mu.Unlock()
	if !fits {
		reader.close()
	}
}

// closeHistoryReader ends the reader that stands at c, if there is one. The caller may hold a queue's lock.
func (b *Broker) closeHistoryReader(c replayCursor) {
	b.spawn(func(context.Context) {
		if reader := b.historyReaders.take(c); reader != nil {
			reader.close()
		}
	})
}
