package core

import (
	"cmp"
	"fmt"
	"slices"

	"bridge/core/internal/partset"
)

// errElsewhere says that a transaction needs other partitions. Since that takes
// a round trip, it is parked like one that is blocked, with those that follow it.
var errElsewhere = elsewhereError{}

type elsewhereError struct{}

func (elsewhereError) Error() string        { return "it involves other partitions" }
func (elsewhereError) Is(target error) bool { return target == ErrBlocked }

var errRemovesElsewhere = fmt.Errorf("%w transaction: it removes messages in another partition", ErrInvalid)

// A partTarget is one partition's share in a message whose routes have been followed.
type partTarget struct {
	source             bool     // the destination of its own address
	delayed            bool     // or else the delay queue
	reportsNoConsumers bool     // this partition makes the letter if nobody is subscribed
	queues             []string // those that routes add
	bound              []string // those that exchanges add
}

// A split is a transaction in parts, each of which one partition can commit by itself.
type split struct {
	broker   *Broker
	parts    []*Tx // by partition; nil where there is nothing to do
	keep     partset.Set
	oneWay   partset.Set // those that get their parts outside the two-phase commit
	first    *Message    // of those that it sends, if any
	archives bool        // some of it goes to a history
	whole    bool        // its parts must take effect together, across a crash too
}

// local returns the part for the broker's own partition, which may be empty.
func (s *split) local() *Tx { return s.part(s.broker.partition) }

func (s *split) part(partition int) *Tx {
	if s.parts[partition] == nil {
		s.parts[partition] = &Tx{cluster: txCluster{placed: true}}
	}
	return s.parts[partition]
}

// in is part for what the partition has to keep.
func (s *split) in(partition int) *Tx {
	s.keep |= partset.Only(partition)
	return s.part(partition)
}

func (p *plan) split(b *Broker, tx *Tx, later *deferredWork) (*split, error) {
	s := &split{broker: b, parts: make([]*Tx, b.partitions), whole: tx.whole || len(tx.sends) != 1}
	for _, one := range tx.sends {
		s.first = cmp.Or(s.first, one.message)
		stamp(one.message, later)
		if err := p.splitSend(s, one, later); err != nil {
			return nil, err
		}
	}
	for _, one := range tx.settlements {
		home := b.partition
		if m := one.delivery.queue.remote; m != nil {
			if m.conn.Ended() {
				return nil, m.conn.lost()
			}
			home = m.conn.peer.number
			s.local().settlements = append(s.local().settlements, settlement{delivery: one.delivery, outcome: handedOver})
			if one.delivery.state.Load() != sent {
				continue
			}
		}
		part := s.in(home)
		part.settlements, s.whole = append(part.settlements, one), true
	}
	if local := s.parts[b.partition]; local != nil {
		local.cluster.joint = len(tx.sends) > 0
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

func (p *plan) splitSend(s *split, one send, later *deferredWork) error {
	b, m := s.broker, one.message
	switch {
	case one.queue != nil || one.audience != nil:
		s.add(b.partition, one)
	case one.into != "":
		s.add(b.home(one.into), one)
	case delayedOnTopic(m, later):
		s.add(primary, send{message: m, part: &partTarget{delayed: true}})
	default:
		source, err := p.lookUp(b, m.To)
		if err != nil {
			return err
		}
		if !source.LeadsOn() {
			s.addTargets(routedMessage{Message: m, Destination: source})
			return nil
		}
		s.whole = s.whole || m.Guarantee > AtMostOnce
		return b.forEachRouted(m, source, later, func(r routedMessage) error {
			if r.Delayed {
				s.add(primary, send{message: r.Message, part: &partTarget{delayed: true}})
			} else {
				s.addTargets(r)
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

// addTargets sends a message to the partitions of its destination, if it stays there, and of the queues that routes and exchanges add.
func (s *split) addTargets(r routedMessage) {
	b, m, dest := s.broker, r.Message, r.Destination
	var sources partset.Set
	if dest != nil {
		sources = dest.Cluster.Partitions
		s.archives = s.archives || dest.KeepsHistory()
		if m.Retain && !m.To.Queue {
			sources |= partset.Only(primary)
		}
	}
	for partition := range b.partitions {
		l := partTarget{source: sources.Has(partition), reportsNoConsumers: partition == b.partition && !r.Queued}
		l.queues, l.bound = namesIn(partition, r.Queues), namesIn(partition, r.Bound)
		if l.source || len(l.queues)+len(l.bound) > 0 {
			s.add(partition, send{message: m, part: &l})
		}
	}
}

// namesIn returns the names of those queues that a partition has.
func namesIn(partition int, queues []*destination) (names []string) {
	for _, q := range queues {
		if q.Cluster.Partitions.Has(partition) {
			names = append(names, q.Address.Name)
		}
	}
	return names
}

// queuesNamed reverses namesIn.
func (b *Broker) queuesNamed(names []string) (queues []*destination, err error) {
	queues = make([]*destination, len(names))
	for i, name := range names {
		if queues[i], err = b.routing.Find(QueueAddress(name)); err != nil {
			return nil, err
		}
	}
	return queues, nil
}

// addPart plans a message that has been split.
func (p *plan) addPart(m *Message, l *partTarget, later *deferredWork) (err error) {
	if l.delayed {
		return p.delay(m)
	}
	var source *destination
	if l.source {
		if source, err = p.lookUp(p.broker, m.To); err != nil {
			return err
		}
	}
	r := routedMessage{Message: m, Destination: source, Queued: !l.reportsNoConsumers}
	if r.Queues, err = p.broker.queuesNamed(l.queues); err != nil {
		return err
	}
	if r.Bound, err = p.broker.queuesNamed(l.bound); err != nil {
		return err
	}
	return p.addRouted(r, later)
}

// settlesElsewhere reports whether a transaction takes messages out of other partitions' queues.
func (b *Broker) settlesElsewhere(tx *Tx) bool {
	return b.cluster != nil && !tx.cluster.placed && b.takesElsewhere(tx)
}

func (b *Broker) takesElsewhere(tx *Tx) bool {
	return slices.ContainsFunc(tx.settlements, func(s settlement) bool { return s.delivery.queue.remote != nil }) ||
		slices.ContainsFunc(tx.removals, func(r removal) bool { return !b.IsHome(r.from) })
}

// txCluster is the cluster's part of a Tx.
type txCluster struct {
	quiet    bool // nobody is told that it is accepted
	placed   bool // it is one partition's part of a split
	joint    bool // other parts may send, so it must not lose an ack
	reserved bool // its deliveries are reserved for it
}

// nameMessages gives an id to those that went only to other partitions, where each has its own.
func (s *split) nameMessages() {
	for _, part := range s.parts {
		for i := 0; part != nil && i < len(part.sends); i++ {
			if m := part.sends[i].message; m.ID == 0 {
				m.ID = s.broker.ids.Next()
			}
		}
	}
}
