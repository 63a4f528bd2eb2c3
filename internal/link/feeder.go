package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/clock"
)

const (
	// feederPrefetch is small, because a purge of the named queue spares what its consumers hold.
	feederPrefetch = 16

	// A feeder adds nothing to a backlog that holds this much. The rest is as well off in its queue.
	fedMessages = 16 * maxInFlight
	fedBytes    = 16 << 20
)

// A feeder moves a named queue's messages into a link's backlog, each in one commit.
type feeder struct {
	*link
	client *core.Client
	ctx    context.Context
	end    context.CancelCauseFunc

	moving, movingBytes atomic.Int64 // moves that the backlog does not count yet
}

func (l *link) feedFrom(ctx context.Context, queue, selector string) {
	for pause := backoff(0); ; {
		began := time.Now()
		err := l.feed(ctx, queue, selector)
		if ctx.Err() != nil {
			return
		}
		l.report("link cannot take from a queue", fmt.Errorf("taking from the queue %s: %w", queue, err))
		if time.Since(began) > stableAfter {
			pause = 0
		}
		if !clock.Sleep(ctx, pause.next()) {
			return
		}
	}
}

func (l *link) feed(ctx context.Context, queue, selector string) (err error) {
	f := &feeder{link: l}
	f.ctx, f.end = context.WithCancelCause(ctx)
	defer f.end(nil)
	if f.client, err = connectHidden(l.broker, f.end); err != nil {
		return err
	}
	defer f.client.Close(nil)
	options := core.ConsumerOptions{Encoder: f, Guarantee: core.AtLeastOnce, AckAll: true, Prefetch: feederPrefetch, Selector: selector}
	if _, err := f.client.Consume(queue, options); err != nil {
		return err
	}
	<-f.ctx.Done()
	return context.Cause(f.ctx)
}

// Encode moves a message. One that it leaves alone returns to its queue when the feeder ends.
func (f *feeder) Encode(_ *core.Buffer, d *core.Delivery) error {
	m := d.Message().CopyFor(d.Address())
	m.Deadline, m.Due, m.Death, m.Retain = d.Deadline(), 0, nil, false
	backlog := f.broker.Queue(backlogPrefix + f.Name)
	if backlog == nil {
		f.end(core.ErrDeleted)
	} else if f.awaitRoom(backlog, m) {
		f.move(d, backlog, m)
	}
	return nil
}

// awaitRoom reports whether the feeder is to go on.
func (f *feeder) awaitRoom(backlog *core.Queue, m *core.Message) bool {
	for pause := 10 * time.Millisecond; f.ctx.Err() == nil && !f.hasRoom(backlog, m); pause = min(2*pause, time.Second) {
		clock.Sleep(f.ctx, pause)
	}
	return f.ctx.Err() == nil
}

// hasRoom leaves half of the backlog to the topics, whose messages have nowhere else to wait.
func (f *feeder) hasRoom(backlog *core.Queue, m *core.Message) bool {
	count, bytes := f.moving.Load(), f.movingBytes.Load() // first, so that a move is counted twice rather than not at all
	stats, policy := backlog.Stats(), backlog.Policy()
	count, bytes = count+waiting(stats), bytes+stats.Bytes+int64(m.Size())
	if h := f.heldPart.Load(); h != nil && !h.queues[m.To] {
		count, bytes = count-h.messages, bytes-h.bytes
	}
	return count <= 0 || count < share(policy.MaxMessages, fedMessages) && bytes <= share(policy.MaxBytes, fedBytes)
}

// A heldPart is the part of a backlog that belongs to held topics. It keeps back only the queues that are held themselves.
type heldPart struct {
	messages, bytes int64
	queues          map[core.Address]bool
}

// measureHeldPart counts on this: what waits while the session has nothing to send is held.
func (s *session) measureHeldPart() {
	holds := &s.retries.holds
	switch {
	case len(holds.topics) == 0:
		s.heldPart.Store(nil)
	case s.offered != nil && s.next == nil && len(s.inFlight) == 0:
		stats := s.local.backlog.Stats()
		h := &heldPart{messages: stats.Ready, bytes: stats.Bytes, queues: map[core.Address]bool{}}
		for _, r := range s.out {
			h.queues[r.From] = holds.has(r.From)
		}
		s.heldPart.Store(h)
	}
}

func share(capacity, most int64) int64 {
	if capacity == 0 {
		return most
	}
	return min(capacity/2, most)
}

func (f *feeder) move(d *core.Delivery, backlog *core.Queue, m *core.Message) {
	tx := new(core.Tx)
	tx.Ack(d)
	tx.Enqueue(backlog.Name(), m)
	size := int64(m.Size())
	done := func(_ core.Request, outcome error) ([]byte, error) {
		f.moving.Add(-1)
		f.movingBytes.Add(-size)
		if errors.Is(outcome, core.ErrTooLarge) {
			f.client.RejectBecause(d, outcome.Error())
			return nil, nil
		}
		return nil, outcome // Any other failure ends the feeder, so that no later move overtakes this one.
	}
	f.moving.Add(1)
	f.movingBytes.Add(size)
	if err := f.client.Submit(core.Request{Tx: tx, Done: done}); err != nil {
		f.client.Evict(err)
	}
	f.client.Flush()
}
