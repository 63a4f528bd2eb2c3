package core

import (
	"context"
	"slices"
	"sync"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/loss"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

// A LetterFunc returns a dead message's dead letter, or nil if it must be dropped.
type LetterFunc func(DeadMessage) *Message

// A deadEntry is an entry that has left its queue. Its record stays until the
// commit that writes its letter.
type deadEntry struct {
	queue     *Queue // nil if no queue held it
	entry     entrylist.Entry
	reason    Reason
	detail    string
	deadStore Address
	class     subqueue.Class
	retried   bool // it was held
	pending   *sync.WaitGroup
}

// kept reports whether the message must stay in its queue unless its letter is taken.
func (d *deadEntry) kept() bool { return d.entry.Flags.Has(entrylist.FailureFlags) }

// deadLetterLocked ends an entry that is in no list, by way of the dead store if it has one.
func (q *Queue) deadLetterLocked(c subqueue.Class, en entrylist.Entry, why Reason, later *deferredWork) {
	effective := c.Rule.Over(q.policy.Policy)
	deadStore := effective.DeadStore
	if why == Rejected || why == Undeliverable || why == MaxDeliveries {
		deadStore = effective.FailureStore
	}
	if q.kind == kind.Buffer {
		en.Flags &^= entrylist.FailureFlags // a buffer ends with its connection, so it can hold nothing back
	}
	switch {
	case q.remote != nil:
		q.remote.endLocked(c, en, expiredUnsent, "", later) // nothing else can befall it here
	case en.ID <= q.fence:
		q.purged++
		q.discardLocked(c, &en, later)
	case q.kind.IsReadOnly():
		q.purged++
		q.discardLocked(c, &en, later) // ageing out of a history is no loss
	case deadStore.IsZero() && q.withDeadLetterExchange() == nil:
		q.dropLocked(c, en, why, later)
	case deadStore == QueueAddress(q.name) && q.kind == kind.Named:
		en.Flags |= entrylist.FailureFlag(why)
		q.holdLocked(c, en, later)
	default:
		q.leaving++
		q.startDeadLetterLocked(deadEntry{entry: en, reason: why, deadStore: deadStore, class: c}, later)
	}
}

// startDeadLetterLocked starts an entry on its way to the dead store.
func (q *Queue) startDeadLetterLocked(d deadEntry, later *deferredWork) {
	if d.kept() {
		q.reserved.Add(d.entry.Size, +1) // it may come back
	}
	q.leaveLocked(d.class, &d.entry)
	if q.pendingLetters == nil {
		q.pendingLetters = new(sync.WaitGroup)
	}
	q.pendingLetters.Add(1)
	d.queue, d.pending = q, q.pendingLetters
	later.dead = append(later.dead, d)
}

// dropLocked ends an entry that is in no list, with no letter.
func (q *Queue) dropLocked(c subqueue.Class, en entrylist.Entry, why Reason, later *deferredWork) {
	q.discardLocked(c, &en, later)
	q.countDropLocked(why)
}

func (q *Queue) countDropLocked(why Reason) {
	q.dropped++
	q.broker.losses.Dropped(q.name, why, 1)
}

// deadLetterUnqueued ends a topic's message that no queue held.
func (b *Broker) deadLetterUnqueued(m *Message, why Reason, deadStore Address, later *deferredWork) {
	if deadStore.IsZero() {
		b.losses.Dropped("", why, 1)
		return
	}
	b.memory.Hold(m)
	later.dead = append(later.dead, deadEntry{entry: entrylist.Entry{ID: m.ID, Message: m}, reason: why, deadStore: deadStore})
}

// deadLetterAll moves each dead entry to its dead store. The caller holds no lock.
func (b *Broker) deadLetterAll(dead []deadEntry, later *deferredWork) {
	var p *plan
	for i, d := range dead {
		if p == nil {
			p = new(plan)
		}
		if b.store.Behind() && b.topology.paused(dead[i:]) {
			return
		}
		b.paceLetters(later)
		b.moveToDeadStore(p, d, later)
		backpressure.Throttle(later.full)
	}
}

// paceLetters slows a run of letters as a publisher is slowed.
func (b *Broker) paceLetters(later *deferredWork) {
	if len(later.full) > 0 {
		later.wakeWriters()
		backpressure.Await(b.tasks.Context(), later.full)
		clear(later.full)
		later.full, later.now = later.full[:0], 0
	}
	for _, v := range b.disk.Volumes() {
		// During a pause the caller may be the connection's reader, which has yet to read its end.
		if v.Behind() && !b.topology.paused(nil) {
			later.wakeWriters()
			_ = v.Sync(context.Background()) // even while the broker closes; a failure reaches everybody through Err
			later.now = 0
		}
	}
}

// moveToDeadStore writes a dead entry's letter and releases its record in one commit, and counts it.
func (b *Broker) moveToDeadStore(p *plan, d deadEntry, later *deferredWork) {
	m, err := b.disk.Loader.One(d.entry)
	if m == nil {
		b.log.Error("cannot read a message for its dead store", "id", d.entry.ID, "error", err)
		d.countAs(b, loss.Damaged)
		d.done()
		return
	}
	tx := b.letterOf(&d, m, later)
	if tx != nil {
		var taken bool
		tx, taken = b.topology.placeLetter(p, d, tx, later)
		if taken {
			return
		}
	}
	if d.kept() {
		d.conclude(tx != nil && p.commit(b, tx, keptLetter, later) == nil, later)
		return
	}
	d.forget(b, later) // the commit below takes the release along
	d.count(b, tx != nil && p.commit(b, tx, bestEffort, later) == nil)
	d.done()
}

// letterOf returns the transaction that sends a dead entry's letter, or nil if that would circle.
func (b *Broker) letterOf(d *deadEntry, m *Message, later *deferredWork) *Tx {
	letter := b.letter(d.deadMessage(m, later))
	if letter == nil {
		return nil
	}
	tx := b.routeLetter(d, letter, later.time())
	if tx.sends[0].message.To.IsZero() { // It has no dead store, and its exchange leads nowhere.
		return nil
	}
	if d.kept() {
		letter.Death.Kept = true
		tx.replaces = d
	}
	return tx
}

func (d deadEntry) deadMessage(m *Message, later *deferredWork) DeadMessage {
	c := DeadMessage{
		Message: m, Reason: d.reason, Detail: d.detail, Origin: m.To, DeadStore: d.deadStore,
		Deliveries: int(d.entry.Failures), Delivered: d.entry.Flags.Has(entrylist.Delivered), At: later.time(),
	}
	if d.queue != nil && d.queue.kind != kind.Buffer && d.class.Rule != policy.FromNamedQueue {
		c.Origin = QueueAddress(d.queue.name)
	}
	return c
}

// record stores why a message has failed, for a commit that may come before its
// letter's. After a crash between the two it is held, and the letter is written then.
func (d deadEntry) record(later *deferredWork) {
	if d.kept() {
		later.change(d.entry.Flags, Change{ID: d.entry.ID, Hold: holdOf(&d.entry, d.queue.id)})
	}
}

func (d deadEntry) forget(b *Broker, later *deferredWork) {
	var holder uint64
	if d.queue != nil {
		holder = d.queue.id
	}
	b.forget(holder, &d.entry, later)
}

// done lets a purge of its queue go on.
func (d deadEntry) done() {
	if d.pending != nil {
		d.pending.Done()
	}
}

// count enters a dead entry in the accounts, once it is known whether the dead store has taken its letter.
func (d deadEntry) count(b *Broker, taken bool) {
	if taken {
		d.countAs(b, "")
	} else {
		d.countAs(b, loss.DeadStoreRefused)
	}
}

// arriveLocked reverses depart's counts, once the entry's fate is known.
func (d deadEntry) arriveLocked() {
	q := d.queue
	if d.retried {
		q.retrying--
	} else {
		q.leaving--
	}
	if d.kept() {
		q.reserved.Add(d.entry.Size, -1)
		q.left.Fire()
	}
}

// countAs takes the reason why it got no letter, if any.
func (d deadEntry) countAs(b *Broker, failure Reason) {
	q := d.queue
	if q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		d.arriveLocked()
	}
	switch {
	case failure == "":
		b.losses.Dead(d.reason)
		if q != nil {
			q.dead++
		}
	case q != nil:
		q.countDropLocked(failure)
	default:
		b.losses.Dropped("", failure, 1)
	}
}

