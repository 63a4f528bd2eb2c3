package core

import (
	"errors"
	"fmt"
	"slices"

	"bridge/core/internal/disk"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

// An admissionMode says how a commit stands to the limits.
type admissionMode uint8

const (
	ordinary   admissionMode = iota // it is blocked or refused, whole
	credited                        // likewise, but acks that will make room on disk wait behind it, or it announces a limit
	moving                          // it leaves another queue, so it must displace nothing and reach somebody
	keptLetter                      // a dead letter whose message stays where it is unless all of it gets in
	bestEffort                      // any other dead letter: it skips the queues that have no room
	forced                          // the broker moves what it has accepted already
)

// needsReceiver reports whether a message that reaches nobody must be refused.
func (mode admissionMode) needsReceiver() bool { return mode == moving || mode == keptLetter }

// The methods in this file run with all of the plan's queues locked.

// prune leaves out the entries that their queues do not want.
func (p *plan) prune(mode admissionMode) error {
	for i := range p.messages {
		pm := &p.messages[i]
		entries := p.entriesOf(pm)
		for j := range entries {
			s := &entries[j]
			if s.queue != nil && policy.IsDefaultDeadStore(s.queue.name) && s.queue.kind == kind.Named {
				s.classifyLetter(pm.message, p.rules)
			}
			switch q := s.queue; {
			case q == nil:
			case q.deleted && !pm.targeted && (q.kind == kind.Named || q.kind == kind.History || q.kind == kind.Delay):
				return errStalePlan // these are made again on first use
			case q.deleted && pm.targeted && mode != bestEffort:
				return fmt.Errorf("queue %.200q: %w", q.name, ErrNotFound)
			case q.deleted,
				q.skipAbsent && !pm.targeted && s.flags.Guarantee() == AtMostOnce && q.router.Len() == 0,
				q.buffer != nil && q.buffer.Losing():
				s.queue = nil
			case mode == keptLetter && hasLeft(pm.message, q),
				mode == bestEffort && (hasLeft(pm.message, q) || q.checkRoomLocked(s.rule, message.SealedSize(pm.message), mode) != nil):
				s.queue, p.refused = nil, true
			}
		}
	}
	return nil
}

// classifyLetter says which of the default dead store's default bounds hold for m.
// None does for a message that a client sent there.
func (s *plannedEntry) classifyLetter(m *Message, rules *policy.Rules) {
	switch {
	case m.Death == nil || m.Death.Kept:
		s.rule = policy.KeptLetters
		s.flags |= entrylist.Kept
	case m.Guarantee == AtMostOnce && !s.queue.policy.ChosenCapacity:
		s.rule = rules.TransientLetters
	}
}

// reachesAnybody reports whether a queue, a subscriber or a retained slot gets some message.
func (p *plan) reachesAnybody() bool {
	return slices.ContainsFunc(p.targets, func(t directTarget) bool { return !t.consumer.own.Metering }) ||
		slices.ContainsFunc(p.entries, func(s plannedEntry) bool { return s.queue != nil }) ||
		slices.ContainsFunc(p.messages, func(pm plannedMessage) bool { return pm.retain })
}

// hasLeft reports whether m is a letter that left q and has not been delivered since.
func hasLeft(m *Message, q *Queue) bool {
	return m.Death != nil && !q.kind.IsReadOnly() && slices.Contains(m.Death.Trail, QueueAddress(q.name))
}

// checkCapacity reports whether every queue has room, once the transaction's acks have made theirs.
func (p *plan) checkCapacity(tx *Tx, mode admissionMode) error {
	if len(p.messages) == 1 && len(tx.settlements)+len(tx.removals) == 0 {
		for _, s := range p.entries {
			if s.queue != nil {
				if err := s.queue.checkRoomLocked(s.rule, message.SealedSize(p.messages[0].message), mode); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return p.simulate(tx, mode)
}

// simulate plays a transaction on the usage counts and then takes it back.
func (p *plan) simulate(tx *Tx, mode admissionMode) error {
	type move struct {
		queue *Queue
		rule  *policy.TopicRule
		size  uint32
		sign  int64
	}
	var moves []move
	play := func(m move) {
		m.queue.usage.AddSize(m.rule, m.size, m.sign)
		moves = append(moves, m)
	}
	defer func() {
		for _, m := range moves {
			m.queue.usage.AddSize(m.rule, m.size, -m.sign)
		}
	}()
	tx.eachLeaving(func(q *Queue, c subqueue.Class, en entrylist.Entry) { play(move{q, c.Rule, en.Size, -1}) })
	leaving := len(moves)
	for i := range p.messages {
		size := message.SealedSize(p.messages[i].message)
		for _, s := range p.entriesOf(&p.messages[i]) {
			if s.queue == nil {
				continue
			}
			err := s.queue.checkRoomLocked(s.rule, size, mode)
			if err == nil {
				play(move{s.queue, s.rule, size, +1})
				continue
			}
			// If the queue holds nothing but this transaction, waiting would never end.
			own := slices.DeleteFunc(slices.Clone(moves[leaving:]), func(m move) bool { return m.queue != s.queue })
			if wait, ok := errors.AsType[fault.BlockedError](err); ok && s.queue.usage.Count+s.queue.reserved.Count <= int64(len(own)) {
				return wait.Refusal
			}
			return err
		}
	}
	return nil
}

// eachLeaving visits the entries that the transaction takes out of their queues for good.
func (tx *Tx) eachLeaving(visit func(*Queue, subqueue.Class, entrylist.Entry)) {
	for _, s := range tx.settlements {
		if d := s.delivery; s.outcome != requeued && d.state.Load() == sent && d.replayed == nil {
			visit(d.queue, d.class, d.entry)
		}
	}
	for _, r := range tx.removals {
		if c, en, ok := r.findLocked(); ok {
			visit(r.queue, c, en)
		}
	}
}

// assignVolumes decides where each message is kept, and returns the bytes that the store and temp must take.
func (p *plan) assignVolumes() (store, temp int64) {
	b := p.broker
	var inMemory int64
	logging := !policy.Exceeds(b.store.Used(), p.rules.Limits.Store)
	for i := range p.messages {
		pm := &p.messages[i]
		m, entries := pm.message, p.entriesOf(pm)
		needed, holds := pm.retain && !m.ClearsRetained(), 0
		for j := range entries {
			s := &entries[j]
			if s.queue != nil && s.queue.kind.IsLog() && !logging {
				s.queue = nil // nobody is blocked for a room's history
			}
			if s.queue != nil && s.durable() {
				s.flags |= entrylist.Stored
				needed = needed || !s.queue.kind.IsLog()
				pm.volume, holds = b.store, holds+1
			}
		}
		if needed {
			pm.volume = b.store
		}
		inMemory += message.Footprint(m)
		if !b.memory.Fits(inMemory, p.rules.QueueMemory) {
			spooled := p.spool(pm)
			holds, needed = holds+spooled, needed || spooled > 0
		}
		switch {
		case pm.volume == b.temp:
			temp += journal.DiskCost(message.SealedSize(m), holds)
		case needed:
			store += journal.DiskCost(message.SealedSize(m), holds)
		}
	}
	return store, temp
}

func (s *plannedEntry) durable() bool {
	// A link passes retained state on, and would leave its remote stale for good if it lost some.
	passesState := s.flags.Has(entrylist.Retained) && !s.queue.skipAbsent
	return s.queue.kind.IsReadOnly() || s.queue.durable && (s.flags.Guarantee() > AtMostOnce || passesState)
}

// spool moves a planned message's slots out of memory: into temp, or into the record that the store gets anyway.
func (p *plan) spool(pm *plannedMessage) (moved int) {
	entries := p.entriesOf(pm)
	for i := range entries {
		s := &entries[i]
		if s.queue == nil || s.flags.Has(entrylist.Stored) {
			continue
		}
		moved++
		if pm.volume == p.broker.store {
			s.flags |= entrylist.Stored | entrylist.Volatile
		} else {
			s.flags |= entrylist.Spooled
			pm.volume = p.broker.temp
		}
	}
	return moved
}

// checkDisk reports whether the store and temp can take that much more.
func (p *plan) checkDisk(tx *Tx, store, temp int64, mode admissionMode) error {
	if store == 0 && temp == 0 {
		return nil
	}
	b := p.broker
	// What takes the place of another message may be a little larger, and must
	// get in at the limit too, or nothing would ever leave. Letters go furthest.
	var over disk.Overshoot
	switch mode {
	case keptLetter, bestEffort:
		over.Percent = 5
	case credited:
		over = disk.Overshoot{Percent: 2, Bytes: 2 * p.rules.ParkingBytes}
	}
	tx.eachLeaving(func(_ *Queue, _ subqueue.Class, en entrylist.Entry) {
		over.Percent = max(over.Percent, 2)
		switch b.disk.Of(en.Flags) {
		case b.store:
			store -= journal.DiskCost(en.Size, 1)
		case b.temp:
			temp -= journal.DiskCost(en.Size, 1)
		}
	})
	if err := p.checkShares(mode); err != nil {
		return err
	}
	if err := b.store.CheckRoom(store, over); err != nil {
		return err
	}
	return b.temp.CheckRoom(temp, over)
}
