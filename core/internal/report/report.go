// Package report tells others what happens in the broker: subscribers by events, and operators' tools through their observer and tracer.
package report

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"bridge/core/event"
	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/loglimit"
	"bridge/core/internal/message"
	"bridge/core/operator"
)

// mostLoggedFormats bounds the formats whose failure the log names in one minute.
const mostLoggedFormats = 20

// Options tie Reports to their broker.
type Options struct {
	Log     *slog.Logger
	Spawn   func(work func(context.Context))
	Listens func(topic string) bool                             // whether anything would get a message
	Publish func(ctx context.Context, m *message.Message) error // must not wait for room
}

// A Reporter is the part of Reports that adapters and links use. It is safe for concurrent use.
type Reporter struct {
	options        Options
	events         eventQueue
	tracer         atomic.Pointer[operator.Tracer]
	formatLog      loglimit.Causes
	formatFailures atomic.Int64
}

// Reports are a Reporter, and what only the core may tell.
type Reports struct {
	Reporter
	observer atomic.Pointer[operator.Observer]
}

// Init comes before any other use.
func (r *Reports) Init(o Options) { r.options = o }

// Observe implements operator.Partition.
func (r *Reports) Observe(o operator.Observer) { r.observer.Store(&o) }

// AskObserver returns the observer's answer.
func (r *Reports) AskObserver(question []byte) ([]byte, error) {
	o := r.observer.Load()
	if o == nil {
		return nil, fmt.Errorf("%w: the broker is starting", fault.ErrUnavailable)
	}
	return (*o).Answer(question)
}

// LimitReached tells the observer that a limit has refused a request or keeps it waiting. The queue is "" unless one is the cause.
func (r *Reports) LimitReached(key, queue string) {
	if o := r.observer.Load(); o != nil {
		(*o).LimitReached(key, queue)
	}
}

// Connected tells of a client that has logged in.
func (r *Reports) Connected(info connection.Info) {
	r.emitAbout(event.ClientConnected, &info, "")
	if o := r.observer.Load(); o != nil {
		(*o).Connected(info)
	}
}

// Disconnected tells of the end of such a client.
func (r *Reports) Disconnected(last operator.ClientStatus, why string) {
	if o := r.observer.Load(); o != nil {
		(*o).Disconnected(last, why)
	}
	r.emitAbout(event.ClientDisconnected, &last.Info, why)
	r.Trace(last.Info, connection.Note, "disconnected: "+why)
}

// LoginRefused tells the events and a trace of a login that has failed. The names are those that the client claimed.
func (r *Reporter) LoginRefused(info connection.Info, reason error) {
	r.emitAbout(event.ClientRefused, &info, reason.Error())
	r.Trace(info, connection.Note, "refused: "+reason.Error())
}

func (r *Reporter) emitAbout(topic event.Topic, info *connection.Info, reason string) {
	if r.Listens(topic) {
		r.Emit(topic, info.EventFields(reason)...)
	}
}

// FormatFailed counts and logs that m did not fit the format of owner, such as "room ops".
// It takes no lock of the engine, so an Encoder may call it.
func (r *Reporter) FormatFailed(owner string, m *message.Message, err error) {
	total := r.formatFailures.Add(1)
	if r.formatLog.IsNews(owner, mostLoggedFormats) {
		r.options.Log.Warn("a message does not fit a format", "format_of", owner, "to", m.To, "error", err, "failures", total)
	}
}

// FormatFailures returns how often FormatFailed was called.
func (r *Reports) FormatFailures() int64 { return r.formatFailures.Load() }