// DeadLetter sends a message that could not be published to the default dead store, among
// the letters that it bounds. The client's next confirmation waits for the letter.
func (c *Client) DeadLetter(m *Message, reason Reason, why error) {
	b := c.broker
	if b.Limits().CheckMessage(m) != nil {
		b.losses.Dropped("", reason, 1)
		return
	}
	c.workMu.Lock()
	w := c.workLocked()
	stamp(m, &w.deferredWork)
	b.deadLetterUnqueued(m, reason, QueueAddress(policy.DefaultDeadStore), &w.deferredWork)
	w.dead[len(w.dead)-1].detail = why.Error()
	c.applyWorkLocked(w)
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	c.pace(full, nil)
}

// withDeadLetterExchange returns the queue's definition if that has such an exchange, and otherwise nil.
func (q *Queue) withDeadLetterExchange() *definition.Queue {
	if q == nil || q.kind != kind.Named {
		return nil
	}
	if def := q.broker.definitions.Queue(q.name); def != nil && def.ID == q.id && def.DeadLetters != nil {
		return def
	}
	return nil
}

// routeLetter returns the transaction that sends a letter, which is addressed to its dead store. It
// goes there unless its queue's dead-letter exchange leads somewhere that the letter has not just left.
func (b *Broker) routeLetter(d *deadEntry, letter *Message, now Instant) *Tx {
	var routed []*Message
	if from := d.queue.withDeadLetterExchange(); from != nil {
		routed = b.definitions.RouteLetter(from, letter, d.reason, now, func(m *Message) bool {
			if m.To.Queue {
				return b.definitions.HasQueue(m.To.Name)
			}
			return m.To.Check() == nil && !m.To.BrokerOnly() && b.Reaches(m.To, m.Headers)
		})
	}
	if len(routed) == 0 {
		return NewTx(letter)
	}
	return NewTx(routed...)
}
