package stomp

import (
	"sync"

	"bridge/core"
)

// A ledger holds a connection's unacked deliveries. It finds one by its
// message's id, because that is all that a 1.0 client names, and keeps each
// subscription's in order, for cumulative acks.
type ledger struct {
	mu        sync.Mutex
	byMessage map[uint64]*entry
	serial    uint64
}

type entry struct {
	ackID
	delivery       *core.Delivery
	subscription   *subscription
	earlier, later *entry // in the subscription
	reserved       bool   // a transaction has had an ack for it
	shared         bool   // it has had a twin, earlier or later
	twin           *entry // an earlier delivery of the same message, to another subscription
}

// An account is a subscription's part of the ledger, under the ledger's lock.
type account struct {
	oldest, newest *entry
	reserved       int // how many of its entries are
	closed         bool
}

// An ackID names one delivery, so that a repeated ACK cannot settle a redelivery.
type ackID struct {
	message uint64
	serial  uint64 // 0 if the client named only the message
}

var entries = sync.Pool{New: func() any { return new(entry) }}

// add records a delivery of a message, unless the subscription has ended.
func (l *ledger) add(s *subscription, message uint64, d *core.Delivery) (id ackID, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.account.closed {
		return ackID{}, false
	}
	if l.byMessage == nil {
		l.byMessage = map[uint64]*entry{}
	}
	l.serial++
	id = ackID{message, l.serial}
	e := entries.Get().(*entry)
	*e = entry{ackID: id, delivery: d, subscription: s, earlier: s.account.newest, twin: l.byMessage[id.message]}
	l.byMessage[id.message] = e
	if e.twin != nil {
		e.shared, e.twin.shared = true, true
	}
	if e.earlier != nil {
		e.earlier.later = e
	} else {
		s.account.oldest = e
	}
	s.account.newest = e
	return id, true
}

// holder returns the subscription that an ack is for, or nil. Some clients name a wrong one or an
// unknown one, for which named is nil. That matters only if several subscriptions have got the message.
func (l *ledger) holder(id ackID, named *subscription) *subscription {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.find(id, nil); e != nil && !e.shared {
		return e.subscription
	}
	return named
}

// take removes the delivery that an ack names, with all earlier ones if its subscription's
// acks are cumulative, and appends them to taken. With of set, it looks only there.
func (l *ledger) take(taken []*core.Delivery, id ackID, of *subscription) ([]*core.Delivery, *subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.find(id, of)
	if e == nil {
		return taken, nil
	}
	s := e.subscription
	for s.mode == ackCumulative && s.account.oldest != e {
		taken = append(taken, l.remove(s.account.oldest))
	}
	return append(taken, l.remove(e)), s
}

// reserve marks what take would remove. It returns the delivery's full name and its subscription, or nil.
func (l *ledger) reserve(id ackID, of *subscription) (ackID, *subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.find(id, of)
	if e == nil {
		return ackID{}, nil
	}
	id, s := e.ackID, e.subscription
	for more := true; more && e != nil && !e.reserved; e, more = e.earlier, s.mode == ackCumulative {
		e.reserved = true
		s.account.reserved++
	}
	return id, s
}

func (l *ledger) reserved(s *subscription) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.account.reserved
}

// find returns the oldest entry that fits.
func (l *ledger) find(id ackID, of *subscription) (found *entry) {
	for e := l.byMessage[id.message]; e != nil; e = e.twin {
		if (id.serial == 0 || id.serial == e.serial) && (of == nil || of == e.subscription) {
			found = e
		}
	}
	return found
}

// close forgets a subscription's deliveries, and takes no more.
func (l *ledger) close(s *subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.account.closed = true
	for s.account.oldest != nil {
		l.remove(s.account.oldest)
	}
}

func (l *ledger) remove(e *entry) *core.Delivery {
	if e.earlier != nil {
		e.earlier.later = e.later
	} else {
		e.subscription.account.oldest = e.later
	}
	if e.later != nil {
		e.later.earlier = e.earlier
	} else {
		e.subscription.account.newest = e.earlier
	}
	switch newest := l.byMessage[e.message]; {
	case newest != e:
		for newest.twin != e {
			newest = newest.twin
		}
		newest.twin = e.twin
	case e.twin != nil:
		l.byMessage[e.message] = e.twin
	default:
		delete(l.byMessage, e.message)
	}
	if e.reserved {
		e.subscription.account.reserved--
	}
	d := e.delivery
	*e = entry{}
	entries.Put(e)
	return d
}
