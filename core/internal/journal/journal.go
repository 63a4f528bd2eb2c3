// Package journal is the write path to a store: it gathers records into batches, commits one
// at a time, and tells who waits when theirs is synced. It also says what a store must do.
package journal

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/wakeup"
)

const (
	// LazyCommit is how long records that nobody waits for may stay unwritten.
	LazyCommit = 50 * time.Millisecond

	// LongestSpacing bounds the time that DemandSpaced leaves between two syncs.
	LongestSpacing = 5 * time.Millisecond

	// RecordOverhead is what the store is expected to need for a record besides its bytes.
	RecordOverhead = 48
	holdOverhead   = 16
)

// A Seq names a commit. Commits are synced in the order of their numbers.
type Seq uint64

// Options are what a Journal is made of.
type Options struct {
	Name      string // for errors
	Partition Partition
	Memory    *message.Memory // counts the messages that are on their way to the partition
	Failure   *Failure

	// Owned says why a commit that is synced may not be confirmed after all, or returns nil.
	Owned func() error
	// Committed runs on the committer after each commit.
	Committed func()
}

// A Journal is the one write path to a partition. Records gather in the open
// batch while the committer syncs the one before.
type Journal struct {
	options Options

	synced   atomic.Uint64 // the last Seq that is safe
	commits  atomic.Int64
	syncs    atomic.Int64
	ended    atomic.Bool  // the committer has
	pending  atomic.Int64 // the expected bytes of what is not yet committed
	advanced wakeup.Signal

	wanted  chan struct{} // asks the committer to take the open batch
	turn    chan struct{} // full during a commit, and while the journal is frozen
	stop    chan struct{}
	stopped chan struct{}

	mu      sync.Mutex
	open    *batch
	writing *batch // nil between commits
	lazy    *time.Timer

	syncing  Seq           // the last commit that is synced, or will be with no further demand
	lastSync time.Time     // when the last commit began that somebody waited for
	spacing  time.Duration // from that to the next, for which spaced is set; else zero
	spaced   *time.Timer

	waiters waiters
}

type batch struct {
	Batch
	holds []Hold // backs Stored.Holds
	seq   Seq
	bytes int64
}

