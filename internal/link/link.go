package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/core/event"
	"bridge/internal/clock"
)

// A session that lasts this long resets the pause before the next.
const stableAfter = 10 * time.Second

var errStopped = errors.New("the link was stopped")

// A link keeps one Config's backlog filled and its remote connected.
type link struct {
	*settings
	broker    *core.Broker
	log       *slog.Logger
	table     *table
	clientID  string
	ownOrigin string

	stop             context.CancelFunc
	running          sync.WaitGroup
	candidateArrived chan struct{}

	// These belong to the link's goroutine. Each session learns from those before it.
	dialects       []dialect // one for each endpoint
	pacer          pacer
	retries        retries
	postponed      map[requestKey]*postponement
	conflicts      conflicts
	echoes         echoes
	reverse        *reverseLinks
	reverseOrigins []string // as the backlog and the status have them
	localState     string   // what the state topic retains here

	sent, received, refused, echoed atomic.Int64
	heldPart                        atomic.Pointer[heldPart] // for the feeders; nil while nothing is held

	mu           sync.Mutex
	status       Status
	loggedAt     time.Time // of the last error that was logged
	candidates   map[candidate]bool
	deadRetained map[string]bool // by partsName
}

func newLink(b *core.Broker, log *slog.Logger, s *settings) *link {
	first := s.endpoints[0]
	l := &link{
		settings: s, broker: b, log: log.With("link", s.Name), table: openTable(b, s.Name),
		ownOrigin: backlogPrefix + first.hostPort() + first.url.Path,
		dialects:  make([]dialect, len(s.endpoints)), pacer: pacer{minInterval: s.SendInterval},
		postponed: map[requestKey]*postponement{}, conflicts: newConflicts(),
		candidates: map[candidate]bool{}, candidateArrived: make(chan struct{}, 1),
	}
	if s.webhook { // nothing comes from it, and its path may be a secret
		l.ownOrigin = backlogPrefix + s.Name
	}
	l.clientID = l.table.clientID(s)
	l.reverse = loadReverseLinks(l.table, l.log)
	l.reverseOrigins = l.reverse.origins()
	l.status = Status{Name: s.Name, URL: first.publicURL(), State: Connecting, Since: time.Now(), ReverseLinks: l.reverseOrigins}
	return l
}

func (l *link) start() {
	if _, err := l.openBacklog(); err != nil {
		l.report("cannot open a link's queue", err)
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	run := l.run
	if l.webhook {
		run = l.runWebhook
	}
	l.running.Go(func() { run(ctx) })
	for queue, selector := range l.out.queueSelectors() {
		l.running.Go(func() { l.feedFrom(ctx, queue, selector) })
	}
}

// run connects until ctx ends. It stays with an address that lets it in, and pauses once all have failed.
func (l *link) run(ctx context.Context) {
	l.publishState(stateDown)
	defer l.enter(Disconnected, errStopped)
	var pause backoff
	for current, failed := 0, 0; ; {
		began, settled := time.Now(), l.sent.Load()+l.refused.Load()
		loggedIn, err := l.attempt(ctx, current)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRetryLogin) {
			continue
		}
		l.report("link is down", err)
		l.enter(Disconnected, err)
		switch {
		case !loggedIn:
			current, failed = (current+1)%len(l.endpoints), failed+1
			if failed%len(l.endpoints) != 0 {
				continue
			}
		case time.Since(began) > stableAfter, l.sent.Load()+l.refused.Load() > settled:
			pause = 0
		case errors.As(err, new(*refusal)):
			pause = min(pause, backoff(4*minPause)) // the rest is waiting, and what was refused is soon left out
		}
		if !l.wait(ctx, pause.next()) {
			return
		}
	}
}

// wait reports whether to go on. A link that has just come in may be the remote's, which would mean that the line is back.
func (l *link) wait(ctx context.Context, d time.Duration) bool {
	over := time.After(d)
	clock.Sleep(ctx, minPause/2) // or two links could hurry each other without end
	select {
	case <-over:
	case <-l.candidateArrived:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// attempt runs one session with an endpoint, and returns why it ended or never began.
func (l *link) attempt(ctx context.Context, index int) (loggedIn bool, err error) {
	backlog, err := l.openBacklog()
	if err == nil {
		// The remote must not come to keep a session under an id that a crash could take from us.
		err = l.broker.Sync(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("opening the queue %s: %w", backlogPrefix+l.Name, err)
	}
	as := login{settings: l.settings, endpoint: l.endpoints[index], clientID: l.clientID, limits: l.broker.Limits, dialect: &l.dialects[index]}
	l.updateStatus(func(s *Status) { s.URL = as.endpoint.publicURL() })
	conn, err := as.connect(ctx)
	if conn == nil {
		return false, err
	}
	defer conn.Close()
	l.checkRemoteSession(conn.capabilities, as.persistent())
	if err != nil {
		_, _ = conn.Write(conn.disconnect()) // else the remote publishes the will, which is true enough
		return false, err
	}
	l.updateStatus(func(s *Status) { s.Connects++ })
	return true, runSession(ctx, l, backlog, conn, as.endpoint)
}

// checkRemoteSession warns if the remote has lost, or may lose, the messages that it keeps for the link. Only MQTT says.
func (l *link) checkRemoteSession(c capabilities, persistent bool) {
	if l.queueing {
		return
	}
	if !c.resumed {
		l.table.deleteUnder(keySource)
	}
	if !c.resumed && persistent && l.table.get(keySession) != "" {
		const reason = "the remote has forgotten the link's session, and with it any messages that waited there"
		l.updateStatus(func(s *Status) { s.SessionsLost++ })
		l.log.Warn(reason)
		l.broker.Reporter().Emit(event.LinkSession, "link", l.Name, "change", "forgotten", "reason", reason)
	}
	if !c.resumed {
		l.table.delete(keySession)
	}

	if !persistent {
		return
	}
	var before *uint32
	l.updateStatus(func(s *Status) { before, s.SessionExpiry = s.SessionExpiry, c.sessionExpiry })
	if c.sessionExpiry != nil && (before == nil || *before != *c.sessionExpiry) {
		const reason = "the remote limits the link's session expiry; a longer outage loses the messages that wait there"
		l.log.Warn(reason, "expiry", time.Duration(*c.sessionExpiry)*time.Second)
		l.broker.Reporter().Emit(event.LinkSession, "link", l.Name, "change", "shortened", "reason", reason,
			"expiry", strconv.FormatUint(uint64(*c.sessionExpiry), 10)+"s")
	}
}
