// Package parking keeps the requests of one client that cannot take effect at once, with all that must not overtake them.
// It bounds them, waits for room, and has its Host carry them out in order. What a request is, is the Host's business.
package parking

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/loss"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/roster"
	"bridge/core/internal/sendqueue"
)

const (
	// A client that shares its reader may park this many bytes, and each request counts
	// for sharedRequestBytes besides its own, for what the adapter keeps of it.
	sharedBytes        = 256 << 10
	sharedRequestBytes = 1<<10 - message.Overhead

	// replyBytes is what a reply counts for besides its frame.
	replyBytes = 64

	// mostSettlements bounds the acks that wait. Past it, the publishes that hold them up are refused.
	mostSettlements = 1 << 16
)

// A Host is a client whose requests are of type R, and whose acks and rejects are of type S.
type Host[R, S any] interface {
	// Conn and Shared are asked for when they are needed, so that a client with nothing parked pays little.
	Conn() *roster.Conn
	Shared() *Shared

	// Commit returns how many of some requests are accepted, or why not the first. It waits at a limit by Lot.Retry.
	Commit(ctx context.Context, requests []R, deadline time.Time) (accepted int, err error)
	// Refuse hears of a request that has failed, before any later one takes effect.
	Refuse(r R, why error)
	// Finish gives a request its outcome. An error ends the connection.
	Finish(r R, outcome error) (end error)
	// SyncPublishes returns once no failover can lose the requests that are accepted.
	SyncPublishes() error
	// Settle applies a settlement, or gives its delivery back if it follows an abandoned request.
	Settle(s S, abandoned bool)
	// Answer sends a reply whose turn has come.
	Answer(frame []byte)
	Flush()
	// OwesAcks reports whether the client holds unacked deliveries.
	OwesAcks() bool
}

// Shared is what all lots of one broker have in common.
type Shared struct {
	Rules    *atomic.Pointer[policy.Rules]
	Memory   *memory.Account
	Losses   *loss.Counts
	Stopping *atomic.Bool

	// Forwards says that a request may be parked only for a round trip to other partitions. Then several share a run.
	Forwards bool
}

// A Lot is where one client parks. Set its Host first. It is safe for concurrent use, and has a goroutine while anything is parked.
type Lot[R, S any] struct {
	active     atomic.Bool
	abandoning bool // the goroutine's: nothing more that is parked may take effect
	Host       Host[R, S]

	mu   sync.Mutex
	list *list[parked[R, S]] // nil while it is empty
}

// parked has the fields that its item's kind names.
type parked[R, S any] struct {
	request    R
	sends      int
	deadline   time.Time
	settlement S
	reply      []byte
}

// Terms describe a request.
type Terms struct {
	Sends   int   // the messages that it publishes
	Bytes   int64 // what it counts for against the bounds
	Frees   int64 // the bytes on disk that its acks will free
	Answers bool  // It may send a frame.
}

// Active reports whether a new request must be parked, or it would overtake an earlier one.
func (l *Lot[R, S]) Active() bool { return l.active.Load() }

// pushLocked appends an item, and starts the goroutine if it is the first.
func (l *Lot[R, S]) pushLocked(it item[parked[R, S]]) {
	if l.list == nil {
		l.list = new(list[parked[R, S]])
		l.active.Store(true)
		l.Host.Conn().SetBlocked(!l.Host.Shared().Forwards)
		go l.work(l.list)
	}
	l.list.push(it)
}

// Park keeps a request for later. It holds the client's reader back while too much is parked, unless that is shared.
func (l *Lot[R, S]) Park(r R, t Terms) {
	value := parked[R, S]{request: r, sends: t.Sends, deadline: l.Deadline()}
	l.mu.Lock()
	l.pushLocked(item[parked[R, S]]{kind: request, value: value, bytes: t.Bytes, frees: t.Frees, answers: t.Answers})
	waiting := l.list
	l.mu.Unlock()
	if !l.Host.Conn().Info.SharesReader {
		l.awaitRoom(waiting)
	}
}

func (l *Lot[R, S]) awaitRoom(waiting *list[parked[R, S]]) {
	conn := l.Host.Conn()
	for {
		moved := waiting.moved.Next()
		if l.hasRoom(waiting) {
			return
		}
		l.refuseIfOwingAcks()
		l.Host.Flush()
		conn.Yield()
		select {
		case <-moved:
		case <-time.After(fault.Recheck):
		case <-conn.Context.Done():
			return
		}
	}
}

func (l *Lot[R, S]) hasRoom(waiting *list[parked[R, S]]) bool {
	s := l.Host.Shared()
	rules := s.Rules.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	return waiting.len() <= 1 || waiting.bytes <= rules.ParkingBytes && s.Memory.Fits(0, rules.Limits.Memory)
}

// Admits reports whether a request of that size may be parked. Only a client that shares its reader is ever told no.
func (l *Lot[R, S]) Admits(bytes int64) bool {
	if !l.Host.Conn().Info.SharesReader || l.hasSharedRoom(bytes) {
		return true
	}
	l.Wait()
	return l.hasSharedRoom(bytes)
}

func (l *Lot[R, S]) hasSharedRoom(bytes int64) bool {
	s := l.Host.Shared()
	limit, most := s.Rules.Load().Limits.Memory, int64(sharedBytes)
	if limit > 0 {
		most = min(most, limit/16)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.list == nil || l.list.len() == l.list.settlements {
		return true
	}
	used := l.list.bytes + int64(l.list.len()-l.list.settlements)*sharedRequestBytes
	cost := bytes + sharedRequestBytes
	return used+cost <= most && s.Memory.Fits(cost, limit)
}

// ParkReply puts a copy of frame behind the answers that are parked, and reports whether there are any.
func (l *Lot[R, S]) ParkReply(frame []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.list == nil || l.list.answers == 0 {
		return false
	}
	l.list.push(item[parked[R, S]]{kind: reply, value: parked[R, S]{reply: slices.Clone(frame)}, bytes: int64(len(frame)) + replyBytes, answers: true})
	if l.list.bytesBehindFirst() > l.Host.Shared().Rules.Load().ParkingBytes+sendqueue.MaxFrameBytes {
		l.refuseLocked()
	}
	return true
}

// ParkSettlement puts a settlement, which frees some bytes on disk, behind what is parked. If nothing is, it parks that only if
// atRisk says that a failover could lose an earlier publish. One that follows an abandoned request must not take effect either.
func (l *Lot[R, S]) ParkSettlement(s S, frees int64, atRisk func() bool) (kept, abandoned bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.list == nil && (l.Active() || !atRisk()) {
		return false, l.Active()
	}
	l.pushLocked(item[parked[R, S]]{kind: settlement, value: parked[R, S]{settlement: s}, frees: frees})
	if l.list.settlements > mostSettlements {
		l.refuseLocked()
	}
	return true, false
}

// HasSettlements reports whether any are parked.
func (l *Lot[R, S]) HasSettlements() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.list != nil && l.list.settlements > 0
}

// Spend reports whether the parked acks will free any room on disk that is not spoken for, and takes some bytes of that.
func (l *Lot[R, S]) Spend(bytes int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.list != nil && l.list.spend(bytes)
}

// refuseIfOwingAcks ends a wait that may need the very acks which the waiting reader cannot get to.
func (l *Lot[R, S]) refuseIfOwingAcks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.list != nil && l.Host.OwesAcks() {
		l.refuseLocked()
	}
}

// refuseLocked refuses all that a limit holds back.
func (l *Lot[R, S]) refuseLocked() {
	if l.Host.Conn().Block.Active() {
		l.list.refuse()
	}
}
