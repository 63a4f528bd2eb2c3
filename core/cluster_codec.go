package core

import (
	"errors"
	"fmt"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/internal/binenc"
)

// This file says how messages, transactions and errors look between partitions.
// Outboxes store the first two, so a field may be added at the end of an outbox record but never changed.

// writePublished is message.Write for one that has its id.
func writePublished(w *binenc.Writer, m *Message) {
	w.Uint(m.ID)
	message.Write(w, m)
}

func readPublished(r *binenc.Reader) *Message {
	id := r.Uint()
	m := message.Read(r)
	m.ID = id
	return m
}

// A proxySettlement is a settlement as it comes from the partition of its client.
type proxySettlement struct {
	proxy   uint64
	queue   string
	id      uint64
	outcome outcome
	detail  string
}

// hasDetail is set in a settlement's outcome if the receiver's words follow.
const hasDetail = 0x80

// writeTx writes a transaction's sends and removals, and its settlements, which are all of remote queues.
func writeTx(w *binenc.Writer, tx *Tx) {
	w.Count(len(tx.sends))
	for _, s := range tx.sends {
		message.Write(w, s.message)
		w.Text(s.into)
		to := policy.Or(s.part, partTarget{})
		hasBound := len(to.bound) > 0
		w.Flags(to.source, to.delayed, hasBound)
		writeNames(w, to.queues)
		if hasBound {
			writeNames(w, to.bound)
		}
	}
	w.Count(len(tx.removals))
	for _, r := range tx.removals {
		w.Text(r.from)
		w.Uint(r.id)
	}
	w.Count(len(tx.settlements))
	for _, s := range tx.settlements {
		q := s.delivery.queue
		w.Uint(q.id)
		w.Text(q.name)
		w.Uint(s.delivery.entry.ID)
		if s.detail == "" {
			w.Byte(byte(s.outcome))
		} else {
			w.Byte(byte(s.outcome) | hasDetail)
			w.Text(s.detail)
		}
	}
}

func readTx(r *binenc.Reader, readMessage func(*binenc.Reader) *Message) (tx *Tx, settlements []proxySettlement) {
	tx = &Tx{cluster: txCluster{placed: true}}
	for range r.Count() {
		s := send{message: readMessage(r), into: r.Text(), part: new(partTarget)}
		var hasBound bool
		r.Flags(&s.part.source, &s.part.delayed, &hasBound)
		s.part.queues = readNames(r)
		if hasBound {
			s.part.bound = readNames(r)
		}
		tx.sends = append(tx.sends, s)
	}
	for range r.Count() {
		tx.removals = append(tx.removals, removal{from: r.Text(), id: r.Uint()})
	}
	for range r.Count() {
		s := proxySettlement{proxy: r.Uint(), queue: r.Text(), id: r.Uint(), outcome: outcome(r.Byte())}
		if s.outcome&hasDetail != 0 {
			s.outcome &^= hasDetail
			s.detail = r.Text()
		}
		settlements = append(settlements, s)
	}
	return tx, settlements
}

func writeNames(w *binenc.Writer, names []string) {
	w.Count(len(names))
	for _, name := range names {
		w.Text(name)
	}
}

func readNames(r *binenc.Reader) (names []string) {
	for range r.Count() {
		names = append(names, r.Text())
	}
	return names
}

// errorKinds are those that keep their meaning on the way. Each is sent as its place here: only append.
var errorKinds = [...]error{ErrInvalid, ErrDenied, ErrNotFound, ErrTooLarge, ErrFull, ErrDeleted, ErrUnavailable, ErrNoReceiver, ErrLocked, ErrSlow}

func writeError(w *binenc.Writer, err error) {
	w.Flags(err != nil, errors.Is(err, ErrBlocked))
	if err == nil {
		return
	}
	if err = fault.RefusalOf(err); errors.Is(err, ErrStopping) {
		err = fmt.Errorf("its partition is %w, because the owner is stopping", ErrUnavailable)
	}
	kind := 0
	for kind < len(errorKinds) && !errors.Is(err, errorKinds[kind]) {
		kind++
	}
	w.Flags(kind < len(errorKinds))
	w.Byte(byte(kind))
	w.Text(err.Error())
}

// readError returns a blocked error without its room.
func readError(r *binenc.Reader) error {
	var failed, waits, known bool
	r.Flags(&failed, &waits)
	if !failed {
		return r.Err()
	}
	r.Flags(&known)
	kind := int(r.Byte())
	var wrapped error
	if known && kind < len(errorKinds) {
		wrapped = errorKinds[kind]
	}
	err := fault.Worded(wrapped, r.Text())
	if waits {
		return fault.Blocked(err, nil)
	}
	return err
}
