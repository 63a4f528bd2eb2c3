package core

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/loss"
	"bridge/core/internal/policy"
	"bridge/core/internal/router"
	"bridge/core/internal/sendqueue"
	"bridge/core/internal/slowstart"
)

// ConsumerOptions say how a consumer takes its messages.
type ConsumerOptions struct {
	Encoder    Encoder
	Prefetch   int    // the most unsettled deliveries; 0 is no limit
	Selector   string // on a queue; on a topic, use Subscription.Selector
	SkipOrigin string // on a queue: messages with this Origin are left to other consumers
	Priority   int    // on a queue: it is offered nothing while one with a higher priority has room

	// Guarantee caps its deliveries. One above AtMostOnce needs an ack; the
	// others are settled once they are written.
	Guarantee Guarantee
	AckAll    bool // every delivery needs an ack
	Exclusive bool // on a queue: the first such consumer gets everything
	Passive   bool // with Listen: it does not count against no_consumers
	Metering  bool // with Passive: it only measures, so a message that nobody else gets has reached nobody
	Sole      bool // on a queue: it is refused with ErrDenied if there is another consumer, and so are later ones
	Pull      bool // on a named queue: it gets only what Consumer.Pull takes
	Existing  bool // on a named queue: that is not made, and Consume fails with ErrNotFound

	// Window, if set, is shared with other consumers of the client.
	Window *Window
	// Cancelled, if set, is called when the queue is deleted, holding no lock. Otherwise the client is evicted.
	Cancelled func()

	// Match, with Attach to a backlog, takes the place of Selector. It runs on any goroutine, and may hold the queue's lock.
	Match Selector
}

// consumerTerms are the options that a consumer still needs once it has begun. There may be a consumer for each of a million devices.
type consumerTerms struct {
	encoder   Encoder
	window    *Window
	cancelled func()
	guarantee Guarantee
	ackAll    bool
	pull      bool
}

// A Consumer receives messages for a client, from one queue or straight from topics.
type Consumer struct {
	client     *Client
	terms      consumerTerms
	subscriber *subscriber           // its queue's, or else own
	buffer     buffer                // used with Listen
	queue      atomic.Pointer[Queue] // with Listen, nil until a delivery could need an ack
	starved    atomic.Bool           // its client has no room; it will be resumed
	closed     atomic.Bool
	prefetch   atomic.Int64

	// Its queue's lock guards these.
	held        deliveryList
	member      router.Member[Consumer]
	stopped     bool
	gone        bool  // it has closed too
	pendingAcks int32 // of those that it holds, the ones that no longer count against its prefetch

	slowStart slowstart.Pace

	gate sendqueue.Gate[Delivery, Consumer] // shut while it is owed retained messages
	own  subscriber
}

// Listen returns a consumer of topics that keeps no backlog. Give it filters with Subscribe.
func (c *Client) Listen(o ConsumerOptions) (*Consumer, error) {
	k := c.newConsumer(o)
	k.own = subscriber{ID: c.broker.ids.Next(), To: target{Consumer: k}, Passive: o.Passive, Metering: o.Metering}
	k.subscriber = &k.own
	k.buffer.Owner, k.buffer.Limits = bufferOwner{k}, &c.broker.bufferLimits
	if err := c.remember(k); err != nil {
		return nil, err
	}
	return k, nil
}

func (c *Client) newConsumer(o ConsumerOptions) *Consumer {
	k := &Consumer{client: c, terms: consumerTerms{
		encoder: o.Encoder, window: o.Window, cancelled: o.Cancelled, guarantee: o.Guarantee, ackAll: o.AckAll, pull: o.Pull,
	}}
	k.member = router.Member[Consumer]{Consumer: k, Exclusive: o.Exclusive, Sole: o.Sole}
	k.member.SetPriority(o.Priority)
	k.prefetch.Store(int64(o.Prefetch))
	return k
}

func (c *Client) remember(k *Consumer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch limit := c.broker.Limits().Subscriptions; {
	case c.closing:
		return errClientClosed
	case policy.Exceeds(c.consumers.Len(), limit): // one more than the limit: a session's own consumer is no subscription
		return fault.LimitReached("limits.subscriptions", limit)
	}
	c.consumers.Put(k, struct{}{})
	return nil
}

func (c *Client) forget(k *Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.consumers.Delete(k)
}

// Subscribe adds a subscription, or replaces the one with its key. On a queue's
// consumer it is Queue.Subscribe, and outlasts the consumer.
func (k *Consumer) Subscribe(s Subscription, r Replay) (existed bool, err error) {
	batch := k.client.NewSubscriptionBatch()
	existed, err = batch.Add(k, s, r)
	return existed, cmp.Or(err, batch.Finish())
}

// Unsubscribe removes the subscription with that key and reports whether there was one.
func (k *Consumer) Unsubscribe(key string) bool {
	k.client.Wait()
	return k.source().unsubscribe(key)
}

// Subscriptions returns its subscriptions in order of key.
func (k *Consumer) Subscriptions() []Subscription {
	return k.source().subscriptions()
}

// Put is Table.Put on the table of the consumer's queue. Its client's next confirmation waits for it.
func (k *Consumer) Put(key string, value []byte) error { return k.source().put(key, value) }

