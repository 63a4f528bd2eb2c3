package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// The methods in this file find a queue by its name, in whichever partition it lives.

// QueueInfo is a queue at one moment.
type QueueInfo struct {
	QueueStats
	Policy      Policy
	Owner       string // the user whose backlog it is
	OwnerMethod LoginMethod

	// List leaves these out.
	Subscriptions []Subscription
	Table         map[string][]byte
}

func (q *Queue) info() QueueInfo {
	owner := q.Owner()
	return QueueInfo{QueueStats: q.Stats(), Policy: q.Policy(), Owner: owner.Name, OwnerMethod: owner.Method}
}

// existing returns a queue of this partition.
func (b *Broker) existing(name string) (*Queue, error) {
	if q := b.Queue(name); q != nil {
		return q, nil
	}
	return nil, fmt.Errorf("%w: there is no queue %.200q", ErrNotFound, name)
}

// Describe returns a named queue or a backlog as it is now, or fails with ErrNotFound.
func (b *Broker) Describe(ctx context.Context, name string) (QueueInfo, error) {
	return describing.askWithRetry(ctx, b, b.home(name), name)
}

func (b *Broker) describe(_ caller, name string) (QueueInfo, error) {
	q, err := b.existing(name)
	if err != nil {
		return QueueInfo{}, err
	}
	info := q.info()
	info.Subscriptions, info.Table = q.Subscriptions(), maps.Collect(q.table.All())
	return info, nil
}

// List returns the named queues and the backlogs whose names have a prefix, in no order.
// It waits for no failover: the error names the partitions whose queues are missing.
func (b *Broker) List(prefix string) (iter.Seq[QueueInfo], error) {
	elsewhere, err := listing.poll(b, b.everyPartition()&^only(b.partition), prefix)
	return func(yield func(QueueInfo) bool) {
		for info := range b.infos(prefix) {
			if !yield(info) {
				return
			}
		}
		for _, infos := range elsewhere {
			if slices.ContainsFunc(infos, func(info QueueInfo) bool { return !yield(info) }) {
				return
			}
		}
	}, err
}

func (b *Broker) infos(prefix string) iter.Seq[QueueInfo] {
	return func(yield func(QueueInfo) bool) {
		b.mu.RLock()
		queues := slices.Collect(maps.Values(b.queues))
		b.mu.RUnlock()
		for _, q := range queues {
			if strings.HasPrefix(q.name, prefix) && !yield(q.info()) {
				return
			}
		}
	}
}

func (b *Broker) listHere(_ caller, prefix string) ([]QueueInfo, error) {
	return slices.Collect(b.infos(prefix)), nil
}

// Delete is Queue.Delete, and syncs that. It fails with ErrNotFound if there is no such queue.
func (b *Broker) Delete(ctx context.Context, name string) error {
	_, err := deleting.ask(ctx, b, b.home(name), name)
	return err
}

func (b *Broker) deleteHere(from caller, name string) (nothing, error) {
	q, err := b.existing(name)
	if err != nil {
		return nothing{}, err
	}
	_, declared := b.Declared(QueueAddress(name))
	q.Delete()
	if declared {
		err = b.drainAll(from)
	}
	return nothing{}, cmp.Or(err, b.Sync(from))
}

// Release gives up this partition's claim on a backlog, which ends with the last one. See BacklogOptions.Claim.
// It waits for no failover.
func (b *Broker) Release(name string) error {
	_, err := releasing.poll(b, only(b.home(name)), name)
	return err
}

func (b *Broker) releaseHere(from caller, name string) (nothing, error) {
	if q := b.Queue(name); q != nil {
		q.deleteIf(func() bool {
			q.setUnclaimedLocked(q.unclaimed | only(from.partition))
			return q.unclaimed == b.everyPartition()
		})
	}
	return nothing{}, nil
}

// claim reports whether the queue still exists.
func (q *Queue) claim(partition int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setUnclaimedLocked(q.unclaimed &^ only(partition))
	return !q.deleted
}

