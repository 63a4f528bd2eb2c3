package core

import (
	"context"
	"encoding/json"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/replay"
	"bridge/core/internal/retained"
	"bridge/core/internal/subqueue"
	"bridge/core/internal/table"
)

// A recovery rebuilds the broker from its store. Nothing else runs meanwhile.
type recovery struct {
	broker   *Broker
	purge    bool
	queues   map[uint64]*Queue
	orphans  []State                    // records of queues that were deleted
	unwanted map[uint64]*entrylist.List // holds to release, by queue id
	highest  uint64
	later    deferredWork

	topic string // of the last message, and its rule
	rule  *policy.TopicRule
}

func (b *Broker) recover(purge bool) error {
	r := &recovery{
		broker: b, purge: purge,
		queues: make(map[uint64]*Queue), unwanted: make(map[uint64]*entrylist.List),
	}
	if err := r.readState(); err != nil {
		return err
	}
	if err := b.store.Partition.Messages(r.readMessage); err != nil {
		return err
	}
	for _, q := range r.queues {
		if err := r.resume(q); err != nil {
			return err
		}
	}
	// The clock keeps ids unique across restarts where nothing was stored; the
	// store keeps them rising where the clock went back.
	b.ids.Raise(max(r.highest, retained.Holder, uint64(max(time.Now().UnixMicro(), 0))<<4))

	b.store.Write(nil, r.orphans...)
	sweep := func(ctx context.Context) {
		for queue, l := range r.unwanted {
			b.sweep(ctx, queue, l)
		}
	}
	if purge {
		sweep(context.Background())
	} else {
		b.spawn(sweep)
	}
	if q := b.Queue(policy.DelayQueue); q != nil {
		b.spawn(q.publishWhenDue)
	}
	return b.resumeCuts()
}

// resume takes up what a queue was in the middle of.
func (r *recovery) resume(q *Queue) error {
	if q.redelivery.Recovered(r.highest) {
		q.saveLocked()
	}
	q.restoreDisplaced()
	replays, highest, err := replay.Restore(&r.broker.memory, &q.table, q.fence, q.subscriber.GetLocked)
	q.replays, r.highest = replays, max(r.highest, highest)
	return err
}

// readState takes the rules first, because a queue starts with its policy; then the queues; then what belongs to them.
func (r *recovery) readState() error {
	b := r.broker
	all, err := b.store.Partition.State()
	if err != nil {
		return err
	}
	if err := record.Each(all, r.readRule); err != nil {
		return err
	}
	b.rules.Store(b.rules.Load().Renewed())
	if err := record.Each(all, r.readQueue); err != nil {
		return err
	}
	return record.Each(all, r.readRest)
}

func (r *recovery) readRule(key record.Key, state State) error {
	if key.Type != record.OfRule {
		return nil
	}
	rule, err := record.ParseRule(state.Value)
	r.broker.rules.Load().Declared.Set(key.On, &rule)
	return err
}

func (r *recovery) readQueue(key record.Key, state State) error {
	if key.Type != record.OfQueue {
		return nil
	}
	var stored record.Queue
	if err := json.Unmarshal(state.Value, &stored); err != nil {
		return err
	}
	q := r.broker.newQueue(key.Queue, stored, true)
	r.queues[q.id] = q
	r.highest = max(r.highest, q.id, stored.Fence, stored.Doubt)
	if q.kind == kind.Outbox {
		return r.broker.topology.restoreOutbox(q)
	}
	r.broker.queues.AddLocked(q.kind, q.name, q)
	return nil
}

func (r *recovery) readRest(key record.Key, state State) error {
	b := r.broker
	switch q := r.queues[key.Queue]; {
	case key.Type == record.OfRule || key.Type == record.OfQueue:
	case key.Type == record.OfReceipt:
		return b.topology.restoreReceipt(key.Name, state.Value)
	case key.Table == record.UserTable:
		b.settings.RestoreUser(key.Name, state.Value)
	case key.Table == record.DefinitionTable:
		id, err := b.definitions.RestoreLocked(state.Value)
		r.highest = max(r.highest, id)
		return err
	case key.Type == record.OfTable:
		table.Restore(b.tables.Get(key.Table), key.Name, state.Value)
	case q == nil:
		r.orphans = append(r.orphans, State{Key: state.Key})
	case key.Type == record.OfItem:
		table.Restore(&q.table, key.Name, state.Value)
	default:
		s, err := record.ParseSubscription(key.Name, state.Value, b.settings.Parsers.Selector)
		if err != nil {
			return err
		}
		b.topics.AddLocked(&q.subscriber, s)
	}
	return nil
}

func (r *recovery) readMessage(s *Summary) {
	r.highest = max(r.highest, s.ID)
	for _, h := range s.Holds {
		en := entrylist.Entry{ID: s.ID, Deadline: h.Deadline, Size: s.Size, Failures: h.Failures, Flags: entrylist.Flags(h.Marks) | entrylist.Stored}
		if h.Pin != 0 {
			en.Flags |= entrylist.Delivered
		}
		switch q := r.queues[h.Queue]; {
		case h.Queue == retained.Holder && !r.purge:
			r.broker.retained.PutLocked(s.Topic, en)
		case q != nil && (h.Pin != 0 || !r.purge && s.ID > q.fence && !en.Flags.Has(entrylist.Volatile)):
			r.restore(q, s, h, en)
		default:
			if r.unwanted[h.Queue] == nil {
				r.unwanted[h.Queue] = new(entrylist.List)
			}
			r.unwanted[h.Queue].Insert(en)
		}
	}
}

func (r *recovery) restore(q *Queue, s *Summary, h Hold, en entrylist.Entry) {
	c := subqueue.Class{Priority: q.terms.PriorityOf(s.Priority, s.Topic != "", en.Flags)}
	switch {
	case en.Flags.Has(entrylist.Kept):
		c.Rule = policy.KeptLetters
	case q.kind != kind.Backlog:
	case s.Topic == "":
		c.Rule = policy.FromNamedQueue
	default:
		if s.Topic != r.topic {
			r.topic, r.rule = s.Topic, r.broker.rules.Load().TopicRule(s.Topic)
		}
		c.Rule = r.rule
	}
	if q.redelivery.InDoubt(en.ID) {
		en.Flags |= entrylist.Delivered
	}
	q.admitLocked(c, &en, &r.later)
	q.recovered++
	switch {
	case h.Pin != 0:
		q.keepPinnedLocked(c, en, h.Pin)
	case en.Flags.Has(entrylist.FailureFlags):
		q.placeHeldLocked(c, en)
		q.held.retryAt = Now() // it may have lacked only the time to write its letter
	default:
		q.placeLocked(c, en, h.Due, &r.later)
	}
}
