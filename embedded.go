package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"bridge/core"
)

// Publish sends m, which must not be used again. It waits while a limit blocks
// it and, if m has a Guarantee, until m is safe. It needs no permission.
// In a cluster it fails with core.ErrFenced unless this node owns partition 0.
func (b *Broker) Publish(ctx context.Context, m *core.Message) error {
	owner := b.Core()
	if owner == nil {
		return core.ErrFenced
	}
	client, err := owner.Connect(core.ClientInfo{Protocol: "embedded", Trusted: true, Hidden: true}, io.Discard, func(error) {})
	if err != nil {
		return err
	}
	defer client.Close(nil)
	defer context.AfterFunc(ctx, func() { client.Evict(context.Cause(ctx)) })()

	if err = client.Publish(m); errors.Is(err, core.ErrBlocked) {
		outcome := make(chan error, 1)
		client.Park(core.NewTx(m), false, func(err error) { outcome <- err })
		err = <-outcome
	}
	client.Flush()
	if err != nil || m.Guarantee == core.AtMostOnce {
		return err
	}
	return client.Sync(ctx)
}

// Subscribe calls handle for each message of a topic filter or a queue, one at
// a time, until ctx ends or the broker closes. It returns once it is subscribed.
// A message leaves its queue when handle has returned; handle must not change it.
// A panic in handle is logged, and counts as a nack if the message came from a queue.
// If an operator deletes the queue or disconnects the subscriber, it subscribes again.
// In a cluster the subscription holds whenever this node owns partition 0.
func (b *Broker) Subscribe(ctx context.Context, from core.Address, handle func(*core.Message)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopping.Err() != nil {
		return core.ErrStopping
	}
	s := subscription{ctx, from, handle}
	if t := b.hub.Load(); t != nil {
		if err := t.change(func() error { return t.subscribe(s) }); err != nil {
			return err
		}
	}
	if b.node != nil {
		b.subscriptions = append(slices.DeleteFunc(b.subscriptions, subscription.ended), s)
	}
	return nil
}

const (
	shortestPause = 100 * time.Millisecond
	longestPause  = 2 * time.Second
	prefetch      = 100 // of a queue's messages, so that its other consumers get their share
)

type subscription struct {
	ctx    context.Context
	from   core.Address
	handle func(*core.Message)
}

func (s subscription) ended() bool { return s.ctx.Err() != nil }

// resubscribe gives a new term the subscriptions that were made before it. Broker.mu is held.
func (t *term) resubscribe() {
	b := t.broker
	b.subscriptions = slices.DeleteFunc(b.subscriptions, subscription.ended)
	for _, s := range b.subscriptions {
		if err := t.subscribe(s); err != nil {
			t.workers.Go(func() { t.retry(s) })
		}
	}
}

// retry subscribes as soon as that is possible: a partition may have to come back, or a limit to make room.
func (t *term) retry(s subscription) {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-s.ctx.Done():
			return
		case <-t.stopped.Done():
			return
		}
		err := t.subscribe(s)
		if err == nil || errors.Is(err, core.ErrStopping) {
			return
		}
		if !errors.Is(err, core.ErrUnavailable) {
			t.broker.log.Error("cannot subscribe for the embedding program; trying again", "to", s.from, "error", err)
		}
	}
}

func (t *term) subscribe(s subscription) error {
	evicted := make(chan error, 1)
	info := core.ClientInfo{Protocol: "embedded", Name: s.from.String(), Trusted: true}
	client, err := t.core.Connect(info, io.Discard, func(reason error) { evicted <- reason })
	if err != nil {
		return err
	}
	if err := subscribe(client, s.from, &handler{s, client, t.broker.log}); err != nil {
		client.Close(err)
		return err
	}
	client.Flush()
	t.workers.Go(func() {
		select {
		case reason := <-evicted:
			client.Close(reason)
			if !errors.Is(reason, core.ErrStopping) {
				t.retry(s)
			}
		case <-s.ctx.Done():
			client.Close(nil)
		}
	})
	return nil
}

func subscribe(client *core.Client, from core.Address, h *handler) error {
	if from.Queue {
		_, err := client.Consume(from.Name, core.ConsumerOptions{Encoder: h, AckAll: true, Prefetch: prefetch})
		return err
	}
	consumer, err := client.Listen(core.ConsumerOptions{Encoder: h})
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: from.Name}, core.ReplayAlways)
	}
	return err
}

// A handler hands a client's deliveries to the embedding program, and settles them.
type handler struct {
	subscription
	client *core.Client
	log    *slog.Logger
}

func (h *handler) Encode(_ *core.Buffer, d *core.Delivery) error {
	err := h.call(d.Message())
	switch {
	case !d.NeedsAck():
		return err
	case err != nil:
		h.client.Cancel(d)
	default:
		h.client.Ack(d)
	}
	h.client.Flush()
	return nil
}

func (h *handler) call(m *core.Message) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			h.log.Error("the embedding program's handler panicked", "from", h.from, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("the handler panicked: %v", cause)
		}
	}()
	h.handle(m)
	return nil
}
