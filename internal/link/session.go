package link

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/transport"
)

const (
	maintainEvery = 100 * time.Millisecond

	// stopTimeout is how long a session that is told to stop waits for each step of an orderly end.
	stopTimeout = time.Second

	// The remote has handed over what it kept for us once it is silent for lullTime. No protocol marks that end.
	lullTime   = 750 * time.Millisecond
	maxCatchUp = 30 * time.Second
)

// A session is a link's life on one connection. Its fields belong to the link's goroutine, unless they say otherwise.
type session struct {
	*link
	conn  *connection
	url   string
	local *localClient
	began time.Time

	ctx context.Context // its cause says why the session ended
	end context.CancelCauseFunc

	frames  chan []frame // from the reader, which closes it after setting readErr
	readErr error
	pings   pings
	wake    *time.Timer // for a message that must wait

	sender
	subscriptions

	up          bool      // the subscriptions are made
	catchingUp  bool      // what arrives may have waited on the remote since before the connection
	lastArrival time.Time // of a message, or of the answer to a subscription
	replays     replays

	stopBy       time.Time // set once the link is told to stop
	disconnected bool      // the last frame has been sent
}

// runSession returns why the session ended.
func runSession(stop context.Context, l *link, backlog *core.Queue, conn *connection, e endpoint) (err error) {
	now := time.Now()
	s := &session{link: l, conn: conn, url: e.publicURL(), began: now, lastArrival: now, frames: make(chan []frame), wake: time.NewTimer(0)}
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(stop))
	defer s.end(nil)
	if s.local, err = l.connectLocally(backlog, e.hostPort(), conn.Conn, s.evicted); err != nil {
		return err
	}
	s.loadSubscriptions()
	s.catchingUp = len(s.stored) > 0
	s.reverse.connected(conn.capabilities)

	var workers sync.WaitGroup
	workers.Go(s.read)
	workers.Go(func() { s.supervise(stop) })
	s.loop(stop)

	reason := context.Cause(s.ctx)
	if stop.Err() != nil {
		s.local.close(nil)
		workers.Wait()
		return errStopped
	}
	remoteReads := !isClosed(reason) && !errors.Is(reason, os.ErrDeadlineExceeded)
	reason = s.attribute(reason)
	s.local.close(reason)
	workers.Wait()
	if remoteReads { // a reset could take our last acks with it
		defer context.AfterFunc(stop, func() { _ = conn.Close() })()
		l.report("link is down", reason)
		l.enter(Disconnected, reason)
		transport.Linger(conn.Conn)
	}
	return reason
}

// evicted ends the session for the core. After a failed write, the reader first gets to the remote's last words.
func (s *session) evicted(reason error) {
	if isClosed(reason) {
		time.AfterFunc(stopTimeout, func() { s.end(reason) })
		return
	}
	s.end(reason)
}

func (s *session) loop(stop context.Context) {
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	defer s.wake.Stop()
	s.maintain(time.Now())
	for stopping := stop.Done(); s.ctx.Err() == nil; {
		s.advance(time.Now())
		s.local.flush()
		select {
		case batch, open := <-s.frames:
			if !open {
				s.end(s.readErr)
			}
			s.handle(batch)
		case m := <-s.offers():
			s.next = m
		case <-s.wake.C:
		case <-ticker.C:
			s.maintain(time.Now())
		case <-s.candidateArrived:
			s.maintain(time.Now())
		case <-stopping:
			stopping, s.stopBy = nil, time.Now().Add(stopTimeout)
		case <-s.ctx.Done():
		}
	}
}

// advance writes what may be written now. A request goes out with no message
// unconfirmed, so that it is plain which of the two made the remote disconnect.
func (s *session) advance(now time.Time) {
	switch {
	case s.disconnected:
	case !s.stopBy.IsZero():
		if len(s.inFlight) == 0 || now.After(s.stopBy) {
			s.disconnect()
		}
	case s.request == nil:
		s.sendMessages(now)
	case len(s.inFlight) == 0 && s.request.sent.IsZero():
		s.sendRequest(now)
	}
}

