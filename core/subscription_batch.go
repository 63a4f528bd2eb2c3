package core

import (
	"context"
	"errors"
)

// A SubscriptionBatch adds several subscriptions of one client. The other partitions of a
// cluster hear of them all in one round, where Consumer.Subscribe takes a round for each.
type SubscriptionBatch struct {
	client      *Client
	unannounced bool
	replays     []*replay
	trusted     bool
}

// NewSubscriptionBatch returns an empty batch. Whatever becomes of its subscriptions, it must be finished.
func (c *Client) NewSubscriptionBatch() *SubscriptionBatch {
	c.Wait()
	return &SubscriptionBatch{client: c}
}

// Add is Consumer.Subscribe, but the subscription is sure to hold only after Finish.
func (batch *SubscriptionBatch) Add(k *Consumer, want Subscription, when Replay) (existed bool, err error) {
	if k.remote() != nil {
		return k.Subscribe(want, when)
	}
	s, err := batch.client.compile(want)
	if err != nil {
		return false, err
	}
	s.owner = k.subscriber
	return batch.enter(s, when)
}

func (batch *SubscriptionBatch) enter(s *subscription, when Replay) (existed bool, err error) {
	c := batch.client
	var later deferredWork
	defer c.finishDeferred(&later)
	if s.Since != 0 {
		if !c.broker.topics.has(s.owner, s.Key) {
			return false, c.enterSince([]*subscription{s}, &later)
		}
		when = NoReplay
	}
	r, existed, err := c.registerWithReplay(s, when, &later)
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

// Finish returns once every partition routes by the subscriptions, and starts their replays.
// After an error they are neither refused nor sure to hold, so the client is evicted.
func (batch *SubscriptionBatch) Finish() error {
	if !batch.unannounced {
		return nil
	}
	c := batch.client
	err := c.broker.topology.announce(c.ctx, batch.trusted, batch.replays)
	if err != nil {
		c.Evict(err)
	}
	return err
}

// startReplays is for the partition that has the retained messages.
func startReplays(ctx context.Context, replays []*replay) (err error) {
	for _, r := range replays {
		err = errors.Join(err, r.start(ctx, 0))
	}
	return err
}

// Overlap calls step for each index below n, and returns once all have. It is for steps that may each wait for
// another partition, such as Consume and Join. A cluster runs them at the same time, and a single node in order.
func (b *Broker) Overlap(n int, step func(index int)) { b.topology.overlap(n, step) }
