package server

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

// Publish does the work of bridge.Broker.Publish, which describes it.
func (s *Server) Publish(ctx context.Context, m *core.Message) error {
	owner := s.Core()
	if owner == nil {
		return core.ErrFenced
	}
	client, err := owner.Connect(core.ClientInfo{Protocol: "embedded", Trusted: true, Hidden: true}, io.Discard, func(error) {})
	if err != nil {
		return err
	}
	defer client.Close(nil)
	defer context.AfterFunc(ctx, func() { client.Evict(context.Cause(ctx)) })()

	err = client.Submit(core.Request{Message: m})
	client.Flush()
	if err != nil || m.Guarantee == core.AtMostOnce {
		return err
	}
	return client.Sync(ctx)
}

// Subscribe does the work of bridge.Broker.Subscribe, which describes it.
func (s *Server) Subscribe(ctx context.Context, from core.Address, handle func(*core.Message)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Err() != nil {
		return core.ErrStopping
	}
	sub := subscription{ctx, from, handle}
	if p := s.primary.Load(); p != nil {
		if err := p.change(func() error { return p.subscribe(sub) }); err != nil {
			return err
		}
	}
	if s.node != nil {
		s.subscriptions = append(slices.DeleteFunc(s.subscriptions, subscription.ended), sub)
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

func (sub subscription) ended() bool { return sub.ctx.Err() != nil }

// resubscribeLocked gives a new partition the subscriptions that were made before it.
func (p *partition) resubscribeLocked() {
	s := p.server
	s.subscriptions = slices.DeleteFunc(s.subscriptions, subscription.ended)
	for _, sub := range s.subscriptions {
		if err := p.subscribe(sub); err != nil {
			p.workers.Go(func() { p.retry(sub) })
		}
	}
}

// retry subscribes as soon as that is possible: a partition may have to come back, or a limit to make room.
func (p *partition) retry(sub subscription) {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-sub.ctx.Done():
			return
		case <-p.stopped.Done():
			return
		}
		err := p.subscribe(sub)
		if err == nil || errors.Is(err, core.ErrStopping) {
			return
		}
		if !errors.Is(err, core.ErrUnavailable) {
			p.server.log.Error("cannot subscribe for the embedding program; trying again", "to", sub.from, "error", err)
		}
	}
}

func (p *partition) subscribe(sub subscription) error {
	evicted := make(chan error, 1)
	info := core.ClientInfo{Protocol: "embedded", Name: sub.from.String(), Trusted: true}
	client, err := p.core.Connect(info, io.Discard, func(reason error) { evicted <- reason })
	if err != nil {
		return err
	}
	if err := subscribe(client, sub.from, &handler{sub, client, p.server.log}); err != nil {
		client.Close(err)
		return err
	}
	client.Flush()
	p.workers.Go(func() {
		select {
		case reason := <-evicted:
			client.Close(reason)
			if !errors.Is(reason, core.ErrStopping) {
				p.retry(sub)
			}
		case <-sub.ctx.Done():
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
		h.client.Requeue(d)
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
