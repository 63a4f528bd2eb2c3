package core

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
	"bridge/core/internal/slowstart"
	"bridge/core/internal/turns"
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

// A Consumer receives messages for a client, from one queue or straight from topics.
type Consumer struct {
	client     *Client
	options    ConsumerOptions
	selector   Selector
	subscriber *subscriber
	buffer     buffer                // used with Listen
	queue      atomic.Pointer[Queue] // with Listen, nil until a delivery could need an ack
	starved    atomic.Bool           // its client has no room; it will be resumed
	closed     atomic.Bool
	prefetch   atomic.Int64

	// Its queue's lock guards these.
	held        deliveryList
	seat        turns.Seat[*Consumer]
	searches    map[*subqueue]*search
	searching   bool // one of them waits for the searcher
	hasGroups   bool
	stopped     bool
	gone        bool  // it has closed too
	pendingAcks int32 // of those that it holds, the ones that no longer count against its prefetch

	slowStart slowstart.Pace

	gate *gate // Its client's lock guards it. It is nil unless the consumer is owed retained messages.
}

// A gate holds back the live messages that come through no queue, from the first whose id is above its own.
type gate struct {
	id       uint64
	withheld []sendItem
}

// Listen returns a consumer of topics that keeps no backlog. Give it filters with Subscribe.
func (c *Client) Listen(o ConsumerOptions) (*Consumer, error) {
	k := &Consumer{client: c, options: o}
	k.subscriber = &subscriber{id: c.broker.nextID(), consumer: k, passive: o.Passive}
	k.buffer.Owner, k.buffer.Limits = bufferOwner{k}, &c.broker.bufferLimits
	if err := c.remember(k); err != nil {
		return nil, err
	}
	return k, nil
}

func (c *Client) remember(k *Consumer) error {
	k.prefetch.Store(int64(k.options.Prefetch))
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
	k.client.Wait()
	return k.source().subscribe(s, r)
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
// It knows of none if its queue is in another partition.
func (k *Consumer) Matching(m *Message) []Subscription {
	return k.client.broker.topics.matching(k.subscriber, m)
}

// SetPrefetch changes the most unsettled deliveries that it may hold.
func (k *Consumer) SetPrefetch(n int) {
	k.prefetch.Store(int64(n))
	k.source().tune()
	if q := k.currentQueue(); q != nil {
		q.withLock(func(later *deferredWork) {
			q.router.wake(k)
			q.dispatchLocked(later)
		})
	}
}

func (k *Consumer) currentQueue() *Queue { return k.queue.Load() }

func (k *Consumer) needsAck(g Guarantee) bool {
	return k.options.AckAll || min(g, k.options.Guarantee) > AtMostOnce
}

func (k *Consumer) selects(m *Message) bool { return k.selector == nil || k.selector(m) }

// hasCreditLocked needs its queue's lock.
func (k *Consumer) hasCreditLocked() bool {
	return !k.starved.Load() && !policy.Exceeds(k.held.length-int(k.pendingAcks)+1, k.prefetch.Load())
}

// resume offers a starved consumer's queue another chance. The caller holds no lock.
func (k *Consumer) resume(later *deferredWork) {
	q := k.currentQueue()
	q.mu.Lock()
	defer q.mu.Unlock()
	k.starved.Store(false)
	q.router.wake(k)
	q.dispatchLocked(later)
}

// spoolBuffer sends all of a listening consumer's messages through its queue from
// now on, so that those with and without acks keep their order.
func (k *Consumer) spoolBuffer() {
	x := &k.client.broker.topics
	x.mu.Lock()
	defer x.mu.Unlock()
	if k.subscriber.queue == nil && !k.subscriber.closed {
		k.subscriber.queue = k.ownQueueLocked()
		k.buffer.BeginSpooling()
		x.redirectLocked(k.subscriber)
	}
}

// ownQueueLocked returns a listening consumer's queue, and makes it on first use. topicIndex.mu is held.
func (k *Consumer) ownQueueLocked() *Queue {
	if q := k.currentQueue(); q != nil {
		return q
	}
	b := k.client.broker
	q := b.newQueue(b.nextID(), queueRecord{Kind: bufferKind, Name: k.client.info.Name, autoDelete: true}, false)
	q.buffer = &k.buffer
	q.router.add(k)
	k.queue.Store(q)
	return q
}

// push puts a topic's message straight into the send queue.
func (k *Consumer) push(en entrylist.Entry, later *deferredWork) {
	if k.buffer.Losing() {
		later.miss(k)
		return
	}
	c := k.client
	if en.Message != nil {
		c.broker.memory.Hold(en.Message)
	}
	later.fill(&k.buffer, &en)
	c.mu.Lock()
	if g := k.gate; g != nil && (en.ID > g.id || len(g.withheld) > 0) {
		g.withheld = append(g.withheld, sendItem{consumer: k, entry: en})
	} else {
		c.addLocked(sendItem{consumer: k, entry: en}, later)
	}
	c.mu.Unlock()
}

// moveGate lets the withheld messages up to an id go, or all of them for 0.
func (k *Consumer) moveGate(id uint64, later *deferredWork) {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	g := cmp.Or(k.gate, new(gate))
	for len(g.withheld) > 0 && (id == 0 || g.withheld[0].entry.ID <= id) {
		c.addLocked(g.withheld[0], later)
		g.withheld[0] = sendItem{}
		g.withheld = g.withheld[1:]
	}
	g.id, k.gate = id, g
	if id == 0 {
		k.gate = nil
	}
}

func (k *Consumer) countLost(messages int64) {
	k.client.dropped.Add(messages)
	k.client.broker.countDropped(k.client.info.Name, slowConsumer, messages)
}

// cancel tells the client that the consumer cannot go on.
func (k *Consumer) cancel(reason error) {
	if k.options.Cancelled != nil && errors.Is(reason, ErrDeleted) {
		k.options.Cancelled()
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
	if k.subscriber.consumer == k {
		k.client.broker.topics.close(k.subscriber)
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
	q.router.stop(k)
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
		if q.skipAbsent && len(q.router.consumers) == 0 {
			q.dropTransientLocked(later)
		}
		q.resumeLocked(later)
	})
}

func (q *Queue) withdrawLocked(held []*Delivery, blamed *Delivery, later *deferredWork) {
	for _, d := range held {
		switch {
		case d.state.Load() != sent, d.ackPending && d.consumer.client.cluster.proxy == nil:
			continue // it is settled, or a transaction or a deferred ack will settle it
		case d == blamed:
			q.settleLocked(d, interrupted, later)
		case d.needsAck:
			q.settleLocked(d, returned, later)
		default:
			continue
		}
		d.state.Store(withdrawn)
	}
}

// dropTransientLocked drops the ready AtMostOnce messages.
func (q *Queue) dropTransientLocked(later *deferredWork) {
	persistent := func(_ uint16, flags entrylist.Flags) bool { return flags.Guarantee() > AtMostOnce }
	for _, l := range q.subqueues {
		for id := uint64(0); q.usage.atMostOnce > 0; {
			en, ok := l.ready.After(l.ready.Skip(id, new(math.MaxInt), persistent))
			if !ok {
				break
			}
			id = en.ID
			l.ready.Remove(id)
			q.ready--
			q.dropLocked(l.class, en, noConsumer, later)
		}
	}
}
