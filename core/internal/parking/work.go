package parking

import (
	"context"
	"slices"

	"bridge/core/internal/loss"
)

// work is the goroutine of a Lot. It goes through the items in runs, until there are none.
func (l *Lot[R, S]) work(waiting *list[parked[R, S]]) {
	conn := l.Host.Conn()
	for more := true; more; {
		ctx, interrupt := context.WithCancel(conn.Context)
		l.mu.Lock()
		run := waiting.beginRun(interrupt, l.Host.Shared().Forwards)
		l.mu.Unlock()
		done := l.process(ctx, run)
		interrupt()
		more = l.endRun(len(run), done)
		conn.Block.Report(nil)
		waiting.moved.Fire()
	}
}

// endRun drops the items of a run that are done, and reports whether any are left.
func (l *Lot[R, S]) endRun(tried, done int) (more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list.endRun(tried, done)
	if l.list.len() > 0 {
		return true
	}
	l.list = nil
	l.active.Store(l.abandoning) // What the reader has left must not overtake what was abandoned.
	l.Host.Conn().SetBlocked(false)
	return false
}

// process returns how many items of a run it has dealt with, which is at least one.
func (l *Lot[R, S]) process(ctx context.Context, run []item[parked[R, S]]) int {
	defer l.Host.Flush()
	switch run[0].kind {
	case settlement:
		_ = l.settle(run) // A failure has evicted the client.
		return len(run)
	case reply:
		// Once the client is evicted, what came before may have been abandoned, and the reply would vouch for it.
		if l.Host.Conn().Context.Err() == nil {
			l.Host.Answer(run[0].value.reply)
		}
		return 1
	default:
		return l.processRequests(ctx, run)
	}
}

// processRequests is process for a run that starts with a request.
func (l *Lot[R, S]) processRequests(ctx context.Context, run []item[parked[R, S]]) int {
	conn, first := l.Host.Conn(), &run[0].value
	n, outcome := l.commit(ctx, run)
	switch {
	case outcome == nil:
		outcome = l.settle(run[:n]) // This comes before the answers, which vouch for these acks too.
	case conn.Context.Err() != nil && first.sends > 0:
		l.Host.Shared().Losses.Dropped(conn.Info.Name, loss.PublisherLeft, int64(first.sends))
	}
	if outcome != nil {
		l.Host.Refuse(first.request, outcome)
	}
	for i := range n {
		if run[i].kind != request {
			continue
		}
		if end := l.Host.Finish(run[i].value.request, outcome); end != nil {
			l.abandon(end)
		}
	}
	if outcome != nil && conn.Context.Err() != nil {
		l.abandoning = true
	}
	return n
}

// commit returns how many items of a run are accepted or need no more waiting, or else 1 and why the first is refused.
func (l *Lot[R, S]) commit(ctx context.Context, run []item[parked[R, S]]) (n int, err error) {
	// The end of a connection abandons what a limit holds back, and all that follows a failure.
	// What is only being forwarded goes on, as if it had not had to wait.
	conn, first := l.Host.Conn(), &run[0].value
	heldBack := conn.Block.Active() && first.sends > 0
	if conn.Context.Err() != nil && (l.abandoning || heldBack) {
		return 1, context.Cause(conn.Context)
	}
	requests := make([]R, 0, len(run))
	for i := range run {
		if run[i].kind == request {
			requests = append(requests, run[i].value.request)
		}
	}
	accepted, err := l.Host.Commit(ctx, requests, first.deadline)
	if err != nil {
		return 1, err
	}
	for i := range run {
		if run[i].kind != request {
			continue
		}
		if accepted == 0 {
			return i, nil
		}
		accepted--
	}
	return len(run), nil
}

// settle applies the settlements among items, whose earlier publishes have been accepted, or else gives their deliveries back.
func (l *Lot[R, S]) settle(items []item[parked[R, S]]) (err error) {
	if !slices.ContainsFunc(items, func(it item[parked[R, S]]) bool { return it.kind == settlement }) {
		return nil
	}
	if !l.abandoning {
		err = l.Host.SyncPublishes()
	}
	if err != nil {
		l.abandon(err)
	}
	for i := range items {
		if items[i].kind == settlement {
			l.Host.Settle(items[i].value.settlement, l.abandoning)
		}
	}
	return err
}

// abandon ends the connection, and lets nothing that is parked from here on take effect.
func (l *Lot[R, S]) abandon(reason error) {
	conn := l.Host.Conn()
	l.abandoning = true
	conn.Evict(reason)
	conn.Cancel(reason) // Evict does nothing while another goroutine is ending the client.
}
