// Package sendqueue keeps all that waits for one client's writer, in order: deliveries of type D,
// messages that come straight from topics for consumers of type C, and control frames. It bounds
// what queues may offer the client, and says when a writer must start. It writes nothing itself.
package sendqueue

import (
	"cmp"
	"sync"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
	"bridge/internal/prefetch"
)

// MaxFrameBytes bounds the control frames that wait for a client who does not read,
// besides one that carries a message. They are never dropped, so past it the client must go.
const MaxFrameBytes = 8 << 20

// Shared is what all send queues of one broker have in common.
type Shared struct {
	Memory  *memory.Account
	Rules   *atomic.Pointer[policy.Rules]
	batches sync.Pool
}

// A Queue is one client's. Set Shared first. It is safe for concurrent use, and takes no other lock under its own.
//
// The methods that add to it report whether the caller must see to it that Start is called. That may
// be put off, so that one write carries many items. While it is, they report false to all others.
type Queue[D, C any] struct {
	Shared *Shared

	mu    sync.Mutex
	batch *Batch[D, C] // It is nil while nothing waits.
	begun *Batch[D, C] // The writer has left this one to wait for a sync.
	hold  *hold[D, C]  // It is set between Hold and Release.

	writing   bool // A writer is running, or waits for a sync.
	scheduled bool // Somebody will call Start.
	broken    bool // Nothing more can be written.
	closing   bool // Nothing more is offered.

	Sharers int32         // So many other clients divide the bound on offered bytes with this one.
	written wakeup.Signal // It fires when frames have been written, and when the writer ends.
	waiting Bytes

	window   int32 // It bounds unacked, unless it is zero.
	unacked  int32
	starving *starving[C] // It is nil until a consumer has been refused a reservation.
}

// Bytes count items by their kind.
type Bytes struct {
	Topics  int64 // by HeldBytes, of the messages that come straight from topics
	Frames  int64
	Offered int64 // by OfferedBytes, of the deliveries
}

// HeldBytes returns the memory that an entry keeps in use.
func HeldBytes(en *entrylist.Entry) int64 {
	if en.Message == nil {
		return 0
	}
	return int64(en.Size) + message.Overhead
}

// OfferedBytes returns what a delivery of a message with that size counts for.
func OfferedBytes(size uint32) int64 { return int64(size) + itemBytes }

// Waiting returns what is reserved or queued, and not yet written.
func (q *Queue[D, C]) Waiting() Bytes {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting
}

func (q *Queue[D, C]) openLocked() *Batch[D, C] {
	if q.batch == nil {
		if q.batch, _ = q.Shared.batches.Get().(*Batch[D, C]); q.batch == nil {
			q.batch = new(Batch[D, C])
		}
	}
	return q.batch
}

func (q *Queue[D, C]) scheduleLocked() (start bool) {
	start = !q.writing && !q.scheduled
	q.scheduled = q.scheduled || start
	return start
}

// Add queues a message, unless a gate, which may be nil, withholds it. A delivery needs a reservation.
func (q *Queue[D, C]) Add(it *Item[D, C], g *Gate[D, C]) (start bool) {
	q.mu.Lock()
	if g != nil && g.withholds(it.Entry.ID) {
		g.shut.withheld = append(g.shut.withheld, *it)
	} else {
		start = q.addLocked(it)
	}
	q.mu.Unlock()
	return start
}

func (q *Queue[D, C]) addLocked(it *Item[D, C]) (start bool) {
	if it.Delivery == nil {
		q.waiting.Topics += HeldBytes(&it.Entry)
	}
	if q.hold != nil {
		q.hold.items = append(q.hold.items, *it)
		return false
	}
	batch := q.batch
	if batch == nil {
		batch = q.openLocked()
	}
	grows := len(batch.items) == 0 || len(batch.items) == cap(batch.items)
	batch.items = append(batch.items, *it)
	if room := batch.items[len(batch.items):cap(batch.items)]; len(room) > 0 {
		prefetch.Value(&room[0]) // The writer's core had it last, and a fan-out would wait for that once for each receiver.
	}
	if it.Delivery != nil {
		batch.deliveries++
	}
	if grows || it.Delivery != nil {
		batch.count(q.Shared.Memory)
	}
	return q.scheduleLocked()
}

// AddFrame queues a copy of frame behind the commit seq. elsewhere comes back from TakeFrames.
// It fails once with fault.ErrSlow when too many wait, and takes nothing from then on.
func (q *Queue[D, C]) AddFrame(frame []byte, seq journal.Seq, elsewhere bool) (start bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.broken {
		return false, nil
	}
	if q.waiting.Frames > MaxFrameBytes+2*q.Shared.Rules.Load().Limits.MessageSize {
		q.broken = true
		return false, fault.ErrSlow
	}
	batch := q.openLocked()
	batch.addFrame(frame, seq, elsewhere)
	q.waiting.Frames += int64(len(frame))
	batch.count(q.Shared.Memory)
	return q.scheduleLocked(), nil
}

type hold[D, C any] struct {
	calls int
	items []Item[D, C]
}

// Hold lets frames go ahead of the messages that are added from now on, until each call has had its Release.
func (q *Queue[D, C]) Hold() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hold == nil {
		q.hold = new(hold[D, C])
	}
	q.hold.calls++
}

// Release reverses Hold, and reports whether it has let any message go. If so, call Start.
func (q *Queue[D, C]) Release() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.hold
	held.calls--
	if held.calls > 0 {
		return false
	}
	q.hold = nil
	if len(held.items) == 0 {
		return false
	}
	batch := q.openLocked()
	batch.items = append(batch.items, held.items...)
	batch.count(q.Shared.Memory)
	return true
}

// A Gate withholds one consumer's messages, from the first whose id is above its own. Its Queue guards it. The zero Gate is open.
type Gate[D, C any] struct{ shut *shutGate[D, C] }

type shutGate[D, C any] struct {
	id       uint64
	withheld []Item[D, C]
}

func (g *Gate[D, C]) withholds(id uint64) bool {
	return g.shut != nil && (id > g.shut.id || len(g.shut.withheld) > 0)
}

// MoveGate lets the withheld messages up to an id go, and withholds later ones. For 0 it opens the gate.
func (q *Queue[D, C]) MoveGate(g *Gate[D, C], id uint64) (start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	shut := cmp.Or(g.shut, new(shutGate[D, C]))
	for len(shut.withheld) > 0 && (id == 0 || shut.withheld[0].Entry.ID <= id) {
		start = q.addLocked(&shut.withheld[0]) || start
		shut.withheld[0] = Item[D, C]{}
		shut.withheld = shut.withheld[1:]
	}
	shut.id, g.shut = id, shut
	if id == 0 {
		g.shut = nil
	}
	return start
}
