package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

const (
	// lazyCommit is how long records that nobody waits for may stay unwritten.
	lazyCommit = 50 * time.Millisecond

	// What the store is expected to need besides the bytes of a message.
	recordOverhead = 48
	holdOverhead   = 16
)

// A ticket names a commit. Commits are synced in the order of their tickets.
type ticket uint64

// A journal is the one write path to a partition. Records gather in the open
// batch while the committer syncs the one before.
type journal struct {
	broker    *Broker
	partition Partition
	key       string // the limit that bounds it

	synced   atomic.Uint64 // the last ticket that is safe
	pending  atomic.Int64  // the expected bytes of what is not yet committed
	reserved atomic.Int64  // and of what exchanges have yet to decide
	share    backlogShare
	advanced signal
	wanted   chan struct{} // asks the committer to take the open batch
	turn     chan struct{} // full during a commit, or while a pause allows none
	stop     chan struct{}
	stopped  chan struct{}

	mu      sync.Mutex
	open    *batch
	writing *batch // nil between commits
	lazy    *time.Timer
}

type batch struct {
	Batch
	holds  []Hold // backs Stored.Holds
	ticket ticket
	bytes  int64
}

func newJournal(b *Broker, p Partition, key string) *journal {
	j := &journal{
		broker: b, partition: p, key: key, open: &batch{ticket: 1},
		wanted: make(chan struct{}, 1), turn: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	j.lazy = time.AfterFunc(lazyCommit, j.hurry)
	go j.run()
	return j
}

func diskCost(size uint32, holds int) int64 {
	return int64(size) + recordOverhead + int64(holds)*holdOverhead
}

// used returns the bytes that count against the limit.
func (j *journal) used() int64 { return j.pending.Load() + j.partition.Used() }

// grow accounts for new records in the open batch. j.mu is held.
func (j *journal) grow(bytes int64) {
	if j.open.bytes == 0 {
		j.lazy.Reset(lazyCommit)
	}
	j.open.bytes += bytes
	j.pending.Add(bytes)
}

// addMessage keeps m in memory until it can be loaded from the partition. j.mu is held.
func (j *journal) addMessage(m *Message, holds []Hold) {
	b := j.open
	start := len(b.holds)
	b.holds = append(b.holds, holds...)
	b.Messages = append(b.Messages, Stored{Message: m, Holds: b.holds[start:len(b.holds):len(b.holds)]})
	j.broker.memory.Hold(m)
	j.grow(diskCost(message.SealedSize(m), len(holds)))
}

// add appends changes and state records. j.mu is held.
func (j *journal) add(changes []Change, state []State) {
	bytes := int64(len(changes)) * holdOverhead
	for _, s := range state {
		bytes += int64(len(s.Key)+len(s.Value)) + recordOverhead
	}
	if bytes > 0 {
		j.open.Changes = append(j.open.Changes, changes...)
		j.open.State = append(j.open.State, state...)
		j.grow(bytes)
	}
}

// write appends records to one batch.
func (j *journal) write(changes []Change, state ...State) ticket {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.add(changes, state)
	return j.latestLocked()
}

// latest returns the ticket that covers all that was written so far.
func (j *journal) latest() ticket {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latestLocked()
}

func (j *journal) latestLocked() ticket {
	if j.open.bytes == 0 {
		return j.open.ticket - 1
	}
	return j.open.ticket
}

func (j *journal) safe(t ticket) bool { return uint64(t) <= j.synced.Load() }

func (j *journal) hurry() {
	select {
	case j.wanted <- struct{}{}:
	default:
	}
}

// demand starts the commit of t, unless it has started already.
func (j *journal) demand(t ticket) {
	if j.safe(t) {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if t == j.open.ticket {
		j.hurry()
	}
}

// wait returns once t is synced.
func (j *journal) wait(ctx context.Context, t ticket) error {
	j.demand(t)
	for {
		advanced := j.advanced.next()
		if j.safe(t) {
			return j.broker.checkOwned()
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-j.stopped:
			if j.safe(t) {
				return j.broker.checkOwned()
			}
			return cmp.Or(j.broker.Err(), ErrStopping)
		}
	}
}

func (j *journal) sync(ctx context.Context) error { return j.wait(ctx, j.latest()) }

// congested reports whether writers must let the committer catch up. That bounds a batch.
func (j *journal) congested() bool {
	pending := j.pending.Load()
	return pending > 0 && (pending > j.broker.rules.Load().JournalBytes || policy.Exceeds(pending*16, j.limit()))
}

// run is the committer. After a failed commit, of either journal, it ends for good:
// what reached the disk is unknown, and a later batch may hold half of a move.
func (j *journal) run() {
	defer close(j.stopped)
	spare := new(batch)
	for last := false; !last; {
		select {
		case <-j.wanted:
		case <-j.stop:
			last = true
		}
		if spare = j.commit(spare); spare == nil {
			return
		}
	}
}

// commit writes the open batch. It returns one to use next, or nil after a failure.
func (j *journal) commit(spare *batch) *batch {
	j.turn <- struct{}{}
	defer func() { <-j.turn }()
	b := j.seal(spare)
	if b == nil {
		return spare
	}
	if j.broker.Err() != nil {
		return nil
	}
	j.broker.memory.Add(b.bytes) // the store makes a copy to write
	err := j.partition.Commit(&b.Batch)
	j.broker.memory.Free(b.bytes)
	if err != nil {
		j.broker.fail(fmt.Errorf("committing to the %s: %w", j.key, err))
		return nil
	}
	j.retire(b)
	return b
}

// seal replaces the open batch with next and returns it, or nil if it is empty.
func (j *journal) seal(next *batch) *batch {
	j.mu.Lock()
	defer j.mu.Unlock()
	select {
	case <-j.wanted: // it was meant for this batch, and would start a needless sync of the next
	default:
	}
	if j.open.bytes == 0 {
		return nil
	}
	next.ticket = j.open.ticket + 1
	j.writing, j.open = j.open, next
	return j.writing
}

func (j *journal) retire(b *batch) {
	j.synced.Store(uint64(b.ticket))
	j.pending.Add(-b.bytes)
	j.advanced.fire()

	j.mu.Lock()
	j.writing = nil
	j.mu.Unlock()

	var freed int64
	for _, s := range b.Messages {
		freed += message.Unhold(s.Message)
	}
	j.broker.memory.Free(freed)
	clear(b.Messages)
	clear(b.State)
	*b = batch{Batch: Batch{Messages: b.Messages[:0], Changes: b.Changes[:0], State: b.State[:0]}, holds: b.holds[:0]}
	j.broker.watchDisk(j)
}

// load reads messages back, from the partition or from a batch on its way there.
func (j *journal) load(ids []uint64, into []*Message) error {
	// Look at the batches first: a message leaves them only once the partition has it.
	var waiting map[int]*Message
	j.mu.Lock()
	for i, id := range ids {
		if m := cmp.Or(j.open.find(id), j.writing.find(id)); m != nil {
			if waiting == nil {
				waiting = make(map[int]*Message)
			}
			waiting[i] = m
		}
	}
	j.mu.Unlock()

	err := j.partition.Load(ids, into)
	for i, m := range waiting {
		into[i] = m
	}
	return err
}

// readBody is Partition.ReadBody for a message that may still be on its way there.
func (j *journal) readBody(id uint64, fromEnd int, into []byte) error {
	j.mu.Lock()
	m := cmp.Or(j.open.find(id), j.writing.find(id))
	j.mu.Unlock()
	if m == nil {
		return j.partition.ReadBody(id, fromEnd, into)
	}
	copy(into, m.Body[len(m.Body)-fromEnd:])
	return nil
}

func (b *batch) find(id uint64) *Message {
	if b == nil || len(b.Messages) == 0 || id < b.Messages[0].Message.ID {
		return nil
	}
	i, ok := slices.BinarySearchFunc(b.Messages, id, func(s Stored, id uint64) int { return cmp.Compare(s.Message.ID, id) })
	if !ok {
		return nil
	}
	return b.Messages[i].Message
}

// close commits what is left and closes the partition.
func (j *journal) close() error {
	close(j.stop)
	<-j.stopped
	j.lazy.Stop()
	return j.partition.Close()
}
