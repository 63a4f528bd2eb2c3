package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

// This file is a partition's part in a two-phase commit that another one leads, or it itself.

// A reservation holds all that a transaction needs, so that it cannot be refused any more:
// room in the queues and on disk, and its deliveries, which nobody else may settle.
// It is in memory only. After a crash, the outbox record that decided it goes in without one.
type reservation struct {
	index       int // in its two-phase commit
	tx          *Tx
	claims      []claim
	store, temp int64
	received    bool // it must reach somebody, and does so here
}

// A claim is one message's room in a queue.
type claim struct {
	queue *Queue
	size  uint32
}

// prepared is the transactions of one two-phase commit that this partition has reserved for, in order.
type prepared struct {
	broker       *Broker
	byOutbox     bool // they decide, even after the leader is lost; else its conclusion does
	reservations []*reservation
	room         <-chan struct{} // of the limit that has blocked the next one
}

// add reserves for a transaction.
func (d *prepared) add(p *plan, index int, tx *Tx, mode admissionMode, later *deferredWork) error {
	r := &reservation{index: index, tx: tx}
	tx.mode = mode
	err := p.run(d.broker, tx, mode, r, later)
	if err == nil {
		d.reservations = append(d.reservations, r)
	} else if wait, ok := err.(blocked); ok { //nolint:errorlint // a plan does not wrap it
		d.room = wait.room
	}
	return err
}

// received returns the indexes of the transactions that have found the receiver that they need.
func (d *prepared) received() (indexes []int) {
	for _, r := range d.reservations {
		if r.received {
			indexes = append(indexes, r.index)
		}
	}
	return indexes
}

// reserve is apply for a reservation.
func (p *plan) reserve(r *reservation) {
	for i := range p.messages {
		size := message.SealedSize(p.messages[i].message)
		for _, s := range p.entriesOf(&p.messages[i]) {
			if s.queue != nil && (r.tx.mode == moving || s.queue.mayRefuseLocked(s.rule)) {
				s.queue.reserved.add(size, +1)
				r.claims = append(r.claims, claim{s.queue, size})
			}
		}
	}
	r.received = r.tx.mode.needsReceiver() && p.reachesAnybody()
	r.store, r.temp = p.store, p.temp
	p.broker.store.reserved.Add(r.store)
	p.broker.temp.reserved.Add(r.temp)
	r.tx.settlements = slices.DeleteFunc(r.tx.settlements, func(s settlement) bool {
		return !s.delivery.state.CompareAndSwap(sent, reservedForTx)
	})
	r.tx.cluster.reserved = true
}

// release gives back what is left of a reservation, whether its transaction was committed or not.
func (r *reservation) release(b *Broker, later *deferredWork) {
	for _, c := range r.claims {
		c.queue.mu.Lock()
		c.queue.reserved.add(c.size, -1)
		c.queue.left.Fire()
		c.queue.mu.Unlock()
	}
	b.store.reserved.Add(-r.store)
	b.temp.reserved.Add(-r.temp)
	for _, s := range r.tx.settlements {
		d, q := s.delivery, s.delivery.queue
		q.mu.Lock()
		if d.state.CompareAndSwap(reservedForTx, sent) && d.consumer.gone {
			q.settleLocked(d, returned, later)
			d.state.Store(withdrawn)
			q.dispatchLocked(later)
		}
		q.mu.Unlock()
	}
}

// cut takes the reservations from an index on out of d.
func (d *prepared) cut(index int) *prepared {
	at := len(d.reservations)
	for at > 0 && d.reservations[at-1].index >= index {
		at--
	}
	rest := &prepared{broker: d.broker, reservations: d.reservations[at:]}
	d.reservations = d.reservations[:at:at]
	return rest
}

func (d *prepared) release() {
	var later deferredWork
	for _, r := range d.reservations {
		r.release(d.broker, &later)
	}
	d.broker.finish(&later)
}

// commitReserved commits what has been decided elsewhere, and so can no longer be refused.
// What it cannot deliver after all, since a queue was deleted, say, is counted as dropped.
func (b *Broker) commitReserved(p *plan, tx *Tx, later *deferredWork) {
	err := p.commit(b, tx, forced, later)
	if err == nil || b.Err() != nil {
		return
	}
	b.log.Warn("messages from another partition are dropped", "messages", len(tx.sends), "reason", err)
	b.losses.countDropped(Undeliverable, int64(len(tx.sends)))
	tx.sends = nil
	_ = p.commit(b, tx, forced, later) // with no sends, only the store can fail
}

