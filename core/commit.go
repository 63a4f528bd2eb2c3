package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// commit makes a transaction take effect, in memory at once and on disk with
// e.ticket, or changes nothing. The caller holds no lock but, for a replay, retained.mu.
func (p *plan) commit(b *Broker, tx *Tx, u urgency, e *errands) error {
	return p.carryOut(b, tx, u, nil, e)
}

// carryOut is commit, or with a reservation only fills that in.
func (p *plan) carryOut(b *Broker, tx *Tx, u urgency, r *reservation, e *errands) error {
	if err := b.Err(); err != nil {
		return err
	}
	if b.mesh != nil && !tx.placed && b.settlesElsewhere(tx) {
		return errElsewhere
	}
	if r == nil && tx.retains() {
		// Taken before the receivers are looked up: a new subscription then gets
		// either this message, or its replay.
		b.retained.mu.Lock()
		defer b.retained.mu.Unlock()
	}
	for {
		err := p.attempt(b, tx, u, r, e)
		p.reset()
		if !errors.Is(err, errStalePlan) {
			return err
		}
		b.topics.invalidate()
	}
}

func (p *plan) attempt(b *Broker, tx *Tx, u urgency, r *reservation, e *errands) error {
	p.broker, p.rules = b, b.rules.Load()
	for i := range tx.sends {
		if err := p.add(&tx.sends[i], tx.placed, e); err != nil {
			return err
		}
	}
	if len(p.posts) > 1 {
		p.supersede()
	}
	p.lock(tx)
	err := p.admit(tx, u)
	switch {
	case err != nil:
	case r != nil:
		p.reserve(r)
	case u.needsReceiver() && len(tx.sends) > 0 && !p.reachesAnybody():
		err = noReceiver(tx.sends[0].message)
	default:
		p.apply(tx, e)
	}
	for _, q := range p.locks {
		q.mu.Unlock()
	}
	if err != nil || r != nil {
		return err
	}
	for i := range p.posts {
		p.broadcast(&p.posts[i], e)
	}
	if p.refused && !p.reachesAnybody() {
		return ErrFull
	}
	return nil
}

// lock takes the lock of every queue involved. Holding them all while ids are
// assigned is what makes ids rise within each queue, and a refusal reach none.
func (p *plan) lock(tx *Tx) {
	for _, s := range p.slots {
		if s.queue != nil {
			p.locks = append(p.locks, s.queue)
		}
	}
	for _, s := range tx.settlements {
		p.locks = append(p.locks, s.delivery.queue)
	}
	for i := range tx.removals {
		r := &tx.removals[i]
		if r.queue = p.broker.Queue(r.from); r.queue != nil {
			p.locks = append(p.locks, r.queue)
		}
	}
	if len(p.locks) > 1 {
		slices.SortFunc(p.locks, func(a, b *Queue) int { return cmp.Compare(a.id, b.id) })
		p.locks = slices.Compact(p.locks)
	}
	for _, q := range p.locks {
		q.mu.Lock()
	}
}

func (p *plan) admit(tx *Tx, u urgency) error {
	for _, s := range tx.settlements {
		if d := s.delivery; d.state.Load() == withdrawn && (len(tx.sends) > 0 || tx.joint) {
			return fmt.Errorf("the delivery of message %d is %w: its consumer has closed", d.ID(), ErrNotFound)
		}
	}
	for _, r := range tx.removals {
		if _, _, ok := r.find(); !ok && !r.lenient {
			return fmt.Errorf("message %d in queue %.200q: %w", r.id, r.from, ErrNotFound)
		}
	}
	if err := p.prune(u); err != nil {
		return err
	}
	if u != bestEffort && u != forced {
		if err := p.checkCapacity(tx, u); err != nil {
			return err
		}
	}
	if p.store, p.temp = p.assignVolumes(); u == forced {
		return nil
	}
	return p.checkDisk(tx, p.store, p.temp, u)
}

// apply cannot fail.
func (p *plan) apply(tx *Tx, e *errands) {
	earlierDeaths := len(e.deaths)
	for _, s := range tx.settlements {
		if tx.reserved {
			s.delivery.state.CompareAndSwap(promised, sent)
		}
		s.delivery.queue.settle(s.delivery, s.outcome, e)
	}
	for _, r := range tx.removals {
		if c, en, ok := r.find(); ok {
			r.queue.take(r.id)
			r.queue.end(c, en, r.outcome, e)
		}
	}
	for _, d := range e.deaths[earlierDeaths:] {
		d.record(e)
	}
	if tx.replaces != nil {
		tx.replaces.forget(p.broker, e)
	}
	for i := range p.posts {
		p.displace(&p.posts[i], e)
	}
	p.record(tx, e)
	for i := range p.posts {
		p.enqueue(&p.posts[i], e)
	}
	for _, q := range p.locks {
		q.dispatch(e)
	}
}

// displace removes what a post replaces, and completes its slots.
func (p *plan) displace(post *post, e *errands) {
	m := post.message
	p.broker.memory.Hold(m) // until broadcast
	if m.Retain && post.channel != nil && !m.To.Queue {
		p.broker.retained.touch(m.To.Name)
	}
	if post.retain {
		p.broker.retained.clear(m.To.Name, e)
		if m.ClearsRetained() {
			e.await(p.broker.store.Latest()) // the slot may be empty only in memory so far
		}
	}
	slots := p.slotsOf(post)
	for i := range slots {
		s := &slots[i]
		if s.queue == nil {
			continue
		}
		if s.queue.kind == historyKind && m.Key != "" {
			s.queue.removeKey(m.Key, e)
		}
		if effective := &s.queue.policy; effective.ChosenTTL || !s.flags.Has(entrylist.Kept) {
			s.deadline = policy.WithTTL(s.deadline, effective.TTL, e.time())
		}
		if m.Group != "" {
			s.flags |= entrylist.Grouped
		}
		if m.Death != nil {
			s.flags |= entrylist.Letter
		}
	}
}

