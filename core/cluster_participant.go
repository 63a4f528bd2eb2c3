package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/twophase"
	"bridge/internal/binenc"
)

// This file is a partition's part in the two-phase commits that others coordinate.
// The reader does it, so that it keeps its place among the frames, even if the coordinator has stopped waiting.

func (conn *peerConn) onPrepare(call uint64, r *binenc.Reader) {
	conn.broker.runDeferred(&conn.later) // earlier acks make room first
	var vote binenc.Writer
	err := conn.prepare(r, &vote)
	conn.Reply(call, vote.B, err)
}

// prepare reserves for each transaction of a run until one does not fit, and writes its vote.
func (conn *peerConn) prepare(r *binenc.Reader, w *binenc.Writer) error {
	b := conn.broker
	if b.stopping.Load() {
		return fault.Blocked(unreachableError(b.partition), nil)
	}
	run := r.Uint()
	var byOutbox bool
	r.Flags(&byOutbox)
	reserved, vote := conn.reserveParts(r, admissionMode(r.Byte()))

	p := conn.peer
	p.mu.Lock()
	p.prepared.Keep(run, byOutbox, reserved)
	if wait, ok := errors.AsType[fault.BlockedError](vote.Obstacle); ok {
		p.blockedRuns[run] = wait.Room
	}
	p.mu.Unlock()

	if b.Err() != nil {
		return fault.Blocked(unreachableError(b.partition), nil) // Its next owner may well take them.
	}
	writeVote(w, vote)
	return nil
}

func (conn *peerConn) reserveParts(r *binenc.Reader, mode admissionMode) (reserved reservations, vote twophase.Vote) {
	var p plan
	var later deferredWork
	for r.More() {
		vote.Index = int(r.Uint())
		one, err := conn.reservePart(r, &p, vote.Index, mode, &later)
		if err != nil {
			vote.Obstacle = err
			break
		}
		reserved = append(reserved, one)
		if one.received {
			vote.Received = append(vote.Received, one.index)
		}
	}
	return reserved, vote
}

func (conn *peerConn) reservePart(r *binenc.Reader, p *plan, index int, mode admissionMode, later *deferredWork) (*reservation, error) {
	part, settlements := readTx(r, message.Read)
	if err := r.Err(); err != nil {
		return nil, err
	}
	if err := conn.findDeliveries(part, settlements); err != nil {
		return nil, err
	}
	return conn.broker.reserve(p, index, part, mode, later)
}

func (conn *peerConn) findDeliveries(tx *Tx, settlements []proxySettlement) error {
	tx.cluster.joint = true
	for _, s := range settlements {
		d := conn.proxy(s.proxy).delivery(s.id)
		if d == nil {
			return fmt.Errorf("the delivery of message %d is %w: its consumer has closed", s.id, ErrNotFound)
		}
		tx.settlements = append(tx.settlements, settlement{delivery: d, outcome: s.outcome, detail: s.detail})
	}
	return nil
}

func writeVote(w *binenc.Writer, v twophase.Vote) {
	w.Count(v.Index)
	writeError(w, v.Obstacle)
	for _, index := range v.Received {
		w.Count(index)
	}
}

func readVote(r *binenc.Reader) twophase.Vote {
	v := twophase.Vote{Index: int(r.Uint()), Obstacle: readError(r)}
	for r.More() {
		v.Received = append(v.Received, int(r.Uint()))
	}
	return v
}

// onConclude answers with the commit that covers what it has committed, or 0.
func (conn *peerConn) onConclude(call uint64, r *binenc.Reader) {
	b, p, later := conn.broker, conn.peer, &conn.later
	run := r.Uint()
	c := twophase.Conclusion{Accepted: int(r.Uint())}
	r.Flags(&c.AwaitRoom)
	if r.Err() != nil {
		return
	}

	p.mu.Lock()
	accepted, givenUp := p.prepared.Conclude(run, c.Accepted)
	room := p.blockedRuns[run]
	delete(p.blockedRuns, run)
	p.mu.Unlock()

	b.runDeferred(later)
	later.seq = 0
	for _, one := range givenUp {
		one.release(b, later)
	}
	var commit plan
	for _, one := range accepted {
		b.commitReserved(&commit, one.tx, later)
		one.release(b, later)
	}
	b.runDeferred(later)
	seq := later.seq
	later.demand = max(later.demand, seq)
	conn.oweSync(seq)

	wait := b.pacing(later)
	if c.AwaitRoom {
		wait = func(context.Context) {
			select {
			case <-room:
			case <-time.After(fault.Recheck):
			}
		}
	}
	conn.ReplyAfter(call, wait, func(w *binenc.Writer) error {
		if b.Err() != nil {
			return unreachableError(b.partition)
		}
		w.Uint(uint64(seq))
		return nil
	})
}

// decided takes out the reservation that an outbox record names, unless an earlier owner made it.
func (p *peer) decided(run uint64, index int) (*reservation, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.prepared.Decided(run, index)
}

func (p *peer) hasPrepared() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.prepared.Empty()
}

// releaseUnconcluded follows the end of the connection.
func (conn *peerConn) releaseUnconcluded() {
	p := conn.peer
	p.mu.Lock()
	undecided := reservations(p.prepared.Disconnected())
	clear(p.blockedRuns)
	p.mu.Unlock()
	undecided.release(conn.broker)
}

// releaseUndecided follows the last outbox record from before the connection.
func (conn *peerConn) releaseUndecided() {
	p := conn.peer
	p.mu.Lock()
	undecided := reservations(p.prepared.Flushed())
	p.mu.Unlock()
	undecided.release(conn.broker)
}
