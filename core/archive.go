package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/history"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/operator"
)

// This file has what a person's messages need: an inbox, which keeps them until
// one device has them, and an archive, from which the other devices catch up.

// archiveSuffix follows a backlog's name in the name of its archive.
const archiveSuffix = "/archive"

// A Capacity is the max_messages and max_bytes of a queue for which no rule sets them.
type Capacity struct{ Messages, Bytes int64 }

// OpenInbox returns a durable backlog that Tx.Deposit fills, and makes it if there is none.
// It belongs to owner from now on, and takes no more when it is full.
func (b *Broker) OpenInbox(name string, owner Identity, most Capacity) (*Queue, error) {
	q, err := b.openBounded(record.Queue{Kind: kind.Backlog, Name: name, Owner: owner.Name, OwnerMethod: owner.Method}, most)
	if err == nil {
		q.setOwner(owner)
	}
	return q, err
}

// OpenArchive returns the archive of a backlog, and makes it if there is none. The backlog need not exist.
//
// An archive is a Log that operators see as the queue BACKLOG/archive, so rules and purges reach it by that name.
// What is purged from the backlog leaves the archive too. Its oldest messages give way when it or the store is full.
func (b *Broker) OpenArchive(backlog string, most Capacity) (*Log, error) {
	q, err := b.openBounded(record.Queue{Kind: kind.Archive, Name: backlog + archiveSuffix}, most)
	if err != nil {
		return nil, err
	}
	return &Log{q}, nil
}

// Archive returns what OpenArchive has made, or nil.
func (b *Broker) Archive(backlog string) *Log {
	if q := b.Queue(backlog + archiveSuffix); q != nil && q.kind == kind.Archive {
		return &Log{q}
	}
	return nil
}

func (b *Broker) openBounded(r record.Queue, most Capacity) (*Queue, error) {
	q := b.Queue(r.Name)
	if q == nil {
		err := message.CheckBacklogName(r.Name)
		if err != nil {
			return nil, err
		}
		r.Keep, r.KeepBytes = most.Messages, most.Bytes
		if q, _, err = b.open(r, true); err != nil {
			return nil, err
		}
	}
	if q.kind != r.Kind {
		return nil, fmt.Errorf("%w name %.200q: another kind of queue has it", ErrInvalid, r.Name)
	}
	return q, nil
}

// withOwnCapacityLocked completes what the rules say about an inbox or an archive. It changes nothing for other queues.
func (q *Queue) withOwnCapacityLocked(p policy.Queue) policy.Queue {
	p.MaxMessages, p.MaxBytes = cmp.Or(p.MaxMessages, q.keep), cmp.Or(p.MaxBytes, q.keepBytes)
	if q.kind == kind.Archive {
		p.WhenFull = DropOldest
	}
	return p
}

// Deposit adds one message, under one id, for an inbox and for archives. The inbox may be nil. No permission
// is checked. m's address should be the inbox's, since its owner needs no permission to see such a message.
func (tx *Tx) Deposit(m *Message, inbox *Queue, archives ...*Log) {
	s := send{message: m, queue: inbox, flags: entrylist.Flags(m.Guarantee), rule: policy.FromNamedQueue}
	for _, archive := range archives {
		s.archives = append(s.archives, archive.queue)
	}
	if inbox == nil && len(archives) == 0 {
		return
	}
	if inbox == nil {
		s.queue, s.rule, s.archives = s.archives[0], nil, s.archives[1:]
	}
	tx.sends = append(tx.sends, s)
	tx.size += int64(m.Size()) + message.Overhead
}

// Record makes an archive keep what these subscriptions select, with the permissions
// of the client's user, and nothing else. A message has the same id there as in a backlog.
func (l *Log) Record(by *Client, subscriptions []Subscription) (err error) {
	had := l.queue.Subscriptions()
	for _, old := range had {
		if !slices.ContainsFunc(subscriptions, func(s Subscription) bool { return s.Key == old.Key }) {
			l.queue.Unsubscribe(by, old.Key)
		}
	}
	by.broker.topics.Reassign(&l.queue.subscriber, by.conn.Info.Identity.Lasting())
	for _, s := range subscriptions {
		if !slices.Contains(had, s) {
			_, refused := l.queue.Subscribe(by, s, NoReplay)
			err = errors.Join(err, refused)
		}
	}
	return err
}

// Matching returns those of an archive's subscriptions that select m now, in order of key.
func (l *Log) Matching(m *Message) []Subscription {
	return l.queue.broker.topics.Matching(&l.queue.subscriber, m)
}

// Holds reports whether the log has the message with that id. A nil log has none.
func (l *Log) Holds(id uint64) bool { return l != nil && l.queue.isWaiting(id) }

func (q *Queue) isWaiting(id uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, _, found := q.waiting.Find(id)
	return found
}

// Reconsider offers the waiting messages again. Call it when a consumer's Match has changed its mind.
func (q *Queue) Reconsider() {
	q.withLock(func(later *deferredWork) {
		q.router.Rewind()
		q.dispatchLocked(later)
	})
}

// purgeArchived comes before a purge of q. It takes the messages that the purge
// will take out of q's archive, or they would still reach their reader. A nil match takes all.
func (q *Queue) purgeArchived(ctx context.Context, scope operator.Scope, match Selector) error {
	archive := q.broker.Archive(q.name)
	if archive == nil {
		return nil
	}
	_, err := archive.queue.remove(ctx, scope, 0, func(m *Message) bool { return q.isWaiting(m.ID) && (match == nil || match(m)) })
	return err
}

// ReadLogs merges logs, and returns their messages with ids above from, oldest first.
// Backwards it returns those below from, newest first. A nil log is empty.
func (b *Broker) ReadLogs(from uint64, backwards bool, logs ...*Log) iter.Seq2[*Message, error] {
	var all []history.History
	for _, l := range logs {
		if l != nil {
			all = append(all, historyQueue{l.queue})
		}
	}
	return b.histories.Merge(func() []history.History { return all }, from, backwards)
}
