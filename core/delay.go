package core

import (
	"context"
	"errors"
	"io"

	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
)

func delayedOnTopic(m *Message, later *deferredWork) bool {
	return m.Due != 0 && !m.To.Queue && m.Due > later.time()
}

// delays returns the delay queue, and makes it on first use.
func (b *Broker) delays() (*Queue, error) {
	q, existed, err := b.open(record.Queue{Kind: kind.Delay, Name: policy.DelayQueue}, true)
	if err == nil && !existed {
		b.spawn(q.publishWhenDue)
	}
	return q, err
}

// publishWhenDue consumes the delay queue until it is deleted or the broker stops.
func (q *Queue) publishWhenDue(ctx context.Context) {
	c, err := q.broker.Connect(ClientInfo{Name: policy.DelayQueue, Trusted: true, Hidden: true}, io.Discard, nil)
	if err != nil {
		return // the broker is stopping
	}
	defer c.Close(nil)
	if _, err := c.Attach(q, ConsumerOptions{Encoder: republisher{c}, AckAll: true}); err != nil {
		return // the queue is deleted already
	}
	select {
	case <-ctx.Done():
	case <-c.conn.Context.Done():
	}
}

type republisher struct{ client *Client }

// Encode publishes a message that is due and acks it, in one commit.
func (r republisher) Encode(_ *Buffer, d *Delivery) error {
	c, m := r.client, d.Message().Copy()
	m.Due = 0
	tx := NewTx(m)
	tx.Ack(d)
	defer c.Flush()
	err := ErrUnavailable
	for errors.Is(err, ErrUnavailable) && c.conn.Context.Err() == nil { // a failover is no reason to give up, however long it takes
		_, err = c.retry(c.conn.Context, []*Tx{tx}, c.parking.Deadline(), false)
	}
	c.conn.SetBlocked(false)
	if err != nil && !c.conn.Evicted() && !c.broker.stopping.Load() {
		return err
	}
	return nil // if the broker is stopping, it comes back unacked
}

func init() { RegisterBacklogKind(BacklogKind{Prefix: "delay:", InPrimary: true}) }
