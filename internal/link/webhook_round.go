package link

import (
	"context"
	"fmt"
	"time"

	"bridge/core"
)

// A round is a webhook's client of the core, until its messages have to return to the backlog.
type round struct {
	local *localClient
	ctx   context.Context // its cause says why the round ended
	end   context.CancelCauseFunc

	// offered has no buffer, so that the core's writer waits in place of the messages. A nil is one that cannot be sent.
	offered chan *posting
	failure error // if set, it counts against the oldest message
}

func (w *webhook) beginRound(ctx context.Context, backlog *core.Queue) (*round, error) {
	r := &round{offered: make(chan *posting)}
	r.ctx, r.end = context.WithCancelCause(ctx)
	client, err := connectHidden(w.broker, r.end) // or each failed request would show as a client that comes and goes
	if err != nil {
		r.end(nil)
		return nil, err
	}
	r.local = &localClient{client: client, backlog: backlog}
	r.local.setWindow(w.nextSize())
	err = r.local.consume(nil, func(d *core.Delivery) error {
		p, err := w.prepare(d)
		select {
		case r.offered <- p:
		case <-r.ctx.Done():
		}
		return err
	})
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// prepare runs on the core's writer, so it reads only what never changes.
func (w *webhook) prepare(d *core.Delivery) (*posting, error) {
	m := d.Message()
	_, r, err := w.out.carrier(m)
	shaped := m
	if err == nil && r.format != nil {
		shaped, err = w.reshape(r, m)
	}
	if err != nil {
		w.refused.Add(1)
		w.report("link cannot send a message", fmt.Errorf("sending %.100q: %w", m.To, err))
		return nil, err
	}
	p := &posting{delivery: d, published: m.Time, from: m.To, sentTo: m.To}
	if m.To.Queue {
		p.sentTo = m.OriginalDestination()
	}
	if p.empty = shaped == nil || r.format != nil && m.ClearsRetained(); p.empty {
		return p, nil
	}
	p.body, p.contentType = shaped.Body, shaped.ContentType
	if w.batch > 1 {
		p.body = asLine(p.body)
	}
	return p, nil
}

// gather waits for a message, and adds those that wait behind it. It never waits for more to be published.
func (r *round) gather(size, bytes int, patience time.Duration) (batch []posting) {
	r.local.setWindow(size)
	var overdue <-chan time.Time
	for due, taken := 1, 0; due > 0 && len(batch) < size && taken < bytes; due-- {
		select {
		case p := <-r.offered:
			if overdue == nil && size > 1 {
				stats := r.local.backlog.Stats()
				due, overdue = int(max(stats.Ready+stats.Unacked, 1)), time.After(patience)
			}
			if p != nil {
				batch, taken = append(batch, *p), taken+len(p.body)+1
			}
		case <-overdue:
			due = 0
		case <-r.ctx.Done():
			return nil
		}
	}
	r.local.setWindow(max(len(batch), 1)) // what is published during the request stays in the backlog
	return batch
}

// close returns all that is not settled to its place.
func (r *round) close() {
	r.end(nil)
	r.local.close(r.failure)
}
