package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/wakeup"
)

// recheck is how often a blocked client looks for what fires no signal: new
// limits, room that the store made by itself, and deliveries that it has to ack.
const recheck = 100 * time.Millisecond

// One two-phase commit takes at most this many parked transactions, and this many bytes of them besides the first.
const (
	runTransactions = 2048
	runBytes        = 2 << 20
)

// parking holds a client's publishes that are blocked or bound for other partitions, and
// the confirmations that must not overtake them. Client.mu guards it. Its goroutine ends when it is empty.
type parking struct {
	waiting    []parkedItem // the first is being tried
	bytes      int64
	confirming int   // how many of them will send a confirmation
	deferred   int   // how many of them are settlements
	credit     int64 // the bytes on disk that those will free, less what publishes have taken in advance
	refusing   bool
	interrupt  context.CancelFunc // ends the wait of the first
	moved      wakeup.Signal
}

// A parkedItem is a transaction, a deferred settlement, or else a confirmation.
type parkedItem struct {
	tx         *Tx
	done       func(error)
	settlement settlement
	frame      []byte
	confirms   bool
	deadline   time.Time
}

func (p parkedItem) isSettlement() bool { return p.settlement.delivery != nil }

// freed returns the bytes on disk that the item's acks will free.
func (p parkedItem) freed() (bytes int64) {
	switch {
	case p.isSettlement():
		return journal.DiskCost(p.settlement.delivery.entry.Size, 1)
	case p.tx != nil && len(p.tx.sends) == 0:
		for _, s := range p.tx.settlements {
			bytes += journal.DiskCost(s.delivery.entry.Size, 1)
		}
	}
	return bytes
}

func (p parkedItem) size() int64 {
	switch {
	case p.isSettlement():
		return 0 // maxDeferred bounds them
	case p.tx == nil:
		return int64(len(p.frame)) + stepOverhead
	}
	return p.tx.size
}

// Park keeps a transaction that met ErrBlocked, so that the connection can go on
// reading acks and pings. Later, on another goroutine and in order, done gets nil
// or the refusal, and answers with Answer. If confirms is set, done will send a
// confirmation, so later ones wait behind it.
//
// Once too much is parked, Park waits. But if the client holds unacked
// deliveries, whose acks it would then never read, all that is parked is refused.
func (c *Client) Park(tx *Tx, confirms bool, done func(error)) {
	for _, s := range tx.sends {
		message.Seal(s.message)
		c.broker.memory.Hold(s.message)
	}
	c.markAcksPending(tx)
	c.mu.Lock()
	p := c.parkLocked(parkedItem{tx: tx, done: done, confirms: confirms, deadline: c.broker.blockDeadline()})
	c.mu.Unlock()
	for {
		moved := p.moved.Next()
		if c.mayReadOn(p) {
			return
		}
		c.Flush()
		select {
		case <-moved:
		case <-time.After(recheck):
		case <-c.ctx.Done():
			return
		}
	}
}

// markAcksPending frees the room of what a transaction only acks, since a publish before it may be waiting for that.
func (c *Client) markAcksPending(tx *Tx) {
	for _, s := range tx.settlements {
		if len(tx.sends) == 0 && s.outcome != requeued {
			c.gather(settlement{delivery: s.delivery, outcome: ackDeferred})
		}
	}
}

// parkLocked appends an item.
func (c *Client) parkLocked(item parkedItem) *parking {
	if c.parking == nil {
		c.parking = new(parking)
		c.parked.Store(true)
		c.setBlocked(c.broker.cluster == nil)
		go c.unpark(c.parking)
	}
	p := c.parking
	p.waiting, p.bytes = append(p.waiting, item), p.bytes+item.size()
	if item.confirms {
		p.confirming++
	}
	if item.isSettlement() {
		p.deferred++
	}
	p.credit += item.freed()
	return p
}

func (c *Client) mayReadOn(p *parking) bool {
	rules := c.broker.rules.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(p.waiting) <= 1 || p.bytes <= rules.ParkingBytes && c.broker.memory.Fits(0, rules.Limits.Memory) {
		return true
	}
	if c.sendQueue.unacked > 0 {
		c.refuseParkedLocked()
	}
	return false
}

// refuseParkedLocked refuses all that a limit holds back.
func (c *Client) refuseParkedLocked() {
	if p := c.parking; c.blocked.Load() && p.interrupt != nil {
		p.refusing = true
		p.interrupt()
	}
}

