package core

import (
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/replay"
	"bridge/core/internal/subqueue"
)

// The states of a Delivery. The pre-write check moves it from offered to sent, with no
// lock; every other move happens under its queue's lock.
const (
	offered uint32 = iota
	sent
	settled
	withdrawn     // settled by the end of its consumer, not by its holder
	reservedForTx // sent, and reserved for a transaction that alone may settle it
)

// A Delivery is one attempt to hand one message to one consumer. One that
// NeedsAck may be kept until it is settled; any other is valid only during Encode.
type Delivery struct {
	queue      *Queue // nil if it went straight from a topic to the send queue
	consumer   *Consumer
	class      subqueue.Class
	entry      entrylist.Entry
	message    *Message // set during Encode
	state      atomic.Uint32
	pin        uint16
	needsAck   bool
	ackPending bool         // its ack waits for its client's earlier publishes; the queue's lock guards it
	refusals   uint32       // its client's count of refused publishes when it was made
	replayed   *replay.Item // set if it is a replay's message, which the queue has no entry for

	prev, next *Delivery // among its consumer's
}

// Deliveries are cut from slabs and never reused, so that a late ack cannot hit another's. No two consumers share
// a slab: one delivery keeps all of its slab in memory, with their clients, and through those their other slabs.
const slabDeliveries = 32

// newDeliveryLocked returns a delivery that k holds.
func newDeliveryLocked(q *Queue, k *Consumer, c subqueue.Class, en entrylist.Entry) *Delivery {
	d := k.held.blank()
	d.queue, d.consumer, d.class, d.entry, d.needsAck = q, k, c, en, k.needsAck(en.Flags.Guarantee())
	d.refusals = k.client.refusals.For(q.kind)
	k.held.push(d)
	q.terms.CountDelivered(d.entry.Size, +1)
	k.client.proxy().holdLocked(d)
	return d
}

// takeEntry returns a settled delivery's entry, and drops its own reference to the message.
func (d *Delivery) takeEntry() entrylist.Entry {
	en := d.entry
	d.entry.Message = nil
	return en
}

// Message returns the message. It may be called only during Encode.
func (d *Delivery) Message() *Message { return d.message }

// ID returns the message's id, which is the same on redelivery.
func (d *Delivery) ID() uint64 { return d.entry.ID }

// Address returns the named queue that the delivery comes from, or else where
// the message was sent. It may be called only during Encode.
func (d *Delivery) Address() Address {
	if d.queue != nil && d.queue.kind == kind.Named {
		return QueueAddress(d.queue.name)
	}
	return d.message.To
}

// NeedsAck reports whether the consumer must settle the delivery. If not, it is settled once written.
func (d *Delivery) NeedsAck() bool { return d.needsAck }

// Guarantee returns the weakest of the message's, the subscription's and the consumer's.
func (d *Delivery) Guarantee() Guarantee {
	return min(d.entry.Flags.Guarantee(), d.consumer.terms.guarantee)
}

// Deadline returns when the message expires for this consumer, by its own deadline or a rule.
func (d *Delivery) Deadline() Instant { return d.entry.Deadline }

// Redelivered reports whether the message may have been on the wire before.
func (d *Delivery) Redelivered() bool { return d.entry.Flags.Has(entrylist.Delivered) }

// Attempts returns how many earlier deliveries of the message have failed, as max_deliveries counts them.
func (d *Delivery) Attempts() int { return int(d.entry.Failures) }

// Retained reports whether the message was Replayed, or is a live one with
// Retain that a subscription with KeepRetain selected.
func (d *Delivery) Retained() bool { return d.entry.Flags.Has(entrylist.Retained | entrylist.Replayed) }

// Replayed reports whether this is a retained message that a new subscription asked for.
func (d *Delivery) Replayed() bool { return d.entry.Flags.Has(entrylist.Replayed) }

// FromHistory reports whether this is a message that a subscription asked for with Since.
func (d *Delivery) FromHistory() bool { return d.replayed != nil && !d.Replayed() }

// A deliveryList holds a consumer's unsettled deliveries, oldest first.
type deliveryList struct {
	first, last      *Delivery
	spare            *Delivery // the rest of the slab, linked by next
	length           int32
	burst, lastBurst uint8 // how many it has had since it was empty, and the time before; no more than a slab
}

// blank returns a new delivery. A slab is as long as the last burst, or this one so far, so that a consumer with few deliveries wastes little.
func (l *deliveryList) blank() *Delivery {
	l.burst = min(l.burst+1, slabDeliveries)
	if l.spare == nil {
		slab := make([]Delivery, max(l.burst, l.lastBurst))
		for i := range slab {
			slab[i].next, l.spare = l.spare, &slab[i]
		}
	}
	d := l.spare
	l.spare, d.next = d.next, nil
	return d
}

func (l *deliveryList) push(d *Delivery) {
	d.prev = l.last
	if l.last != nil {
		l.last.next = d
	} else {
		l.first = d
	}
	l.last = d
	l.length++
}

func (l *deliveryList) remove(d *Delivery) {
	if d.prev != nil {
		d.prev.next = d.next
	} else {
		l.first = d.next
	}
	if d.next != nil {
		d.next.prev = d.prev
	} else {
		l.last = d.prev
	}
	d.prev, d.next = nil, nil
	l.length--
	if l.length == 0 {
		l.spare = nil // an idle consumer keeps no slab
		l.burst, l.lastBurst = 0, l.burst
	}
}

// all visits each delivery. The visitor may remove the one it is given.
func (l *deliveryList) all(yield func(*Delivery) bool) {
	for d := l.first; d != nil; {
		next := d.next
		if !yield(d) {
			return
		}
		d = next
	}
}
