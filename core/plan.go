package core

import (
	"cmp"
	"errors"
	"slices"

	"bridge/core/internal/disk"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/history"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A plan is a transaction with every destination worked out. It is reused, so
// that a publish allocates nothing.
type plan struct {
	broker      *Broker
	rules       *policy.Rules
	messages    []plannedMessage
	entries     []plannedEntry
	targets     []directTarget
	locks       []*Queue
	holds       []Hold
	state       []State
	recent      *destination // the last one looked up
	archives    bool         // a message enters a history
	cut         *history.Cut // set while it keeps replays of histories from beginning
	refused     bool         // a dead store had no room for a letter
	store, temp int64        // the bytes that each must take
}

// A plannedMessage is one message with its entries and direct targets.
type plannedMessage struct {
	message       *Message
	destination   *destination // nil if it is aimed, is delayed, or a route moves it
	entries       span
	targets       span
	deadline      Instant      // with its topic's TTL
	targeted      bool         // its sender chose the queue, rather than an address
	retain        bool         // it sets or clears its topic's retained message
	noConsumers   bool         // it dies of no_consumers
	missingQueues uint8        // the temporary queues that it was for, and that have ended
	volume        *disk.Volume // where it is written, if anywhere
}

type span struct{ from, to int }

// A plannedEntry is a message's place in one queue.
type plannedEntry struct {
	queue    *Queue // nil once it is left out
	rule     *policy.TopicRule
	deadline Instant
	flags    entrylist.Flags
	pin      *pinning
}

// A directTarget is a consumer that gets a message with no queue in between.
type directTarget struct {
	consumer *Consumer
	flags    entrylist.Flags
}

// errStalePlan means that a queue was deleted, or a replay of history has begun, between planning and locking.
var errStalePlan = errors.New("stale plan")

func (p *plan) reset() {
	if p.cut != nil {
		p.cut.End()
		p.cut = nil
	}
	clear(p.messages)
	clear(p.entries)
	clear(p.targets)
	clear(p.locks)
	clear(p.state)
	p.messages, p.entries, p.targets, p.locks, p.state = p.messages[:0], p.entries[:0], p.targets[:0], p.locks[:0], p.state[:0]
	p.archives, p.refused = false, false
}

func (p *plan) entriesOf(pm *plannedMessage) []plannedEntry {
	return p.entries[pm.entries.from:pm.entries.to]
}

func (p *plan) lookUp(b *Broker, a Address) (*destination, error) {
	if dest := p.recent; dest != nil && dest.Address == a && b.topics.Current(&dest.Version) {
		return dest, nil
	}
	dest, err := b.routing.Find(a)
	p.recent = dest
	return dest, err
}

func (p *plan) add(s *send, later *deferredWork) error {
	b, m := p.broker, s.message
	stamp(m, later)
	switch {
	case s.audience != nil:
		p.addBroadcast(s, later)
		return nil
	case s.targeted():
		return p.addTargeted(*s, later)
	case s.part != nil:
		return p.addPart(m, s.part, later)
	case delayedOnTopic(m, later):
		return p.delay(m)
	}
	dest, err := p.lookUp(b, m.To)
	switch {
	case err != nil:
		return err
	case dest.Cluster.Splits || m.Retain && !b.keepsTopics:
		return errElsewhere
	case !dest.LeadsOn():
		return p.addMessage(m, dest, nil, later)
	}
	return b.forEachRouted(m, dest, later, func(r routedMessage) error { return p.addRouted(r, later) })
}

// forEachRouted visits m for every address that the routes lead to.
func (b *Broker) forEachRouted(m *Message, source *destination, later *deferredWork, visit func(routedMessage) error) error {
	all, err := b.routing.Follow(make([]routedMessage, 0, 4), m, source, later.time(), func(dest *destination) { b.hear(dest, m, later) })
	for i := 0; i < len(all) && err == nil; i++ {
		stamp(all[i].Message, later)
		err = visit(all[i])
	}
	return err
}

// addRouted plans one of the messages that forEachRouted visits.
func (p *plan) addRouted(r routedMessage, later *deferredWork) error {
	if r.Delayed {
		return p.delay(r.Message)
	}
	err := p.addMessage(r.Message, r.Destination, r.Queues, later)
	if r.Queued {
		p.messages[len(p.messages)-1].noConsumers = false
	}
	if err != nil {
		return err
	}
	return p.addBound(r.Bound)
}

// addTargeted plans a message whose sender chose the queue.
func (p *plan) addTargeted(s send, later *deferredWork) (err error) {
	m := s.message
	if s.queue == nil {
		if !p.broker.IsHome(s.into) {
			return errElsewhere
		}
		find := p.broker.namedQueue
		if message.BacklogPrefix(s.into) != "" {
			find = p.broker.existing
		}
		if s.queue, err = find(s.into); err != nil {
			return err
		}
		s.flags = entrylist.Flags(m.Guarantee)
		switch {
		case s.queue.kind != kind.Backlog:
		case m.To.Queue:
			s.rule = policy.FromNamedQueue
		default:
			s.rule, s.flags = p.rules.TopicRule(m.To.Name), entrylist.Flags(p.broker.topics.Granted(&s.queue.subscriber, m))
			if m.Retain {
				s.flags |= entrylist.Retained
			}
		}
	}
	deadline := s.rule.Deadline(m, later.time())
	p.messages = append(p.messages, plannedMessage{message: m, targeted: true, entries: span{len(p.entries), len(p.entries) + 1 + len(s.archives)}, deadline: deadline})
	p.entries = append(p.entries, plannedEntry{queue: s.queue, rule: s.rule, deadline: deadline, flags: s.flags, pin: s.pin})
	for _, archive := range s.archives {
		p.entries = append(p.entries, plannedEntry{queue: archive, deadline: deadline, flags: s.flags})
	}
	return nil
}

// delay plans a topic's message that is not yet due.
func (p *plan) delay(m *Message) error {
	if !p.broker.keepsTopics {
		return errElsewhere
	}
	q, err := p.broker.delays()
	if err != nil {
		return err
	}
	p.messages = append(p.messages, plannedMessage{message: m, entries: span{len(p.entries), len(p.entries) + 1}})
	p.entries = append(p.entries, plannedEntry{queue: q, deadline: m.Deadline, flags: entrylist.Flags(m.Guarantee)})
	return nil
}

// stamp readies a message for publishing.
func stamp(m *Message, later *deferredWork) {
	message.Seal(m)
	if m.Time == 0 {
		m.Time = later.time()
	}
}

// addMessage plans m for a destination, which may be nil, and for the queues that routes add.
func (p *plan) addMessage(m *Message, dest *destination, routed []*destination, later *deferredWork) error {
	pm := plannedMessage{message: m, destination: dest, entries: span{from: len(p.entries)}, targets: span{from: len(p.targets)}}
	var err error
	switch {
	case dest == nil:
	case dest.Address.Queue:
		err = p.toQueue(&pm, dest)
	default:
		err = p.toTopic(&pm, later)
	}
	for i := 0; i < len(routed) && err == nil; i++ {
		err = p.toQueue(&pm, routed[i])
	}
	pm.entries.to, pm.targets.to = len(p.entries), len(p.targets)
	p.messages = append(p.messages, pm)
	return err
}

func (p *plan) toQueue(pm *plannedMessage, dest *destination) error {
	q := dest.Queue.Load()
	if q == nil {
		var err error
		if q, err = p.broker.queueFor(pm.message, dest.Address); errors.Is(err, ErrNotFound) {
			pm.missingQueues++
			return nil
		} else if err != nil {
			return err
		}
		dest.Queue.Store(q)
	}
	// The queue may subscribe to the topic that a route brought the message from.
	if !slices.ContainsFunc(p.entries[pm.entries.from:], func(s plannedEntry) bool { return s.queue == q }) {
		m := pm.message
		p.entries = append(p.entries, plannedEntry{queue: q, deadline: m.Deadline, flags: entrylist.Flags(m.Guarantee)})
	}
	return nil
}

func (p *plan) toTopic(pm *plannedMessage, later *deferredWork) error {
	m, dest := pm.message, pm.destination
	pm.deadline, pm.retain = dest.Rule.Deadline(m, later.time()), m.Retain && p.broker.keepsTopics
	for i := range dest.Receivers {
		r := &dest.Receivers[i]
		switch flags, ok := r.Accepts(m); {
		case !ok:
		case r.To.Queue == nil:
			p.targets = append(p.targets, directTarget{r.To.Consumer, flags})
		case r.To.Queue.kind == kind.Backlog || r.To.Queue.kind == kind.Buffer:
			p.entries = append(p.entries, plannedEntry{queue: r.To.Queue, rule: dest.Rule, deadline: pm.deadline, flags: flags})
		default:
			p.entries = append(p.entries, plannedEntry{queue: r.To.Queue, deadline: pm.deadline, flags: flags})
		}
	}
	if dest.Rule == nil || m.ClearsRetained() {
		return nil
	}
	pm.noConsumers = dest.DeadLettersAll()
	if !dest.KeepsHistory() || !p.broker.keepsTopics {
		return nil
	}
	p.archives = true
	kept := dest.Queue.Load()
	if kept == nil {
		var err error
		if kept, err = p.broker.history(dest.Address.Name); err != nil {
			return err
		}
		dest.Queue.Store(kept)
	}
	p.entries = append(p.entries, plannedEntry{queue: kept, deadline: pm.deadline, flags: entrylist.Flags(m.Guarantee)})
	return nil
}

// addBound plans the last message for the queues that exchanges add. Such a queue is not
// made on first use, and gets one copy even if it subscribes to the topic too.
func (p *plan) addBound(queues []*destination) error {
	pm := &p.messages[len(p.messages)-1]
	m, others := pm.message, p.entriesOf(pm)
	for _, dest := range queues {
		q := dest.Queue.Load()
		if q == nil {
			var err error
			if q, err = p.broker.existing(dest.Address.Name); errors.Is(err, ErrNotFound) {
				continue // its bindings are ending with it
			} else if err != nil {
				return err
			}
			dest.Queue.Store(q)
		}
		if !slices.ContainsFunc(others, func(s plannedEntry) bool { return s.queue == q }) {
			p.entries = append(p.entries, plannedEntry{queue: q, deadline: cmp.Or(pm.deadline, m.Deadline), flags: entrylist.Flags(m.Guarantee)})
		}
	}
	pm.entries.to = len(p.entries)
	return nil
}

// supersede leaves a retained slot, and a key in a history, to the last planned message that is meant for it.
func (p *plan) supersede() {
	type place struct{ topic, key string } // no key is the retained slot
	taken := make(map[place]bool)
	take := func(at place) bool {
		free := !taken[at]
		taken[at] = true
		return free
	}
	for i := range slices.Backward(p.messages) {
		pm := &p.messages[i]
		m, entries := pm.message, p.entriesOf(pm)
		pm.retain = pm.retain && take(place{topic: m.To.Name})
		for j := 0; m.Key != "" && j < len(entries); j++ {
			if entries[j].queue.kind == kind.History && !take(place{m.To.Name, m.Key}) {
				entries[j].queue = nil
			}
		}
	}
}

// queueFor returns a named queue that m goes to. It is made on first use, unless an exchange chose it.
func (b *Broker) queueFor(m *Message, queue Address) (*Queue, error) {
	if message.IsRouted(m) && m.To == queue {
		return b.existing(queue.Name)
	}
	return b.namedQueue(queue.Name)
}
