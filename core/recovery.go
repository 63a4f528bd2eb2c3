package core

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/internal/table"
)

// A recovery rebuilds the broker from its partition. Nothing else runs meanwhile.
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
	if err := b.store.partition.Messages(r.readMessage); err != nil {
		return err
	}
	for _, q := range r.queues {
		if err := r.resume(q); err != nil {
			return err
		}
	}
	// The clock keeps ids unique across restarts where nothing was stored; the
	// store keeps them rising where the clock went back.
	b.raiseIDs(max(r.highest, retainedHolder, uint64(max(time.Now().UnixMicro(), 0))<<4))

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
	if q.redelivery.consumed {
		q.redelivery = redeliveryState{upTo: r.highest}
		q.saveLocked()
	}
	q.restoreDisplaced()
	highest, err := q.restoreReplays()
	r.highest = max(r.highest, highest)
	return err
}

func (r *recovery) readState() error {
	b := r.broker
	records, err := b.store.partition.State()
	if err != nil {
		return err
	}
	// Rules first, because a queue starts with its policy; then the queues; then what belongs to them.
	for pass := range 3 {
		for _, record := range records {
			if err := r.readRecord(pass, record); err != nil {
				return fmt.Errorf("reading the stored record %.200q: %w", record.Key, err)
			}
		}
		if pass == 0 {
			rules := b.rules.Load()
			b.rules.Store(rules.Renewed())
		}
	}
	return nil
}

func (r *recovery) readRecord(pass int, record State) error {
	kind, rest, _ := strings.Cut(record.Key, "/")
	owner, key, _ := strings.Cut(rest, "/")
	switch {
	case kind == ruleRecords && pass == 0:
		return r.readRule(rest, record.Value)
	case kind == queueRecords && pass == 1:
		return r.readQueue(rest, record.Value)
	case kind == ruleRecords || kind == queueRecords || pass < 2:
		return nil
	case kind == receiptRecords:
		return r.broker.topology.restoreReceipt(rest, record.Value)
	case kind == tableRecords && owner == userTable:
		r.broker.userStored(key, record.Value)
		return nil
	case kind == tableRecords && owner == definitionTable:
		id, err := r.broker.restoreDefinition(record.Value)
		r.highest = max(r.highest, id)
		return err
	case kind == tableRecords:
		table.Restore(r.broker.table(owner), key, record.Value)
		return nil
	case kind != itemRecords && kind != subscriptionRecords:
		return fmt.Errorf("%w kind of record", ErrInvalid)
	}
	id, err := strconv.ParseUint(owner, 10, 64)
	switch q := r.queues[id]; {
	case err != nil:
		return err
	case q == nil:
		r.orphans = append(r.orphans, State{Key: record.Key})
	case kind == itemRecords:
		table.Restore(&q.table, key, record.Value)
	default:
		return r.readSubscription(q, key, record.Value)
	}
	return nil
}

func (r *recovery) readRule(address string, value []byte) error {
	var on Address
	if err := on.UnmarshalText([]byte(address)); err != nil {
		return err
	}
	rule, err := parseRule(value)
	r.broker.rules.Load().Declared.Set(on, &rule)
	return err
}

func (r *recovery) readQueue(decimal string, value []byte) error {
	id, err := strconv.ParseUint(decimal, 10, 64)
	if err != nil {
		return err
	}
	var record queueRecord
	if err := json.Unmarshal(value, &record); err != nil {
		return err
	}
	r.queues[id] = r.broker.newQueue(id, record, true)
	r.highest = max(r.highest, id, record.Fence, record.Doubt)
	if record.Kind != outboxKind {
		r.broker.listLocked(r.queues[id])
		return nil
	}
	return r.broker.topology.restoreOutbox(r.queues[id])
}

func (r *recovery) readSubscription(q *Queue, key string, value []byte) error {
	s := &subscription{Identity: new(Identity), owner: &q.subscriber}
	err := json.Unmarshal(value, s)
	if err == nil && s.Selector != "" {
		s.selector, err = r.broker.parseSelector(s.Selector)
	}
	if err != nil {
		return err
	}
	// JSON would have altered a key that is not UTF-8. Most keys are their filters, and need no memory of their own.
	s.Key = s.Filter
	if key != s.Filter {
		s.Key = strings.Clone(key)
	}
	r.broker.topics.addLocked(s)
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
		case h.Queue == retainedHolder && !r.purge:
			r.broker.retained.putLocked(s.Topic, en)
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
	c := class{priority: q.terms.priorityOf(s.Priority, s.Topic != "", en.Flags)}
	switch {
	case en.Flags.Has(entrylist.Kept):
		c.rule = policy.KeptLetters
	case q.kind != backlogKind:
	case s.Topic == "":
		c.rule = policy.FromNamedQueue
	default:
		if s.Topic != r.topic {
			r.topic, r.rule = s.Topic, r.broker.rules.Load().TopicRule(s.Topic)
		}
		c.rule = r.rule
	}
	if q.redelivery.consumed || en.ID <= q.redelivery.upTo {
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
