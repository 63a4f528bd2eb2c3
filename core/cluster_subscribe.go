package core

import (
	"cmp"
	"errors"
	"fmt"

	"bridge/core/internal/subscription"
)

// A remote queue's consumer changes the subscriptions and the table of the queue where that lives.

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

// A subscribeRequest is for a queue that a remote queue stands for.
type subscribeRequest struct {
	To           queueKeyValue
	Subscription Subscription
	Replay       Replay
	Identity     Identity
	Trusted      bool
}

func (m *remoteQueue) subscribe(_ *SubscriptionBatch, s *subscription.Compiled, when Replay) (existed bool, err error) {
	existed, err = subscribeQueue.over(m.conn, subscribeRequest{m.request("", nil), s.Subscription, when, s.Lasting(), s.Trusted})
	if errors.Is(err, ErrUnavailable) {
		m.check(err)
	}
	return existed, err
}

func (cl *cluster) subscribeHere(from caller, r subscribeRequest) (existed bool, err error) {
	b := cl.broker
	q, err := b.queueWithID(r.To.Queue, r.To.ID)
	if err != nil {
		return false, err
	}
	s := &subscription.Compiled{Subscription: r.Subscription, Identity: &r.Identity, Trusted: r.Trusted}
	if s.Match, err = b.Selector(s.Selector); err != nil {
		return false, err
	}
	c := b.ownClient(from, nil) // its waits end with the connection, whose successor would otherwise wait for them
	defer c.conn.Cancel(nil)
	existed, err = c.enter(&q.subscriber, s, r.Replay)
	return existed, cmp.Or(err, b.Sync(from))
}

func (cl *cluster) unsubscribeHere(from caller, r queueKeyValue) (existed bool, err error) {
	b := cl.broker
	q, err := b.queueWithID(r.Queue, r.ID)
	if err != nil {
		return false, err
	}
	c := b.ownClient(from, nil)
	defer c.conn.Cancel(nil)
	return q.Unsubscribe(c, r.Key), b.Sync(from)
}

func (cl *cluster) putHere(from caller, r queueKeyValue) (nothing, error) {
	b := cl.broker
	q, err := b.queueWithID(r.Queue, r.ID)
	if err != nil {
		return nothing{}, err
	}
	q.table.Update(r.Key, r.Value)
	return nothing{}, b.Sync(from)
}

func (m *remoteQueue) unsubscribe(key string) (existed bool) {
	existed, err := unsubscribeQueue.over(m.conn, m.request(key, nil))
	m.check(err)
	return existed
}

func (m *remoteQueue) subscriptions() []Subscription {
	info, err := describeQueue.over(m.conn, m.queue.name)
	m.check(err)
	return info.Subscriptions
}

func (m *remoteQueue) put(key string, value []byte) error {
	_, err := putInTable.over(m.conn, m.request(key, value))
	return err
}

func (m *remoteQueue) filters() []string { return []string{QueueAddress(m.queue.name).String()} }
