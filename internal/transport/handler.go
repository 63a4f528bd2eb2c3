package transport

import (
	"errors"
	"log/slog"
	"net"
	"runtime/debug"

	"bridge/core"
	"bridge/internal/prefetch"
	"bridge/internal/transport/poll"
)

// This file runs an adapter's connection, and lets it do without a goroutine between its frames. A connection
// that did not come from a poller keeps a goroutine, but changes it for a new one whenever its stack may have grown.

// A Handler is an adapter's side of one connection. Only one of its methods runs at a time.
// One that is also a prefetch.Chain is asked before Serve.
type Handler interface {
	// LogIn may wait as it likes.
	LogIn() error
	// Serve handles frames until one fails, or AwaitFrame does. After ErrIdle it is called again.
	// It calls Reader.Yield before any wait that is neither the Reader's nor core.Client.Submit's.
	Serve() error
	// End gets the error of LogIn or Serve, which is nil after an orderly goodbye. The connection is closed afterwards.
	End(reason error)
}

var (
	// ErrIdle says that the next frame has to wait for the connection's next turn.
	ErrIdle = poll.ErrIdle

	// ErrPanicked ends a connection whose handler has panicked.
	ErrPanicked = errors.New("the server failed on this connection; its log says more")
)

// A run is a Reader as the poller sees it.
type run Reader

// Serve runs h until the connection has ended.
func (r *Reader) Serve(h Handler, log *slog.Logger) { r.start(h, log, nil) }

// Start is Serve, but may return earlier, and calls ended at the end. That takes less memory.
func (r *Reader) Start(h Handler, log *slog.Logger, ended func()) { r.start(h, log, ended) }

func (r *Reader) start(h Handler, log *slog.Logger, ended func()) {
	r.handler, r.log, r.ended = h, log, ended
	if err := r.guard(h.LogIn); err != nil {
		r.end(err)
		return
	}
	r.parks, r.deepStack = ended != nil, true
	(*run)(r).Run()
}

func (t *run) Run() {
	r := (*Reader)(t)
	err := r.guard(r.handler.Serve)
	switch {
	case !errors.Is(err, ErrIdle):
		r.end(err)
	case r.polled == nil:
		r.deepStack = false
		go t.Run()
	default:
		if r.idle != nil {
			r.idle.start()
		}
		r.polled.Park(t)
	}
}

func (t *run) Prefetch(level int) {
	if level == 0 {
		prefetch.Value(t)
	} else if handler, ok := t.handler.(prefetch.Chain); ok {
		handler.Prefetch(level - 1)
	}
}

func (r *Reader) end(reason error) {
	r.Yield()
	r.Release()
	if r.idle != nil {
		r.idle.Stop()
		r.idle.endRead, r.idle = nil, nil // Its timer must not keep the connection either.
	}
	_ = r.guard(func() error { // It logs what fails.
		r.handler.End(reason)
		return nil
	})
	_ = r.conn.Close() // Most handlers have closed it.
	if r.ended != nil {
		r.ended()
	}
}

// guard keeps a panic in step from reaching any other connection.
func (r *Reader) guard(step func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			logPanic(r.log, r.conn, fault)
			err = ErrPanicked
		}
	}()
	return step()
}

func logPanic(log *slog.Logger, conn net.Conn, fault any) {
	log.Error("a connection's handler panicked", "remote", conn.RemoteAddr(), "panic", fault, "stack", string(debug.Stack()))
}

// AwaitFrame returns once the next frame's first byte is buffered. In a Handler's Serve it may fail with ErrIdle instead of waiting.
func (r *Reader) AwaitFrame() error {
	if len(r.unread) > 0 {
		return nil
	}
	return r.fill(0, r.parks)
}

// Yield says that the caller is about to wait or to take long, so that other connections need not wait for it.
func (r *Reader) Yield() {
	r.deepStack = true
	if r.polled != nil {
		r.polled.Yield()
	}
}

// Scheduler returns what should run the connection's writer, or nil.
func (r *Reader) Scheduler() core.Scheduler {
	if r.polled == nil {
		return nil
	}
	return r.polled
}

func (r *Reader) readOrIdle() error {
	if r.polled == nil && r.deepStack {
		return ErrIdle
	} else if r.polled == nil {
		return r.readInTime()
	}
	if r.idle != nil {
		r.idle.Stop() // If it has expired, the read fails.
	}
	n, err := r.polled.NoWait(r.conn, r.room())
	if n == 0 {
		r.release()
		return err
	}
	r.arrived(n)
	return nil
}
