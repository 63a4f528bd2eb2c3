package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bridge/core/internal/definition"
	"bridge/core/internal/disk"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/retained"
	"bridge/core/internal/router"
	"bridge/core/internal/subqueue"
)

// commit makes a transaction take effect, in memory at once and on disk with
// later.seq, or changes nothing. The caller holds no lock but, for a replay, retained.
func (p *plan) commit(b *Broker, tx *Tx, mode admissionMode, later *deferredWork) error {
	if tx.retains() {
		// Taken before the receivers are looked up: a new subscription then gets
		// either this message, or its replay.
		b.retained.Lock()
		defer b.retained.Unlock()
	}
	defer p.reset()
	if err := p.prepare(b, tx, mode, later); err != nil {
		return err
	}
	if mode.needsReceiver() && len(tx.sends) > 0 && !p.reachesAnybody() {
		p.unlock()
		return fault.NoReceiver(tx.sends[0].message.To)
	}
	p.apply(tx, later)
	p.unlock()
	for i := range p.messages {
		p.broadcast(&p.messages[i], later)
	}
	if p.refused && !p.reachesAnybody() {
		return ErrFull
	}
	return nil
}

// prepare plans a transaction. If that is admitted, it returns with the queues locked. Either way, reset must follow.
func (p *plan) prepare(b *Broker, tx *Tx, mode admissionMode, later *deferredWork) error {
	if err := b.Err(); err != nil {
		return err
	}
	if b.settlesElsewhere(tx) {
		return errElsewhere
	}
	for {
		err := p.attempt(b, tx, mode, later)
		if err == nil || !errors.Is(err, errStalePlan) {
			return err
		}
		p.reset()
		b.topics.Invalidate()
	}
}

func (p *plan) attempt(b *Broker, tx *Tx, mode admissionMode, later *deferredWork) error {
	p.broker, p.rules = b, b.rules.Load()
	planned := b.histories.Cut.Plan()
	for i := range tx.sends {
		if err := p.add(&tx.sends[i], later); err != nil {
			return err
		}
	}
	if len(p.messages) > 1 {
		p.supersede()
	}
	if p.archives {
		p.cut = &b.histories.Cut
		if !p.cut.Begin(planned) {
			return errStalePlan
		}
		b.ids.Raise(ids.At(later.time().Time()))
	}
	p.lock(tx)
	err := p.admit(tx, mode)
	if err != nil {
		p.unlock()
	}
	return err
}

