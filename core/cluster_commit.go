package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/rpc"
	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// A twoPhaseCommit commits a run of one client's transactions in all the partitions that they touch.
//
// First each partition reserves for them, in order, until one does not fit. So a
// refusal reaches nobody, and capacities hold exactly. Then those that fitted everywhere are committed.
// Mostly each partition is simply told to. But parts that must take effect together are
// written here as outbox records, in one commit with this partition's own part, and delivered from there.
type twoPhaseCommit struct {
	cluster       *cluster
	client        *Client
	id            uint64
	mode          admissionMode
	waitsForApply bool // it waits until its outbox records have been applied

	plan     plan
	later    *deferredWork
	splits   []*split
	byOutbox bool
	journals partitionSet // where its lasting transactions are first written
	local    prepared
	conns    []*peerConn // to the partitions that have been asked to reserve
	over     func()      // is called once the transactions have arrived everywhere, or never will

	accepted int       // how many transactions have fitted so far
	obstacle error     // why the next one has not
	blocker  *peerConn // whose obstacle that is; nil for this partition's
}

// commitAcross returns how many of txs it has committed, or why not even the first.
// They are synced with later.seq and the client's pending syncs, or in their outbox records.
// An error that is no refusal leaves open what became of them.
func (c *Client) commitAcross(txs []*Tx, mode admissionMode, patient bool, later *deferredWork) (int, error) {
	ctx, b, cl := c.ctx, c.broker, c.broker.cluster
	if err := b.Err(); err != nil {
		return 0, err
	}
	x := &twoPhaseCommit{cluster: cl, client: c, id: b.nextID(), mode: mode, waitsForApply: patient, later: later, local: prepared{broker: b}, over: func() {}}
	if slices.ContainsFunc(txs, (*Tx).retains) {
		x.over = cl.beginRetaining()
	}
	x.split(txs)
	if err := x.keepOrder(); err != nil {
		x.over()
		return 0, err
	}
	x.prepare()
	var applied <-chan struct{}
	if x.byOutbox {
		applied = x.commitToOutboxes()
	} else {
		defer x.over()
		x.commit()
	}
	if err := x.conclude(ctx); err != nil {
		return 0, err
	}
	if x.accepted == 0 {
		return 0, x.refusal()
	}
	if x.journals != 0 && mode != forced {
		c.cluster.unsynced.Store(uint32(x.journals))
	}
	if applied != nil && patient {
		if err := x.await(applied); err != nil {
			return 0, err
		}
	}
	return x.accepted, nil
}

// await outlasts the client unless a partition is lost, or its next connection could overtake the outbox records.
func (x *twoPhaseCommit) await(applied <-chan struct{}) error {
	c, b := x.client, x.cluster.broker
	for {
		select {
		case <-applied:
			return nil
		case <-time.After(recheck):
		}
		lost := slices.ContainsFunc(x.conns, func(conn *peerConn) bool { return conn.Ended() })
		if lost {
			c.noteParkedBlocked()
		}
		if c.ctx.Err() != nil && (lost || b.stopping.Load() || b.Err() != nil) {
			// The cause is not wrapped, since it could pass for a refusal.
			return fmt.Errorf("a partition is %w, and will apply the transaction when it is back (%s)", ErrUnavailable, context.Cause(c.ctx).Error())
		}
	}
}

// stopAt notes that the transaction with that index does not fit.
func (x *twoPhaseCommit) stopAt(index int, why error, where *peerConn) {
	_, waits := errors.AsType[blocked](x.obstacle)
	// Of two obstacles to the same one, a refusal goes before a wait.
	if why != nil && (index < x.accepted || index == x.accepted && (x.obstacle == nil || waits)) {
		x.accepted, x.obstacle, x.blocker = index, why, where
	}
}

func (x *twoPhaseCommit) split(txs []*Tx) {
	x.accepted = len(txs)
	changed := x.cluster.changed.Next()
	allLast := true
	for i, tx := range txs {
		s, err := x.plan.split(x.cluster.broker, tx, x.later)
		if err != nil {
			x.stopAt(i, err, nil)
			return
		}
		// If a run's transactions go to different partitions, only the outboxes keep a later one from outliving an earlier.
		lasts := tx.lasts()
		allLast = allLast && lasts
		if !x.byOutbox && (s.needsOutbox() || lasts && x.journals != 0 && x.journals != s.keep) {
			if i > 0 && !allLast { // the outboxes would write them to disk
				x.accepted = i
				return
			}
			x.byOutbox = true
		}
		if lasts {
			x.journals = s.keep
		}
		for partition := range (s.keep & x.cluster.others()).all {
			if x.connTo(partition) == nil {
				x.stopAt(i, blocked{unreachableError(partition), changed}, nil)
				return
			}
		}
		x.splits = append(x.splits, s)
	}
}

func (x *twoPhaseCommit) connTo(partition int) *peerConn {
	if i := slices.IndexFunc(x.conns, func(conn *peerConn) bool { return conn.peer.number == partition }); i >= 0 {
		return x.conns[i]
	}
	conn := x.cluster.current(partition)
	if conn != nil {
		x.conns = append(x.conns, conn)
	}
	return conn
}

// firstForLocked returns the index of the first transaction with a part for t.
func (x *twoPhaseCommit) firstFor(conn *peerConn) int {
	return slices.IndexFunc(x.splits, func(s *split) bool { return s.parts[conn.peer.number] != nil })
}

