package core

import (
	"errors"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A plan is a transaction with every destination worked out. It is reused, so
// that a publish allocates nothing.
type plan struct {
	broker      *Broker
	rules       *policy.Rules
	posts       []post
	slots       []slot
	taps        []tap
	locks       []*Queue
	holds       []Hold
	state       []State
	recent      *channel // the last one looked up
	refused     bool     // a dead store had no room for a letter
	store, temp int64    // the bytes that each must take
}

// A post is one message with its slots and taps.
type post struct {
	message  *Message
	channel  *channel // nil if it is aimed, is delayed, or a route moves it
	slots    span
	taps     span
	deadline Instant // with its topic's TTL
	aimed    bool    // its sender chose the queue, rather than an address
	retain   bool    // it sets or clears its topic's retained message
	unheard  bool    // it dies of no_consumers
	astray   uint8   // the temporary queues that it was for, and that have ended
	volume   *volume // where it is written, if anywhere
}

type span struct{ from, to int }

// A slot is a message's place in one queue.
type slot struct {
	queue    *Queue // nil once it is left out
	rule     *policy.TopicRule
	deadline Instant
	flags    entrylist.Flags
	pin      *pinning
}

// A tap is a consumer that gets a message with no queue in between.
type tap struct {
	consumer *Consumer
	flags    entrylist.Flags
}

// errStalePlan means that a queue was deleted between planning and locking.
var errStalePlan = errors.New("stale plan")

func (p *plan) reset() {
	clear(p.posts)
	clear(p.slots)
	clear(p.taps)
	clear(p.locks)
	clear(p.state)
	*p = plan{
		posts: p.posts[:0], slots: p.slots[:0], taps: p.taps[:0], locks: p.locks[:0],
		holds: p.holds[:0], state: p.state[:0], recent: p.recent,
	}
}

func (p *plan) slotsOf(post *post) []slot { return p.slots[post.slots.from:post.slots.to] }

func (p *plan) lookUp(b *Broker, a Address) (*channel, error) {
	if ch := p.recent; ch != nil && ch.address == a && b.topics.current(ch) {
		return ch, nil
	}
	ch, err := b.channel(a)
	p.recent = ch
	return ch, err
}

func (p *plan) add(s *send, placed bool, e *errands) error {
	b, m := p.broker, s.message
	stamp(m, e)
	switch {
	case s.aimed():
		return p.aim(*s, e)
	case placed:
		return p.addLeg(m, &s.leg, e)
	case delayedOnTopic(m, e):
		return p.delay(m)
	}
	ch, err := p.lookUp(b, m.To)
	switch {
	case err != nil:
		return err
	case b.spans(ch, m):
		return errElsewhere
	case len(ch.routes) == 0:
		return p.post(m, ch, nil, e)
	}
	return b.route(m, ch, e, func(m *Message, ch *channel, routed []*channel, delayed bool) error {
		if delayed {
			return p.delay(m)
		}
		return p.post(m, ch, routed, e)
	})
}

// aim plans a message whose sender chose the queue.
func (p *plan) aim(s send, e *errands) (err error) {
	m := s.message
	if s.queue == nil {
		if !p.broker.IsHome(s.into) {
			return errElsewhere
		}
		if s.queue, err = p.broker.existing(s.into); err != nil {
			return err
		}
		switch s.flags = entrylist.Flags(m.Guarantee); {
		case s.queue.kind != backlogKind:
		case m.To.Queue:
			s.rule = policy.FromNamedQueue
		default:
			s.rule, s.flags = p.rules.TopicRule(m.To.Name), entrylist.Flags(p.broker.topics.granted(&s.queue.subscriber, m))
		}
	}
	deadline := s.rule.Deadline(m, e.time())
	p.posts = append(p.posts, post{message: m, aimed: true, slots: span{len(p.slots), len(p.slots) + 1}, deadline: deadline})
	p.slots = append(p.slots, slot{queue: s.queue, rule: s.rule, deadline: deadline, flags: s.flags, pin: s.pin})
	return nil
}

// delay plans a topic's message that is not yet due.
func (p *plan) delay(m *Message) error {
	if p.broker.partition != hub {
		return errElsewhere
	}
	q, err := p.broker.delays()
	if err != nil {
		return err
	}
	p.posts = append(p.posts, post{message: m, slots: span{len(p.slots), len(p.slots) + 1}})
	p.slots = append(p.slots, slot{queue: q, deadline: m.Deadline, flags: entrylist.Flags(m.Guarantee)})
	return nil
}

// stamp readies a message for publishing.
func stamp(m *Message, e *errands) {
	message.Seal(m)
	if m.Time == 0 {
		m.Time = e.time()
	}
}

// route visits m for every address that the routes lead to, once each. The queues
// among them share the message; each topic needs a copy with its own name, which may have to be delayed.
func (b *Broker) route(m *Message, source *channel, e *errands, visit func(m *Message, ch *channel, routed []*channel, delayed bool) error) error {
	delayed := m.Due > e.time()
	keepers, err := b.follow(m, source, delayed)
	if err != nil {
		return err
	}
	queues := slices.DeleteFunc(slices.Clone(keepers), func(ch *channel) bool { return ch == source || !ch.address.Queue })
	if !slices.Contains(keepers, source) {
		source = nil
	}
	if err := visit(m, source, queues, false); err != nil {
		return err
	}
	for _, ch := range keepers {
		if ch == source || ch.address.Queue {
			continue
		}
		twin := m.Copy()
		twin.To = ch.address
		stamp(twin, e)
		if err := visit(twin, ch, nil, delayed); err != nil {
			return err
		}
	}
	return nil
}

// follow returns the channels that keep m, of its source and all that the routes lead to.
// A delayed message takes a topic's routes only when it is due.
func (b *Broker) follow(m *Message, source *channel, delayed bool) (keepers []*channel, err error) {
	reached := []*channel{source}
	for i := 0; i < len(reached); i++ {
		keeps := true
		var onward []Address
		for _, r := range reached[i].routes {
			if (!delayed || r.From.Queue) && (r.Selects == nil || r.Selects(m)) {
				keeps, onward = keeps && !r.Move, append(onward, r.To...)
			}
		}
		if keeps {
			keepers = append(keepers, reached[i])
		}
		for _, to := range onward {
			if slices.ContainsFunc(reached, func(ch *channel) bool { return ch.address == to }) {
				continue
			}
			ch, err := b.channel(to)
			if err != nil {
				return nil, err
			}
			reached = append(reached, ch)
		}
	}
	return keepers, nil
}

// post plans m for a channel, which may be nil, and for the queues that routes add.
func (p *plan) post(m *Message, ch *channel, routed []*channel, e *errands) error {
	post := post{message: m, channel: ch, slots: span{from: len(p.slots)}, taps: span{from: len(p.taps)}}
	var err error
	switch {
	case ch == nil:
	case ch.address.Queue:
		err = p.toQueue(&post, ch)
	default:
		err = p.toTopic(&post, e)
		post.unheard = post.unheard && len(routed) == 0
	}
	for i := 0; i < len(routed) && err == nil; i++ {
		err = p.toQueue(&post, routed[i])
	}
	post.slots.to, post.taps.to = len(p.slots), len(p.taps)
	p.posts = append(p.posts, post)
	return err
}

func (p *plan) toQueue(post *post, ch *channel) error {
	q := ch.queue.Load()
	if q == nil {
		var err error
		if q, err = p.broker.namedQueue(ch.address.Name); errors.Is(err, ErrNotFound) {
			post.astray++
			return nil
		} else if err != nil {
			return err
		}
		ch.queue.Store(q)
	}
	// The queue may subscribe to the topic that a route brought the message from.
	if !slices.ContainsFunc(p.slots[post.slots.from:], func(s slot) bool { return s.queue == q }) {
		m := post.message
		p.slots = append(p.slots, slot{queue: q, deadline: m.Deadline, flags: entrylist.Flags(m.Guarantee)})
	}
	return nil
}

func (p *plan) toTopic(post *post, e *errands) error {
	m, ch := post.message, post.channel
	post.deadline, post.retain = ch.rule.Deadline(m, e.time()), m.Retain && p.broker.partition == hub
	for i := range ch.receivers {
		r := &ch.receivers[i]
		switch flags, ok := r.accepts(m); {
		case !ok:
		case r.queue == nil:
			p.taps = append(p.taps, tap{r.consumer, flags})
		case r.queue.kind == backlogKind || r.queue.kind == bufferKind:
			p.slots = append(p.slots, slot{queue: r.queue, rule: ch.rule, deadline: post.deadline, flags: flags})
		default:
			p.slots = append(p.slots, slot{queue: r.queue, deadline: post.deadline, flags: flags})
		}
	}
	if ch.rule == nil || m.ClearsRetained() {
		return nil
	}
	post.unheard = !ch.consumed && policy.Or(ch.rule.DeadIfNoConsumers, false)
	if policy.Or(ch.rule.History, 0) == 0 || p.broker.partition != hub {
		return nil
	}
	history := ch.queue.Load()
	if history == nil {
		var err error
		if history, err = p.broker.history(ch.address.Name); err != nil {
			return err
		}
		ch.queue.Store(history)
	}
	p.slots = append(p.slots, slot{queue: history, deadline: post.deadline, flags: entrylist.Flags(m.Guarantee)})
	return nil
}

// supersede leaves a retained slot, and a key in a history, to the last post that is meant for it.
func (p *plan) supersede() {
	type place struct{ topic, key string } // no key is the retained slot
	taken := make(map[place]bool)
	take := func(at place) bool {
		free := !taken[at]
		taken[at] = true
		return free
	}
	for i := range slices.Backward(p.posts) {
		post := &p.posts[i]
		m, slots := post.message, p.slotsOf(post)
		post.retain = post.retain && take(place{topic: m.To.Name})
		for j := 0; m.Key != "" && j < len(slots); j++ {
			if slots[j].queue.kind == historyKind && !take(place{m.To.Name, m.Key}) {
				slots[j].queue = nil
			}
		}
	}
}
