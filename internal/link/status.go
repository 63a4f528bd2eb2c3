package link

import (
	"fmt"
	"time"

	"bridge/core/event"
)

// A State says whether a link carries messages.
type State string

// The states of a link. In all but the first two, LastError says why.
const (
	Connecting   State = "connecting" // its first attempt is under way
	Connected    State = "connected"
	Throttled    State = "throttled" // connected, but it has slowed down or pauses
	Refused      State = "refused"   // connected, but the remote refuses a topic or a subscription
	Disconnected State = "disconnected"
)

// States lists them all.
var States = []State{Connecting, Connected, Throttled, Refused, Disconnected}

// Up reports whether a link in that state has a connection.
func (s State) Up() bool { return s != Connecting && s != Disconnected }

// What a link retains on its state topic.
const (
	stateUp   = "1"
	stateDown = "0"
)

// A Status is what an operator sees of a link. Counts start at zero with the broker.
type Status struct {
	Name  string    `json:"name"`
	URL   string    `json:"url"` // the one in use, with no secret
	State State     `json:"state"`
	Since time.Time `json:"since"` // when it entered State

	// ReverseLinks are the clients here that are the remote's own links back to this broker.
	ReverseLinks []string `json:"twins,omitempty"`

	LastError   string    `json:"last_error,omitempty"` // may quote the remote; stays after a reconnect
	LastErrorAt time.Time `json:"last_error_at,omitzero"`

	HeldTopics    int64   `json:"held_topics"`              // that the remote refuses, while the others go on
	SessionExpiry *uint32 `json:"session_expiry,omitempty"` // in seconds, if the remote has set a limit

	Waiting      int64 `json:"waiting"`  // in the queue link:NAME, unconfirmed ones too
	Sent         int64 `json:"sent"`     // confirmed by the remote
	Received     int64 `json:"received"` // accepted here
	Refused      int64 `json:"refused"`  // for good, by either side
	Retries      int64 `json:"retries"`  // refusals after which the message was kept
	Echoes       int64 `json:"echoes"`   // not passed on, because they had crossed already
	Connects     int64 `json:"connects"`
	SessionsLost int64 `json:"sessions_lost"` // times that the remote had forgotten the link's session
}

func (l *link) updateStatus(change func(*Status)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.status)
}

// enter changes the state. If the link goes up or down by that, it says so; reason is why it is down.
func (l *link) enter(state State, reason error) {
	l.mu.Lock()
	old := l.status.State
	if old != state {
		l.status.State, l.status.Since = state, time.Now()
	}
	l.mu.Unlock()
	switch {
	case state.Up() && !old.Up():
		l.publishState(stateUp)
		l.broker.Reporter().Emit(event.LinkUp, "link", l.Name)
	case state == Disconnected && old != Disconnected:
		l.publishState(stateDown)
		l.broker.Reporter().Emit(event.LinkDown, "link", l.Name, "reason", errorText(reason))
	}
}

// publishState retains the state here. Its origin keeps it out of the backlog, where it would grow stale.
func (l *link) publishState(state string) {
	if l.StateTopic == "" || l.localState == state {
		return
	}
	if err := retain(l.broker, l.StateTopic, l.origin(), []byte(state)); err != nil {
		l.report("cannot publish a link's state", fmt.Errorf("publishing the state on %s: %w", l.StateTopic, err))
		return
	}
	l.localState = state
}

func errorText(err error) string { return fmt.Sprintf("%.500s", err) }

// report makes err the last error. It logs at most once a second, and the same error once a minute.
func (l *link) report(what string, err error) {
	text, now := errorText(err), time.Now()
	l.mu.Lock()
	quiet := time.Second
	if text == l.status.LastError {
		quiet = time.Minute
	}
	logs := now.Sub(l.loggedAt) >= quiet || l.loggedAt.Before(l.status.Since)
	if logs {
		l.loggedAt = now
	}
	l.status.LastError, l.status.LastErrorAt = text, now
	url := l.status.URL
	l.mu.Unlock()
	if logs {
		l.log.Warn(what, "url", url, "error", text) //nolint:sloglint // each caller passes a constant
	}
}

func (l *link) describe() Status {
	l.mu.Lock()
	s := l.status
	l.mu.Unlock()
	if q := l.broker.Queue(backlogPrefix + l.Name); q != nil {
		s.Waiting = waiting(q.Stats())
	}
	s.Sent, s.Received, s.Refused, s.Echoes = l.sent.Load(), l.received.Load(), l.refused.Load(), l.echoed.Load()
	return s
}