// setBlocked counts the client among the blocked ones, or no longer.
func (c *Client) setBlocked(stuck bool) {
	switch {
	case c.blocked.Swap(stuck) == stuck:
	case stuck:
		c.broker.blocked.Add(1)
	default:
		c.broker.blocked.Add(-1)
	}
}

// unpark works through the parked items.
func (c *Client) unpark(p *parking) {
	most := runTransactions
	for more := true; more; {
		c.mu.Lock()
		run := p.run(most, c.broker.cluster != nil)
		ctx, interrupt := context.WithCancel(c.ctx)
		p.interrupt = interrupt
		if p.refusing {
			interrupt()
		}
		c.mu.Unlock()

		n := c.process(ctx, run)
		interrupt()
		// What does not fit is sent for nothing, so after a short run the next is short too.
		most = min(2*most, runTransactions)
		if n < len(run) {
			most = n + 1
		}

		c.mu.Lock()
		p.drop(n)
		more = len(p.waiting) > 0
		if !more {
			c.parking = nil
			c.parked.Store(c.abandoning) // what the reader has left must not overtake what was abandoned
			c.setBlocked(false)
		}
		c.mu.Unlock()
		p.moved.Fire()
	}
}

// run returns the first item and those that can go with it: more settlements
// after a settlement, and in a cluster more of both kinds after a transaction.
func (p *parking) run(most int, clustered bool) []parkedItem {
	first := p.waiting[0]
	n, txs, bytes := 1, 1, int64(0)
	for ; n < len(p.waiting) && (first.isSettlement() || clustered && first.tx != nil); n++ {
		next := p.waiting[n]
		if next.isSettlement() {
			continue
		}
		if first.tx == nil || next.tx == nil || txs == most || bytes >= runBytes {
			break
		}
		txs, bytes = txs+1, bytes+next.size()
	}
	return p.waiting[:n:n]
}

func (p *parking) drop(n int) {
	for _, item := range p.waiting[:n] {
		p.bytes -= item.size()
		p.credit = max(p.credit-item.freed(), 0)
		if item.confirms {
			p.confirming--
		}
		if item.isSettlement() {
			p.deferred--
		}
	}
	clear(p.waiting[:n])
	p.waiting = p.waiting[n:]
}

// process returns how many of a run it has dealt with, which is at least one.
func (c *Client) process(ctx context.Context, run []parkedItem) (n int) {
	defer c.Flush()
	switch {
	case run[0].isSettlement():
		_ = c.settleDeferred(run) // it has evicted the client
		return len(run)
	case run[0].tx == nil:
		// Once the client is evicted, what came before may have been abandoned, and this would vouch for it.
		if c.ctx.Err() == nil {
			c.Answer(run[0].frame)
		}
		return 1
	}
	n, err := c.commitRun(ctx, run)
	if err == nil {
		err = c.settleDeferred(run[:n]) // before the confirmations, which vouch for them too
	} else if c.ctx.Err() != nil && len(run[0].tx.sends) > 0 {
		c.broker.countDropped(c.info.Name, abandoned, int64(len(run[0].tx.sends)))
	}
	for _, item := range run[:n] {
		if item.tx != nil {
			c.endParked(item, err)
		}
	}
	c.abandoning = c.abandoning || err != nil && c.ctx.Err() != nil
	return n
}

// commitRun returns how many items of a run are accepted or need no more waiting, or else 1 and why the first is refused.
func (c *Client) commitRun(ctx context.Context, run []parkedItem) (n int, err error) {
	// The end of a connection abandons what a limit holds back, and all that follows a failure.
	// What is only on its way to another partition would have arrived on a single node.
	if c.ctx.Err() != nil && (c.abandoning || c.blocked.Load() && len(run[0].tx.sends) > 0) {
		return 1, context.Cause(c.ctx)
	}
	txs := make([]*Tx, 0, len(run))
	for _, item := range run {
		if item.tx != nil {
			txs = append(txs, item.tx)
		}
	}
	accepted, err := c.retry(ctx, txs, run[0].deadline, true)
	if err != nil {
		return 1, err
	}
	for n < len(run) && (accepted > 0 || run[n].tx == nil) {
		if run[n].tx != nil {
			accepted--
		}
		n++
	}
	return n, nil
}

