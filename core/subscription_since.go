package core

import "bridge/core/internal/wakeup"

// enterSince is enter for a new subscription that starts from the topics' histories.
func (c *Client) enterSince(s *subscription, later *deferredWork) error {
	b := c.broker
	if k := s.owner.consumer; k != nil {
		k.spoolBuffer() // what is published during a long replay must not be lost, even to a consumer that sends no acks
	}
	var r *replay
	var refusal error
	upTo, err := b.topology.cutHistory(c.ctx, func() error {
		b.historyCut.begin()
		defer b.historyCut.end()
		r = b.beginReplay(s, s.Since, later)
		_, refusal = c.register(s, later)
		return refusal
	})
	if err == nil {
		err = b.topology.announce(c.ctx, s.Trusted, nil)
	}
	if err == nil && r != nil {
		err = r.start(c.ctx, upTo)
	}
	switch {
	case refusal != nil && r != nil:
		r.queue.cancelReplay(s.Key)
	case refusal == nil && err != nil:
		c.unsubscribe(s.owner, s.Key) // or a stored one would count as no longer new, and never get its replay
		c.Evict(err)
	}
	return err
}

// Replayed returns a channel that is closed once the consumer has settled the history or the retained messages
// that its subscription with that key began with. Its queue must be in this partition.
func (k *Consumer) Replayed(key string) <-chan struct{} {
	q := k.currentQueue()
	if q == nil {
		return wakeup.Fired
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.replays == nil || q.replays.byKey[key] == nil {
		return wakeup.Fired
	}
	return q.replays.byKey[key].over.Next()
}
