package core

import (
	"cmp"
	"fmt"
	"slices"
)

// errElsewhere says that a transaction needs other partitions. Since that takes
// a round trip, it waits in Park like one that is blocked, with those that follow it.
var errElsewhere = elsewhereError{}

type elsewhereError struct{}

func (elsewhereError) Error() string        { return "it involves other partitions" }
func (elsewhereError) Is(target error) bool { return target == ErrBlocked }

var errRemovesElsewhere = fmt.Errorf("%w transaction: it removes messages in another partition", ErrInvalid)

// A leg is one partition's share in a message whose routes have been followed.
type leg struct {
	source  bool     // the channel of its own address
	delayed bool     // or else the delay queue
	mourns  bool     // this partition makes the letter if nobody is subscribed
	queues  []string // those that routes add
}

// A split is a transaction in parts, each of which one partition can commit by itself.
type split struct {
	broker *Broker
	parts  []*Tx // by partition; nil where there is nothing to do
	keep   partitionSet
	first  *Message // of those that it sends, if any
	whole  bool     // its parts must take effect together, across a crash too
}

// needsParcels reports whether committing each part by itself would not do.
func (s *split) needsParcels() bool { return s.whole && s.keep.count() > 1 }

// local returns the part for the broker's own partition, which may be empty.
func (s *split) local() *Tx { return s.part(s.broker.partition) }

func (s *split) part(partition int) *Tx {
	if s.parts[partition] == nil {
		s.parts[partition] = &Tx{placed: true}
	}
	return s.parts[partition]
}

// in is part for what the partition has to keep.
func (s *split) in(partition int) *Tx {
	s.keep |= only(partition)
	return s.part(partition)
}

func (p *plan) split(b *Broker, tx *Tx, e *errands) (*split, error) {
	s := &split{broker: b, parts: make([]*Tx, b.partitions), whole: tx.whole || len(tx.sends) != 1}
	for _, one := range tx.sends {
		s.first = cmp.Or(s.first, one.message)
		stamp(one.message, e)
		if err := p.splitSend(s, one, e); err != nil {
			return nil, err
		}
	}
	for _, one := range tx.settlements {
		home := b.partition
		if m := one.delivery.queue.mirror; m != nil {
			if m.trunk.ctx.Err() != nil {
				return nil, m.trunk.lost()
			}
			home = m.trunk.peer.number
			s.local().settlements = append(s.local().settlements, settlement{delivery: one.delivery, outcome: handedOver})
			if one.delivery.state.Load() != sent {
				continue
			}
		}
		part := s.in(home)
		part.settlements, s.whole = append(part.settlements, one), true
	}
	if local := s.parts[b.partition]; local != nil {
		local.joint = len(tx.sends) > 0
	}
	if slices.ContainsFunc(tx.removals, func(r removal) bool { return !b.IsHome(r.from) }) {
		return nil, errRemovesElsewhere
	}
	if len(tx.removals)+len(tx.edits) > 0 || tx.replaces != nil {
		part := s.in(b.partition)
		part.removals, part.edits, part.replaces = tx.removals, tx.edits, tx.replaces
		s.whole = true
	}
	return s, nil
}

func (p *plan) splitSend(s *split, one send, e *errands) error {
	b, m := s.broker, one.message
	switch {
	case one.queue != nil:
		s.add(b.partition, one)
	case one.into != "":
		s.add(b.home(one.into), one)
	case delayedOnTopic(m, e):
		s.add(hub, send{message: m, leg: leg{delayed: true}})
	default:
		source, err := p.lookUp(b, m.To)
		if err != nil {
			return err
		}
		if len(source.routes) == 0 {
			s.addLegs(m, source, nil)
			return nil
		}
		s.whole = s.whole || m.Guarantee > AtMostOnce
		return b.route(m, source, e, func(m *Message, ch *channel, routed []*channel, delayed bool) error {
			if delayed {
				s.add(hub, send{message: m, leg: leg{delayed: true}})
			} else {
				s.addLegs(m, ch, routed)
			}
			return nil
		})
	}
	return nil
}

func (s *split) add(partition int, one send) {
	part := s.in(partition)
	part.sends = append(part.sends, one)
}

// addLegs sends m to the partitions of a channel, which may be nil, and of the queues that routes add.
func (s *split) addLegs(m *Message, ch *channel, routed []*channel) {
	b := s.broker
	var sources partitionSet
	if ch != nil {
		sources = ch.partitions
		if m.Retain && !m.To.Queue {
			sources |= only(hub)
		}
	}
	for partition := range b.partitions {
		l := leg{source: sources.has(partition), mourns: partition == b.partition && len(routed) == 0}
		for _, q := range routed {
			if q.partitions.has(partition) {
				l.queues = append(l.queues, q.address.Name)
			}
		}
		if l.source || len(l.queues) > 0 {
			s.add(partition, send{message: m, leg: l})
		}
	}
}

// addLeg plans a message that has been split.
func (p *plan) addLeg(m *Message, l *leg, e *errands) (err error) {
	if l.delayed {
		return p.delay(m)
	}
	var source *channel
	if l.source {
		if source, err = p.lookUp(p.broker, m.To); err != nil {
			return err
		}
	}
	routed := make([]*channel, len(l.queues))
	for i, name := range l.queues {
		if routed[i], err = p.broker.channel(QueueAddress(name)); err != nil {
			return err
		}
	}
	if err = p.post(m, source, routed, e); err == nil && !l.mourns {
		p.posts[len(p.posts)-1].unheard = false
	}
	return err
}

// spans reports whether a message for ch has to be split.
func (b *Broker) spans(ch *channel, m *Message) bool {
	return b.mesh != nil && (ch.partitions&^only(b.partition) != 0 || len(ch.routes) > 0 || m.Retain && b.partition != hub)
}

// settlesElsewhere reports whether a transaction takes messages out of other partitions' queues.
func (b *Broker) settlesElsewhere(tx *Tx) bool {
	return slices.ContainsFunc(tx.settlements, func(s settlement) bool { return s.delivery.queue.mirror != nil }) ||
		slices.ContainsFunc(tx.removals, func(r removal) bool { return !b.IsHome(r.from) })
}
