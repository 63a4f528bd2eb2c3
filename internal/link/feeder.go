package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/core"
)

// feederPrefetch is small, because a purge of the named queue spares what its consumers hold.
const feederPrefetch = 16

// A feeder moves a named queue's messages into a link's backlog, each in one commit.
type feeder struct {
	*link
	client *core.Client
	ctx    context.Context
	end    context.CancelCauseFunc
}

func (l *link) feedFrom(ctx context.Context, queue string) {
	for pause := backoff(0); ; {
		began := time.Now()
		err := l.feed(ctx, queue)
		if ctx.Err() != nil {
			return
		}
		l.report("link cannot take from a queue", fmt.Errorf("taking from the queue %s: %w", queue, err))
		if time.Since(began) > steadyAfter {
			pause = 0
		}
		if !pause.wait(ctx, nil) {
			return
		}
	}
}

func (l *link) feed(ctx context.Context, queue string) (err error) {
	f := &feeder{link: l}
	f.ctx, f.end = context.WithCancelCause(ctx)
	defer f.end(nil)
	if f.client, err = connectHidden(l.broker, f.end); err != nil {
		return err
	}
	defer f.client.Close(nil)
	options := core.ConsumerOptions{Encoder: f, Guarantee: core.AtLeastOnce, AckAll: true, Prefetch: feederPrefetch}
	if _, err := f.client.Consume(queue, options); err != nil {
		return err
	}
	<-f.ctx.Done()
	return context.Cause(f.ctx)
}

// Encode moves a message. One that it leaves alone returns to its queue when the feeder ends.
func (f *feeder) Encode(_ *core.Buffer, d *core.Delivery) error {
	m := d.Message().Copy()
	m.To, m.Deadline, m.Due, m.Death, m.Retain = d.Address(), d.Deadline(), 0, nil, false
	backlog := f.broker.Queue(backlogPrefix + f.Name)
	if backlog == nil {
		f.end(core.ErrDeleted)
	} else if f.ctx.Err() == nil {
		f.move(d, backlog, m)
	}
	return nil
}

func (f *feeder) move(d *core.Delivery, backlog *core.Queue, m *core.Message) {
	tx := new(core.Tx)
	tx.Ack(d)
	tx.Enqueue(backlog.Name(), m)
	if err := f.client.Commit(tx); errors.Is(err, core.ErrBlocked) {
		f.client.Park(tx, false, f.check)
	} else {
		f.check(err)
	}
	f.client.Flush()
}

func (f *feeder) check(err error) {
	if err != nil {
		f.end(err)
	}
}
