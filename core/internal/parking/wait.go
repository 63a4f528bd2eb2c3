package parking

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/core/internal/fault"
)

// This file waits: for room at a limit, and for what is parked.

// Deadline returns when a request that starts to wait now is refused, or zero for never.
func (l *Lot[R, S]) Deadline() time.Time {
	if timeout := l.Host.Shared().Rules.Load().Limits.BlockTimeout; timeout > 0 {
		return time.Now().Add(timeout)
	}
	return time.Time{}
}

// Retry calls attempt whenever there may be room, until that returns anything but a fault.BlockedError.
// The client counts as blocked from the first wait on. Once ctx ends or the deadline passes, it returns the refusal.
func (l *Lot[R, S]) Retry(ctx context.Context, deadline time.Time, attempt func() error) error {
	began := time.Now()
	for {
		err := attempt()
		wait, ok := errors.AsType[fault.BlockedError](err)
		if !ok {
			return err
		}
		if time.Since(began) >= fault.Recheck { // a shorter wait is only flow control
			l.Host.Conn().LogBlock(wait.Refusal)
		}
		if err := l.awaitLimit(ctx, wait, deadline); err != nil {
			return err
		}
	}
}

// awaitLimit returns nil when it is worth trying again, or else the refusal.
func (l *Lot[R, S]) awaitLimit(ctx context.Context, wait fault.BlockedError, deadline time.Time) error {
	conn := l.Host.Conn()
	conn.Block.SetCause(wait.Refusal)
	conn.SetBlocked(true)
	l.NoteBlocked(wait.Refusal)
	conn.Block.Report(wait.Refusal)
	if l.Host.Shared().Stopping.Load() {
		return fault.ErrStopping
	}
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-wait.Room:
		return nil
	case <-time.After(fault.Recheck):
		return nil
	case <-timeout:
		conn.CountRefusal(wait.Refusal)
		return fmt.Errorf("%w, and limits.block_timeout has passed", wait.Refusal)
	case <-ctx.Done():
		if conn.Context.Err() != nil {
			return context.Cause(conn.Context)
		}
		conn.CountRefusal(wait.Refusal)
		return wait.Refusal
	}
}

// NoteBlocked counts the client as blocked for as long as anything is parked, which ends any Wait.
func (l *Lot[R, S]) NoteBlocked(cause error) {
	conn := l.Host.Conn()
	conn.Block.SetCause(cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.list != nil {
		conn.SetBlocked(true)
		l.list.moved.Fire()
	}
}

// Wait returns once all that is parked now has finished, or a limit holds it back, and reports whether one does.
func (l *Lot[R, S]) Wait() (blocked bool) {
	if !l.Active() {
		return false
	}
	block := &l.Host.Conn().Block
	if !block.Active() {
		l.Host.Flush()
	}
	return !l.await(context.Background(), block.Active)
}

// Drain is Wait, however long a limit holds it back. It reports false if ctx ends first.
func (l *Lot[R, S]) Drain(ctx context.Context) bool {
	return l.await(ctx, func() bool { return false })
}

func (l *Lot[R, S]) await(ctx context.Context, giveUp func() bool) (finished bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := l.list
	if waiting == nil {
		return true
	}
	for passed := waiting.mark(); !passed(); {
		if ctx.Err() != nil || giveUp() {
			return false
		}
		moved := waiting.moved.Next()
		l.mu.Unlock()
		l.Host.Conn().Yield()
		select {
		case <-moved:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	return true
}
