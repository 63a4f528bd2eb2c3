package core

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"
	"unique"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/history"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/redelivery"
	"bridge/core/internal/table"
)

// Queue returns a named queue or a backlog, or nil.
func (b *Broker) Queue(name string) *Queue { return b.queues.Get(kind.Named, name) }

// Queues returns the named queues and the backlogs, in order of name.
func (b *Broker) Queues() []*Queue { return b.queues.Listed() }

func (b *Broker) newQueue(id uint64, r record.Queue, durable bool) *Queue {
	q := &Queue{
		broker: b, id: id, name: strings.Clone(r.Name), kind: unique.Make(r.Kind).Value(), owner: r.Owner, ownerMethod: r.OwnerMethod, durable: durable,
		skipAbsent: r.SkipAbsent, keep: r.Keep, keepBytes: r.KeepBytes, fence: r.Fence, purge: r.Purge, paused: r.Paused,
		unclaimed: r.Unclaimed, autoDelete: r.AutoDelete, kept: r.Kept, displaced: history.Displacement{ID: r.Displaced},
	}
	q.redelivery = redelivery.State{Consumed: r.Consumed, Doubt: r.Doubt}
	q.subscriber = subscriber{ID: id, To: target{Queue: q}, Passive: r.Passive || q.kind.IsLog(), Queued: true, Durable: durable}
	q.table = b.tables.OfQueue(id, durable)
	q.policy = q.currentPolicyLocked()
	return q
}

// open returns the queue with a record's kind and name, and makes it if there is none.
func (b *Broker) open(r record.Queue, durable bool) (q *Queue, existed bool, err error) {
	q, existed, err = b.openWithinLimit(r, durable)
	for err != nil && b.removeOldestUnused() {
		q, existed, err = b.openWithinLimit(r, durable)
	}
	if err != nil {
		b.reports.LimitReached("limits.queues", "")
	}
	return q, existed, err
}

func (b *Broker) openWithinLimit(r record.Queue, durable bool) (q *Queue, existed bool, err error) {
	b.queues.Lock()
	defer b.queues.Unlock()
	if q := b.queues.GetLocked(r.Kind, r.Name); q != nil {
		return q, true, nil
	}
	if err := b.checkQueueCountLocked(r); err != nil {
		return nil, false, err
	}
	q = b.newQueue(b.ids.Next(), r, durable)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.saveLocked()
	if q.mayBeRemovedLocked() {
		q.wakeAtLocked(Now().Add(unusedRecheck)) // in case that it is never used
	}
	b.queues.AddLocked(q.kind, q.name, q)
	return q, false, nil
}

// checkQueueCountLocked reports why there is no room for one more queue. A limit must not turn dead letters into losses.
func (b *Broker) checkQueueCountLocked(r record.Queue) error {
	rules := b.rules.Load()
	if limit := rules.Limits.Queues; policy.Exceeds(b.queues.LenLocked()+1, limit) && (r.Kind != kind.Named || !rules.IsDeadStore(r.Name)) {
		return fault.LimitReached("limits.queues", limit)
	}
	return nil
}

// namedQueue returns a queue that clients can address, and makes it on first use.
func (b *Broker) namedQueue(name string) (*Queue, error) {
	if err := message.CheckQueueName(name); err != nil {
		return nil, err
	}
	if q := b.Queue(name); q != nil {
		return q, nil
	}
	if QueueAddress(name).IsTemporary() {
		return nil, fmt.Errorf("temporary queue %q: %w", name, ErrNotFound)
	}
	q, _, err := b.open(record.Queue{Kind: kind.Named, Name: name}, true)
	return q, err
}

// BacklogOptions apply when a backlog is made.
type BacklogOptions struct {
	Durable    bool
	SkipAbsent bool // AtMostOnce messages are not kept while it has no consumer
	Passive    bool // its subscriptions do not count against no_consumers
	AutoDelete bool // it ends with its last consumer; not with Durable
	// Claim makes it last until each broker that has opened it so has called Release.
	// Unlike the others, it applies each time.
	Claim bool
}

