package core

import (
	"bridge/core/internal/subscription"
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
	if k.remote() != nil {
		return k.Subscribe(want, when)
	}
	s, err := batch.client.compile(want)
	if err != nil {
		return false, err
	}
	return batch.enter(k.subscriber, s, when)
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
