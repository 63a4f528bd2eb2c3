package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/parking"
	"bridge/core/internal/roster"
)

// A request that cannot take effect at once is parked, with all that must not overtake it.
// Package parking keeps that order and does the waiting. This file carries out what it says.

var errTooManyWaiting = fmt.Errorf("%w: too many of your messages are waiting for room", ErrFull)

type parkedRequest struct {
	Request
	tx *Tx // It is Request.Tx, or else holds Request.Message.
}

// park keeps a request and its transaction for later. It returns once the client's reader may go on.
func (c *Client) park(r Request, tx *Tx) {
	terms := parking.Terms{Sends: len(tx.sends), Bytes: tx.size + int64(len(r.Data)), Answers: r.Answers}
	for _, s := range tx.sends {
		message.Seal(s.message)
		c.broker.memory.Hold(s.message)
	}
	if len(tx.sends) == 0 {
		for _, s := range tx.settlements {
			terms.Frees += s.freed()
			if s.outcome != requeued { // A publish before it may be waiting for its room.
				c.gather(settlement{delivery: s.delivery, outcome: ackDeferred})
			}
		}
	}
	r.Data = slices.Clone(r.Data)
	c.parking.Park(&parkedRequest{r, tx}, terms)
}

// retry tries the first of txs whenever there may be room, until it is accepted or refused.
// It returns how many were accepted with it. patient is for topology.commitRun.
func (c *Client) retry(ctx context.Context, txs []*Tx, deadline time.Time, patient bool) (accepted int, err error) {
	err = c.parking.Retry(ctx, deadline, func() (err error) {
		for {
			accepted, err = c.broker.topology.commitRun(c, txs, patient)
			if _, waits := errors.AsType[fault.BlockedError](err); !waits {
				return err
			}
			// The second goes along only to show whether there is room for more than the first.
			txs = txs[:min(len(txs), 2)]
			if txs[0].mode != ordinary || !c.parking.Spend(txs[0].diskCost()) {
				return err
			}
			// It may exceed a limit for a moment, since the acks that will make room cannot take effect before it does.
			txs[0].mode, txs = credited, txs[:1]
		}
	})
	return accepted, err
}

// A parkingHost is a Client as a parking.Host.
type parkingHost struct{ *Client }

func (c parkingHost) Conn() *roster.Conn                 { return &c.conn }
func (c parkingHost) Shared() *parking.Shared            { return &c.broker.parking }
func (c parkingHost) Refuse(r *parkedRequest, why error) { c.noteOutcome(&r.Request, why) }
func (c parkingHost) SyncPublishes() error               { return c.syncPublishes() }
func (c parkingHost) Answer(frame []byte)                { c.answer(frame) }
func (c parkingHost) OwesAcks() bool                     { return c.sendQueue.Unacked() > 0 }

func (c parkingHost) Commit(ctx context.Context, requests []*parkedRequest, deadline time.Time) (int, error) {
	txs := make([]*Tx, len(requests))
	for i, r := range requests {
		txs[i] = r.tx
	}
	return c.retry(ctx, txs, deadline, true)
}

func (c parkingHost) Finish(r *parkedRequest, outcome error) error {
	for _, s := range r.tx.sends {
		c.broker.memory.Release(s.message)
	}
	if outcome != nil && len(r.tx.sends) == 0 {
		// These acks are marked as pending, so no close would give their deliveries back.
		for _, s := range r.tx.settlements {
			c.gather(settlement{delivery: s.delivery, outcome: returned})
		}
	}
	answer, end := r.Done(r.Request, outcome)
	if len(answer) > 0 {
		c.answer(answer)
	}
	return end
}

func (c parkingHost) Settle(s settlement, abandoned bool) {
	if abandoned {
		s.outcome = returned
	} else if c.followsRefusal(s) {
		s = c.void(s.delivery)
	}
	c.gather(s)
}