// backlogTerms say who opens a backlog, and how.
type backlogTerms struct {
	BacklogOptions
	Identity Identity
	Trusted  bool
	Claimant int
}

func (c *Client) backlogTerms(o BacklogOptions) backlogTerms {
	return backlogTerms{o, c.conn.Info.Identity.Lasting(), c.conn.Info.Trusted, c.broker.claimant()}
}

// OpenBacklog returns the subscription backlog with a name such as "mqtt:CLIENT", and makes it if
// there is none. It fails with ErrDenied if it is another user's; if that user is gone, the client takes it over.
func (c *Client) OpenBacklog(name string, o BacklogOptions) (q *Queue, existed bool, err error) {
	if err := cmp.Or(message.CheckBacklogName(name), c.broker.checkHome(name)); err != nil {
		return nil, false, err
	}
	return c.openBacklog(name, c.backlogTerms(o))
}

func (c *Client) openBacklog(name string, terms backlogTerms) (q *Queue, existed bool, err error) {
	b := c.broker
	user := terms.Identity
	r := record.Queue{
		Kind: kind.Backlog, Name: name, Owner: user.Name, OwnerMethod: user.Method,
		SkipAbsent: terms.SkipAbsent, Passive: terms.Passive, AutoDelete: terms.AutoDelete && !terms.Durable,
	}
	if terms.Claim {
		r.Unclaimed = b.unclaimedBut(terms.Claimant)
	}
	for q == nil || terms.Claim && !q.claim(terms.Claimant) {
		if q, existed, err = b.open(r, terms.Durable); err == nil {
			err = q.admits(user, terms.Trusted)
		}
		if err != nil {
			return nil, false, err
		}
	}
	if existed && !terms.Trusted {
		q.setOwner(user)
		if !terms.Claim { // those who share a backlog each subscribe anew
			b.topics.Reassign(&q.subscriber, user)
		}
	}
	if terms.Durable && (!existed || terms.Claim) {
		c.awaitAllWrites()
	}
	return q, existed, nil
}

func (q *Queue) setOwner(user Identity) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.owner != user.Name || q.ownerMethod != user.Method {
		q.owner, q.ownerMethod = user.Name, user.Method
		q.saveLocked()
	}
}

// admits reports why a user may not use a backlog.
func (q *Queue) admits(user Identity, trusted bool) error {
	if !trusted && !q.broker.MayTakeOver(user, q.Owner()) {
		return fmt.Errorf("%w: backlog %.200q belongs to another user", ErrDenied, q.name)
	}
	return nil
}

// Temporary returns a topic or a queue with a name that cannot be guessed.
// Anyone who learns the name may send to it, but only this client can
// receive from it. The queue ends with the client.
func (c *Client) Temporary(queue bool) (Address, error) { return c.TemporaryIn("", queue) }

// TemporaryIn is Temporary for a client of a virtual host.
func (c *Client) TemporaryIn(in Namespace, queue bool) (Address, error) {
	if !queue {
		return TopicAddress(c.conn.ReplyPrefix() + rand.Text()), nil
	}
	name := c.broker.randomName(func(random string) string { return message.TemporaryQueuePrefix + in.Name(random) })
	q, _, err := c.broker.open(record.Queue{Kind: kind.Named, Name: name, Owner: c.conn.Info.Identity.Name}, false)
	if err != nil {
		return Address{}, err
	}
	c.mu.Lock()
	closing, held := c.closing, len(c.temporary)
	limit := c.broker.Limits().Subscriptions
	if err = errClientClosed; policy.Exceeds(held+1, limit) {
		err = fault.LimitReached("limits.subscriptions", limit)
	} else if !closing {
		c.temporary, err = append(c.temporary, q), nil
	}
	c.mu.Unlock()
	if err != nil {
		q.Delete()
		return Address{}, err
	}
	return QueueAddress(q.name), nil
}

