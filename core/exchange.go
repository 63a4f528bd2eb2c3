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
	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// An exchange commits a run of one client's transactions in all the partitions that they touch.
//
// First each partition reserves for them, in order, until one does not fit. So a
// refusal reaches nobody, and capacities hold exactly. Then those that fitted everywhere are committed.
// Mostly each partition is simply told to. But parts that must take effect together are
// written here as parcels, in one commit with this partition's own part, and delivered from there.
type exchange struct {
	mesh    *mesh
	client  *Client
	id      uint64
	urgency urgency
	patient bool // it waits until its parcels have been applied

	plan      plan
	errands   *errands
	splits    []*split
	byParcels bool
	journals  partitionSet // where its lasting transactions are first written
	local     prepared
	trunks    []*trunk // to the partitions that have been asked to reserve
	over      func()   // is called once the transactions have arrived everywhere, or never will

	accepted int    // how many transactions have fitted so far
	obstacle error  // why the next one has not
	blocker  *trunk // whose obstacle that is; nil for this partition's
}

// exchange returns how many of txs it has committed, or why not even the first.
// They are synced with e.ticket and the client's debts, or in their parcels.
// An error that is no refusal leaves open what became of them.
func (c *Client) exchange(txs []*Tx, u urgency, patient bool, e *errands) (int, error) {
	ctx, b, m := c.ctx, c.broker, c.broker.mesh
	if err := b.Err(); err != nil {
		return 0, err
	}
	x := &exchange{mesh: m, client: c, id: b.nextID(), urgency: u, patient: patient, errands: e, local: prepared{broker: b}, over: func() {}}
	if slices.ContainsFunc(txs, (*Tx).retains) {
		x.over = m.beginRetaining()
	}
	x.split(txs)
	if err := x.keepOrder(); err != nil {
		x.over()
		return 0, err
	}
	x.prepare()
	var applied <-chan struct{}
	if x.byParcels {
		applied = x.post()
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
	if x.journals != 0 && u != forced {
		c.unsynced.Store(uint32(x.journals))
	}
	if applied != nil && patient {
		if err := x.await(applied); err != nil {
			return 0, err
		}
	}
	return x.accepted, nil
}

// await outlasts the client unless a partition is lost, or its next connection could overtake the parcels.
func (x *exchange) await(applied <-chan struct{}) error {
	c, b := x.client, x.mesh.broker
	for {
		select {
		case <-applied:
			return nil
		case <-time.After(recheck):
		}
		lost := slices.ContainsFunc(x.trunks, func(t *trunk) bool { return t.ctx.Err() != nil })
		if lost {
			c.noteParkedStuck()
		}
		if c.ctx.Err() != nil && (lost || b.stopping.Load() || b.Err() != nil) {
			// The cause is not wrapped, since it could pass for a refusal.
			return fmt.Errorf("a partition is %w, and will apply the transaction when it is back (%s)", ErrUnavailable, context.Cause(c.ctx).Error())
		}
	}
}

// stopAt notes that the transaction with that index does not fit.
func (x *exchange) stopAt(index int, why error, where *trunk) {
	_, waits := errors.AsType[blocked](x.obstacle)
	// Of two obstacles to the same one, a refusal goes before a wait.
	if why != nil && (index < x.accepted || index == x.accepted && (x.obstacle == nil || waits)) {
		x.accepted, x.obstacle, x.blocker = index, why, where
	}
}

func (x *exchange) split(txs []*Tx) {
	x.accepted = len(txs)
	changed := x.mesh.changed.Next()
	allLast := true
	for i, tx := range txs {
		s, err := x.plan.split(x.mesh.broker, tx, x.errands)
		if err != nil {
			x.stopAt(i, err, nil)
			return
		}
		// If a run's transactions go to different partitions, only the outboxes keep a later one from outliving an earlier.
		lasts := tx.lasts()
		allLast = allLast && lasts
		if !x.byParcels && (s.needsParcels() || lasts && x.journals != 0 && x.journals != s.keep) {
			if i > 0 && !allLast { // the outboxes would write them to disk
				x.accepted = i
				return
			}
			x.byParcels = true
		}
		if lasts {
			x.journals = s.keep
		}
		for partition := range (s.keep & x.mesh.others()).all {
			if x.trunkTo(partition) == nil {
				x.stopAt(i, blocked{unreachableError(partition), changed}, nil)
				return
			}
		}
		x.splits = append(x.splits, s)
	}
}

func (x *exchange) trunkTo(partition int) *trunk {
	if i := slices.IndexFunc(x.trunks, func(t *trunk) bool { return t.peer.number == partition }); i >= 0 {
		return x.trunks[i]
	}
	t := x.mesh.current(partition)
	if t != nil {
		x.trunks = append(x.trunks, t)
	}
	return t
}

// firstFor returns the index of the first transaction with a part for t.
func (x *exchange) firstFor(t *trunk) int {
	return slices.IndexFunc(x.splits, func(s *split) bool { return s.parts[t.peer.number] != nil })
}

func (x *exchange) prepare() {
	x.trunks = slices.DeleteFunc(x.trunks, func(t *trunk) bool { return x.firstFor(t) < 0 })
	calls := make([]call, len(x.trunks))
	for i, t := range x.trunks {
		var parts binenc.Writer // filled beforehand, so that the trunk is not locked meanwhile
		parts.Uint(x.id)
		parts.Flags(x.byParcels)
		parts.Byte(byte(x.urgency))
		for index, s := range x.splits {
			if part := s.parts[t.peer.number]; part != nil {
				parts.Count(index)
				writeTx(&parts, part)
			}
		}
		calls[i] = t.call(framePrepare, func(w *binenc.Writer) { w.B = append(w.B, parts.B...) })
	}
	for index, s := range x.splits {
		if part := s.parts[x.mesh.broker.partition]; part != nil && index < x.accepted {
			x.stopAt(index, x.local.add(&x.plan, index, part, x.urgency, x.errands), nil)
		}
	}
	received := x.local.received()
	for i, t := range x.trunks {
		r, err := calls[i].await()
		if err != nil {
			x.stopAt(x.firstFor(t), blocked{refusal: refusalOf(err)}, nil) // nothing is decided, so it can wait for the next owner
			continue
		}
		x.stopAt(int(r.Uint()), readError(r), t)
		for r.More() {
			received = append(received, int(r.Uint()))
		}
	}
	for index := 0; index < x.accepted && x.urgency.needsReceiver(); index++ {
		if m := x.splits[index].first; m != nil && !slices.Contains(received, index) {
			x.stopAt(index, noReceiver(m), nil)
		}
	}
}

// commit commits this partition's parts.
func (x *exchange) commit() {
	for _, r := range x.local.reservations {
		if r.index < x.accepted {
			x.stopAt(r.index, x.plan.commit(x.mesh.broker, r.tx, forced, x.errands), nil)
		}
	}
}

// post commits this partition's parts, with the others as parcels. It returns a channel that is closed when those are applied.
func (x *exchange) post() <-chan struct{} {
	done := make(chan struct{})
	v := &verdict{pending: 1, then: func(bool, *errands) { x.over(); close(done) }}
	p := &x.mesh.office
	p.mu.Lock()
	defer p.mu.Unlock()
	defer v.count(true, x.errands)
	if p.pause != nil {
		x.stopAt(0, blocked{errPaused, p.pause.over}, nil)
	}
	for _, t := range x.trunks {
		// Its successor may have said already that nothing more was decided.
		if t.ctx.Err() != nil {
			x.stopAt(x.firstFor(t), blocked{refusal: t.lost()}, nil)
		}
	}
	for index, s := range x.splits {
		if index < x.accepted {
			x.stopAt(index, x.mesh.postParts(&x.plan, s, parcel{decisionParcel, x.id, index}, v, x.errands), nil)
		}
	}
	return done
}

func (x *exchange) conclude(ctx context.Context) (failure error) {
	b := x.mesh.broker
	// Last, or a delivery that comes back here could do so before it is free where it came from.
	defer x.local.release()
	waits := x.accepted == 0 && x.patient && errors.Is(x.obstacle, ErrBlocked)
	calls := make([]call, len(x.trunks))
	for i, t := range x.trunks {
		c := conclusion{exchange: x.id, accepted: x.accepted, awaitRoom: waits && t == x.blocker}
		calls[i] = t.call(frameConclude, c.write)
	}
	if waits && x.blocker != nil {
		x.releaseRoom()
	}
	b.letThrough(ctx, x.errands)
	for i, t := range x.trunks {
		switch r, err := calls[i].await(); {
		case x.byParcels || x.firstFor(t) >= x.accepted:
		case err != nil:
			failure = cmp.Or(failure, err)
		default:
			if owed := journal.Seq(r.Uint()); owed != 0 {
				x.client.owe(t.newDebt(owed))
			}
		}
	}
	for _, s := range x.splits[:x.accepted] {
		s.nameMessages()
	}
	return failure
}

// releaseRoom gives back this partition's room before a wait for another's.
func (x *exchange) releaseRoom() {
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
func (x *exchange) refusal() error {
	if wait, ok := errors.AsType[blocked](x.obstacle); ok && x.blocker != nil && x.patient {
		// The wait is over already. Two exchanges that each hold what the other needs must not try again in step.
		time.Sleep(rand.N(time.Millisecond)) //nolint:gosec // it guards no secret
		wait.room = wakeup.Fired
		return wait
	}
	return x.obstacle
}

// forward is try for a run of transactions, in a cluster.
func (c *Client) forward(txs []*Tx, patient bool) (n int, err error) {
	c.workMu.Lock()
	w := c.begin()
	for n < len(txs) && err == nil {
		if err = c.checkAll(w, txs[n]); err == nil {
			n++
		}
	}
	c.catchUp(w) // earlier acks make room first
	c.workMu.Unlock()

	var e errands
	if n > 0 {
		n, err = c.exchange(txs[:n], txs[0].urgency, patient, &e)
	}
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // the others of the run may have taken effect too, and must not be tried again
	}
	c.await(e.seq)
	c.workMu.Lock()
	w = c.begin()
	for _, tx := range txs[:n] {
		w.countAll(tx)
	}
	return n, c.published(w, err)
}

// delegate has a transaction committed by the partition that it takes a message out of.
func (b *Broker) delegate(ctx context.Context, tx *Tx) error {
	if len(tx.settlements)+len(tx.edits) > 0 {
		return errRemovesElsewhere
	}
	var w binenc.Writer
	writeTx(&w, tx)
	_, err := delegating.ask(ctx, b, b.home(tx.removals[0].from), w.B)
	return err
}

func (b *Broker) commitHere(from caller, encoded []byte) (nothing, error) {
	r := binenc.NewReader(encoded)
	tx, _ := readTx(r, message.Read)
	tx.placed, tx.urgency = false, moving
	if r.Err() != nil {
		return nothing{}, r.Err()
	}
	return nothing{}, b.Commit(from, tx)
}
