package core

import (
	"context"
	"sync/atomic"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/sendqueue"
	"bridge/core/internal/wakeup"
)

// A consumer with ConsumerOptions.Pull is offered nothing, and takes one message at a time. It
// stands among its queue's stopped consumers, so it neither counts as one nor keeps the queue alive.

// A puller wraps such a consumer's encoder, to learn what has passed the pre-write check.
type puller struct {
	Encoder
	left    atomic.Int64
	last    atomic.Pointer[Delivery]
	encoded wakeup.Signal
}

func (p *puller) Encode(out *Buffer, d *Delivery) error {
	if err := p.Encoder.Encode(out, d); err != nil {
		return err
	}
	p.last.Store(d)
	p.encoded.Fire()
	return nil
}

// newQueueConsumer returns a consumer that has yet to enter q's router.
func (c *Client) newQueueConsumer(q *Queue, o ConsumerOptions) *Consumer {
	if o.Pull {
		o.Encoder = &puller{Encoder: o.Encoder}
	}
	k := c.newConsumer(o)
	k.subscriber = &q.subscriber
	k.queue.Store(q)
	return k
}

func (k *Consumer) puller() *puller {
	p, _ := k.terms.encoder.(*puller)
	return p
}

// Left returns how many messages were ready behind the one that Pull has taken last. Its encoder may ask.
func (k *Consumer) Left() int64 { return k.puller().left.Load() }

// Pull takes the first ready message, and returns once that is encoded. It reports false
// if there is none, and fails with ErrNotFound if the queue has been deleted.
func (k *Consumer) Pull() (bool, error) {
	k.client.Wait()
	k.client.Flush()
	for {
		d, err := k.source().take()
		if d == nil {
			return false, err
		}
		// The message may yet turn out to be purged or expired.
		if encoded, err := k.awaitEncoded(d); encoded || err != nil {
			return encoded, err
		}
	}
}

// takeReady returns nil if nothing is. Left counts so many more than the queue has.
func (k *Consumer) takeReady(more int64) (d *Delivery, err error) {
	q := k.currentQueue()
	for {
		var fetched <-chan struct{}
		q.withLock(func(later *deferredWork) {
			if q.deleted || k.stopped {
				err = fault.NoQueue(q.name)
				return
			}
			q.noteUseLocked()
			d, fetched, err = q.pullLocked(k, more, later)
			q.dispatchLocked(later)
		})
		if fetched == nil {
			return d, err
		}
		if err := k.awaitPage(fetched); err != nil {
			return nil, err
		}
	}
}

// pullLocked delivers k's next message, if there is one. If it cannot tell yet, it returns what to wait for.
func (q *Queue) pullLocked(k *Consumer, left int64, later *deferredWork) (d *Delivery, fetched <-chan struct{}, err error) {
	switch {
	case q.paused:
		return nil, nil, nil
	case q.suspended > 0:
		return nil, q.left.Next(), nil
	case k.member.Searching():
		return nil, q.router.Searched(), nil
	}
	from, first, known := q.firstForLocked(k, new(q.lookLocked()))
	switch r := q.replays.Owing(); {
	case k.member.Searching():
		return nil, q.router.Searched(), nil
	case !known:
		return nil, q.left.Next(), nil
	case r != nil && from == nil:
		r = q.nextReplayLocked(k, later)
		if r.Ready() == 0 {
			fetched, err = q.demandPageLocked(r)
			return nil, fetched, err
		}
		d = q.takeReplayedLocked(r, k)
		left += int64(r.Ready())
	case from != nil:
		d = newDeliveryLocked(q, k, from.Class, q.waiting.TakeReady(from, first.ID))
	default:
		return nil, nil, nil
	}
	k.puller().left.Store(left + q.waiting.Ready())
	k.handOver(d, later)
	return d, nil, nil
}

func (k *Consumer) awaitPage(fetched <-chan struct{}) error {
	select {
	case <-fetched:
	case <-time.After(fault.Recheck): // it may be over in a way that fires nothing
	case <-k.client.conn.Context.Done():
	}
	return context.Cause(k.client.conn.Context)
}

// handOver delivers a message whatever room the client has, since it has asked for that one.
func (k *Consumer) handOver(d *Delivery, later *deferredWork) {
	k.client.sendQueue.AddOffered(sendqueue.OfferedBytes(d.entry.Size))
	if d.needsAck {
		k.client.sendQueue.TakeCredit()
	}
	k.client.deliver(d, later)
}

// awaitEncoded reports false if d has ended without being encoded.
func (k *Consumer) awaitEncoded(d *Delivery) (bool, error) {
	p := k.puller()
	for {
		encoded, left := p.encoded.Next(), d.queue.left.Next()
		state := d.state.Load()
		if p.last.Load() == d {
			return true, nil
		}
		if state != offered && state != sent {
			return false, nil
		}
		select {
		case <-encoded:
		case <-left:
		case <-time.After(fault.Recheck):
		case <-k.client.conn.Context.Done():
			return false, context.Cause(k.client.conn.Context)
		}
	}
}
