package core

import (
	"slices"

	"bridge/core/internal/subscription"
	"bridge/core/internal/wakeup"
)

// A SubscriptionBatch adds several subscriptions of one client. They are all
// announced in one round, where Consumer.Subscribe takes a round for each.
type SubscriptionBatch struct {
	client      *Client
	unannounced bool
	replays     []*queueReplay
	trusted     bool
}

// NewSubscriptionBatch returns an empty batch. Whatever becomes of its subscriptions, it must be finished.
func (c *Client) NewSubscriptionBatch() *SubscriptionBatch {
	c.Wait()
	return &SubscriptionBatch{client: c}
}

// Add is Consumer.Subscribe, but the subscription is sure to hold only after Finish.
func (batch *SubscriptionBatch) Add(k *Consumer, want Subscription, when Replay) (existed bool, err error) {
	s, err := batch.client.compile(want)
	if err != nil {
		return false, err
	}
	return k.source().subscribe(batch, s, when)
}

func (batch *SubscriptionBatch) enter(owner *subscriber, s *subscription.Compiled, when Replay) (existed bool, err error) {
	c := batch.client
	var later deferredWork
	defer c.finishDeferred(&later)
	var r *queueReplay
	switch known := c.broker.topics.Has(owner, s.Key); {
	case s.Since != 0 && !known:
		return false, c.enterSince(owner, []*subscription.Compiled{s}, &later)
	case s.Since != 0, when == NoReplay, when == ReplayIfNew && known:
		existed, err = c.register(owner, s, &later)
	default:
		r, existed, err = c.broker.topology.registerWithRetained(c, owner, s, &later)
	}
	if err != nil {
		return false, err
	}
	if r != nil {
		batch.replays = append(batch.replays, r)
	}
	batch.unannounced = batch.unannounced || r != nil || !s.NoWait
	batch.trusted = s.Trusted
	return existed, nil
}

// Finish returns once the subscriptions are announced, and starts their replays.
// After an error they are neither refused nor sure to hold, so the client is evicted.
func (batch *SubscriptionBatch) Finish() error {
	if !batch.unannounced {
		return nil
	}
	c := batch.client
	err := c.broker.topology.announce(c.conn.Context, batch.trusted, batch.replays)
	if err != nil {
		c.Evict(err)
	}
	return err
}

// SubscribeSince adds those subscriptions that are new, or none of them. Each has a Since.
// They begin at one moment, so their histories come as one, in publishing order.
func (k *Consumer) SubscribeSince(wanted []Subscription) (err error) {
	k.client.Wait()
	all := make([]*subscription.Compiled, len(wanted))
	for i, want := range wanted {
		if all[i], err = k.client.compile(want); err != nil {
			return err
		}
	}
	return k.source().subscribeSince(all)
}

func (c *Client) subscribeSince(owner *subscriber, all []*subscription.Compiled) error {
	all = slices.DeleteFunc(all, func(s *subscription.Compiled) bool { return c.broker.topics.Has(owner, s.Key) })
	if len(all) == 0 {
		return nil
	}
	var later deferredWork
	defer c.finishDeferred(&later)
	return c.enterSince(owner, all, &later)
}

// enterSince is enter for new subscriptions of one subscriber that start from the topics' histories.
func (c *Client) enterSince(owner *subscriber, all []*subscription.Compiled, later *deferredWork) error {
	b := c.broker
	if k := owner.To.Consumer; k != nil {
		k.spoolBuffer() // what is published during a long replay must not be lost, even to a consumer that sends no acks
	}
	var replays []*queueReplay
	var refusal error
	upTo, err := b.topology.cutHistory(c.conn.Context, func() error {
		b.histories.Cut.Between(func() {
			for _, s := range all {
				replays = append(replays, b.beginReplay(owner, s, s.Since, later))
				if _, refusal = c.register(owner, s, later); refusal != nil {
					break
				}
			}
		})
		return refusal
	})
	if err == nil {
		err = b.topology.announce(c.conn.Context, all[0].Trusted, nil)
	}
	for _, r := range replays {
		if err == nil && r != nil {
			err = r.start(c.conn.Context, upTo)
		}
	}
	if err == nil {
		return nil
	}
	for _, s := range all {
		c.unsubscribe(owner, s.Key) // or a stored one would count as no longer new, and never get its replay
	}
	if refusal == nil {
		c.Evict(err)
	}
	return err
}

// Replayed returns a channel that is closed once the consumer has settled the history or the retained messages
// that its subscription with that key began with.
func (k *Consumer) Replayed(key string) <-chan struct{} {
	q := k.currentQueue()
	if q == nil {
		return wakeup.Fired
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.replays.Get(key); r != nil {
		return r.Over.Next()
	}
	return wakeup.Fired
}
