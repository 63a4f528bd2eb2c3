package report

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"bridge/core/event"
	"bridge/core/internal/message"
)

// maxPending bounds the events that wait to be published.
const maxPending = 1 << 16

// EventMessage returns a JSON object for a topic, with the time and the given fields, which are pairs of name and value.
func EventMessage(topic event.Topic, fields ...string) *message.Message {
	object := map[string]string{"time": time.Now().UTC().Format("2006-01-02T15:04:05.000Z07:00")}
	for i := 0; i+1 < len(fields); i += 2 {
		object[fields[i]] = fields[i+1]
	}
	body, _ := json.Marshal(object) // strings always encode
	return &message.Message{To: message.TopicAddress(string(topic)), Body: body, ContentType: "application/json", UTF8: true, Guarantee: message.AtLeastOnce}
}

// An eventQueue holds the events that are not yet published, oldest first.
type eventQueue struct {
	mu       sync.Mutex
	pending  []*message.Message
	dropped  int  // for want of room in pending, since that was last logged
	draining bool // a goroutine is working through pending
}

// push adds an event, and reports whether the caller must start a goroutine that calls drain.
func (q *eventQueue) push(m *message.Message) (start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) >= maxPending {
		q.dropped++
		return false
	}
	q.pending = append(q.pending, m)
	start = !q.draining
	q.draining = true
	return start
}

// drain tries once to publish each event, until none is pending.
func (q *eventQueue) drain(ctx context.Context, log *slog.Logger, publish func(context.Context, *message.Message) error) {
	for ctx.Err() == nil {
		batch, dropped := q.take()
		if dropped > 0 {
			log.Warn("events arose faster than they could be published", "dropped", dropped)
		}
		if len(batch) == 0 {
			return
		}
		for _, m := range batch {
			if err := publish(ctx, m); err != nil {
				log.Debug("cannot publish an event", "topic", m.To.Name, "error", err)
			}
		}
	}
}

// take empties the queue. If it is empty already, the goroutine that asked must end.
func (q *eventQueue) take() (batch []*message.Message, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, dropped = q.pending, q.dropped
	q.pending, q.dropped = nil, 0
	q.draining = len(batch) > 0
	return batch, dropped
}

// Emit publishes a JSON object with the time and the given fields, which are
// pairs of name and value. It reaches subscribers and routes.
//
// Emit does not wait for the publish, so the caller may hold the lock of a
// queue. While nothing would get the event, it costs one lookup.
func (r *Reporter) Emit(topic event.Topic, fields ...string) {
	if !r.Listens(topic) {
		return
	}
	if r.events.push(EventMessage(topic, fields...)) {
		r.options.Spawn(func(ctx context.Context) { r.events.drain(ctx, r.options.Log, r.options.Publish) })
	}
}

// Listens reports whether a subscriber, a route or a history would get an event.
func (r *Reporter) Listens(topic event.Topic) bool { return r.options.Listens(string(topic)) }
