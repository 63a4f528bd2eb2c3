package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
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
	f.output.text(retryField)
	if err != nil {
		f.skipGap()
	}
	if withRetained && (cursor == "" || err != nil) {
		for m := range f.retained() {
			f.appendData(m)
		}
	}
	// The id lets a client resume from here even if it is cut off before the first message.
	// It follows the retained messages, so that a client which is cut off among them gets them again.
	f.appendID()
	f.output.text("\n")
	f.streamEvents()
	return nil
}

func (f *follower) streamEvents() {
	for {
		f.output.flush()
		if f.output.gone {
			return
		}
		events, err := f.await(streamBatch, heartbeat)
		switch {
		case errors.Is(err, errCursorTooOld):
			f.skipGap()
			f.appendID()
			f.output.text("\n")
		case err != nil:
			f.output.text(notice("end", err))
			f.output.flush()
			return
		case len(events) == 0:
			f.output.text(":\n\n")
		}
		for m := range f.readable(events) {
			f.appendID()
			f.appendData(m)
		}
	}
}

// skipGap tells a stream what it has missed with an event. An error status
// would make a browser's EventSource give up for good.
func (f *follower) skipGap() {
	_, f.position = f.tail.span()
	f.output.text(notice("gap", errors.New("messages were missed: they are no longer kept")))
}

func (f *follower) appendData(m message) {
	f.output.text("data: ")
	f.output.message(m)
	f.output.text("\n\n")
}

func (f *follower) appendID() {
	f.output.text("id: " + f.tail.cursor(f.position) + "\n")
}

func notice(kind string, why error) string {
	return fmt.Sprintf("event: %s\ndata: %s\n\n", kind, appendJSON(nil, map[string]string{"error": why.Error()}))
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
	f.output.text(`{"messages":[`)
	if !withRetained || f.output.list(f.retained()) == 0 {
		f.tail.awaitHistory(r.Context(), f.position, int(most))
		events, err := f.await(int(most), wait)
		if err != nil {
			return err
		}
		f.output.list(f.readableUpTo(events, int(most)))
	}
	f.output.text(`],"next":"` + f.tail.cursor(f.position) + "\"}\n")
	f.output.flush()
	return nil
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
			f.position++
			expired := e.deadline != 0 && e.deadline <= core.Now()
			if f.output.gone || !expired && f.handler.mayRead(f.request, e.message) && !yield(show(e.message, e.deadline)) {
				return
			}
		}
	}
}

// readableUpTo is readable for events, and for those that follow them now, up to most in all.
func (f *follower) readableUpTo(events []event, most int) iter.Seq[message] {
	return func(yield func(message) bool) {
		for len(events) > 0 && !f.output.gone {
			for m := range f.readable(events) {
				if !yield(m) {
					return
				}
			}
			most -= len(events)
			events = f.tail.readOn(f.position, most)
		}
	}
}

// retained yields the filter's retained messages, which take no place in the tail.
// While memory is short the large ones come last, each loaded anew once there is room for it.
func (f *follower) retained() iter.Seq[message] {
	return func(yield func(message) bool) {
		postponed := map[string]int{} // sizes by topic
		for m := range f.retainedOn(f.name) {
			if size := len(m.source.Body); size > writeStep && f.handler.memoryIsShort() {
				postponed[strings.Clone(m.Name)] = size
			} else if !yield(m) {
				return
			}
		}
		for topic, size := range postponed {
			if !f.yieldOnceItFits(topic, size, yield) {
				return
			}
		}
	}
}

func (f *follower) yieldOnceItFits(topic string, size int, yield func(message) bool) bool {
	defer f.output.release()
	if err := f.output.reserve(f.Context(), size); err != nil {
		f.output.abort() // A client must not take a part of the messages for all.
		return false
	}
	for m := range f.retainedOn(topic) {
		f.output.allowance.HandOver()
		if !yield(m) {
			return false
		}
	}
	return true
}

func (f *follower) retainedOn(filter string) iter.Seq[message] {
	return func(yield func(message) bool) {
		selects, _ := f.handler.broker.Selector(f.tail.key.selector) // the tail has parsed it before
		for m, err := range f.handler.broker.History().Retained(filter) {
			if err != nil {
				f.handler.log.Error("cannot read a retained message", "filter", filter, "error", err)
				continue
			}
			if !f.handler.mayRead(f.request, m) || selects != nil && !selects(m) {
				continue
			}
			shown := show(m, m.Deadline)
			shown.Retained = true
			if f.output.gone || !yield(shown) {
				return
			}
		}
	}
}

// memoryIsShort reports whether more than half of limits.memory is in use.
func (h *Handler) memoryIsShort() bool {
	memory := h.broker.Usage().Memory
	return memory.Limit > 0 && memory.Used > memory.Limit/2
}