// onPrepare reserves for each transaction of a two-phase commit until one does not fit,
// and answers with the index of that one, why, and those that have found a receiver.
func (conn *peerConn) onPrepare(r *binenc.Reader, w *binenc.Writer) error {
	b := conn.broker
	if b.stopping.Load() {
		return blocked{refusal: unreachableError(b.partition)}
	}
	exchange, d := r.Uint(), &prepared{broker: b}
	r.Flags(&d.byOutbox)
	mode := admissionMode(r.Byte())
	var p plan
	var later deferredWork
	var index int
	var err error
	for err == nil && r.More() {
		index = int(r.Uint())
		tx, settlements := readTx(r, message.Read)
		if err = r.Err(); err == nil {
			err = conn.findDeliveries(tx, settlements)
		}
		if err == nil {
			err = d.add(&p, index, tx, mode, &later)
		}
	}
	received := d.received()
	conn.peer.keep(exchange, d)
	if b.Err() != nil {
		return blocked{refusal: unreachableError(b.partition)} // its next owner may well take them
	}
	w.Count(index)
	writeError(w, err)
	for _, index := range received {
		w.Count(index)
	}
	return nil
}

func (conn *peerConn) findDeliveries(tx *Tx, settlements []proxySettlement) error {
	tx.cluster.joint = true
	for _, s := range settlements {
		d := conn.proxy(s.proxy).delivery(s.id)
		if d == nil {
			return fmt.Errorf("the delivery of message %d is %w: its consumer has closed", s.id, ErrNotFound)
		}
		tx.settlements = append(tx.settlements, settlement{delivery: d, outcome: s.outcome})
	}
	return nil
}

// A conclusion ends a two-phase commit.
type conclusion struct {
	commitID  uint64
	accepted  int  // the transactions from this index on are given up
	awaitRoom bool // the answer should come when it is worth trying again
}

func (c conclusion) write(w *binenc.Writer) {
	w.Uint(c.commitID)
	w.Count(c.accepted)
	w.Flags(c.awaitRoom)
}

// onConclude answers with the commit that covers what it has committed.
func (conn *peerConn) onConclude(r *binenc.Reader, w *binenc.Writer) error {
	b, c := conn.broker, conclusion{commitID: r.Uint(), accepted: int(r.Uint())}
	r.Flags(&c.awaitRoom)
	if r.Err() != nil {
		return r.Err()
	}
	now, never := conn.peer.conclude(c)
	if never == nil {
		w.Uint(0)
		return nil
	}
	never.release()
	if c.awaitRoom {
		select {
		case <-now.room:
		case <-time.After(recheck):
		}
	}
	var p plan
	var later deferredWork
	for _, r := range now.reservations {
		b.commitReserved(&p, r.tx, &later)
	}
	now.release()
	b.finishAndPace(conn.Context(), &later)
	if b.Err() != nil {
		return unreachableError(b.partition)
	}
	w.Uint(uint64(later.seq))
	return nil
}

// finishAndPace finishes a publisher's deferred work, starts their sync, and slows it if it is too far ahead.
func (b *Broker) finishAndPace(ctx context.Context, later *deferredWork) {
	b.runDeferred(later)
	full := slices.Clone(later.full)
	later.demand = later.seq
	b.finish(later)
	awaitBuffers(ctx, full)
	b.pace(ctx)
}

func (p *peer) keep(exchange uint64, d *prepared) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prepared[exchange] = d
}

// conclude returns what is to be committed now and what is given up, or nil twice if outbox records have left nothing.
func (p *peer) conclude(c conclusion) (now, never *prepared) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.prepared[c.commitID]
	if d == nil {
		return nil, nil
	}
	never = d.cut(c.accepted)
	if d.byOutbox && len(d.reservations) > 0 {
		return &prepared{broker: d.broker}, never
	}
	delete(p.prepared, c.commitID)
	return d, never
}

// decided takes out the reservation that an outbox record names, or returns nil if an earlier owner made it.
func (p *peer) decided(exchange uint64, index int) *reservation {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.prepared[exchange]
	if d == nil || len(d.reservations) == 0 || d.reservations[0].index != index {
		return nil
	}
	r := d.reservations[0]
	d.reservations = d.reservations[1:]
	if len(d.reservations) == 0 {
		delete(p.prepared, exchange)
	}
	return r
}

func (p *peer) hasPrepared() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.prepared) > 0
}

// dropPrepared gives up the two-phase commits that nothing will decide any more.
func (p *peer) dropPrepared(parcelsMayCome bool) {
	var dropped []*prepared
	p.mu.Lock()
	for exchange, d := range p.prepared {
		if !d.byOutbox || !parcelsMayCome {
			dropped = append(dropped, d)
			delete(p.prepared, exchange)
		}
	}
	p.mu.Unlock()
	for _, d := range dropped {
		d.release()
	}
}
