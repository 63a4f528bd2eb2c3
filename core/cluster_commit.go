package core

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/twophase"
	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// A twoPhaseCommit does the work that a twophase.Coordinator asks for, which that package explains.
type twoPhaseCommit struct {
	coordinator *twophase.Coordinator
	cluster     *cluster
	client      *Client
	id          uint64
	mode        admissionMode
	later       *deferredWork

	plan     plan
	splits   []*split
	detour   detour
	reserved reservations // in this partition
	conns    []*peerConn  // to the participants that have been asked to reserve
}

// commitAcross returns how many of txs it has committed, or why not even the first.
// They are synced with later.seq and the client's pending syncs, or in their outbox records.
// If it is patient, it waits for room in another partition, and for its outbox records to be applied.
// An error that is no refusal leaves open what became of them.
func (c *Client) commitAcross(txs []*Tx, mode admissionMode, patient bool, later *deferredWork) (int, error) {
	b := c.broker
	if err := b.Err(); err != nil {
		return 0, err
	}
	x := &twoPhaseCommit{cluster: b.cluster, client: c, id: b.ids.Next(), mode: mode, later: later}
	arrived := func() {}
	if slices.ContainsFunc(txs, (*Tx).retains) {
		arrived = b.cluster.beginRetaining()
	}
	arrived, err := x.splitInGate(txs, arrived)
	if err == nil {
		err = x.keepOrder()
	}
	if err != nil {
		arrived()
		return 0, err
	}

	x.coordinator.Prepare(x.reserveHere)
	var applied <-chan struct{}
	if x.coordinator.ByOutbox() {
		applied = x.decideByOutbox(arrived)
	} else {
		defer arrived()
		x.coordinator.Decide(x.commitHere)
	}
	if err := x.conclude(patient); err != nil {
		return 0, err
	}

	n, err := x.coordinator.Outcome()
	if err != nil {
		return 0, x.refusal(err, patient)
	}
	x.sendDiverted(n)
	for _, s := range x.splits[:n] {
		s.nameMessages()
	}
	if journals := x.coordinator.Journals(); journals != 0 && mode != forced {
		c.cluster.unsynced.Store(uint32(journals))
	}
	if applied != nil && patient {
		if err := x.awaitApplied(applied); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// split begins the run with as many of txs as it takes.
func (x *twoPhaseCommit) split(txs []*Tx) {
	x.coordinator, x.splits = twophase.NewCoordinator(x.cluster.partition, x.connect), nil
	x.detour = x.cluster.newDetour()
	for index, tx := range txs {
		s, err := x.plan.split(x.cluster.broker, tx, x.later)
		if err != nil {
			x.coordinator.StopAt(index, err)
			return
		}
		if !x.detour.add(tx, s) {
			return
		}
		outline := twophase.Transaction{Partitions: s.keep, Atomic: s.whole, Lasting: tx.lasts()}
		if x.mode.needsReceiver() && s.first != nil {
			outline.NoReceiver = fault.NoReceiver(s.first.To)
		}
		if !x.coordinator.Add(outline) {
			return
		}
		x.splits = append(x.splits, s)
	}
}

func (x *twoPhaseCommit) connect(partition int) (twophase.Participant, error) {
	changed := x.cluster.changed.Next()
	conn := x.cluster.current(partition)
	if conn == nil {
		return nil, fault.Blocked(unreachableError(partition), changed)
	}
	return remoteParticipant{x, conn}, nil
}

func (x *twoPhaseCommit) reserveHere(index int) (received bool, err error) {
	b := x.cluster.broker
	part := x.splits[index].parts[b.partition]
	if part == nil {
		return false, nil
	}
	r, err := b.reserve(&x.plan, index, part, x.mode, x.later)
	if err != nil {
		return false, err
	}
	x.reserved = append(x.reserved, r)
	return r.received, nil
}

func (x *twoPhaseCommit) commitHere(index int) error {
	b := x.cluster.broker
	if part := x.splits[index].parts[b.partition]; part != nil {
		return x.plan.commit(b, part, forced, x.later)
	}
	return nil
}

// decideByOutbox commits this partition's parts, with the others as outbox records.
// Once those are applied, it calls arrived and closes the channel.
func (x *twoPhaseCommit) decideByOutbox(arrived func()) <-chan struct{} {
	applied := make(chan struct{})
	receipts := &receiptGroup{pending: 1, then: func(bool, *deferredWork) {
		arrived()
		close(applied)
	}}
	lock := &x.cluster.outboxLock
	lock.mu.Lock()
	defer lock.mu.Unlock()
	if lock.pause != nil {
		x.coordinator.StopAt(0, fault.Blocked(errPaused, lock.pause.over))
	}
	x.coordinator.Decide(func(index int) error {
		return x.cluster.writePartsLocked(&x.plan, x.splits[index], outboxRecord{decisionRecord, x.id, index}, receipts, x.later)
	})
	receipts.count(true, x.later)
	return applied
}

func (x *twoPhaseCommit) conclude(patient bool) error {
	b := x.cluster.broker
	await := x.coordinator.Conclude(patient)
	// Room here is not held through a wait for room elsewhere. But deliveries stay reserved
	// to the end, or one could be offered here again before it is free where it came from.
	if patient && x.coordinator.BlockedByParticipant() && !x.reserved.holdDeliveries() {
		x.reserved.release(b)
		x.reserved = nil
	}
	b.finishAndPace(x.client.conn.Context, x.later)
	err := await()
	x.reserved.release(b)
	return err
}

// refusal returns what the caller should make of the obstacle to the first transaction.
func (x *twoPhaseCommit) refusal(obstacle error, patient bool) error {
	if !patient || !x.coordinator.BlockedByParticipant() {
		return obstacle
	}
	// The wait for room is over already. Two runs that each hold what the other needs must not try again in step.
	time.Sleep(rand.N(time.Millisecond)) //nolint:gosec // it guards no secret
	return fault.Blocked(fault.RefusalOf(obstacle), wakeup.Fired)
}

// awaitApplied outlasts the client unless a partition is lost, or its next connection could overtake the outbox records.
func (x *twoPhaseCommit) awaitApplied(applied <-chan struct{}) error {
	c, b := x.client, x.cluster.broker
	for {
		select {
		case <-applied:
			return nil
		case <-time.After(fault.Recheck):
		}
		ended := slices.IndexFunc(x.conns, func(conn *peerConn) bool { return conn.Ended() })
		lost := ended >= 0
		if lost {
			c.parking.NoteBlocked(x.conns[ended].lost())
		}
		if c.conn.Context.Err() != nil && (lost || b.stopping.Load() || b.Err() != nil) {
			// The cause is not wrapped, since it could pass for a refusal.
			return fmt.Errorf("a partition is %w, and will apply the transaction when it is back (%s)", ErrUnavailable, context.Cause(c.conn.Context).Error())
		}
	}
}

// A remoteParticipant is a twophase.Participant at the other end of a connection, where onPrepare and onConclude answer it.
type remoteParticipant struct {
	commit *twoPhaseCommit
	conn   *peerConn
}

func (p remoteParticipant) Prepare(byOutbox bool) func() (twophase.Vote, error) {
	x := p.commit
	x.conns = append(x.conns, p.conn)
	call := p.conn.Call(framePrepare, func(w *binenc.Writer) {
		w.Uint(x.id)
		w.Flags(byOutbox)
		w.Byte(byte(x.mode))
		for index, s := range x.splits {
			if part := s.parts[p.conn.peer.number]; part != nil {
				w.Count(index)
				writeTx(w, part)
			}
		}
	})
	return func() (twophase.Vote, error) {
		if p.givesUp(call) {
			return twophase.Vote{}, fault.Blocked(p.conn.lost(), wakeup.Fired) // The next try goes round it.
		}
		r, err := call.Await()
		if err != nil {
			return twophase.Vote{}, fault.Blocked(fault.RefusalOf(err), nil) // Nothing is decided, so it can wait for the next owner.
		}
		return readVote(r), nil
	}
}

func (p remoteParticipant) Conclude(c twophase.Conclusion) func() error {
	call := p.conn.Call(frameConclude, func(w *binenc.Writer) {
		w.Uint(p.commit.id)
		w.Count(c.Accepted)
		w.Flags(c.AwaitRoom)
	})
	return func() error {
		if p.givesUp(call) {
			return nil
		}
		r, err := call.Await()
		if err != nil {
			return err
		}
		if seq := journal.Seq(r.Uint()); seq != 0 {
			p.commit.client.notePendingSync(p.conn.newPendingSync(seq))
		}
		return nil
	}
}

func (p remoteParticipant) Lost() error {
	if p.conn.Ended() {
		return fault.Blocked(p.conn.lost(), nil)
	}
	return nil
}

// delegate has a transaction committed by the partition that it takes a message out of.
func (b *Broker) delegate(ctx context.Context, tx *Tx) error {
	if len(tx.settlements)+len(tx.edits) > 0 {
		return errRemovesElsewhere
	}
	var w binenc.Writer
	writeTx(&w, tx)
	_, err := commitMove.ask(ctx, b.cluster, b.home(tx.removals[0].from), w.B)
	return err
}

func (cl *cluster) commitHere(from caller, encoded []byte) (nothing, error) {
	b := cl.broker
	r := binenc.NewReader(encoded)
	tx, _ := readTx(r, message.Read)
	tx.cluster.placed, tx.mode = false, moving
	for i := range tx.sends {
		tx.sends[i].part = nil // Their routes are yet to be followed.
	}
	if r.Err() != nil {
		return nothing{}, r.Err()
	}
	return nothing{}, b.Commit(from, tx)
}
