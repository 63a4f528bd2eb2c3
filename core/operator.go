package core

import (
	"context"
	"iter"
	"maps"
	"math"
)

// An Operator looks at queues, topics and clients, and changes them by name. In a
// cluster it reaches those of every partition. It checks no permissions.
type Operator interface {
	// Describe returns a named queue or a backlog as it is now, or fails with ErrNotFound.
	Describe(ctx context.Context, queue string) (QueueInfo, error)
	// List returns the named queues and the backlogs whose names have a prefix, in no order.
	// It waits for no failover: the error names the partitions whose queues are missing.
	List(prefix string) (iter.Seq[QueueInfo], error)
	// FindQueues returns a page of the named queues and the backlogs. Like List, it waits for no failover.
	FindQueues(QueueQuery) (Page[QueueInfo], error)
	// Summarize returns their totals, and the deepest of them. Like List, it waits for no failover.
	Summarize(SummaryQuery) (QueueSummary, error)
	// Browse returns a queue's waiting messages with ids above after, in order of id. It takes nothing.
	// It yields ErrNotFound if there is no such queue, and goes on after a message that cannot be read.
	Browse(ctx context.Context, queue string, after uint64) iter.Seq2[*Message, error]
	// Inspect is Browse, with what the queue knows of each message.
	Inspect(ctx context.Context, queue string, after uint64) iter.Seq2[QueuedMessage, error]
	// Oldest returns when the oldest message in each of some queues was published. It leaves
	// out those that are empty or cannot be reached. It reads one message of each queue.
	Oldest(queues []string) map[string]Instant
	// Delete is Queue.Delete, and syncs that. It fails with ErrNotFound if there is no such queue.
	Delete(ctx context.Context, queue string) error
	// DeleteAtMost is Delete, unless the queue holds more messages than most at that very moment. It returns how many it held.
	DeleteAtMost(ctx context.Context, queue string, most int64) (held int64, err error)
	// Declare stores a rule for one queue or one topic filter. It wins over the
	// settings, and replaces what was declared before. A named queue is created.
	// For a topic filter, a rule with no key only removes that.
	Declare(ctx context.Context, on Address, r Rule) error
	// Displaced returns how many messages would have to go if Declare were given that rule.
	Displaced(ctx context.Context, on Address, r Rule) (int64, error)
	// SetPaused stops a queue's deliveries or lets them go on, and syncs that. A paused queue
	// still takes messages, and what is on the wire can still be settled.
	SetPaused(ctx context.Context, queue string, paused bool) error

	// Fence purges every message of a queue that is not on the wire, syncs that, and returns how
	// many it was and how many remain unacked. Its cost does not grow with the backlog. In a cluster
	// it has reached every node's buffers by then, or the error names the partition that it has not.
	Fence(ctx context.Context, queue, user string) (purged, unacked int64, err error)
	// Remove purges the waiting messages in a scope that match a selector, which may be empty, and
	// syncs that. It goes through the whole queue, which offers nothing meanwhile.
	Remove(ctx context.Context, queue, user, selector string, scope Scope) (purged, unacked int64, err error)
	// RemoveLetters purges the dead letters that came from origin, in whichever queue or history they
	// wait, syncs that, and returns their number. It ignores the scope's UpTo, since ids differ by partition.
	RemoveLetters(ctx context.Context, origin Address, scope Scope) (int64, error)

	// Topics returns the topics under a filter that have a retained message, a history
	// or a history rule of their own, or were published to lately, in order.
	Topics(filter string) []string
	// ClearTopics removes the retained messages, histories and log lines of the
	// topics under a filter that allowed accepts, syncs that, and returns how many
	// messages it was. Backlogs are left alone. In a cluster, ask partition 0.
	ClearTopics(ctx context.Context, filter string, allowed func(topic string) bool, scope Scope) (int64, error)

	// Clients returns the clients that are not hidden, in order of id.
	Clients() []ClientStatus
	// FindClients returns a page of those.
	FindClients(ClientQuery) Page[ClientStatus]
	// Kick evicts the client with that id, and reports whether there is one.
	Kick(ctx context.Context, id uint64) (bool, error)
	// AskObservers returns what each partition's Observer answers. It waits for no
	// failover: the error names the partitions that have not answered, whose answers are empty.
	AskObservers(question []byte) ([][]byte, error)
	// StoreUser stores a user's record, which the core does not read, or removes it if record is nil.
	// It returns once that is synced and passed to Options.UserStored, and the clients that are no
	// longer allowed are evicted. In a cluster only partition 0 takes it, so that all see one order.
	// A name that begins with RolePrefix is a role's.
	StoreUser(ctx context.Context, name string, record []byte) error

	// Stats returns the broker's figures. In a cluster its gauges are of the partitions that
	// can be reached, and its counters do not fall when another partition restarts.
	Stats() Stats
	// SyncAll returns once all that was written so far is synced, and has arrived where it belongs.
	SyncAll(ctx context.Context) error
}

// Operator returns the broker's API for operators.
func (b *Broker) Operator() Operator { return b.operator }

// A localOperator is the Operator of one broker's own queues and clients.
// Its methods are here and beside what they act on.
type localOperator struct{ broker *Broker }

// QueueInfo is a queue at one moment.
type QueueInfo struct {
	QueueStats
	Policy      Policy
	Owner       string // the user whose backlog it is
	OwnerMethod LoginMethod

	// List leaves these out.
	Subscriptions []Subscription
	Table         map[string][]byte
	LastID        uint64 // of its newest message, or 0 if it has none
}

func (q *Queue) info() QueueInfo {
	owner := q.Owner()
	return QueueInfo{QueueStats: q.Stats(), Policy: q.Policy(), Owner: owner.Name, OwnerMethod: owner.Method}
}

func (o localOperator) Describe(_ context.Context, name string) (QueueInfo, error) {
	q, err := o.broker.existing(name)
	if err != nil {
		return QueueInfo{}, err
	}
	info := q.info()
	info.Subscriptions, info.Table = q.Subscriptions(), maps.Collect(q.table.All())
	info.LastID = q.lastID()
	return info, nil
}

func (o localOperator) Browse(ctx context.Context, name string, after uint64) iter.Seq2[*Message, error] {
	return messagesOf(o.Inspect(ctx, name, after))
}

func (o localOperator) Inspect(_ context.Context, name string, after uint64) iter.Seq2[QueuedMessage, error] {
	q, err := o.broker.existing(name)
	if err != nil {
		return func(yield func(QueuedMessage, error) bool) { yield(QueuedMessage{}, err) }
	}
	return q.inspect(after)
}

func (o localOperator) Delete(ctx context.Context, name string) error {
	_, err := o.DeleteAtMost(ctx, name, math.MaxInt64)
	return err
}

func (o localOperator) DeleteAtMost(ctx context.Context, name string, most int64) (held int64, err error) {
	q, err := o.broker.existing(name)
	if err != nil {
		return 0, err
	}
	q.deleteIf(func() bool {
		held = q.usage.total.count
		return held <= most
	})
	return held, o.broker.Sync(ctx)
}

func (o localOperator) Kick(_ context.Context, id uint64) (bool, error) {
	b := o.broker
	b.clientsMu.Lock()
	c, _ := b.clients.Get(id)
	b.clientsMu.Unlock()
	if c == nil || c.info.Hidden {
		return false, nil
	}
	c.Evict(ErrKicked)
	return true, nil
}

func (o localOperator) Stats() Stats { return o.broker.localStats() }

func (o localOperator) SyncAll(ctx context.Context) error { return o.broker.Sync(ctx) }