func (x *twoPhaseCommit) prepare() {
	x.conns = slices.DeleteFunc(x.conns, func(conn *peerConn) bool { return x.firstFor(conn) < 0 })
	calls := make([]rpc.Call, len(x.conns))
	for i, conn := range x.conns {
		var parts binenc.Writer // filled beforehand, so that the connection is not locked meanwhile
		parts.Uint(x.id)
		parts.Flags(x.byOutbox)
		parts.Byte(byte(x.mode))
		for index, s := range x.splits {
			if part := s.parts[conn.peer.number]; part != nil {
				parts.Count(index)
				writeTx(&parts, part)
			}
		}
		calls[i] = conn.Call(framePrepare, func(w *binenc.Writer) { w.B = append(w.B, parts.B...) })
	}
	for index, s := range x.splits {
		if part := s.parts[x.cluster.broker.partition]; part != nil && index < x.accepted {
			x.stopAt(index, x.local.add(&x.plan, index, part, x.mode, x.later), nil)
		}
	}
	received := x.local.received()
	for i, conn := range x.conns {
		r, err := calls[i].Await()
		if err != nil {
			x.stopAt(x.firstFor(conn), blocked{refusal: refusalOf(err)}, nil) // nothing is decided, so it can wait for the next owner
			continue
		}
		x.stopAt(int(r.Uint()), readError(r), conn)
		for r.More() {
			received = append(received, int(r.Uint()))
		}
	}
	for index := 0; index < x.accepted && x.mode.needsReceiver(); index++ {
		if m := x.splits[index].first; m != nil && !slices.Contains(received, index) {
			x.stopAt(index, noReceiver(m), nil)
		}
	}
}

// commit commits this partition's parts.
func (x *twoPhaseCommit) commit() {
	for _, r := range x.local.reservations {
		if r.index < x.accepted {
			x.stopAt(r.index, x.plan.commit(x.cluster.broker, r.tx, forced, x.later), nil)
		}
	}
}

// commitToOutboxes commits this partition's parts, with the others as outbox records. It returns a channel that is closed when those are applied.
func (x *twoPhaseCommit) commitToOutboxes() <-chan struct{} {
	done := make(chan struct{})
	v := &receiptGroup{pending: 1, then: func(bool, *deferredWork) { x.over(); close(done) }}
	p := &x.cluster.outboxLock
	p.mu.Lock()
	defer p.mu.Unlock()
	defer v.count(true, x.later)
	if p.pause != nil {
		x.stopAt(0, blocked{errPaused, p.pause.over}, nil)
	}
	for _, conn := range x.conns {
		// Its successor may have said already that nothing more was decided.
		if conn.Ended() {
			x.stopAt(x.firstFor(conn), blocked{refusal: conn.lost()}, nil)
		}
	}
	for index, s := range x.splits {
		if index < x.accepted {
			x.stopAt(index, x.cluster.writePartsLocked(&x.plan, s, outboxRecord{decisionRecord, x.id, index}, v, x.later), nil)
		}
	}
	return done
}

func (x *twoPhaseCommit) conclude(ctx context.Context) (failure error) {
	b := x.cluster.broker
	// Last, or a delivery that comes back here could do so before it is free where it came from.
	defer x.local.release()
	waits := x.accepted == 0 && x.waitsForApply && errors.Is(x.obstacle, ErrBlocked)
	calls := make([]rpc.Call, len(x.conns))
	for i, conn := range x.conns {
		c := conclusion{commitID: x.id, accepted: x.accepted, awaitRoom: waits && conn == x.blocker}
		calls[i] = conn.Call(frameConclude, c.write)
	}
	if waits && x.blocker != nil {
		x.releaseRoom()
	}
	b.finishAndPace(ctx, x.later)
	for i, conn := range x.conns {
		switch r, err := calls[i].Await(); {
		case x.byOutbox || x.firstFor(conn) >= x.accepted:
		case err != nil:
			failure = cmp.Or(failure, err)
		default:
			if owed := journal.Seq(r.Uint()); owed != 0 {
				x.client.notePendingSync(conn.newPendingSync(owed))
			}
		}
	}
	for _, s := range x.splits[:x.accepted] {
		s.nameMessages()
	}
	return failure
}

// releaseRoom gives back this partition's room before a wait for another's.
func (x *twoPhaseCommit) releaseRoom() {
	if !slices.ContainsFunc(x.local.reservations, func(r *reservation) bool { return len(r.tx.settlements) > 0 }) {
		x.local.cut(0).release()
	}
}

// nameMessages gives an id to those that went only to other partitions, where each has its own.
func (s *split) nameMessages() {
	for _, part := range s.parts {
		for i := 0; part != nil && i < len(part.sends); i++ {
			if m := part.sends[i].message; m.ID == 0 {
				m.ID = s.broker.nextID()
			}
		}
	}
}

// refusal returns why the first transaction did not fit.
func (x *twoPhaseCommit) refusal() error {
	if wait, ok := errors.AsType[blocked](x.obstacle); ok && x.blocker != nil && x.waitsForApply {
		// The wait is over already. Two two-phase commits that each hold what the other needs must not try again in step.
		time.Sleep(rand.N(time.Millisecond)) //nolint:gosec // it guards no secret
		wait.room = wakeup.Fired
		return wait
	}
	return x.obstacle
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
	if r.Err() != nil {
		return nothing{}, r.Err()
	}
	return nothing{}, b.Commit(from, tx)
}
