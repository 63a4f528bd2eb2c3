// Package event names the broker's own announcements. Each is a JSON object on a topic under $SYS/events/.
package event

// A Topic is that of one kind of event.
type Topic string

// All events' topics begin with Prefix, and those about limits with LimitPrefix.
const (
	Prefix      = "$SYS/events/"
	LimitPrefix = Prefix + "limit/"
)

// The events. The manual lists the fields of each.
const (
	ClientConnected    Topic = Prefix + "client/connected"
	ClientDisconnected Topic = Prefix + "client/disconnected"
	ClientRefused      Topic = Prefix + "client/refused"

	LimitNear    Topic = LimitPrefix + "near"
	LimitReached Topic = LimitPrefix + "reached"
	LimitCleared Topic = LimitPrefix + "cleared"

	LinkUp      Topic = Prefix + "link/up"
	LinkDown    Topic = Prefix + "link/down"
	LinkSession Topic = Prefix + "link/session"

	TopicSilent  Topic = Prefix + "topic/silent"
	TopicResumed Topic = Prefix + "topic/resumed"
)
