package core

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"
)

const (
	eventPrefix      = "$SYS/events/"
	limitEventPrefix = eventPrefix + "limit/"

	// maxPendingEvents bounds the events that wait to be published.
	maxPendingEvents = 1 << 16
)

// An Event is the topic of one kind of the broker's own announcements.
type Event string

// The events. The manual lists the fields of each.
const (
	EventClientConnected    Event = eventPrefix + "client/connected"
	EventClientDisconnected Event = eventPrefix + "client/disconnected"
	EventClientRefused      Event = eventPrefix + "client/refused"

	EventLimitNear    Event = limitEventPrefix + "near"
	EventLimitReached Event = limitEventPrefix + "reached"
	EventLimitCleared Event = limitEventPrefix + "cleared"

	EventLinkUp      Event = eventPrefix + "link/up"
	EventLinkDown    Event = eventPrefix + "link/down"
	EventLinkSession Event = eventPrefix + "link/session"
)

// An eventQueue holds the events that are not yet published, oldest first.
type eventQueue struct {
	mu         sync.Mutex
	pending    []*Message
	dropped    int  // for want of room in pending, since that was last logged
	publishing bool // a goroutine is working through pending
}

// Emit publishes a JSON object with the time and the given fields, which are
// pairs of name and value. It reaches subscribers and routes in every partition.
//
// Emit does not wait for the publish, so the caller may hold any lock that comes
// before topicIndex.mu. While nothing would get the event, it costs one lookup.
func (b *Broker) Emit(event Event, fields ...string) {
	if !b.Listens(event) {
		return
	}
	if b.events.push(eventMessage(event, fields...)) {
		b.spawn(b.publishEvents)
	}
}

// Listens reports whether a subscriber, a route or a history in any partition would get an event.
func (b *Broker) Listens(event Event) bool {
	dest, err := b.destination(TopicAddress(string(event)))
	return err == nil && (!dest.direct || len(dest.receivers) > 0)
}

func eventMessage(event Event, fields ...string) *Message {
	return &Message{To: TopicAddress(string(event)), Body: eventBody(fields), ContentType: "application/json", UTF8: true, Guarantee: AtLeastOnce}
}

func eventBody(fields []string) []byte {
	object := map[string]string{"time": time.Now().UTC().Format("2006-01-02T15:04:05.000Z07:00")}
	for i := 0; i+1 < len(fields); i += 2 {
		object[fields[i]] = fields[i+1]
	}
	body, _ := json.Marshal(object) // strings always encode
	return body
}

// publishEvents runs until none is pending. An event that a limit turns away is
// counted as a refused publish; waiting for room would hold up the news of that limit.
func (b *Broker) publishEvents(ctx context.Context) {
	for ctx.Err() == nil {
		batch, dropped := b.events.take()
		if dropped > 0 {
			b.log.Warn("events arose faster than they could be published", "dropped", dropped)
		}
		if len(batch) == 0 {
			return
		}
		for _, m := range batch {
			b.publishEvent(ctx, m)
		}
	}
}

func (b *Broker) publishEvent(ctx context.Context, m *Message) {
	tx := NewTx(m)
	if strings.HasPrefix(m.To.Name, limitEventPrefix) {
		tx.mode = credited // or a full store would refuse the news of that
	}
	if err := b.Commit(ctx, tx); err != nil {
		b.log.Debug("cannot publish an event", "topic", m.To.Name, "error", err)
	}
}

// push adds an event, and reports whether the caller must start the goroutine that publishes them.
func (q *eventQueue) push(m *Message) (start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) >= maxPendingEvents {
		q.dropped++
		return false
	}
	q.pending = append(q.pending, m)
	start = !q.publishing
	q.publishing = true
	return start
}

// take empties the queue. If it is empty already, the goroutine that asked must end.
func (q *eventQueue) take() (batch []*Message, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, dropped = q.pending, q.dropped
	q.pending, q.dropped = nil, 0
	q.publishing = len(batch) > 0
	return batch, dropped
}