func (c *Client) endParked(item parkedItem, err error) {
	for _, s := range item.tx.sends {
		c.broker.memory.Release(s.message)
	}
	if err != nil && len(item.tx.sends) == 0 {
		for _, s := range item.tx.settlements {
			c.gather(settlement{delivery: s.delivery, outcome: returned}) // they are marked as pending, so no close would return them
		}
	}
	item.done(err)
}

func (b *Broker) blockDeadline() time.Time {
	if timeout := b.Limits().BlockTimeout; timeout > 0 {
		return time.Now().Add(timeout)
	}
	return time.Time{}
}

// retry tries the first of txs whenever there may be room, until it is accepted or refused.
// It returns how many were accepted with it. If it is patient, they have reached every partition.
func (c *Client) retry(ctx context.Context, txs []*Tx, deadline time.Time, patient bool) (n int, err error) {
	b := c.broker
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	for {
		if b.cluster != nil {
			n, err = c.forward(txs, patient)
		} else if err = c.try(txs[0], false); err == nil {
			n = 1
		}
		wait, ok := errors.AsType[blocked](err)
		if !ok {
			c.setBlocked(c.blocked.Load() && n < len(txs) || b.cluster == nil)
			return n, err
		}
		txs = txs[:min(len(txs), 2)]
		if txs[0].mode == ordinary && c.spendCredit(txs[0]) {
			txs[0].mode, txs = credited, txs[:1]
			continue
		}
		c.noteBlocked()
		if b.stopping.Load() {
			return 0, ErrStopping
		}
		select {
		case <-wait.room:
		case <-time.After(recheck):
		case <-timeout:
			c.countRefusal()
			return 0, fmt.Errorf("%w, and limits.block_timeout has passed", wait.refusal)
		case <-ctx.Done():
			if c.ctx.Err() != nil {
				return 0, context.Cause(c.ctx)
			}
			c.countRefusal()
			return 0, wait.refusal
		}
	}
}

// noteBlocked ends the waits for what was thought to be only on its way.
func (c *Client) noteBlocked() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setBlocked(true)
	if c.parking != nil {
		c.parking.moved.Fire()
	}
}

// noteParkedBlocked is noteBlocked for a caller that will not take it back, as the end of the parking does.
func (c *Client) noteParkedBlocked() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parking != nil {
		c.setBlocked(true)
		c.parking.moved.Fire()
	}
}

// AwaitForwarded waits until the client's publishes have reached the other partitions, or a limit holds
// them back. Call it before a request that must not overtake them. It is not for Park's done.
func (c *Client) AwaitForwarded() {
	if c.broker.cluster != nil && c.parked.Load() {
		c.Flush()
		c.awaitParking(context.Background(), c.blocked.Load)
	}
}

// Drain waits until nothing is parked. Call it before an orderly goodbye.
func (c *Client) Drain() {
	c.Flush()
	c.awaitParked(c.ctx)
}

func (c *Client) awaitParked(ctx context.Context) { c.awaitParking(ctx, func() bool { return false }) }

// awaitParking waits until nothing is parked, or enough says so.
func (c *Client) awaitParking(ctx context.Context, enough func() bool) {
	for ctx.Err() == nil {
		c.mu.Lock()
		p := c.parking
		if p == nil || enough() {
			c.mu.Unlock()
			return
		}
		moved := p.moved.Next()
		c.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}

// Confirm queues a copy of frame. It is written once all that the client has
// done so far is synced, and after every earlier confirmation, parked ones too.
func (c *Client) Confirm(frame []byte) {
	if c.parked.Load() {
		c.mu.Lock()
		behind := c.parking != nil && c.parking.confirming > 0
		if behind {
			c.parkLocked(parkedItem{frame: slices.Clone(frame), confirms: true})
		}
		overfull := behind && c.parking.bytes > c.broker.rules.Load().ParkingBytes+c.parking.waiting[0].size()+maxFrameBytes
		if overfull {
			c.refuseParkedLocked()
		}
		c.mu.Unlock()
		if behind {
			return
		}
		c.AwaitForwarded()
		if c.broker.cluster != nil && c.ctx.Err() != nil {
			return // it would vouch for what was refused or abandoned
		}
	}
	c.Answer(frame)
}

// Answer is Confirm without queueing behind what is parked. It is for Park's
// done, and for answers that have no place in the order of the publishes.
func (c *Client) Answer(frame []byte) {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.workLocked()
	c.applyWorkLocked(w)
	c.queueFrame(frame, journal.Seq(c.seq.Load()), true, &w.deferredWork)
}
