package core

import (
	"context"
	"sync"
)

// spawn runs work in the background, once recovery is over and unless the broker has closed.
func (b *Broker) spawn(work func(context.Context)) { b.tasks.run(work) }

// tasks owns the broker's background goroutines.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	started chan struct{}

	mu      sync.Mutex // keeps run from adding to a group that stop is waiting for
	running sync.WaitGroup
}

func (t *tasks) init() {
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.started = make(chan struct{})
}

func (t *tasks) start() { close(t.started) }

func (t *tasks) run(work func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return
	}
	t.running.Go(func() {
		select {
		case <-t.started:
			work(t.ctx)
		case <-t.ctx.Done():
		}
	})
}

// stop ends the tasks and reports whether it was the first to do so.
func (t *tasks) stop() bool {
	t.mu.Lock()
	first := t.ctx.Err() == nil
	t.cancel(ErrStopping)
	t.mu.Unlock()
	t.running.Wait()
	return first
}