func (q *Queue) setUnclaimedLocked(s partitionSet) {
	if s != q.unclaimed {
		q.unclaimed = s
		q.saveLocked()
	}
}

// Unbind ends all subscriptions of a named queue, if there is one. Its messages stay.
func (c *Client) Unbind(queue string) error {
	b, a := c.broker, QueueAddress(queue)
	if err := cmp.Or(a.Check(), c.authorize(ActionPublish, a), c.authorize(ActionSubscribe, a)); err != nil {
		return err
	}
	_, err := unbinding.askWithRetry(c.ctx, b, b.home(queue), queue)
	return err
}

func (b *Broker) unbindHere(from caller, name string) (nothing, error) {
	if q := b.Queue(name); q != nil {
		c := b.ownClient(from, nil)
		defer c.cancel(nil)
		for _, s := range q.Subscriptions() {
			q.Unsubscribe(c, s.Key)
		}
	}
	return nothing{}, b.Sync(from)
}

// A queueKeyValue is a request of a remote queue's consumer.
type queueKeyValue struct {
	Queue string
	ID    uint64 // tells it from a later queue of that name
	Key   string
	Value []byte
}

func (m *remoteQueue) request(key string, value []byte) queueKeyValue {
	return queueKeyValue{m.queue.name, m.origin, key, value}
}

// queueWithID returns the queue that a remote queue stands for.
func (b *Broker) queueWithID(name string, id uint64) (*Queue, error) {
	q, err := b.existing(name)
	if err == nil && q.id != id {
		return nil, fmt.Errorf("%w: %.200q", ErrDeleted, name)
	}
	return q, err
}

// Put is Table.Put on the table of the consumer's queue. Its client's next confirmation waits for it.
func (k *Consumer) Put(key string, value []byte) error {
	if m := k.remote(); m != nil {
		_, err := noting.over(m.conn, m.request(key, value))
		return err
	}
	q := k.currentQueue()
	if q == nil || q.kind == bufferKind {
		return errors.New("a consumer of topics has no table")
	}
	q.table.change(key, value)
	k.client.awaitAllWrites()
	return nil
}

func (b *Broker) noteHere(from caller, r queueKeyValue) (nothing, error) {
	q, err := b.queueWithID(r.Queue, r.ID)
	if err != nil {
		return nothing{}, err
	}
	q.table.change(r.Key, r.Value)
	return nothing{}, b.Sync(from)
}

// A subscribeRequest is for a queue that a remote queue stands for.
type subscribeRequest struct {
	To           queueKeyValue
	Subscription Subscription
	Replay       Replay
	Identity     Identity
	Trusted      bool
}

func (m *remoteQueue) subscribe(want Subscription, when Replay) (existed bool, err error) {
	s, err := m.consumer.client.compile(want)
	if err != nil {
		return false, err
	}
	existed, err = subscribing.over(m.conn, subscribeRequest{m.request("", nil), s.Subscription, when, s.Identity, s.Trusted})
	if errors.Is(err, ErrUnavailable) {
		m.check(err)
	}
	return existed, err
}

func (b *Broker) subscribeHere(from caller, r subscribeRequest) (existed bool, err error) {
	q, err := b.queueWithID(r.To.Queue, r.To.ID)
	if err != nil {
		return false, err
	}
	s := &subscription{Subscription: r.Subscription, Identity: r.Identity, Trusted: r.Trusted, owner: &q.subscriber}
	if s.selector, err = b.Selector(s.Selector); err != nil {
		return false, err
	}
	c := b.ownClient(from, nil) // its waits end with the connection, whose successor would otherwise wait for them
	defer c.cancel(nil)
	existed, err = c.enter(s, r.Replay)
	return existed, cmp.Or(err, b.Sync(from))
}

func (b *Broker) unsubscribeHere(from caller, r queueKeyValue) (existed bool, err error) {
	q, err := b.queueWithID(r.Queue, r.ID)
	if err != nil {
		return false, err
	}
	c := b.ownClient(from, nil)
	defer c.cancel(nil)
	return q.Unsubscribe(c, r.Key), b.Sync(from)
}
