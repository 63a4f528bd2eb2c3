package feed

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"bridge/core"
)

const (
	longestWait = 5 * time.Minute
	// heartbeat keeps proxies from closing a quiet stream, and finds clients that have gone.
	heartbeat = 15 * time.Second
	// Events are checked for their deadline as they are encoded, so few are encoded ahead.
	streamBatch = 256
	pollBatch   = 1000

	retryField = "retry: 1000\n"
)

// A follower is one request's place in a tail.
type follower struct {
	*request
	handler  *Handler
	tail     *tail
	position uint64
	out      []byte
	gone     bool // a write has failed
}

// newFollower starts at the present, or at the beginning of a new replay. The caller must leave its tail.
func (h *Handler) newFollower(r *request, cursor string) (*follower, error) {
	since := r.since()
	if err := cmp.Or(r.parameterError(), h.checkFilter(r)); err != nil {
		return nil, err
	}
	key := tailKey{user: r.user, filter: r.name, selector: r.query.Get("selector")}
	if cursor != "" {
		since = 0 // a browser that resumes repeats its first URL
	}
	t, err := h.tails.join(key, cursor, since, r.RemoteAddr)
	if err != nil {
		return nil, err
	}
	f := &follower{request: r, handler: h, tail: t}
	if since == 0 {
		_, f.position = t.span()
	}
	return f, nil
}

// stream sends server-sent events until the client leaves or its tail ends.
func (h *Handler) stream(r *request) error {
	r.only("after", "retained", "selector", "since")
	withRetained := r.flag("retained", true) && !r.query.Has("since")
	cursor := cmp.Or(r.Header.Get("Last-Event-ID"), r.query.Get("after"))
	f, err := h.newFollower(r, cursor)
	if err != nil {
		return err
	}
	defer f.tail.leave()
	if cursor != "" {
		f.position, err = f.tail.position(cursor)
		if errors.Is(err, core.ErrInvalid) {
			return err
		}
	}
	r.w.Header().Set("Content-Type", eventStreamType)
	r.w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back
	f.out = append(f.out, retryField...)
	if err != nil {
		f.skipGap()
	}
	if withRetained && (cursor == "" || err != nil) {
		for m := range f.retained() {
			f.out = append(appendJSON(append(f.out, "data: "...), m), "\n\n"...)
		}
	}
	// The id lets a client resume from here even if it is cut off before the first message.
	// It follows the retained messages, so that a client which is cut off among them gets them again.
	f.appendID()
	f.out = append(f.out, '\n')
	f.streamEvents()
	return nil
}

func (f *follower) streamEvents() {
	for {
		f.flush()
		if f.gone {
			return
		}
		events, err := f.await(streamBatch, heartbeat)
		switch {
		case errors.Is(err, errCursorTooOld):
			f.skipGap()
			f.appendID()
			f.out = append(f.out, '\n')
		case err != nil:
			f.out = appendNotice(f.out, "end", err)
			f.flush()
			return
		case len(events) == 0:
			f.out = append(f.out, ":\n\n"...)
		}
		for m := range f.readable(events) {
			f.appendID()
			f.out = append(appendJSON(append(f.out, "data: "...), m), "\n\n"...)
		}
	}
}

// skipGap tells a stream what it has missed with an event. An error status
// would make a browser's EventSource give up for good.
func (f *follower) skipGap() {
	_, f.position = f.tail.span()
	f.out = appendNotice(f.out, "gap", errors.New("messages were missed: they are no longer kept"))
}

func (f *follower) appendID() {
	f.out = append(append(append(f.out, "id: "...), f.tail.cursor(f.position)...), '\n')
}

func appendNotice(out []byte, kind string, why error) []byte {
	out = append(out, "event: "+kind+"\ndata: "...)
	return append(appendJSON(out, map[string]string{"error": why.Error()}), "\n\n"...)
}

// poll answers as soon as there are messages after the cursor, or when the wait is over.
func (h *Handler) poll(r *request) error {
	r.only("after", "max", "retained", "selector", "since", "wait")
	wait, most := r.duration("wait", 0, 0, longestWait), r.number("max", pollBatch, 1, pollBatch)
	withRetained := r.flag("retained", true) && !r.query.Has("since")
	cursor := r.query.Get("after")
	f, err := h.newFollower(r, cursor)
	if err != nil {
		return err
	}
	defer f.tail.leave()
	if cursor != "" {
		if f.position, err = f.tail.position(cursor); err != nil {
			return err
		}
		withRetained = false
	}
	r.w.Header().Set("Content-Type", jsonType)
	f.out = append(f.out, `{"messages":[`...)
	if !withRetained || f.appendList(f.retained()) == 0 {
		f.tail.awaitHistory(r.Context(), f.position, int(most))
		events, err := f.await(int(most), wait)
		if err != nil {
			return err
		}
		f.appendList(f.readable(events))
	}
	f.out = append(f.out, `],"next":"`+f.tail.cursor(f.position)+"\"}\n"...)
	f.flush()
	return nil
}

func (f *follower) appendList(messages iter.Seq[message]) (count int) {
	for m := range messages {
		count++
		if count > 1 {
			f.out = append(f.out, ',')
		}
		f.out = appendJSON(f.out, m)
	}
	return count
}

// await returns the next events, or none once it has waited for patience.
func (f *follower) await(most int, longest time.Duration) ([]event, error) {
	timeout := time.After(longest)
	for {
		events, arrived, err := f.tail.read(f.position, most)
		if arrived == nil {
			return events, err
		}
		select {
		case <-arrived:
		case <-f.tail.ctx.Done():
		case <-timeout:
			return nil, nil
		case <-f.Context().Done():
			return nil, context.Cause(f.Context())
		}
	}
}

// readable moves past events, and yields those that may still be shown.
func (f *follower) readable(events []event) iter.Seq[message] {
	return func(yield func(message) bool) {
		for _, e := range events {
			f.flushIfFull()
			f.position++
			expired := e.deadline != 0 && e.deadline <= core.Now()
			if f.gone || !expired && f.handler.mayRead(f.request, e.message) && !yield(show(e.message, e.deadline)) {
				return
			}
		}
	}
}

// retained yields the filter's retained messages, which take no place in the tail.
func (f *follower) retained() iter.Seq[message] {
	return func(yield func(message) bool) {
		selects, _ := f.handler.broker.Selector(f.tail.key.selector) // the tail has parsed it before
		for m, err := range f.handler.broker.Retained(f.name) {
			if err != nil {
				f.handler.log.Error("cannot read a retained message", "filter", f.name, "error", err)
				continue
			}
			if !f.handler.mayRead(f.request, m) || selects != nil && !selects(m) {
				continue
			}
			shown := show(m, m.Deadline)
			shown.Retained = true
			if f.gone || !yield(shown) {
				return
			}
			f.flushIfFull()
		}
	}
}

func (f *follower) flushIfFull() {
	if len(f.out) >= writeStep {
		f.flush()
	}
}

// flush gives the buffer up, so that an idle stream holds none.
func (f *follower) flush() {
	f.gone = f.gone || f.send(f.out) != nil
	f.out = nil
}
