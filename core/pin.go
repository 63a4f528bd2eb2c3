package core

import (
	"fmt"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

// Pin is called during Encode. It commits a delivery to a session under a tag that
// is not zero, whatever purge, TTL and capacity say, and across restarts. The
// session is a backlog's consumer of the same client. What Encode appends goes
// out once the pin is synced. Hold the returned delivery in place of d. If the
// connection ends, it is the first that the backlog's next consumer gets.
func (d *Delivery) Pin(session *Consumer, tag uint16) (*Delivery, error) {
	c, q := session.client, session.currentQueue()
	if q == nil || q.kind != kind.Backlog || tag == 0 || !c.holds(d) || d.message == nil {
		return nil, fmt.Errorf("%w pin: it needs a tag, a backlog and one of its client's deliveries", ErrInvalid)
	}
	if d.pin != 0 {
		return d, nil
	}
	var later deferredWork
	defer func() {
		c.broker.finish(&later)
		c.pinSeq = max(c.pinSeq, later.seq)
	}()
	if d.queue != q || d.replayed != nil {
		return d.moveTo(session, tag, &later)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if d.state.Load() != sent {
		return nil, errClientClosed
	}
	d.pin = tag
	hold := holdOf(&d.entry, q.id)
	hold.Pin = tag
	later.change(d.entry.Flags, Change{ID: d.entry.ID, Hold: hold})
	return d, nil
}

// moveTo acks d and pins a copy of its message in the session's own backlog, in one commit.
func (d *Delivery) moveTo(session *Consumer, tag uint16, later *deferredWork) (*Delivery, error) {
	m := d.message.CopyFor(d.Address())
	m.Deadline, m.Due = d.entry.Deadline, 0
	pin := &pinning{session: session, tag: tag}
	tx := &Tx{sends: []send{{message: m, queue: session.currentQueue(), flags: d.entry.Flags & (entrylist.GuaranteeFlags | entrylist.Retained | entrylist.Replayed), pin: pin}}}
	if m.To.Queue {
		tx.sends[0].rule = policy.FromNamedQueue
	}
	tx.Ack(d)
	// It fails only if the consumer, the session or the broker is ending.
	if d.queue.broker.topology.force(session.client, tx, later) != nil || pin.delivery == nil {
		return nil, errClientClosed
	}
	return pin.delivery, nil
}

// A pinning turns a new entry straight into a pinned delivery.
type pinning struct {
	session  *Consumer
	tag      uint16
	delivery *Delivery
}

// enterLocked makes the delivery, or leaves it for the next consumer if the session has closed.
func (p *pinning) enterLocked(q *Queue, c subqueue.Class, en entrylist.Entry) {
	if p.session.stopped {
		q.keepPinnedLocked(c, en, p.tag)
		return
	}
	p.delivery = newDeliveryLocked(q, p.session, c, en)
	p.delivery.pin = p.tag
	p.delivery.state.Store(sent)
	p.session.client.sendQueue.TakeCredit()
}

// Pinned returns the tag under which the delivery was pinned.
func (d *Delivery) Pinned() (tag uint16, ok bool) { return d.pin, d.pin != 0 }

// Pins returns the tags of the pinned deliveries that wait for a consumer.
func (q *Queue) Pins() []uint16 {
	q.mu.Lock()
	defer q.mu.Unlock()
	tags := make([]uint16, len(q.pinned))
	for i, d := range q.pinned {
		tags[i] = d.pin
	}
	return tags
}

// keepPinnedLocked puts a pinned entry in its place among those that wait for a consumer.
func (q *Queue) keepPinnedLocked(c subqueue.Class, en entrylist.Entry, tag uint16) {
	at, _ := slices.BinarySearchFunc(q.pinned, en, func(d *Delivery, en entrylist.Entry) int { return entrylist.ByID(d.entry, en) })
	q.pinned = slices.Insert(q.pinned, at, &Delivery{class: c, entry: en, pin: tag})
}

// offerPinnedLocked gives k the waiting pinned deliveries and reports whether it took them all.
func (q *Queue) offerPinnedLocked(k *Consumer, later *deferredWork) bool {
	for len(q.pinned) > 0 {
		waiting := q.pinned[0]
		if !k.hasCreditLocked() || !k.reserveLocked(waiting.entry.Size, waiting.entry.Flags) {
			return false
		}
		q.pinned[0], q.pinned = nil, q.pinned[1:]
		d := newDeliveryLocked(q, k, waiting.class, waiting.entry)
		d.pin = waiting.pin
		k.client.deliver(d, later)
	}
	return true
}