func (c *Client) made(queue string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.temporary, func(q *Queue) bool { return q.name == queue })
}

// Delete removes the queue with its messages, subscriptions, table and declared
// rule, and cancels its consumers with ErrDeleted. To confirm it, follow
// with Broker.Sync, or with a Client.Reply that has OnceStored.
func (q *Queue) Delete() { q.deleteIf(func() bool { return true }) }

// deleteIfSpent deletes a history that holds nothing or that no rule asks for any more, and a queue whose lifetime is over.
func (q *Queue) deleteIfSpent() {
	switch {
	case q.kind == kind.History:
		q.deleteIf(func() bool { return q.usage.Count == 0 || q.policy.MaxMessages == 0 })
	case q.autoDelete:
		q.deleteIf(func() bool { return q.router.Len() == 0 })
	case q.lifetime.Load() != nil:
		q.deleteIf(q.outlivedLocked)
	}
}

// deleteIf asks its condition under the queue's lock.
func (q *Queue) deleteIf(condition func() bool) {
	b := q.broker
	var later deferredWork
	b.queues.Lock()
	q.mu.Lock()
	deleting := !q.deleted && condition()
	address, declared := QueueAddress(q.name), false
	defined := q.kind == kind.Named && (!q.mayBeRemovedLocked() || b.definitions.Queue(q.name) != nil)
	if deleting {
		q.deleted, q.fence = true, math.MaxUint64
		b.queues.RemoveLocked(q.kind, q.name)
		q.noteUnusedLocked()
		var records []State
		if q.durable {
			records = append(records, State{Key: record.QueueKey(q.id)})
		}
		// The rule ends under the registry's lock too, or a new queue of that name could start with it.
		_, declared = b.Declared(address)
		if declared && q.kind.IsListed() {
			b.rules.Load().Declared.Set(address, nil)
			records = append(records, State{Key: record.RuleKey(address)})
		}
		b.store.Write(nil, records...)
		q.emptyLocked(&later)
	}
	consumers := q.router.Consumers()
	q.mu.Unlock()
	b.queues.Unlock()
	if !deleting {
		return
	}
	b.finish(&later)
	b.routing.Forget(address, q)

	// Should a crash come first, recovery deletes these records as orphans.
	b.topics.Close(&q.subscriber)
	b.routing.NoteLeaver()
	table.Close(&q.table)
	if declared && q.kind.IsListed() {
		_ = b.settings.StoreEnd(address) // a failure reaches everybody through Err
	}
	if defined {
		_ = b.definitions.End(q.name) // likewise
	}
	for _, k := range consumers {
		k.cancel(fmt.Errorf("%w: %.200q", ErrDeleted, q.name))
	}
}

// emptyLocked lets go of all that a deleted queue holds but has not sent.
func (q *Queue) emptyLocked(later *deferredWork) {
	for _, d := range q.pinned {
		// A named queue has let go of this one, and the client may never have had it.
		if store := q.policy.FailureStore; d.class.Rule == policy.FromNamedQueue && !store.IsZero() {
			d.entry.Flags |= entrylist.FailureFlag(Undeliverable)
			q.leaving++
			q.startDeadLetterLocked(deadEntry{entry: d.entry, reason: Undeliverable, deadStore: store, class: d.class}, later)
			continue
		}
		q.purged++
		q.discardLocked(d.class, &d.entry, later)
	}
	q.pinned = nil
	q.detachLocked(later)
	q.alarm.Stop()
}

// existing returns a queue, or fails with ErrNotFound.
func (b *Broker) existing(name string) (*Queue, error) {
	if q := b.Queue(name); q != nil {
		return q, nil
	}
	return nil, fault.NoQueue(name)
}

// Release gives up the claim on a backlog. See BacklogOptions.Claim. It waits for no failover.
func (b *Broker) Release(name string) error { return b.topology.release(name) }
