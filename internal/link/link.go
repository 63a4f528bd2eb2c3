package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
)

const (
	firstPause   = 100 * time.Millisecond
	noRoomPause  = 500 * time.Millisecond
	longestPause = 15 * time.Second
	steadyAfter  = 10 * time.Second // a session that lasts this long resets the pause
)

// A link keeps one Config's backlog filled and its remote connected.
type link struct {
	*plan
	broker    *core.Broker
	log       *slog.Logger
	memory    *memory
	clientID  string
	ownOrigin string
	twins     *twins
	echoes    echoes
	crossings crossings

	stop    context.CancelFunc
	running sync.WaitGroup

	// One session at a time uses these, to learn from those before it.
	doubts     doubts
	skipSurvey bool
	inquiryCut bool                 // a session ended while it asked about twins
	unjudged   map[string]candidate // by origin: those to ask about again

	hangsUpOnBridges atomic.Bool

	sent, received, refused, echoed, connects atomic.Int64

	mu     sync.Mutex
	status Status
	logged time.Time // when an error was last logged
}

func newLink(b *core.Broker, log *slog.Logger, p *plan) *link {
	l := &link{plan: p, broker: b, log: log.With("link", p.Name), memory: openMemory(b, p.Name)}
	l.status = Status{Name: p.Name, URL: p.publicURL(), State: Connecting, Since: time.Now()}
	l.clientID, l.ownOrigin = l.memory.settleOn(p), backlogPrefix+p.hostPort()+p.url.Path
	l.twins, l.unjudged = loadTwins(l), map[string]candidate{}
	return l
}

func (l *link) start() {
	if _, err := l.openBacklog(); err != nil {
		l.report("cannot open a link's queue", err)
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.run(ctx) })
	for _, from := range l.out.sources() {
		if from.Queue {
			l.running.Go(func() { l.feedFrom(ctx, from.Name) })
		}
	}
}

// openBacklog makes the backlog and its subscriptions what the plan asks for.
// It runs before each session too, for an operator may have deleted the queue.
func (l *link) openBacklog() (q *core.Queue, err error) {
	err = withClient(l.broker, func(c *core.Client) error {
		if q, _, err = c.OpenBacklog(backlogPrefix+l.Name, core.BacklogOptions{Durable: true}); err != nil {
			return err
		}
		have, from := q.Subscriptions(), l.out.sources()
		for _, a := range from {
			want := core.Subscription{
				Key: a.Name, Filter: a.Name, Guarantee: core.AtLeastOnce, SkipOrigin: l.twins.origin(), KeepRetain: true,
			}
			if a.Queue || slices.Contains(have, want) {
				continue
			}
			if _, err := q.Subscribe(c, want, core.ReplayIfNew); err != nil {
				return err
			}
		}
		// A twin relies on the declaration, so that never promises more than is subscribed.
		defer unsubscribeAllBut(c, q, from)
		if err := l.memory.declare(c, l.plan); err != nil {
			// The store may be full of what this link is to send, so it goes on without.
			l.log.Warn("a link cannot declare itself to a twin", "error", err)
			return l.memory.declare(c, nil)
		}
		return nil
	})
	return q, err
}

func unsubscribeAllBut(c *core.Client, q *core.Queue, keep []core.Address) {
	for _, s := range q.Subscriptions() {
		if !slices.Contains(keep, core.TopicAddress(s.Filter)) {
			q.Unsubscribe(c, s.Key)
		}
	}
}

func (l *link) run(ctx context.Context) {
	var pause backoff
	for {
		began, settled := time.Now(), l.sent.Load()+l.refused.Load()
		wasUp, err := l.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		l.enter(Disconnected)
		l.report("link is down", err)
		if wasUp && time.Since(began) > steadyAfter || l.sent.Load()+l.refused.Load() > settled {
			pause = 0
		}
		if errors.Is(err, errNoRoom) { // the other messages get through, but that is no reason to hurry
			pause = max(pause, backoff(noRoomPause))
		}
		// A link that has just come in may be the remote's, which would mean that the line is back.
		if !pause.wait(ctx, l.twins.news) {
			return
		}
	}
}

// connect runs one session, and returns why it ended or never began.
func (l *link) connect(ctx context.Context) (wasUp bool, err error) {
	q, err := l.openBacklog()
	if err == nil {
		// The remote must not come to keep a session under an id that a crash could take from us.
		err = l.broker.Sync(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("opening the queue %s: %w", backlogPrefix+l.Name, err)
	}
	conn, err := l.dial(ctx, login{clientID: l.clientID, lasting: len(l.in) > 0})
	if err != nil {
		return false, err
	}
	defer conn.Close()
	l.connects.Add(1)
	return true, runSession(ctx, l, q, conn)
}

// A backoff is the pause before the next attempt, which doubles each time.
type backoff time.Duration

// wait takes between half the pause and all of it, so that sites which lost the
// same remote do not all come back at once. It reports whether to go on.
func (b *backoff) wait(ctx context.Context, hurry <-chan struct{}) bool {
	pause := min(max(2*time.Duration(*b), firstPause), longestPause)
	*b = backoff(pause)
	over := time.After(pause/2 + rand.N(pause/2)) //nolint:gosec // jitter keeps no secret
	sleep(ctx, firstPause/2)                      // or two links could hurry each other without end
	select {
	case <-over:
	case <-hurry:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *link) enter(state State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.State != state {
		l.status.State, l.status.Since = state, time.Now()
	}
}

// report makes err the last error. It logs at most once a second, and the same error once a minute.
func (l *link) report(what string, err error) {
	text, now := fmt.Sprintf("%.500s", err), time.Now()
	l.mu.Lock()
	quiet := time.Second
	if text == l.status.LastError {
		quiet = time.Minute
	}
	logs := now.Sub(l.logged) >= quiet || l.logged.Before(l.status.Since)
	if l.status.LastError, l.status.LastErrorAt = text, now; logs {
		l.logged = now
	}
	l.mu.Unlock()
	if logs {
		l.log.Warn(what, "url", l.publicURL(), "error", text) //nolint:sloglint // each caller passes a constant
	}
}

func (l *link) describe() Status {
	l.mu.Lock()
	s := l.status
	l.mu.Unlock()
	if q := l.broker.Queue(backlogPrefix + l.Name); q != nil {
		s.Waiting = waiting(q.Stats())
	}
	s.Twins = l.twins.names()
	s.Sent, s.Received, s.Refused = l.sent.Load(), l.received.Load(), l.refused.Load()
	s.Echoes, s.Connects = l.echoed.Load(), l.connects.Load()
	return s
}
