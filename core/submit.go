package core

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
)

// A Request is a publish or a transaction, with what the adapter needs to answer it.
type Request struct {
	// Message is a plain publish. If Tx is set, the core only hands Message on to Done.
	Message *Message

	// Tx takes effect whole or not at all, and nobody sees its messages before they are synced.
	Tx *Tx

	// Answers says that Done may return a frame, so that later answers keep their place behind it.
	Answers bool

	// Quiet says that Done has nothing to do for a request that is accepted, so the core may skip that call.
	Quiet bool

	// NoWait lets the request go ahead of those that wait, and fail with ErrBlocked
	// where a limit or a failover is in the way.
	NoWait bool

	// Data is the adapter's own. It need be valid only during Submit: the core copies it if the request waits.
	Data []byte

	// Done gets the outcome once: before Submit returns, or later on another goroutine.
	// Outcomes come in the order of the requests, except that one which is invalid or not
	// permitted is refused without waiting for its turn. Its answer still keeps its place.
	//
	// The core copies answer, and writes it once the request is synced. A non-nil end ends the
	// connection, and no later request takes effect. Done must not call a method of the client that waits.
	Done func(r Request, outcome error) (answer []byte, end error)
}

// Submit hands the core a request. One that cannot take effect at once waits in
// the background, so that the connection can go on reading acks and pings.
//
// If Done has run at once, Submit returns its end, and the caller must read no further. If Done runs
// later, the core evicts the client with that end. With no Done, Submit waits for the outcome and returns it.
//
// Submit slows the caller down for its user's rate, for a subscriber whose buffer is full, and once too many of
// its requests wait. A client that holds unacked deliveries would then never get to their acks, so
// its waiting requests are refused instead.
func (c *Client) Submit(r Request) error {
	outcome := c.start(&r)
	if outcome == nil && r.Quiet {
		return nil
	}
	if outcome != nil && !r.NoWait && errors.Is(outcome, ErrBlocked) {
		return c.submitLater(r)
	}
	if r.NoWait {
		return c.finishNow(&r, outcome, 0)
	}
	return c.finishNow(&r, outcome, InOrder)
}

// start carries out a request if it can. ErrBlocked means that the request has to wait.
func (c *Client) start(r *Request) error {
	if r.Tx != nil {
		r.Tx.whole = true
	}
	switch {
	case r.NoWait:
		tx := r.transaction()
		tx.visible = r.Tx == nil
		return c.broker.topology.commitAhead(c, tx, true)
	case r.Tx != nil:
		return c.commit(r.Tx, false)
	case r.Quiet && c.forwards() && c.publishOneWay(r.Message):
		return nil
	}
	return c.publish(r.Message)
}

func (r *Request) transaction() *Tx {
	if r.Tx != nil {
		return r.Tx
	}
	tx := NewTx(r.Message)
	tx.cluster.quiet = r.Quiet
	return tx
}

// finishNow reports the outcome of a request that has not waited, and returns what Submit does.
func (c *Client) finishNow(r *Request, outcome error, wait ReplyWait) error {
	if r.Done == nil {
		return outcome
	}
	c.noteOutcome(r, outcome)
	answer, end := r.Done(*r, outcome)
	if len(answer) > 0 {
		c.Reply(answer, wait)
	}
	if end != nil {
		c.workMu.Lock()
		c.ended = end
		c.workMu.Unlock()
	}
	return end
}

// submitLater parks a request, and returns what Submit does.
func (c *Client) submitLater(r Request) error {
	tx := r.transaction()
	if !c.parking.Admits(tx.size) {
		return c.finishNow(&r, errTooManyWaiting, 0)
	}
	if r.Done != nil {
		c.park(r, tx)
		return nil
	}
	result := make(chan error, 1)
	r.Done = func(_ Request, outcome error) ([]byte, error) {
		result <- outcome
		return nil, nil
	}
	c.park(r, tx)
	return <-result
}

// ReplyWait says what a reply waits for, besides the sync of all that its client has done so far.
type ReplyWait uint8

const (
	// InOrder keeps a reply behind the answers to the client's waiting requests.
	InOrder ReplyWait = 1 << iota

	// OnceStored makes a reply wait for the sync of all that anybody has written so far, such as a change to a Table.
	OnceStored
)

// Reply queues a copy of frame, which answers anything but a Submit. It is written after
// the next Flush, once what wait names has happened. All that is queued later stays behind it.
func (c *Client) Reply(frame []byte, wait ReplyWait) {
	if wait&OnceStored != 0 {
		c.awaitAllWrites()
	}
	if wait&InOrder != 0 && c.parking.Active() {
		if c.parking.ParkReply(frame) || !c.awaitForwarded() {
			return
		}
	}
	c.answer(frame)
}

// answer queues a frame behind the sync of the client's work so far, whatever is parked.
func (c *Client) answer(frame []byte) {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	w := c.workLocked()
	c.applyWorkLocked(w)
	c.queueFrame(frame, journal.Seq(c.seq.Load()), true, &w.deferredWork)
}

// Wait returns once the client's earlier requests have taken effect, or a limit holds them back,
// and reports whether one does. Call it before something that must not overtake them.
// Subscribe, Unsubscribe, Consume, Join and HoldDeliveries call it themselves.
func (c *Client) Wait() (blocked bool) { return c.parking.Wait() }

// WatchBlocks has tell called with the cause when a limit starts to hold the client's requests back, and
// with nil when none does any more. Call it before the first Submit. tell must not call a method that waits.
func (c *Client) WatchBlocks(tell func(cause error)) { c.conn.Block.Watch(tell) }

// Drain waits until the client's earlier requests have their outcomes, however long a limit holds
// them back. Call it before an orderly goodbye. If an eviction cuts the wait short, it returns the reason.
func (c *Client) Drain() error {
	c.Flush()
	if !c.parking.Drain(c.conn.Context) {
		return context.Cause(c.conn.Context)
	}
	c.drainOneWay()
	return nil
}

// Sync returns once all that the client has done and flushed so far is synced.
func (c *Client) Sync(ctx context.Context) error {
	return cmp.Or(c.syncElsewhere(), c.broker.Sync(ctx))
}

// TurnedAway reports whether a full queue has made a dead letter of one of an accepted
// request's messages, in place of refusing it.
func (r *Request) TurnedAway() bool {
	if r.Tx == nil {
		return message.IsTurnedAway(r.Message)
	}
	return slices.ContainsFunc(r.Tx.sends, func(s send) bool { return message.IsTurnedAway(s.message) })
}