// record assigns the ids and writes all of the transaction into one batch.
func (p *plan) record(tx *Tx, e *errands) {
	b := p.broker
	uses := func(v *volume) bool {
		return slices.ContainsFunc(p.posts, func(post post) bool { return post.volume == v })
	}
	stores := uses(b.store) || len(e.changes)+len(tx.edits)+len(tx.state) > 0
	if stores {
		b.store.Lock()
		defer b.store.Unlock()
	}
	if uses(b.temp) {
		b.temp.Lock()
		defer b.temp.Unlock()
	}
	for _, edit := range tx.edits {
		p.state = edit.apply(p.state)
	}
	p.state = append(p.state, tx.state...)
	confirms := len(e.changes)+len(p.state) > 0
	for i := range p.posts {
		post := &p.posts[i]
		post.message.ID = b.nextID()
		if post.volume != nil && p.write(post) {
			confirms = true
		}
	}
	if !confirms {
		return
	}
	b.store.AddLocked(e.changes, p.state)
	e.changes = e.changes[:0]
	e.await(b.store.LatestLocked())
	if !tx.visible {
		for i := range p.posts {
			message.HideUntil(p.posts[i].message, uint64(b.store.LatestLocked()))
		}
	}
}

// write adds a post to its journal, and reports whether a confirmation must wait for that.
func (p *plan) write(post *post) (confirms bool) {
	m := post.message
	p.holds = p.holds[:0]
	if post.retain && !m.ClearsRetained() {
		p.holds = append(p.holds, Hold{Queue: retainedHolder, Deadline: post.deadline, Marks: uint16(m.Guarantee)})
		confirms = true
	}
	for _, s := range p.slotsOf(post) {
		if s.queue == nil || !s.flags.Has(entrylist.Stored|entrylist.Spooled) {
			continue
		}
		hold := Hold{Queue: s.queue.id, Deadline: s.deadline, Due: s.due(m), Marks: uint16(s.flags & entrylist.PersistentFlags)}
		if s.pin != nil {
			hold.Pin = s.pin.tag
		}
		p.holds = append(p.holds, hold)
		confirms = confirms || s.durable() && s.queue.kind != logKind
	}
	post.volume.AddMessageLocked(m, p.holds)
	return confirms
}

func (s *slot) due(m *Message) Instant {
	if s.queue.archive() {
		return 0
	}
	return m.Due
}

func (p *plan) enqueue(post *post, e *errands) {
	b, m := p.broker, post.message
	roomy := b.memory.Fits(0, p.rules.QueueMemory)
	if post.retain && !m.ClearsRetained() {
		b.retained.set(m, post.deadline)
	}
	for _, s := range p.slotsOf(post) {
		q := s.queue
		if q == nil {
			continue
		}
		c := class{rule: s.rule, priority: m.Priority}
		en := entrylist.Entry{ID: m.ID, Deadline: s.deadline, Size: message.SealedSize(m), Flags: s.flags}
		if !s.flags.Has(entrylist.Stored|entrylist.Spooled) || roomy && q.wantsAtHand(p.rules.WindowBytes) {
			en.Message = m
			b.memory.Hold(m)
		}
		if q.keys != nil && m.Key != "" {
			q.keys[strings.Clone(m.Key)] = m.ID
		}
		q.admit(c, &en, e)
		switch {
		case s.pin != nil:
			s.pin.enter(q, c, en)
		case q.hopeless(s.rule, en.Size):
			q.die(c, en, Overflowed, e)
		default:
			q.place(c, en, s.due(m), e)
			q.trim(s.rule, e)
		}
	}
}

// broadcast hands a post to its taps.
func (p *plan) broadcast(post *post, e *errands) {
	m := post.message
	for _, t := range p.taps[post.taps.from:post.taps.to] {
		t.consumer.push(entrylist.Entry{ID: m.ID, Deadline: post.deadline, Message: m, Size: message.SealedSize(m), Flags: t.flags}, e)
	}
	if post.astray > 0 {
		p.broker.countDropped("", NoConsumers, int64(post.astray))
	}
	if post.unheard {
		p.broker.lose(m, NoConsumers, policy.Or(post.channel.rule.DeadStore, QueueAddress(policy.DefaultDeadStore)), e)
	}
	p.broker.memory.Release(m)
}

// fanOut is the whole of a publish to a channel that is direct. It takes no lock but each outbox's.
func (b *Broker) fanOut(ch *channel, m *Message, e *errands) {
	if len(ch.receivers) == 0 {
		return
	}
	stamp(m, e)
	m.ID = b.nextID()
	en := entrylist.Entry{ID: m.ID, Deadline: ch.rule.Deadline(m, e.time()), Message: m, Size: message.SealedSize(m)}
	b.memory.Hold(m)
	for i := range ch.receivers {
		r := &ch.receivers[i]
		var ok bool
		if en.Flags, ok = r.accepts(m); ok {
			r.consumer.push(en, e)
		}
	}
	b.memory.Release(m)
}
