// Package tasks owns a broker's background goroutines.
package tasks

import (
	"context"
	"sync"

	"bridge/core/internal/fault"
)

// A Group runs work between its Start and its Stop.
type Group struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	started chan struct{}

	mu      sync.Mutex // keeps Go from adding to a group that Stop is waiting for
	running sync.WaitGroup
}

// NewGroup returns a group that has not started.
func NewGroup() *Group {
	g := &Group{started: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	return g
}

// Context ends with Stop.
func (g *Group) Context() context.Context { return g.ctx }

// Start lets the work begin.
func (g *Group) Start() { close(g.started) }

// Go runs work once the group has started, unless it has stopped.
func (g *Group) Go(work func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return
	}
	g.running.Go(func() {
		select {
		case <-g.started:
			work(g.ctx)
		case <-g.ctx.Done():
		}
	})
}

// Stop ends the work, waits for it, and reports whether it was the first to do so.
func (g *Group) Stop() bool {
	g.mu.Lock()
	first := g.ctx.Err() == nil
	g.cancel(fault.ErrStopping)
	g.mu.Unlock()
	g.running.Wait()
	return first
}
