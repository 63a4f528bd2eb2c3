package core

import (
	"cmp"
	"context"
	"fmt"

	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
	"bridge/core/internal/routing"
	"bridge/core/internal/subscription"
)

// A Subscription asks for the messages on the topics that match a filter. Package subscription documents its fields.
type Subscription = subscription.Subscription

type (
	target        = routing.Target[Queue, Consumer]
	subscriber    = subscription.Subscriber[target]
	destination   = routing.Destination[Queue, Consumer]
	routedMessage = routing.Routed[Queue, Consumer]
)

// A Replay says when a subscription gets the retained messages that it matches.
type Replay uint8

// The choices of Replay.
const (
	NoReplay Replay = iota
	ReplayIfNew
	ReplayAlways
)

// Subscribe adds a subscription to the queue, or replaces the one with its key.
// It stays until it is removed or the queue is deleted.
func (q *Queue) Subscribe(by *Client, s Subscription, r Replay) (existed bool, err error) {
	by.Wait()
	compiled, err := by.compile(s)
	if err != nil {
		return false, err
	}
	return by.enter(&q.subscriber, compiled, r)
}

// Unsubscribe removes the subscription with that key and reports whether there was one.
func (q *Queue) Unsubscribe(by *Client, key string) bool {
	by.Wait()
	return by.unsubscribe(&q.subscriber, key)
}

// Subscriptions returns the queue's subscriptions in order of key.
func (q *Queue) Subscriptions() []Subscription { return q.broker.topics.List(&q.subscriber) }

// enter makes a subscription take effect, and starts its replay.
func (c *Client) enter(owner *subscriber, s *subscription.Compiled, when Replay) (existed bool, err error) {
	batch := SubscriptionBatch{client: c}
	existed, err = batch.enter(owner, s, when)
	return existed, cmp.Or(err, batch.Finish())
}

// registerWithReplay is register, and returns the replay of retained messages that it has begun.
// The caller keeps retained messages from being published meanwhile, so that each is either replayed or delivered live.
func (c *Client) registerWithReplay(owner *subscriber, s *subscription.Compiled, later *deferredWork) (r *queueReplay, existed bool, err error) {
	r = c.broker.beginReplay(owner, s, 0, later)
	existed, err = c.register(owner, s, later)
	if r == nil || err == nil {
		return r, existed, err
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	r.queue.cancelReplayLocked(s.Key, later)
	return nil, false, err
}

// registerWithRetained is registerWithReplay for a subscription that may match no retained message.
func (c *Client) registerWithRetained(owner *subscriber, s *subscription.Compiled, later *deferredWork) (r *queueReplay, existed bool, err error) {
	slots := &c.broker.retained
	slots.RLock()
	defer slots.RUnlock()
	if slots.AnyLocked(s.Filter) {
		return c.registerWithReplay(owner, s, later)
	}
	existed, err = c.register(owner, s, later)
	return nil, existed, err
}

func (c *Client) compile(s Subscription) (*subscription.Compiled, error) {
	if err := c.conn.CheckSubscribe(s.Filter); err != nil {
		return nil, err
	}
	s.Key = cmp.Or(s.Key, s.Filter)
	selector, err := c.broker.Selector(s.Selector)
	return &subscription.Compiled{Subscription: s, Identity: &c.conn.Info.Identity, Trusted: c.conn.Info.Trusted, Match: selector}, err
}

// register enters s in the index.
func (c *Client) register(owner *subscriber, s *subscription.Compiled, later *deferredWork) (existed bool, err error) {
	b, listener := c.broker, owner.To.Consumer
	if listener == nil {
		s.Identity = new(s.Lasting()) // A queue's subscription must not keep the client in memory.
	} else if listener.needsAck(s.Guarantee) {
		listener.spoolBuffer()
	}
	b.topics.Lock()
	defer b.topics.Unlock()
	count, old := int64(owner.LenLocked()), owner.GetLocked(s.Key)
	if listener != nil {
		count = int64(c.listening.Load())
	}
	switch limit := b.Limits().Subscriptions; {
	case owner.ClosedLocked():
		return false, fmt.Errorf("subscribing to %.80q: its queue or consumer is %w", s.Filter, ErrNotFound)
	case old == nil && policy.Exceeds(count+1, limit):
		return false, fault.LimitReached("limits.subscriptions", limit)
	case old == nil && listener != nil:
		c.listening.Add(1)
	case old != nil && s.OnlyRaise:
		s.Guarantee = max(s.Guarantee, old.Guarantee)
	}
	later.await(b.topics.PutLocked(owner, s))
	return old != nil, nil
}

func (c *Client) unsubscribe(owner *subscriber, key string) bool {
	b, listener := c.broker, owner.To.Consumer
	var q *Queue // through which its retained messages go
	if listener != nil {
		q = listener.currentQueue()
	} else {
		q = owner.To.Queue
	}
	if q != nil {
		q.withLock(func(later *deferredWork) { q.cancelReplayLocked(key, later) })
	}
	b.topics.Lock()
	defer b.topics.Unlock()
	seq, existed := b.topics.DeleteLocked(owner, key)
	if existed && listener != nil {
		c.listening.Add(-1)
	}
	c.await(seq)
	return existed
}

// Unbind ends all subscriptions of a named queue, if there is one. Its messages stay.
func (c *Client) Unbind(queue string) error {
	a := QueueAddress(queue)
	if err := cmp.Or(a.Check(), c.conn.Authorize(ActionPublish, a), c.conn.Authorize(ActionSubscribe, a)); err != nil {
		return err
	}
	return c.broker.topology.unbind(c.conn.Context, queue)
}

func (n singleNode) unbind(ctx context.Context, name string) error {
	b := n.broker
	if q := b.Queue(name); q != nil {
		c := b.ownClient(ctx, nil)
		defer c.conn.Cancel(nil)
		for _, s := range q.Subscriptions() {
			q.Unsubscribe(c, s.Key)
		}
		q.withLock(q.dispatchLocked) // it may be unused now
	}
	return b.Sync(ctx)
}