// lock takes the lock of every queue involved. Holding them all while ids are
// assigned is what makes ids rise within each queue, and a refusal reach none.
func (p *plan) lock(tx *Tx) {
	for _, s := range p.entries {
		if s.queue != nil {
			p.locks = append(p.locks, s.queue)
		}
	}
	for _, s := range tx.settlements {
		p.locks = append(p.locks, s.delivery.queue)
	}
	for i := range tx.removals {
		r := &tx.removals[i]
		r.queue = p.broker.Queue(r.from)
		if r.queue != nil {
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

func (p *plan) unlock() {
	for _, q := range p.locks {
		q.mu.Unlock()
	}
}

func (p *plan) admit(tx *Tx, mode admissionMode) error {
	for _, s := range tx.settlements {
		if d := s.delivery; d.state.Load() == withdrawn && (len(tx.sends) > 0 || tx.cluster.joint) {
			return fmt.Errorf("the delivery of message %d is %w: its consumer has closed", d.ID(), ErrNotFound)
		}
	}
	for _, r := range tx.removals {
		if _, _, ok := r.findLocked(); !ok && !r.lenient {
			return fmt.Errorf("message %d in queue %.200q: %w", r.id, r.from, ErrNotFound)
		}
	}
	if err := p.prune(mode); err != nil {
		return err
	}
	if mode != bestEffort && mode != forced {
		if err := p.checkCapacity(tx, mode); err != nil {
			return err
		}
	}
	p.store, p.temp = p.assignVolumes()
	if mode == forced {
		return nil
	}
	return p.checkDisk(tx, p.store, p.temp, mode)
}

// apply cannot fail.
func (p *plan) apply(tx *Tx, later *deferredWork) {
	earlierDeaths := len(later.dead)
	for _, s := range tx.settlements {
		if tx.cluster.reserved {
			s.delivery.state.CompareAndSwap(reservedForTx, sent)
		}
		s.delivery.queue.settleLocked(s, later)
	}
	for _, r := range tx.removals {
		if c, en, ok := r.findLocked(); ok {
			r.queue.waiting.Take(r.id)
			r.queue.endLocked(c, en, r.outcome, r.detail, later)
		}
	}
	for _, d := range later.dead[earlierDeaths:] {
		d.record(later)
	}
	if tx.replaces != nil {
		tx.replaces.forget(p.broker, later)
	}
	for i := range p.messages {
		p.displace(&p.messages[i], later)
	}
	p.record(tx, later)
	for i := range p.messages {
		p.enqueue(&p.messages[i], later)
	}
	for _, q := range p.locks {
		q.dispatchLocked(later)
	}
}

// displace removes what a planned message replaces, and completes its entries.
func (p *plan) displace(pm *plannedMessage, later *deferredWork) {
	m := pm.message
	p.broker.memory.Hold(m) // until broadcast
	if m.Retain && pm.destination != nil && !m.To.Queue {
		p.broker.retained.TouchLocked(m.To.Name)
	}
	if pm.retain {
		later.changes = p.broker.retained.ClearLocked(m.To.Name, later.changes)
		if m.ClearsRetained() {
			later.await(p.broker.store.Latest()) // the slot may be empty only in memory so far
		}
	}
	entries := p.entriesOf(pm)
	for i := range entries {
		s := &entries[i]
		if s.queue == nil {
			continue
		}
		if s.queue.kind == kind.History && m.Key != "" {
			s.queue.removeKeyLocked(m.Key, later)
		}
		if effective := s.queue.policy; effective.ChosenTTL || !s.flags.Has(entrylist.Kept) {
			s.deadline = policy.WithTTL(s.deadline, effective.TTL, later.time())
		}
		if m.Group != "" {
			s.flags |= entrylist.Grouped
		}
		if m.Via != nil && m.Via.Priority == definition.UsualPriority {
			s.flags |= entrylist.Prioritized
		}
		if m.Death != nil {
			s.flags |= entrylist.Letter
		}
	}
}

// record assigns the ids and writes all of the transaction into one batch.
func (p *plan) record(tx *Tx, later *deferredWork) {
	b := p.broker
	uses := func(v *disk.Volume) bool {
		return slices.ContainsFunc(p.messages, func(pm plannedMessage) bool { return pm.volume == v })
	}
	stores := uses(b.store) || len(later.changes)+len(tx.edits)+len(tx.state) > 0
	if stores {
		b.store.Lock()
		defer b.store.Unlock()
	}
	if uses(b.temp) {
		b.temp.Lock()
		defer b.temp.Unlock()
	}
	for _, edit := range tx.edits {
		p.state = edit.ApplyLocked(p.state)
	}
	p.state = append(p.state, tx.state...)
	confirms := len(later.changes)+len(p.state) > 0
	for i := range p.messages {
		pm := &p.messages[i]
		pm.message.ID = b.ids.Next()
		if pm.volume != nil && p.write(pm) {
			confirms = true
		}
	}
	if !confirms {
		if stores && p.logsPersistent() {
			later.await(b.store.LatestLocked())
		}
		return
	}
	b.store.AddLocked(later.changes, p.state)
	later.changes = later.changes[:0]
	later.await(b.store.LatestLocked())
	if !tx.visible {
		for i := range p.messages {
			message.HideUntil(p.messages[i].message, uint64(b.store.LatestLocked()))
		}
	}
}

// write adds a planned message to its journal, and reports whether a confirmation must wait for that.
func (p *plan) write(pm *plannedMessage) (confirms bool) {
	m := pm.message
	p.holds = p.holds[:0]
	if pm.retain && !m.ClearsRetained() {
		p.holds = append(p.holds, Hold{Queue: retained.Holder, Deadline: pm.deadline, Marks: uint16(m.Guarantee)})
		confirms = true
	}
	for _, s := range p.entriesOf(pm) {
		if s.queue == nil || !s.flags.Has(entrylist.Stored|entrylist.Spooled) {
			continue
		}
		hold := Hold{Queue: s.queue.id, Deadline: s.deadline, Due: s.due(m), Marks: uint16(s.flags & entrylist.PersistentFlags)}
		if s.pin != nil {
			hold.Pin = s.pin.tag
		}
		p.holds = append(p.holds, hold)
		confirms = confirms || s.durable() && !s.queue.kind.IsLog()
	}
	pm.volume.AddMessageLocked(m, p.holds)
	return confirms
}

func (s *plannedEntry) due(m *Message) Instant {
	if s.queue.kind.IsReadOnly() {
		return 0
	}
	return m.Due
}

func (p *plan) enqueue(pm *plannedMessage, later *deferredWork) {
	b, m := p.broker, pm.message
	roomy := b.memory.Fits(0, p.rules.QueueMemory)
	if pm.retain && !m.ClearsRetained() {
		b.retained.PutLocked(m.To.Name, entrylist.Entry{ID: m.ID, Deadline: pm.deadline, Size: message.SealedSize(m), Flags: entrylist.Flags(m.Guarantee) | entrylist.Stored})
	}
	for _, s := range p.entriesOf(pm) {
		q := s.queue
		if q == nil {
			continue
		}
		c := subqueue.Class{Rule: s.rule, Priority: q.terms.PriorityOf(m.Priority, !m.To.Queue, s.flags)}
		en := entrylist.Entry{ID: m.ID, Deadline: s.deadline, Size: message.SealedSize(m), Flags: s.flags, Group: router.GroupSlot(m)}
		if !s.flags.Has(entrylist.Stored|entrylist.Spooled) || roomy && q.keepsInMemoryLocked(p.rules.WindowBytes) {
			en.Message = m
			b.memory.Hold(m)
		}
		if q.keys != nil && m.Key != "" {
			q.keys[strings.Clone(m.Key)] = m.ID
		}
		q.admitLocked(c, &en, later)
		switch {
		case s.pin != nil:
			s.pin.enterLocked(q, c, en)
		case q.policy.Bounded() || s.rule.HasQuota():
			q.placeWithinCapacityLocked(c, en, m, s.due(m), later)
		case len(p.messages) == 1 && m.Due == 0 && q.passOnLocked(c, &en, later): // Of several, a later one might have priority.
		default:
			q.placeLocked(c, en, s.due(m), later)
		}
	}
}

// broadcast hands a planned message to its direct targets.
func (p *plan) broadcast(pm *plannedMessage, later *deferredWork) {
	m := pm.message
	for _, t := range p.targets[pm.targets.from:pm.targets.to] {
		t.consumer.push(entrylist.Entry{ID: m.ID, Deadline: pm.deadline, Message: m, Size: message.SealedSize(m), Flags: t.flags}, later)
	}
	if pm.missingQueues > 0 {
		p.broker.losses.Dropped("", NoConsumers, int64(pm.missingQueues))
	}
	if pm.noConsumers {
		p.broker.deadLetterUnqueued(m, NoConsumers, policy.Or(pm.destination.Rule.DeadStore, policy.DefaultDeadStoreOf(m.To.Name)), later)
	}
	p.broker.memory.Release(m)
}

// fanOut is the whole of a publish to a destination that is direct. It takes no lock but each send queue's.
func (b *Broker) fanOut(dest *destination, m *Message, later *deferredWork) {
	if len(dest.Receivers) == 0 {
		return
	}
	stamp(m, later)
	m.ID = b.ids.Next()
	en := entrylist.Entry{ID: m.ID, Deadline: dest.Rule.Deadline(m, later.time()), Message: m, Size: message.SealedSize(m)}
	// Without this hold, each receiver's writer might be done with the message before the next has it, and count it anew.
	shared := len(dest.Receivers) > 1
	if shared {
		b.memory.Hold(m)
	}
	for i := range dest.Receivers {
		r := &dest.Receivers[i]
		var ok bool
		en.Flags, ok = r.Accepts(m)
		if ok {
			r.To.Consumer.push(en, later)
		}
	}
	if shared {
		b.memory.Release(m)
	}
}
