package core

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

// A parcel is work for another partition that is committed here first, together with
// whatever it belongs to. It waits in that partition's outbox, which is a Queue, until it is
// applied and synced there. The receiver stores the id of the last one in the same commit, so none is applied twice.
type parcel struct {
	kind     parcelKind
	exchange uint64 // of a decision
	index    int
}

// A parcelKind is stored with each parcel: never renumber one.
type parcelKind byte

const (
	format1DecisionParcel parcelKind = iota + 1 // only found in a store, with its messages in an older encoding
	format1LetterParcel                         // likewise
	ruleParcel                                  // a declared rule, or its end
	userParcel                                  // a stored user, or its end
	decisionParcel                              // a part of a transaction
	letterParcel                                // a dead letter, which its dead store may refuse
)

// An office orders the writing of parcels.
type office struct {
	mu    sync.Mutex
	pause *pause // nil unless a backup has stopped it
}

// A verdict gathers the receipts of some parcels. office.mu guards it.
type verdict struct {
	pending int
	taken   bool
	then    func(taken bool, e *errands) // taken says that not all were refused
}

func (v *verdict) count(taken bool, e *errands) {
	v.taken = v.taken || taken
	if v.pending--; v.pending == 0 {
		v.then(v.taken, e)
	}
}

// openOutboxes makes those that recovery has not found.
func (m *mesh) openOutboxes() {
	for number := range m.others().all {
		if p := m.peers[number]; p.outbox == nil {
			p.outbox = m.broker.newQueue(m.broker.nextID(), queueRecord{Kind: outboxKind, Name: strconv.Itoa(number)}, true)
			p.outbox.save()
		}
	}
}

// peerNamed returns the peer with the number that a stored record spells.
func (m *mesh) peerNamed(decimal string) (*peer, error) {
	number, err := strconv.Atoi(decimal)
	if m == nil || err != nil || number < 0 || number >= len(m.peers) || m.peers[number] == nil {
		return nil, fmt.Errorf("%w partition %.20q: the store is of another cluster", ErrInvalid, decimal)
	}
	return m.peers[number], nil
}

// postParts commits a split's local part with a parcel for each of the others. office.mu is held.
func (m *mesh) postParts(p *plan, s *split, like parcel, v *verdict, e *errands) error {
	g, u := AtLeastOnce, forced
	if like.kind == letterParcel {
		u = bestEffort
	}
	to := s.keep & m.others()
	tx := s.local()
	for number := range to.all {
		var w binenc.Writer
		w.Byte(byte(like.kind))
		w.Uint(like.exchange)
		w.Count(like.index)
		writeTx(&w, s.parts[number])
		if like.kind == letterParcel {
			g = s.parts[number].sends[0].message.Guarantee
		}
		m.peers[number].wrap(tx, w.B, g)
	}
	return m.commitParcels(p, tx, to, u, v, e)
}

// wrap adds a parcel for p to a transaction.
func (p *peer) wrap(tx *Tx, body []byte, g Guarantee) {
	m := &Message{To: QueueAddress(p.outbox.name), Body: body, Guarantee: g}
	tx.sends = append(tx.sends, send{message: m, queue: p.outbox, flags: entrylist.Flags(g)})
}

// commitParcels commits a transaction that ends in one parcel for each of some partitions. office.mu is held.
func (m *mesh) commitParcels(p *plan, tx *Tx, to partitionSet, u urgency, v *verdict, e *errands) error {
	if err := p.commit(m.broker, tx, u, e); err != nil || v == nil {
		return err
	}
	parcels := tx.sends[len(tx.sends)-to.count():]
	for number := range to.all {
		m.peers[number].awaited[parcels[0].message.ID], parcels = v, parcels[1:]
		v.pending++
	}
	return nil
}

// A courier sends an outbox over a trunk.
type courier struct{ trunk *trunk }

func (c courier) Encode(out *Buffer, d *Delivery) error {
	c.trunk.client.withhold(offeredBytes(&d.entry))
	c.trunk.mu.Lock()
	c.trunk.parcels[d.ID()] = d
	c.trunk.mu.Unlock()
	w := binenc.Writer{B: out.B}
	w.Frame(frameParcel, d.ID(), func(w *binenc.Writer) { w.B = append(w.B, d.Message().Body...) })
	out.B = w.B
	return nil
}

func (t *trunk) onParcel(id uint64, r *binenc.Reader) (err error) {
	taken := true
	if id > t.peer.received {
		receipt := State{Key: receiptKey(t.peer.number), Value: strconv.AppendUint(nil, id, 10)}
		switch kind := parcelKind(r.Byte()); kind {
		case ruleParcel:
			err = t.broker.copyRule(r, receipt)
		case userParcel:
			err = t.broker.copyUser(r, receipt)
		default:
			taken, err = t.applyParcel(kind, r, receipt)
		}
		if err = cmp.Or(err, t.broker.Err()); err != nil {
			return fmt.Errorf("applying parcel %d of partition %d: %w", id, t.peer.number, err)
		}
		t.peer.received = id
	}
	t.sendReceipt(id, taken)
	t.broker.paceLetters(&t.errands)
	return nil
}

// sendReceipt slows the sender, rather than the reader, for a subscriber who is behind: that may be waiting for a reply.
func (t *trunk) sendReceipt(id uint64, taken bool) {
	var receipt binenc.Writer
	receipt.Frame(frameReceipt, id, func(w *binenc.Writer) { w.Flags(taken) })
	t.broker.catchUp(&t.errands)
	t.client.Barrier()
	if len(t.errands.full) == 0 {
		t.client.Answer(receipt.B)
		return
	}
	full := t.errands.full
	t.errands.full = nil
	t.tasks.Go(func() {
		awaitBuffers(t.ctx, full)
		t.client.Answer(receipt.B)
		t.client.Flush()
	})
}

