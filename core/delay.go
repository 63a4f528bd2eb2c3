package core

import (
	"context"
	"errors"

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
	r := new(republisher)
	c, err := q.broker.Connect(ClientInfo{Name: policy.DelayQueue, Trusted: true, Hidden: true, SharesBodies: true}, r, nil)
	if err != nil {
		return // the broker is stopping
	}
	defer c.Close(nil)
	r.client = c
	if _, err := c.Attach(q, ConsumerOptions{Encoder: r, AckAll: true}); err != nil {
		return // the queue is deleted already
	}
	select {
	case <-ctx.Done():
	case <-c.conn.Context.Done():
	}
}

// A republisher is both the encoder and the socket of the delay queue's consumer.
type republisher struct {
	client *Client
	tx     Tx // It is reused, since very many messages can be due at once.
}

// Write ends a run of deliveries, whose receivers are thus woken once for all of them.
func (r *republisher) Write(marks []byte) (int, error) {
	r.client.Flush()
	return len(marks), nil
}

// Encode publishes a message that is due and acks it, in one commit.
func (r *republisher) Encode(out *Buffer, d *Delivery) error {
	out.B = append(out.B, 0) // or there would be nothing to Write
	c, m := r.client, d.Message().Copy()
	m.Due = 0
	tx := &r.tx
	defer tx.reset()
	tx.Publish(m)
	tx.Ack(d)
	err := ErrUnavailable
	for errors.Is(err, ErrUnavailable) && c.conn.Context.Err() == nil { // a failover is no reason to give up, however long it takes
		_, err = c.retry(c.conn.Context, []*Tx{tx}, c.parking.Deadline(), false)
	}
	c.conn.SetBlocked(false)
	if err != nil && !c.conn.Evicted() && !c.broker.stopping.Load() {
		c.Flush() // The writer takes the mark back.
		return err
	}
	return nil // if the broker is stopping, it comes back unacked
}

func init() { RegisterBacklogKind(BacklogKind{Prefix: "delay:", InPrimary: true}) }
