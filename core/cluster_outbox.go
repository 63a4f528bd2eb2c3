package core

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/record"
	"bridge/core/internal/rpc"
	"bridge/core/internal/sendqueue"
	"bridge/internal/binenc"
)

// An outboxRecord is work for another partition that is committed here first, together with
// whatever it belongs to. It waits in that partition's outbox, which is a Queue, until it is
// applied and synced there. The receiver stores the id of the last one in the same commit, so none is applied twice.
type outboxRecord struct {
	kind     recordKind
	commitID uint64 // of a decision
	index    int
}

// A recordKind is stored with each outbox record: never renumber one.
type recordKind byte

const (
	format1DecisionRecord recordKind = iota + 1 // only found in a store, with its messages in an older encoding
	format1LetterRecord                         // likewise
	ruleRecord                                  // a declared rule, or its end
	userRecord                                  // a stored user, or its end
	decisionRecord                              // a part of a transaction
	letterRecord                                // a dead letter, which its dead store may refuse
	definitionRecord                            // a definition.Change
)

// An outboxLock orders the writing of outbox records.
type outboxLock struct {
	mu    sync.Mutex
	pause *pause // nil unless a backup has stopped it
}

// A receiptGroup gathers the receipts of some outbox records. outboxLock.mu guards it.
type receiptGroup struct {
	pending int
	taken   bool
	then    func(taken bool, later *deferredWork) // taken says that not all were refused
}

func (v *receiptGroup) count(taken bool, later *deferredWork) {
	v.taken = v.taken || taken
	v.pending--
	if v.pending == 0 {
		v.then(v.taken, later)
	}
}

// start makes the outboxes that recovery has not found. The rules apply once every peer has
// connected and flushed, since their dead letters must be able to find their way.
func (cl *cluster) start() {
	cl.startSilenceWatch()
	for number := range cl.others().All {
		if p := cl.peers[number]; p.outbox == nil {
			p.outbox = cl.broker.newQueue(cl.broker.ids.Next(), record.Queue{Kind: kind.Outbox, Name: strconv.Itoa(number)}, true)
			p.outbox.saveLocked()
		}
	}
}

// peerNamed returns the peer with the number that a stored record spells.
func (cl *cluster) peerNamed(decimal string) (*peer, error) {
	number, err := strconv.Atoi(decimal)
	if err != nil || number < 0 || number >= len(cl.peers) || cl.peers[number] == nil {
		return nil, fmt.Errorf("%w partition %.20q: the store is of another cluster", ErrInvalid, decimal)
	}
	return cl.peers[number], nil
}

// writePartsLocked commits a split's local part with an outbox record for each of the others. outboxLock.mu is held.
func (cl *cluster) writePartsLocked(p *plan, s *split, like outboxRecord, v *receiptGroup, later *deferredWork) error {
	g, mode := AtLeastOnce, forced
	if like.kind == letterRecord {
		mode = bestEffort
	}
	to := s.keep & cl.others()
	tx := s.local()
	for number := range to.All {
		var w binenc.Writer
		w.Byte(byte(like.kind))
		w.Uint(like.commitID)
		w.Count(like.index)
		writeTx(&w, s.parts[number])
		if like.kind == letterRecord {
			g = s.parts[number].sends[0].message.Guarantee
		}
		cl.peers[number].addRecord(tx, w.B, g)
	}
	return cl.commitRecordsLocked(p, tx, to, mode, v, later)
}

// addRecord adds an outbox record for p to a transaction.
func (p *peer) addRecord(tx *Tx, body []byte, g Guarantee) {
	m := &Message{To: QueueAddress(p.outbox.name), Body: body, Guarantee: g}
	tx.sends = append(tx.sends, send{message: m, queue: p.outbox, flags: entrylist.Flags(g)})
}

// commitRecordsLocked commits a transaction that ends in one outbox record for each of some partitions. outboxLock.mu is held.
func (cl *cluster) commitRecordsLocked(p *plan, tx *Tx, to partset.Set, mode admissionMode, v *receiptGroup, later *deferredWork) error {
	if err := p.commit(cl.broker, tx, mode, later); err != nil || v == nil {
		return err
	}
	records := tx.sends[len(tx.sends)-to.Len():]
	for number := range to.All {
		cl.peers[number].awaited[records[0].message.ID] = v
		records = records[1:]
		v.pending++
	}
	return nil
}

// An outboxSender sends an outbox over a connection.
type outboxSender struct{ conn *peerConn }

func (c outboxSender) Encode(out *Buffer, d *Delivery) error {
	c.conn.client.sendQueue.AddOffered(sendqueue.OfferedBytes(d.entry.Size))
	c.conn.mu.Lock()
	c.conn.sentRecords[d.ID()] = d
	c.conn.mu.Unlock()
	w := binenc.Writer{B: out.B}
	rpc.AppendFrame(&w, frameOutboxRecord, d.ID(), func(w *binenc.Writer) { w.B = append(w.B, d.Message().Body...) })
	out.B = w.B
	return nil
}