func (t *trunk) applyParcel(kind parcelKind, r *binenc.Reader, receipt State) (taken bool, err error) {
	b, e := t.broker, &t.errands
	var p plan
	if reserved := t.peer.decided(r.Uint(), int(r.Uint())); reserved != nil {
		reserved.tx.state = []State{receipt}
		b.commitReserved(&p, reserved.tx, e)
		reserved.release(b, e)
		return true, nil
	}
	read := message.Read
	switch kind {
	case format1DecisionParcel:
		kind, read = decisionParcel, message.ReadFormat1
	case format1LetterParcel:
		kind, read = letterParcel, message.ReadFormat1
	}
	tx, settlements := readTx(r, read)
	switch tx.state = []State{receipt}; {
	case r.Err() != nil:
		return false, r.Err()
	case kind == letterParcel:
		if taken = p.commit(b, tx, bestEffort, e) == nil; !taken {
			b.store.Write(nil, receipt)
		}
		return taken, nil
	case kind == decisionParcel:
		// This partition has restarted since it reserved, so the deliveries are waiting again.
		for _, s := range settlements {
			if s.outcome != cancelled {
				tx.removals = append(tx.removals, removal{from: s.queue, id: s.id, outcome: s.outcome, lenient: true})
			}
		}
		b.commitReserved(&p, tx, e)
		return true, nil
	}
	return false, fmt.Errorf("%w kind %d", ErrInvalid, kind)
}

func (t *trunk) onReceipt(id uint64, r *binenc.Reader) {
	var taken bool
	r.Flags(&taken)
	t.mu.Lock()
	d := t.parcels[id]
	delete(t.parcels, id)
	t.mu.Unlock()

	t.mesh.office.mu.Lock()
	if v := t.peer.awaited[id]; v != nil {
		delete(t.peer.awaited, id)
		v.count(taken, &t.errands)
	}
	t.mesh.office.mu.Unlock()
	if d != nil {
		t.client.repay(offeredBytes(&d.entry), &t.errands)
		t.client.Ack(d)
	}
}

// drain returns once p has applied every parcel that was written so far.
func (m *mesh) drain(ctx context.Context, p *peer) error {
	q := p.outbox
	m.office.mu.Lock()
	written := q.Stats().Enqueued
	m.office.mu.Unlock()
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
func (b *Broker) drainAll(ctx context.Context) error {
	if b.mesh == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, failoverPatience)
	defer cancel()
	_, err := inEach(b, b.mesh.others(), func(partition int) (nothing, error) {
		return nothing{}, b.mesh.drain(ctx, b.mesh.peers[partition])
	})
	return err
}

// SyncAll is Sync for every partition. What they were handing to each other has arrived by then, too.
func (b *Broker) SyncAll(ctx context.Context) error {
	_, err := syncing.askAll(ctx, b, b.everyPartition(), nothing{})
	return err
}

func (b *Broker) syncHere(from caller, _ nothing) (nothing, error) {
	if b.mesh != nil {
		b.mesh.letters.await(from)
	}
	return nothing{}, cmp.Or(b.drainAll(from), b.Sync(from))
}

// postLetter is the end of move for a letter whose dead store is in other partitions.
func (m *mesh) postLetter(p *plan, d death, s *split, e *errands) {
	b := m.broker
	m.office.mu.Lock()
	defer m.office.mu.Unlock()
	if pause := m.office.pause; pause != nil {
		pause.deaths = append(pause.deaths, d)
		return
	}
	defer d.done()
	d.forget(b, e)
	d.entry.Message = nil // the verdict may take a whole failover
	v := &verdict{pending: 1, then: func(taken bool, _ *errands) { d.count(b, taken) }}
	err := m.postParts(p, s, parcel{kind: letterParcel}, v, e)
	v.count(err == nil && s.keep.has(b.partition), e)
}

// shareRule writes a declared rule, or its end, with a parcel for each other partition.
func (m *mesh) shareRule(on Address, record State) error {
	var w binenc.Writer
	w.Byte(byte(ruleParcel))
	message.WriteAddress(&w, on)
	w.Bytes(record.Value)
	return m.share(w.B, record)
}

// share writes a record, with a parcel for each other partition.
func (m *mesh) share(body []byte, record State) error {
	tx := &Tx{placed: true, state: []State{record}}
	for number := range m.others().all {
		m.peers[number].wrap(tx, body, AtLeastOnce)
	}
	var e errands
	defer m.broker.finish(&e)
	m.office.mu.Lock()
	defer m.office.mu.Unlock()
	return m.commitParcels(new(plan), tx, m.others(), forced, nil, &e)
}

// copyRule takes in what shareRule sent.
func (b *Broker) copyRule(r *binenc.Reader, receipt State) error {
	on, value := message.ReadAddress(r), r.Bytes()
	record := State{Key: ruleKey(on)}
	var rule *Rule
	if len(value) > 0 {
		parsed, err := parseRule(value)
		if err != nil {
			return err
		}
		record.Value, rule = value, &parsed
	}
	if r.Err() != nil {
		return r.Err()
	}
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	b.store.Write(nil, record, receipt)
	b.adoptRule(on, rule)
	return nil
}