// Matching returns those of its subscriptions that select m now, in order of key.
func (k *Consumer) Matching(m *Message) []Subscription {
	return k.client.broker.topics.Matching(k.subscriber, m)
}

// SetPrefetch changes the most unsettled deliveries that it may hold.
func (k *Consumer) SetPrefetch(n int) {
	k.prefetch.Store(int64(n))
	k.source().tune()
	if q := k.currentQueue(); q != nil {
		q.withLock(func(later *deferredWork) {
			q.router.Wake(&k.member)
			q.dispatchLocked(later)
		})
	}
}

func (k *Consumer) currentQueue() *Queue { return k.queue.Load() }

func (k *Consumer) needsAck(g Guarantee) bool {
	return k.terms.ackAll || min(g, k.terms.guarantee) > AtMostOnce
}

// hasCreditLocked needs its queue's lock.
func (k *Consumer) hasCreditLocked() bool {
	return !k.starved.Load() && !policy.Exceeds(int(k.held.length-k.pendingAcks)+1, k.prefetch.Load())
}

// resume offers a starved consumer's queue another chance. The caller holds no lock.
func (k *Consumer) resume(later *deferredWork) {
	q := k.currentQueue()
	q.mu.Lock()
	defer q.mu.Unlock()
	k.starved.Store(false)
	q.router.Wake(&k.member)
	q.dispatchLocked(later)
}

// cancel tells the client that the consumer cannot go on.
func (k *Consumer) cancel(reason error) {
	if k.terms.cancelled != nil && errors.Is(reason, ErrDeleted) {
		k.terms.cancelled()
	} else {
		k.client.Evict(reason)
	}
}

// Stop ends the offers. What is on the wire can still be settled.
func (k *Consumer) Stop() {
	k.client.Flush()
	k.stop()
	if q := k.currentQueue(); q != nil {
		q.withLock(q.dispatchLocked)
	}
}

// Close is Stop, and every unsettled delivery comes back without counting as a failure.
func (k *Consumer) Close() {
	k.client.Flush()
	k.stop()
	k.close(nil)
}

// stop leaves it to the caller to dispatch, once all that comes back is in its place.
func (k *Consumer) stop() {
	if k.subscriber.To.Consumer == k {
		k.client.listening.Add(-int32(k.client.broker.topics.Close(k.subscriber)))
		k.client.broker.routing.NoteLeaver()
	}
	k.closed.Store(true)
	k.buffer.Close()
	q := k.currentQueue()
	if q == nil {
		k.client.forget(k)
		return
	}
	q.withLock(func(later *deferredWork) {
		q.stopLocked(k, later)
		q.saveLeavingLocked(later)
	})
	q.deleteIfSpent()
}

// stopLocked ends the offers to k, and takes back what it has not been sent.
func (q *Queue) stopLocked(k *Consumer, later *deferredWork) {
	if q.router.Remove(&k.member) {
		q.stopped = append(q.stopped, k)
	}
	q.recallAllLocked(k, later)
	if !k.stopped && q.remote != nil {
		q.remote.giveBackLocked(later)
	}
	k.stopped = true
	q.dismissIfDoneLocked(k)
}

func (k *Consumer) oldestUnacked() *Delivery {
	q := k.currentQueue()
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for d := range k.held.all {
		if d.needsAck && !d.ackPending {
			return d
		}
	}
	return nil
}

// close takes back what a stopped consumer has not acked. Only blamed, if it is
// one of them, counts as a failure. A delivery that needs no ack is being
// written right now, and is the writer's to settle.
func (k *Consumer) close(blamed *Delivery) {
	q := k.currentQueue()
	if q == nil {
		return
	}
	// Others get the lock between steps, but no message until all are back in their places.
	var held []*Delivery
	q.withLock(func(*deferredWork) {
		k.gone = true
		q.suspended++
		held = slices.AppendSeq(make([]*Delivery, 0, k.held.length), k.held.all)
	})
	for ; len(held) > workStep; held = held[workStep:] {
		q.withLock(func(later *deferredWork) { q.withdrawLocked(held[:workStep], blamed, later) })
	}
	q.withLock(func(later *deferredWork) {
		q.withdrawLocked(held, blamed, later)
		q.saveLeavingLocked(later)
		if q.skipAbsent && q.router.Len() == 0 {
			q.dropTransientLocked(later)
		}
		q.resumeLocked(later)
	})
}

func (q *Queue) withdrawLocked(held []*Delivery, blamed *Delivery, later *deferredWork) {
	for _, d := range held {
		switch {
		case d.state.Load() != sent, d.ackPending && !d.consumer.isProxy():
			continue // it is settled, or a transaction or a deferred ack will settle it
		case d == blamed:
			q.settleLocked(settlement{delivery: d, outcome: interrupted}, later)
		case d.needsAck:
			q.settleLocked(settlement{delivery: d, outcome: returned}, later)
		default:
			continue
		}
		d.state.Store(withdrawn)
	}
}

// dropTransientLocked drops the ready AtMostOnce messages.
func (q *Queue) dropTransientLocked(later *deferredWork) {
	if q.usage.AtMostOnce == 0 {
		return
	}
	for c, en := range q.waiting.TakeAllReady(func(flags entrylist.Flags) bool { return flags.Guarantee() > AtMostOnce }) {
		q.dropLocked(c, en, loss.ConsumerLeft, later)
	}
}