func (conn *peerConn) onOutboxRecord(id uint64, r *binenc.Reader) (err error) {
	taken := true
	if id > conn.peer.received {
		receipt := State{Key: record.ReceiptKey(conn.peer.number), Value: strconv.AppendUint(nil, id, 10)}
		switch kind := recordKind(r.Byte()); kind {
		case ruleRecord:
			err = conn.broker.copyRule(r, receipt)
		case userRecord:
			err = conn.broker.copyUser(r, receipt)
		case definitionRecord:
			err = conn.broker.copyDefinition(r, receipt)
		default:
			taken, err = conn.applyOutboxRecord(kind, r, receipt)
		}
		if err = cmp.Or(err, conn.broker.Err()); err != nil {
			return fmt.Errorf("applying outbox record %d of partition %d: %w", id, conn.peer.number, err)
		}
		conn.peer.received = id
	}
	conn.sendReceipt(id, taken)
	conn.broker.paceLetters(&conn.later)
	return nil
}

// sendReceipt slows the sender, rather than the reader, for a subscriber who is behind: that may be waiting for a reply.
func (conn *peerConn) sendReceipt(id uint64, taken bool) {
	var receipt binenc.Writer
	rpc.AppendFrame(&receipt, frameReceipt, id, func(w *binenc.Writer) { w.Flags(taken) })
	conn.broker.runDeferred(&conn.later)
	conn.client.awaitAllWrites()
	if len(conn.later.full) == 0 {
		conn.client.answer(receipt.B)
		return
	}
	full := conn.later.full
	conn.later.full = nil
	conn.Go(func() {
		backpressure.Await(conn.Context(), full)
		conn.client.answer(receipt.B)
		conn.client.Flush()
	})
}

func (conn *peerConn) applyOutboxRecord(kind recordKind, r *binenc.Reader, receipt State) (taken bool, err error) {
	b, later := conn.broker, &conn.later
	var p plan
	if reserved, found := conn.peer.decided(r.Uint(), int(r.Uint())); found {
		reserved.tx.state = []State{receipt}
		b.commitReserved(&p, reserved.tx, later)
		reserved.release(b, later)
		return true, nil
	}
	read := message.Read
	switch kind {
	case format1DecisionRecord:
		kind, read = decisionRecord, message.ReadFormat1
	case format1LetterRecord:
		kind, read = letterRecord, message.ReadFormat1
	}
	tx, settlements := readTx(r, read)
	tx.state = []State{receipt}
	switch {
	case r.Err() != nil:
		return false, r.Err()
	case kind == letterRecord:
		taken = p.commit(b, tx, bestEffort, later) == nil
		if !taken {
			b.store.Write(nil, receipt)
		}
		return taken, nil
	case kind == decisionRecord:
		// This partition has restarted since it reserved, so the deliveries are waiting again.
		for _, s := range settlements {
			if s.outcome != requeued {
				tx.removals = append(tx.removals, removal{from: s.queue, id: s.id, outcome: s.outcome, detail: s.detail, lenient: true})
			}
		}
		b.commitReserved(&p, tx, later)
		return true, nil
	}
	return false, fmt.Errorf("%w kind %d", ErrInvalid, kind)
}

func (conn *peerConn) onReceipt(id uint64, r *binenc.Reader) {
	var taken bool
	r.Flags(&taken)
	conn.mu.Lock()
	d := conn.sentRecords[id]
	delete(conn.sentRecords, id)
	conn.mu.Unlock()

	conn.cluster.outboxLock.mu.Lock()
	if v := conn.peer.awaited[id]; v != nil {
		delete(conn.peer.awaited, id)
		v.count(taken, &conn.later)
	}
	conn.cluster.outboxLock.mu.Unlock()
	if d != nil {
		conn.later.resumeIf(conn.client.sendQueue.AddOffered(-sendqueue.OfferedBytes(d.entry.Size)), conn.client)
		conn.client.Ack(d)
	}
}

// drain returns once p has applied every outbox record that was written so far.
func (cl *cluster) drain(ctx context.Context, p *peer) error {
	q := p.outbox
	cl.outboxLock.mu.Lock()
	written := q.Stats().Enqueued
	cl.outboxLock.mu.Unlock()
	for {
		left := q.left.Next()
		if s := q.Stats(); s.Enqueued-s.Ready-s.Unacked >= written {
			return nil
		}
		select {
		case <-left:
		case <-ctx.Done():
			return unreachableError(p.number)
		}
	}
}

// drainAll is drain for every peer, and waits out a failover but no longer.
func (cl *cluster) drainAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, failoverTimeout)
	defer cancel()
	_, err := inEach(cl, cl.others(), func(partition int) (nothing, error) {
		return nothing{}, cl.drain(ctx, cl.peers[partition])
	})
	return err
}

// syncHere returns once this partition's letters and outbox records have arrived, and it has synced.
func (cl *cluster) syncHere(from caller, _ nothing) (nothing, error) {
	cl.letters.await(from)
	return nothing{}, cmp.Or(cl.drainAll(from), cl.broker.Sync(from))
}

// writeLetter is the end of move for a letter whose dead store is in other partitions.
func (cl *cluster) writeLetter(p *plan, d deadEntry, s *split, later *deferredWork) {
	b := cl.broker
	cl.outboxLock.mu.Lock()
	defer cl.outboxLock.mu.Unlock()
	if pause := cl.outboxLock.pause; pause != nil {
		pause.dead = append(pause.dead, d)
		return
	}
	defer d.done()
	d.forget(b, later)
	d.entry.Message = nil // the verdict may take a whole failover
	v := &receiptGroup{pending: 1, then: func(taken bool, _ *deferredWork) { d.count(b, taken) }}
	err := cl.writePartsLocked(p, s, outboxRecord{kind: letterRecord}, v, later)
	v.count(err == nil && s.keep.Has(b.partition), later)
}
