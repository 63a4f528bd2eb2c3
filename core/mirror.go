package core

import (
	"fmt"
	"maps"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/internal/binenc"
)

// A mirror stands for another partition's queue before one consumer. There a proxy takes
// messages in the consumer's place. Here they wait in a small Queue for the last gate, and
// whatever ends one is only reported back, so that every rule is applied where the queue lives.
type mirror struct {
	trunk    *trunk
	queue    *Queue // it has the proxy's number as its id, and its lock guards the rest
	consumer *Consumer
	origin   uint64 // the id of the queue that it stands for

	attached bool // only from then on is the proxy sure to hear a report

	// These are yet to be reported.
	settled  []ending
	owed     int64 // bytes of credit
	recalled bool  // all that is not on the wire was given back
	ended    bool  // nothing more will be
}

// An ending is what became of a message in a mirror.
type ending struct {
	id      uint64
	outcome outcome
	detail  string
}

// attach returns a consumer of a queue in another partition.
func (c *Client) attach(a attachment, o ConsumerOptions) (*Consumer, error) {
	b := c.broker
	t, err := b.mesh.reach(c.ctx, b.home(a.Queue))
	if err != nil {
		return nil, err
	}
	kind := namedKind
	if a.Backlog != nil {
		kind = backlogKind
	}
	q := b.newQueue(b.nextID(), queueRecord{Kind: kind, Name: a.Queue}, false)
	k := &Consumer{client: c, options: o, subscriber: &q.subscriber}
	k.queue.Store(q)
	q.router.add(k)
	q.policy, q.mirror = policy.Queue{Policy: Policy{WhenFull: DropOldest}}, &mirror{trunk: t, queue: q, consumer: k}
	if err := c.remember(k); err != nil {
		return nil, err
	}
	a.Credit, a.Selector, a.Exclusive = k.credit(), o.Selector, o.Exclusive
	for _, other := range c.openConsumers() {
		if other != k && other.mirror() != nil {
			a.Siblings++
		}
	}
	t.mu.Lock()
	t.mirrors[q.id] = q.mirror
	t.mu.Unlock()
	q.mirror.origin, err = attaching.over(t, a)
	q.locked(func(*errands) {
		q.mirror.attached = true
		q.mirror.report()
	})
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// credit returns how much a mirror's consumer may be sent.
func (k *Consumer) credit() credit {
	c := credit{Proxy: k.currentQueue().id, Prefetch: int(k.prefetch.Load())}
	k.client.mu.Lock()
	defer k.client.mu.Unlock()
	if window := k.client.outbox.window; k.needsAck(ExactlyOnce) && window > 0 && (c.Prefetch == 0 || window < c.Prefetch) {
		c.Prefetch = window
	}
	return c
}

// mirror returns nil unless the consumer's queue is in another partition.
func (k *Consumer) mirror() *mirror {
	if q := k.currentQueue(); q != nil {
		return q.mirror
	}
	return nil
}

// check ends the consumer's client unless err is nil, for calls that cannot return it.
func (m *mirror) check(err error) {
	if err != nil {
		m.consumer.client.Evict(err)
	}
}

func (m *mirror) tune() {
	_, err := tuning.over(m.trunk, m.consumer.credit())
	m.check(err)
}

func (t *trunk) mirror(number uint64) *mirror {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mirrors[number]
}

func (t *trunk) onDelivery(number uint64, r *binenc.Reader) {
	en := entrylist.Entry{Deadline: Instant(r.Int()), Flags: entrylist.Flags(r.Byte()) & remoteFlags, Size: uint32(r.Uint()), Message: readPublished(r)}
	en.ID = en.Message.ID
	m := t.mirror(number)
	if m == nil || r.Err() != nil {
		return
	}
	q, c := m.queue, class{priority: en.Message.Priority}
	q.mu.Lock()
	defer q.mu.Unlock()
	if m.consumer.stopped {
		return // the proxy takes it back when it hears of that
	}
	t.broker.memory.Hold(en.Message)
	m.owed += offeredBytes(&en)
	q.admit(c, &en, &t.errands)
	q.place(c, en, 0, &t.errands)
	if n := len(t.filled); n == 0 || t.filled[n-1] != q {
		t.filled = append(t.filled, q)
	}
}

// onRecall gives back, for a purge, all that is not on the wire.
func (t *trunk) onRecall(call uint64, r *binenc.Reader) {
	if m := t.mirror(r.Uint()); m != nil {
		m.queue.locked(func(e *errands) {
			m.queue.recallAll(m.consumer, e)
			m.giveBack(e)
			m.attached = true // or its proxy could not have asked
			m.report()
		})
	}
	t.send(frameReply, call, func(w *binenc.Writer) { writeError(w, nil) })
}

func (t *trunk) onEvicted(number uint64, r *binenc.Reader) {
	if reason, m := readError(r), t.mirror(number); m != nil {
		t.tasks.Go(func() { m.check(reason) })
	}
}

func (t *trunk) endMirrors() {
	t.mu.Lock()
	mirrors := slices.Collect(maps.Values(t.mirrors))
	t.mu.Unlock()
	for _, m := range mirrors {
		m.check(fmt.Errorf("consuming queue %.200q: %w", m.queue.name, t.lost()))
	}
}

// The methods below need the queue's lock.

// end lets go of an entry that is in no line, and notes its outcome for the next report.
func (m *mirror) end(c class, en entrylist.Entry, o outcome, e *errands) {
	m.queue.discard(c, &en, e)
	if o != handedOver {
		m.settled = append(m.settled, ending{id: en.ID, outcome: o})
	}
}

// giveBack lets go of all that waits. The proxy learns which those were from what is still held.
func (m *mirror) giveBack(e *errands) {
	q := m.queue
	for _, l := range q.lanes {
		for en, ok := l.ready.After(0); ok; en, ok = l.ready.After(0) {
			l.ready.Remove(en.ID)
			q.ready--
			q.discard(l.class, &en, e)
		}
	}
	m.recalled = true
}

// report tells the proxy what has happened since the last time, all in one frame.
func (m *mirror) report() {
	if !m.attached || m.ended {
		return
	}
	k, t := m.consumer, m.trunk
	var credit int64
	if m.queue.ready == 0 {
		credit, m.owed = m.owed, 0
	}
	over := k.stopped && k.held.length == 0
	if credit == 0 && len(m.settled) == 0 && !m.recalled && !over {
		return
	}
	t.send(frameReport, m.queue.id, func(w *binenc.Writer) {
		w.Flags(m.recalled, k.stopped, over)
		w.Int(credit)
		w.Count(len(m.settled))
		for _, s := range m.settled {
			w.Uint(s.id)
			w.Byte(byte(s.outcome))
			w.Text(s.detail)
		}
		for d := k.held.first; m.recalled && d != nil; d = d.next {
			w.Uint(d.entry.ID)
		}
	})
	if len(m.settled) > 0 || k.stopped {
		k.client.owe(t.newDebt(everything))
	}
	m.settled, m.recalled, m.ended = m.settled[:0], false, over
	if over {
		m.queue.stopAlarm()
		t.mu.Lock()
		delete(t.mirrors, m.queue.id)
		t.mu.Unlock()
	}
}

// remoteFlags are those that an entry keeps in another partition.
const remoteFlags = entrylist.GuaranteeFlags | entrylist.Retained | entrylist.Replayed | entrylist.Delivered
