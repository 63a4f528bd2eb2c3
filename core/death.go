package core

import (
	"context"
	"sync"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// The further reasons for which a message is dropped. They make no dead letter.
const (
	slowConsumer Reason = "slow_consumer"
	noConsumer   Reason = "consumer_left" // it was fleeting when its consumer left
	notPermitted Reason = "not_permitted"
	damaged      Reason = "damaged"
	deadEnd      Reason = "dead_store_refused" // the dead store was full, or the letter would have looped
	abandoned    Reason = "publisher_left"     // it was parked when its connection ended
)

// A Casualty is a message that has died.
type Casualty struct {
	Message    *Message
	Reason     Reason
	Detail     string  // what the receiver said, if anything
	Origin     Address // the queue that lost it, or its topic if no queue held it
	DeadStore  Address
	Deliveries int  // those that counted
	Delivered  bool // it was on the wire since it entered Origin
	At         Instant
}

// A LetterFunc returns a casualty's dead letter, or nil if it must be dropped.
type LetterFunc func(Casualty) *Message

// A death is an entry that has left its queue. Its record stays until the
// commit that writes its letter.
type death struct {
	queue     *Queue // nil if no queue held it
	entry     entrylist.Entry
	reason    Reason
	detail    string
	deadStore Address
	class     class
	retried   bool // it was held
	pending   *sync.WaitGroup
}

// kept reports whether the message must stay in its queue unless its letter is taken.
func (d *death) kept() bool { return d.entry.Flags.Has(entrylist.FailureFlags) }

// die ends an entry that is in no line, by way of the dead store if it has one. q.mu is held.
func (q *Queue) die(c class, en entrylist.Entry, why Reason, e *errands) {
	effective := c.rule.Over(q.policy.Policy)
	deadStore := effective.DeadStore
	if why == Rejected || why == Undeliverable || why == MaxDeliveries {
		deadStore = effective.FailureStore
	}
	if q.kind == bufferKind {
		en.Flags &^= entrylist.FailureFlags // a buffer ends with its connection, so it can hold nothing back
	}
	switch {
	case q.mirror != nil:
		q.mirror.end(c, en, late, e) // nothing else can befall it here
	case en.ID <= q.fence:
		q.purged++
		q.discard(c, &en, e)
	case q.archive():
		q.discard(c, &en, e) // ageing out of a history is no loss
	case deadStore.IsZero():
		q.drop(c, en, why, e)
	case deadStore == QueueAddress(q.name) && q.kind == namedKind:
		en.Flags |= entrylist.FailureFlag(why)
		q.holdLocked(c, en, e)
	default:
		q.leaving++
		q.depart(death{entry: en, reason: why, deadStore: deadStore, class: c}, e)
	}
}

// depart starts an entry on its way to the dead store. q.mu is held.
func (q *Queue) depart(d death, e *errands) {
	if d.kept() {
		q.reserved.add(d.entry.Size, +1) // it may come back
	}
	q.leave(d.class, &d.entry)
	if q.dying == nil {
		q.dying = new(sync.WaitGroup)
	}
	q.dying.Add(1)
	d.queue, d.pending = q, q.dying
	e.deaths = append(e.deaths, d)
}

// explain adds the receiver's words to the end of id, if that was the last one noted. q.mu is held.
func (q *Queue) explain(id uint64, detail string, e *errands) {
	switch m := q.mirror; {
	case detail == "":
	case m != nil && len(m.settled) > 0 && m.settled[len(m.settled)-1].id == id:
		m.settled[len(m.settled)-1].detail = detail
	case len(e.deaths) > 0 && e.deaths[len(e.deaths)-1].entry.ID == id:
		e.deaths[len(e.deaths)-1].detail = detail
	}
}

// drop ends an entry that is in no line, with no letter. q.mu is held.
func (q *Queue) drop(c class, en entrylist.Entry, why Reason, e *errands) {
	q.discard(c, &en, e)
	q.countDrop(why)
}

func (q *Queue) countDrop(why Reason) {
	q.dropped++
	q.broker.countDropped(q.name, why, 1)
}

// lose ends a topic's message that no queue held.
func (b *Broker) lose(m *Message, why Reason, deadStore Address, e *errands) {
	if deadStore.IsZero() {
		b.countDropped("", why, 1)
		return
	}
	b.memory.Hold(m)
	e.deaths = append(e.deaths, death{entry: entrylist.Entry{ID: m.ID, Message: m}, reason: why, deadStore: deadStore})
}

// bury moves each death to its dead store. The caller holds no lock.
func (b *Broker) bury(deaths []death, e *errands) {
	var p *plan
	for i, d := range deaths {
		if p == nil {
			p = new(plan)
		}
		if b.store.behind() && b.postpone(deaths[i:]) {
			return
		}
		b.paceLetters(e)
		b.move(p, d, e)
		strainBuffers(e.full)
	}
}

// paceLetters slows a run of letters as a publisher is slowed. Otherwise they
// would pile up in memory, or find a file full of the messages that they replace.
func (b *Broker) paceLetters(e *errands) {
	if len(e.full) > 0 {
		e.wakeWriters()
		awaitBuffers(b.tasks.ctx, e.full)
		clear(e.full)
		e.full, e.now = e.full[:0], 0
	}
	for _, v := range [...]*volume{b.store, b.temp} {
		// During a pause the caller may be the trunk's reader, which has yet to read its end.
		if v.behind() && b.currentPause() == nil {
			e.wakeWriters()
			_ = v.Sync(context.Background()) // even while the broker closes; a failure reaches everybody through Err
			e.now = 0
		}
	}
}

// behind reports whether the next letter should wait for a sync.
func (v *volume) behind() bool {
	return v.congested() || policy.Exceeds(v.Pending()*100, v.limit()) && policy.Exceeds(v.Used(), v.limit())
}

// move writes a death's letter and releases its record in one commit, and counts it.
func (b *Broker) move(p *plan, d death, e *errands) {
	m, err := b.loadOne(d.entry)
	if m == nil {
		b.log.Error("cannot read a message for its dead store", "id", d.entry.ID, "error", err)
		d.countAs(b, damaged)
		d.done()
		return
	}
	tx := b.letterOf(&d, m, e)
	if tx != nil && b.mesh != nil {
		switch s, err := p.split(b, tx, e); {
		case err != nil:
			tx = nil
		case s.keep&b.mesh.others() == 0:
			tx = s.local()
		case d.kept():
			d.record(e)
			b.mesh.forwardLetter(d)
			return
		default:
			b.mesh.postLetter(p, d, s, e)
			return
		}
	}
	if d.kept() {
		d.conclude(tx != nil && p.commit(b, tx, keptLetter, e) == nil, e)
		return
	}
	d.forget(b, e) // the commit below takes the release along
	d.count(b, tx != nil && p.commit(b, tx, bestEffort, e) == nil)
	d.done()
}

// letterOf returns the transaction that sends a death's letter, or nil if that would circle.
func (b *Broker) letterOf(d *death, m *Message, e *errands) *Tx {
	letter := b.letter(d.casualty(m, e))
	if letter == nil {
		return nil
	}
	tx := &Tx{sends: []send{{message: letter}}}
	if d.kept() {
		letter.Death.Kept = true
		tx.replaces = d
	}
	return tx
}

func (d death) casualty(m *Message, e *errands) Casualty {
	c := Casualty{
		Message: m, Reason: d.reason, Detail: d.detail, Origin: m.To, DeadStore: d.deadStore,
		Deliveries: int(d.entry.Failures), Delivered: d.entry.Flags.Has(entrylist.Delivered), At: e.time(),
	}
	if d.queue != nil && d.queue.kind != bufferKind {
		c.Origin = QueueAddress(d.queue.name)
	}
	return c
}

// record stores why a message has failed, for a commit that may come before its
// letter's. After a crash between the two it is held, and the letter is written then.
func (d death) record(e *errands) {
	if d.kept() {
		e.change(d.entry.Flags, Change{ID: d.entry.ID, Hold: holdOf(&d.entry, d.queue.id)})
	}
}

func (d death) forget(b *Broker, e *errands) {
	var holder uint64
	if d.queue != nil {
		holder = d.queue.id
	}
	b.forget(holder, &d.entry, e)
}

// done lets a purge of its queue go on.
func (d death) done() {
	if d.pending != nil {
		d.pending.Done()
	}
}

// count enters a death in the accounts, once it is known whether the dead store has taken its letter.
func (d death) count(b *Broker, taken bool) {
	if taken {
		d.countAs(b, "")
	} else {
		d.countAs(b, deadEnd)
	}
}

// arriveLocked reverses depart's counts, once the entry's fate is known.
func (d death) arriveLocked() {
	q := d.queue
	if d.retried {
		q.held.retrying--
	} else {
		q.leaving--
	}
	if d.kept() {
		q.reserved.add(d.entry.Size, -1)
		q.left.Fire()
	}
}

// countAs takes the reason why it got no letter, if any.
func (d death) countAs(b *Broker, failure Reason) {
	q := d.queue
	if q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		d.arriveLocked()
	}
	switch {
	case failure == "":
		if b.losses.countDead(d.reason); q != nil {
			q.dead++
		}
	case q != nil:
		q.countDrop(failure)
	default:
		b.countDropped("", failure, 1)
	}
}

// Deny dead-stores a message that the client was not permitted to publish, for a
// protocol that cannot refuse one. The client's next confirmation waits for the letter.
func (c *Client) Deny(m *Message, why error) {
	b := c.broker
	if b.Limits().CheckMessage(m) != nil {
		b.countDropped("", Denied, 1)
		return
	}
	c.workMu.Lock()
	w := c.begin()
	stamp(m, &w.errands)
	b.lose(m, Denied, QueueAddress(policy.DefaultDeadStore), &w.errands)
	w.deaths[len(w.deaths)-1].detail = why.Error()
	c.catchUp(w)
	_ = c.published(w, nil) // it only slows the publisher
}
