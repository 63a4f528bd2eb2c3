package bridge

import (
	"context"
	"errors"
	"io"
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

const retryPause = 100 * time.Millisecond

type subscription struct {
	ctx    context.Context
	from   core.Address
	handle handler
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

// retry subscribes once the partition that s needs is back.
func (t *term) retry(s subscription) {
	err := core.ErrUnavailable
	for ; errors.Is(err, core.ErrUnavailable) && !s.ended(); err = t.subscribe(s) {
		time.Sleep(retryPause)
	}
	if err != nil && !errors.Is(err, core.ErrStopping) && !s.ended() {
		t.broker.log.Error("cannot subscribe for the embedding program", "to", s.from, "error", err)
	}
}

func (t *term) subscribe(s subscription) error {
	evicted := make(chan error, 1)
	info := core.ClientInfo{Protocol: "embedded", Name: s.from.String(), Trusted: true}
	client, err := t.core.Connect(info, io.Discard, func(reason error) { evicted <- reason })
	if err != nil {
		return err
	}
	if err := subscribe(client, s.from, core.ConsumerOptions{Encoder: s.handle}); err != nil {
		client.Close(err)
		return err
	}
	client.Flush()
	t.workers.Go(func() {
		select {
		case reason := <-evicted:
			if client.Close(reason); errors.Is(reason, core.ErrUnavailable) {
				t.retry(s)
			}
		case <-s.ctx.Done():
			client.Close(nil)
		}
	})
	return nil
}

func subscribe(client *core.Client, from core.Address, options core.ConsumerOptions) error {
	if from.Queue {
		_, err := client.Consume(from.Name, options)
		return err
	}
	consumer, err := client.Listen(options)
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: from.Name}, core.ReplayAlways)
	}
	return err
}

type handler func(*core.Message)

func (h handler) Encode(_ *core.Buffer, d *core.Delivery) error {
	h(d.Message())
	return nil
}
