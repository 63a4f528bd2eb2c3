package stomp

import (
	"sync"

	"bridge/core"
	"bridge/internal/unacked"
)

// ackTable holds a connection's unacked deliveries by their message's id, because that is all
// that a 1.0 client names. Each subscription has its own order, for cumulative acks.
type ackTable struct {
	mu     sync.Mutex
	table  unacked.Table[uint64, ackState]
	serial uint64
}

type inFlight = unacked.Entry[uint64, ackState]

type ackState struct {
	serial       uint64
	subscription *subscription
	reserved     bool // a transaction has had an ack for it
	shared       bool // another subscription has got the same message, earlier or later
}

// subscriptionAcks is a subscription's part of unacked, whose mutex guards it.
type subscriptionAcks struct {
	order    unacked.Order[uint64, ackState]
	reserved int // how many of its entries are
	closed   bool
}

// An ackID names one delivery, so that a repeated ACK cannot settle a redelivery.
type ackID struct {
	message uint64
	serial  uint64 // 0 if the client named only the message
}

// add records a delivery of a message, unless the subscription has ended.
func (u *ackTable) add(s *subscription, message uint64, d *core.Delivery) (id ackID, ok bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if s.acks.closed {
		return ackID{}, false
	}
	u.serial++
	f := u.table.AddTo(&s.acks.order, message, d, ackState{serial: u.serial, subscription: s})
	if twin := f.Twin(); twin != nil {
		f.Value.shared = true
		twin.Value.shared = true
	}
	return ackID{message, u.serial}, true
}

// holder returns the subscription that an ack is for, or nil. Some clients name a wrong one or an
// unknown one, for which named is nil. That matters only if several subscriptions have got the message.
func (u *ackTable) holder(id ackID, named *subscription) *subscription {
	u.mu.Lock()
	defer u.mu.Unlock()
	if f := u.findLocked(id, nil); f != nil && !f.Value.shared {
		return f.Value.subscription
	}
	return named
}

// take removes the delivery that an ack names, with all earlier ones if its subscription's
// acks are cumulative, and appends them to taken. With of set, it looks only there.
func (u *ackTable) take(taken []*core.Delivery, id ackID, of *subscription) ([]*core.Delivery, *subscription) {
	u.mu.Lock()
	defer u.mu.Unlock()
	f := u.findLocked(id, of)
	if f == nil {
		return taken, nil
	}
	s := f.Value.subscription
	for s.mode == ackCumulative && f.Earlier() != nil {
		taken = append(taken, u.removeLocked(s.acks.order.Oldest()))
	}
	return append(taken, u.removeLocked(f)), s
}

// reserve marks what take would remove. It returns the delivery's full name and its subscription, or nil.
func (u *ackTable) reserve(id ackID, of *subscription) (ackID, *subscription) {
	u.mu.Lock()
	defer u.mu.Unlock()
	f := u.findLocked(id, of)
	if f == nil {
		return ackID{}, nil
	}
	id.serial = f.Value.serial
	s := f.Value.subscription
	for ; f != nil && !f.Value.reserved; f = f.Earlier() {
		f.Value.reserved = true
		s.acks.reserved++
		if s.mode != ackCumulative {
			break
		}
	}
	return id, s
}

func (u *ackTable) reserved(s *subscription) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return s.acks.reserved
}

// close forgets a subscription's deliveries, and takes no more.
func (u *ackTable) close(s *subscription) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s.acks.closed = true
	for f := range s.acks.order.All() {
		u.removeLocked(f)
	}
}

// findLocked returns the oldest entry that fits.
func (u *ackTable) findLocked(id ackID, of *subscription) (found *inFlight) {
	for f := u.table.Find(id.message); f != nil; f = f.Twin() {
		if (id.serial == 0 || id.serial == f.Value.serial) && (of == nil || of == f.Value.subscription) {
			found = f
		}
	}
	return found
}

func (u *ackTable) removeLocked(f *inFlight) *core.Delivery {
	if f.Value.reserved {
		f.Value.subscription.acks.reserved--
	}
	return u.table.Remove(f)
}