// New starts a journal's committer, which runs until Close.
func New(o Options) *Journal {
	j := &Journal{
		options: o, open: &batch{seq: 1},
		wanted: make(chan struct{}, 1), turn: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	j.lazy = time.AfterFunc(LazyCommit, j.hurry)
	j.spaced = time.AfterFunc(LazyCommit, j.endSpacing)
	j.spaced.Stop()
	go j.run()
	return j
}

// Lock keeps the open batch open, so that all that is added until Unlock is one commit.
func (j *Journal) Lock() { j.mu.Lock() }

// Unlock reverses Lock.
func (j *Journal) Unlock() { j.mu.Unlock() }

// Commits returns the number of commits so far.
func (j *Journal) Commits() int64 { return j.commits.Load() }

// Syncs returns the number of commits that came with a sync.
func (j *Journal) Syncs() int64 { return j.syncs.Load() }

// Advanced returns a channel that the next commit closes.
func (j *Journal) Advanced() <-chan struct{} { return j.advanced.Next() }

// Pending returns the expected bytes of what is not yet committed.
func (j *Journal) Pending() int64 { return j.pending.Load() }

// Freeze waits for the commit under way, and allows no other until thaw is closed.
// It reports false if either that or ctx ends the wait.
func (j *Journal) Freeze(ctx context.Context, thaw <-chan struct{}) bool {
	select {
	case j.turn <- struct{}{}:
		go func() {
			<-thaw
			<-j.turn
		}()
		return true
	case <-thaw:
	case <-ctx.Done():
	}
	return false
}

// DiskCost returns the bytes that the store is expected to need for a message with so many holds.
func DiskCost(size uint32, holds int) int64 {
	return int64(size) + RecordOverhead + int64(holds)*holdOverhead
}

// Used returns the bytes that count against the limit.
func (j *Journal) Used() int64 { return j.pending.Load() + j.options.Partition.Used() }

// growLocked accounts for new records in the open batch.
func (j *Journal) growLocked(bytes int64) {
	if j.open.bytes == 0 {
		j.lazy.Reset(LazyCommit)
	}
	j.open.bytes += bytes
	j.pending.Add(bytes)
}

// AddMessageLocked keeps m in memory until it can be loaded from the partition.
func (j *Journal) AddMessageLocked(m *message.Message, holds []Hold) {
	b := j.open
	start := len(b.holds)
	b.holds = append(b.holds, holds...)
	b.Messages = append(b.Messages, Stored{Message: m, Holds: b.holds[start:len(b.holds):len(b.holds)]})
	j.options.Memory.Hold(m)
	j.growLocked(DiskCost(message.SealedSize(m), len(holds)))
}

// AddLocked appends changes and state records.
func (j *Journal) AddLocked(changes []Change, state []State) {
	bytes := int64(len(changes)) * holdOverhead
	for _, s := range state {
		bytes += int64(len(s.Key)+len(s.Value)) + RecordOverhead
	}
	if bytes > 0 {
		j.open.Changes = append(j.open.Changes, changes...)
		j.open.State = append(j.open.State, state...)
		j.growLocked(bytes)
	}
}

// Write appends records to one batch.
func (j *Journal) Write(changes []Change, state ...State) Seq {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.AddLocked(changes, state)
	return j.LatestLocked()
}

// Latest returns the commit that covers all that was written so far.
func (j *Journal) Latest() Seq {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.LatestLocked()
}

// LatestLocked is Latest under Lock.
func (j *Journal) LatestLocked() Seq {
	if j.open.bytes == 0 {
		return j.open.seq - 1
	}
	return j.open.seq
}

// IsSynced reports whether a commit is safe.
func (j *Journal) IsSynced(seq Seq) bool { return uint64(seq) <= j.synced.Load() }

func (j *Journal) hurry() {
	select {
	case j.wanted <- struct{}{}:
	default:
	}
}

// Demand starts a sync that covers seq, unless one has started already.
func (j *Journal) Demand(seq Seq) { j.DemandSpaced(seq, 0) }

// DemandSpaced is Demand for a caller who does not mind if that sync begins only some time after the last one.
// A sync costs as much as dozens of messages, so thousands of devices must not each get their own.
func (j *Journal) DemandSpaced(seq Seq, spacing time.Duration) {
	if j.IsSynced(seq) {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	spacing = min(spacing, LongestSpacing)
	if seq <= j.syncing || j.spacing != 0 && j.spacing <= spacing {
		return
	}
	// A timer may be a millisecond late.
	if wait := spacing - time.Since(j.lastSync); wait >= time.Millisecond {
		j.spacing = spacing
		j.spaced.Reset(wait)
		return
	}
	j.startSyncLocked()
}

func (j *Journal) endSpacing() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.spacing != 0 {
		j.startSyncLocked()
	}
}

func (j *Journal) startSyncLocked() {
	if j.spacing != 0 {
		j.spacing = 0
		j.spaced.Stop()
	}
	j.syncing = j.open.seq
	j.hurry()
}

// Wait returns once seq is synced.
func (j *Journal) Wait(ctx context.Context, seq Seq) error {
	j.Demand(seq)
	for {
		advanced := j.advanced.Next()
		if j.IsSynced(seq) {
			return j.options.Owned()
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-j.stopped:
			if j.IsSynced(seq) {
				return j.options.Owned()
			}
			return cmp.Or(j.options.Failure.Err(), fault.ErrStopping)
		}
	}
}

// Sync returns once all that was written so far is synced.
func (j *Journal) Sync(ctx context.Context) error { return j.Wait(ctx, j.Latest()) }

// run is the committer. After a failed commit, of any journal that shares its Failure, it ends for good:
// what reached the disk is unknown, and a later batch may hold half of a move.
func (j *Journal) run() {
	defer j.end()
	spare := new(batch)
	for last := false; !last; {
		select {
		case <-j.wanted:
		case <-j.stop:
			last = true
			j.Demand(j.Latest())
		}
		if j.waiters.shared {
			runtime.Gosched() // Those who are about to join the batch go first.
		}
		spare = j.commit(spare)
		if spare == nil {
			return
		}
	}
}

// commit writes the open batch. It returns one to use next, or nil after a failure.
func (j *Journal) commit(spare *batch) *batch {
	j.turn <- struct{}{}
	defer func() { <-j.turn }()
	b, demanded := j.seal(spare)
	if b == nil {
		return spare
	}
	if j.options.Failure.Err() != nil {
		return nil
	}
	j.options.Memory.Add(b.bytes) // the store makes a copy to write
	synced, err := j.write(&b.Batch, demanded)
	j.options.Memory.Free(b.bytes)
	if err != nil {
		j.options.Failure.set(fmt.Errorf("committing to the %s: %w", j.options.Name, err))
		return nil
	}
	j.retire(b, synced)
	return b
}

func (j *Journal) write(b *Batch, demanded bool) (synced bool, err error) {
	if p, ok := j.options.Partition.(LazyPartition); ok && !demanded {
		return p.CommitLazily(b)
	}
	return true, j.options.Partition.Commit(b)
}

// seal replaces the open batch with next and returns it, or nil if there is nothing to write or to sync.
func (j *Journal) seal(next *batch) (b *batch, demanded bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	select {
	case <-j.wanted: // it was meant for this batch, and would start a needless sync of the next
	default:
	}
	demanded = j.syncing == j.open.seq
	if j.open.bytes == 0 && (!demanded || j.IsSynced(j.open.seq-1)) {
		j.syncing = min(j.syncing, j.open.seq-1)
		return nil, false
	}
	if demanded {
		j.lastSync = time.Now()
	}
	next.seq = j.open.seq + 1
	j.writing, j.open = j.open, next
	return j.writing, demanded
}

func (j *Journal) retire(b *batch, synced bool) {
	if synced {
		j.syncs.Add(1)
		j.synced.Store(uint64(b.seq))
	}
	j.commits.Add(1)
	j.pending.Add(-b.bytes)
	j.advanced.Fire()
	j.notifyWaiters()

	j.mu.Lock()
	j.writing = nil
	j.mu.Unlock()

	var freed int64
	for _, s := range b.Messages {
		freed += message.Unhold(s.Message)
	}
	j.options.Memory.Free(freed)
	clear(b.Messages)
	clear(b.State)
	*b = batch{Batch: Batch{Messages: b.Messages[:0], Changes: b.Changes[:0], State: b.State[:0]}, holds: b.holds[:0]}
	j.options.Committed()
}

// Load reads messages back, from the partition or from a batch on its way there.
func (j *Journal) Load(ids []uint64, into []*message.Message) error {
	// Look at the batches first: a message leaves them only once the partition has it.
	var waiting map[int]*message.Message
	j.mu.Lock()
	for i, id := range ids {
		if m := cmp.Or(j.open.find(id), j.writing.find(id)); m != nil {
			if waiting == nil {
				waiting = make(map[int]*message.Message)
			}
			waiting[i] = m
		}
	}
	j.mu.Unlock()

	err := j.options.Partition.Load(ids, into)
	for i, m := range waiting {
		into[i] = m
	}
	return err
}

// ReadBody is Partition.ReadBody for a message that may still be on its way there.
func (j *Journal) ReadBody(id uint64, fromEnd int, into []byte) error {
	j.mu.Lock()
	m := cmp.Or(j.open.find(id), j.writing.find(id))
	j.mu.Unlock()
	if m == nil {
		return j.options.Partition.ReadBody(id, fromEnd, into)
	}
	copy(into, m.Body[len(m.Body)-fromEnd:])
	return nil
}

func (b *batch) find(id uint64) *message.Message {
	if b == nil || len(b.Messages) == 0 || id < b.Messages[0].Message.ID {
		return nil
	}
	i, ok := slices.BinarySearchFunc(b.Messages, id, func(s Stored, id uint64) int { return cmp.Compare(s.Message.ID, id) })
	if !ok {
		return nil
	}
	return b.Messages[i].Message
}

// Close commits what is left and closes the partition.
func (j *Journal) Close() error {
	close(j.stop)
	<-j.stopped
	j.lazy.Stop()
	j.spaced.Stop()
	return j.options.Partition.Close()
}
