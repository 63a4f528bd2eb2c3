package core

import (
	"context"
	"slices"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/capacity"
	"bridge/core/internal/message"
)

// A reservation holds all that a transaction needs, so that it cannot be refused any more:
// room in the queues and on disk, and its deliveries, which nobody else may settle.
// It is in memory only. After a crash, the outbox record that decided it goes in without one.
type reservation struct {
	index       int // in its two-phase commit
	tx          *Tx
	sends       []send // whose messages it holds
	claims      []claim
	store, temp int64
	received    bool // it must reach somebody, and does so here
}

// A claim is one message's room in a queue.
type claim struct {
	queue *Queue
	size  uint32
}

// Index implements twophase.Reservation.
func (r *reservation) Index() int { return r.index }

// reserve holds what one part of a two-phase commit needs here, or returns why it does not fit.
func (b *Broker) reserve(p *plan, index int, part *Tx, mode admissionMode, later *deferredWork) (*reservation, error) {
	r := &reservation{index: index, tx: part}
	part.mode = mode
	defer p.reset()
	if err := p.prepare(b, part, mode, later); err != nil {
		return nil, err
	}
	defer p.unlock()
	p.reserve(r)
	return r, nil
}

// reserve is apply for a reservation.
func (p *plan) reserve(r *reservation) {
	for i := range p.messages {
		size := message.SealedSize(p.messages[i].message)
		for _, s := range p.entriesOf(&p.messages[i]) {
			if s.queue != nil && (r.tx.mode == moving || capacity.MayRefuse(s.queue.policy, s.rule) || s.queue.mayBeRemovedLocked()) {
				s.queue.reserved.Add(size, +1)
				r.claims = append(r.claims, claim{s.queue, size})
			}
		}
	}
	r.received = r.tx.mode.needsReceiver() && p.reachesAnybody()
	r.store, r.temp = p.store, p.temp
	p.broker.store.Reserved.Add(r.store)
	p.broker.temp.Reserved.Add(r.temp)
	r.tx.settlements = slices.DeleteFunc(r.tx.settlements, func(s settlement) bool {
		return !s.delivery.state.CompareAndSwap(sent, reservedForTx)
	})
	r.tx.cluster.reserved = true
	r.sends = r.tx.sends
	for _, s := range r.sends {
		p.broker.memory.Hold(s.message)
	}
}

// release gives back what is left of a reservation, whether its transaction was committed or not.
func (r *reservation) release(b *Broker, later *deferredWork) {
	for _, c := range r.claims {
		c.queue.mu.Lock()
		c.queue.reserved.Add(c.size, -1)
		c.queue.left.Fire()
		c.queue.mu.Unlock()
	}
	for _, s := range r.sends {
		b.memory.Release(s.message)
	}
	b.store.Reserved.Add(-r.store)
	b.temp.Reserved.Add(-r.temp)
	for _, s := range r.tx.settlements {
		d, q := s.delivery, s.delivery.queue
		q.mu.Lock()
		if d.state.CompareAndSwap(reservedForTx, sent) && d.consumer.gone {
			q.settleLocked(settlement{delivery: d, outcome: returned}, later)
			d.state.Store(withdrawn)
			q.dispatchLocked(later)
		}
		q.mu.Unlock()
	}
}

type reservations []*reservation

func (all reservations) holdDeliveries() bool {
	return slices.ContainsFunc(all, func(r *reservation) bool { return len(r.tx.settlements) > 0 })
}

func (all reservations) release(b *Broker) {
	var later deferredWork
	for _, r := range all {
		r.release(b, &later)
	}
	b.finish(&later)
}

// commitReserved commits what has been decided elsewhere, and so can no longer be refused.
// What it cannot deliver after all, since a queue was deleted, say, is counted as dropped.
func (b *Broker) commitReserved(p *plan, tx *Tx, later *deferredWork) {
	err := p.commit(b, tx, forced, later)
	if err == nil || b.Err() != nil {
		return
	}
	b.log.Warn("messages from another partition are dropped", "messages", len(tx.sends), "reason", err)
	b.losses.Dropped("", Undeliverable, int64(len(tx.sends)))
	tx.sends = nil
	_ = p.commit(b, tx, forced, later) // with no sends, only the store can fail
}

// finishAndPace finishes a publisher's deferred work, starts their sync, and slows it if it is too far ahead.
func (b *Broker) finishAndPace(ctx context.Context, later *deferredWork) {
	b.runDeferred(later)
	full := slices.Clone(later.full)
	later.demand = later.seq
	b.finish(later)
	backpressure.Await(ctx, full)
	b.disk.Pace(ctx)
}

// pacing takes over the buffers that a step has filled. It returns the wait for those and
// for the disk that its publisher is due, which the connection's reader must not do, or nil.
func (b *Broker) pacing(later *deferredWork) (wait func(context.Context)) {
	if len(later.full) == 0 && !b.disk.Congested() {
		return nil
	}
	full := later.full
	later.full = nil
	return func(ctx context.Context) {
		backpressure.Await(ctx, full)
		b.disk.Pace(ctx)
	}
}
