package core

import (
	"context"
	"strings"

	"bridge/core/internal/event"
)

const (
	eventPrefix      = "$SYS/events/"
	limitEventPrefix = eventPrefix + "limit/"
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

	EventTopicSilent  Event = eventPrefix + "topic/silent"
	EventTopicResumed Event = eventPrefix + "topic/resumed"
)

// Emit publishes a JSON object with the time and the given fields, which are
// pairs of name and value. It reaches subscribers and routes.
//
// Emit does not wait for the publish, so the caller may hold any lock that comes
// before Broker.topics. While nothing would get the event, it costs one lookup.
func (b *Broker) Emit(e Event, fields ...string) {
	if !b.Listens(e) {
		return
	}
	if b.events.Push(event.Message(string(e), fields...)) {
		b.spawn(func(ctx context.Context) { b.events.Drain(ctx, b.log, b.publishEvent) })
	}
}

// Listens reports whether a subscriber, a route or a history would get an event.
func (b *Broker) Listens(e Event) bool {
	dest, err := b.destination(TopicAddress(string(e)))
	return err == nil && (!dest.direct || len(dest.receivers) > 0)
}

// publishEvent lets a limit turn the event away, which counts as a refused
// publish. Waiting for room would hold up the news of that limit.
func (b *Broker) publishEvent(ctx context.Context, m *Message) error {
	tx := NewTx(m)
	if strings.HasPrefix(m.To.Name, limitEventPrefix) {
		tx.mode = credited // or a full store would refuse the news of that
	}
	return b.Commit(ctx, tx)
}