// disconnect follows the acks on both sides, so that a reload or a restart repeats nothing.
func (s *session) disconnect() {
	s.disconnected = true
	if s.stateSent {
		frame, _ := s.stateFrame(stateDown) // it is as long as the one that was sent
		s.local.write(frame)
	}
	s.local.writeOnceSafe(s.conn.disconnect())
}

func (s *session) handle(batch []frame) {
	began := time.Now()
	for _, f := range batch {
		switch {
		case s.ctx.Err() != nil:
		case f.message != nil:
			s.receive(f)
			s.lastArrival = time.Now()
		case f.pong:
			s.pings.answered++
			s.confirmUpToPing(began)
		case f.answers == requestID:
			s.answerRequest(f, began)
		case f.answers != 0:
			s.answerMessage(f.answers, f.refusal, began)
		}
	}
	if now := time.Now(); now.Sub(began) > maintainEvery {
		s.waitingSince = now // a limit here has kept us from reading the remote's answers
	}
}

// maintain does all that depends on the time alone.
func (s *session) maintain(now time.Time) {
	lull := s.up && now.Sub(s.lastArrival) >= lullTime
	if s.catchingUp && (lull || now.Sub(s.began) > maxCatchUp) {
		s.catchingUp = false
		clear(s.conflicts.sentEarly)
	}
	idle := waiting(s.local.backlog.Stats()) == 0
	s.checkAckTimeout(now)
	s.retryHeldTopics(now, idle)
	s.measureHeldPart()
	s.maintainConflicts(now, idle)
	s.replays.expire(now)
	s.startLookups()
	s.reverse.maintain(now, lull, s.granted)
	s.followReverseLinks()
	s.chooseRequest(now)
	s.showState(now, idle)
}

func (s *session) showState(now time.Time, idle bool) {
	held := int64(len(s.retries.holds.topics))
	s.updateStatus(func(st *Status) { st.HeldTopics = held })
	switch {
	case !s.up || s.ctx.Err() != nil:
		return
	case held > 0 || s.refusesRequests():
		s.enter(Refused, nil)
	case !idle && (s.pacer.limit(now) > 0 || s.retries.pause > 0):
		s.enter(Throttled, nil)
	default:
		s.enter(Connected, nil)
	}
	s.publishState(stateUp) // in case there was no room for it before
}

// read hands the link's goroutine all that has arrived, whenever it would have to wait for more.
func (s *session) read() {
	var batch []frame
	handOver := func() {
		if len(batch) == 0 {
			return
		}
		select {
		case s.frames <- batch:
		case <-s.ctx.Done():
		}
		batch = nil
	}
	s.conn.input.open(s.conn.idleTimeout, handOver, s.local.memory())
	defer s.conn.input.Release()
	defer close(s.frames)
	defer handOver()
	for {
		f, err := s.conn.read()
		if err != nil {
			s.readErr = err
			return
		}
		batch = append(batch, f)
	}
}

// supervise does what cannot wait while a limit holds up the link's goroutine: it pings, and it ends the waits.
func (s *session) supervise(stop context.Context) {
	var overdue <-chan time.Time
	keepAlive := time.Tick(s.conn.pingInterval)
	for stopping := stop.Done(); s.ctx.Err() == nil; {
		select {
		case <-keepAlive:
			s.ping()
		case <-stopping:
			stopping, overdue = nil, time.After(2*stopTimeout)
		case <-overdue:
			s.end(errStopped)
		case <-s.ctx.Done():
		}
	}
	s.local.evict(context.Cause(s.ctx))
	s.conn.input.Interrupt(context.Cause(s.ctx))
}

// pings counts them, for the answer to a ping also shows that the remote has read all before it.
type pings struct {
	answered uint64

	mu   sync.Mutex
	sent uint64
}

// ping returns the ping's number. It may be called from any goroutine.
func (s *session) ping() uint64 {
	s.pings.mu.Lock()
	defer s.pings.mu.Unlock()
	s.pings.sent++
	s.local.write(s.conn.ping())
	return s.pings.sent
}
